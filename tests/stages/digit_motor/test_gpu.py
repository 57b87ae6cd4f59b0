"""The first updates of each fit at the full setting's geometry, batch and dtype."""

from msgspec.structs import replace

from stages.common.rows import load_record
from stages.common.settings import read_settings
from stages.digit_motor import board, fits, records
from stages.digit_motor.evaluator import evaluate
from stages.digit_motor.settings import PROTOCOL, Settings
from tests.stages import tiny
from tests.stages.r12.parts import FULL_TRUNK, on_gpu, stages_in


@on_gpu
def test_the_full_setting_starts(tmp_path):
    s = read_settings(PROTOCOL, Settings)
    model = tiny.write("llama", tmp_path / "model", **FULL_TRUNK)
    run = stages_in(tmp_path)
    few = tuple(replace(r, teach=32, fit=32, score=1) for r in s.board.regimes if r.teach)
    data = run("board", board.make_board, seed=s.board.seed, regimes=few)
    how = replace(s.teach, updates=2)
    taught = run("teach", fits.teach, model, data / board.TEACH, trunk=s.trunk, how=how)
    rows = run("features", fits.extract_features, model, taught, data / board.FIT, trunk=s.trunk)
    how = replace(s.motor, updates=2)
    motors = {
        arm: run(arm, fits.fit_motor, rows, shuffle=arm == "shuffled", how=how)
        for arm in records.FITTED
    }
    inputs, how = (model, taught, motors, data / board.SEALED), replace(s.evaluation, new_tokens=2)
    evaluated = run("evaluate", evaluate, *inputs, trunk=s.trunk, how=how)

    result = load_record(evaluated / records.RESULT, records.Result)
    assert result.parameters == {"base": 123_894_720, "motor": 19_185_674}
    assert result.loaded["base"] == load_record(taught / records.RECORD, str)
    assert result.loaded["treatment"] != result.loaded["shuffled"]
    assert result.plain["dead"] == result.plain["base"] == result.plain["treatment"]
    fired, sites = result.pooled("treatment", records.FIRINGS)
    assert fired == sites >= 10
