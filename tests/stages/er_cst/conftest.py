from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from stages.common.rows import load_record, write_record
from stages.common.settings import read_settings
from stages.er_cst import records
from stages.er_cst.board import generated_board
from stages.er_cst.fits import certify, fit_arm
from stages.er_cst.score import checkpoint, score
from stages.er_cst.settings import PROTOCOL, Settings, Shape, Sizes
from stages.r12.settings import Trunk
from tests.stages import tiny
from tests.stages.er_cst.world import evidence
from tests.stages.r12.parts import stages_in

FULL = read_settings(PROTOCOL, Settings)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.write("llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def world(tmp_path_factory, model):
    """The outputs of the real stages up to the score. 160 rows meet each threshold exactly."""
    root = tmp_path_factory.mktemp("er-cst")
    run = stages_in(root)
    quick = replace(FULL.fit.motor, updates=60, learning_rate=0.03)
    compiler = replace(FULL.fit.compiler, families=4, updates=4, warmup=0)
    fits = replace(FULL.fit, compiler=compiler, motor=quick, reader=quick)
    system = {"trunk": Trunk("LlamaForCausalLM", "float32", 1), "shape": Shape(16, 2, 3)}

    board = run("board", generated_board, seed=1, sizes=Sizes(32, 160, 32))
    census = load_record(board / records.CENSUS, records.Census)
    write_record(receipts := root / "receipts.json", evidence(census))
    run("certificate", certify, model, board, receipts, fits=fits, **system)
    inputs, how = (model, board / records.TRAIN, 5), {"fits": fits, **system}
    arms = {arm: run(arm, fit_arm, *inputs, arm=arm, **how) for arm in records.ARMS}
    bound = run("checkpoint", checkpoint, receipts, board, arms)
    run("score", score, model, bound, board / records.DEVELOPMENT, **system)
    return SimpleNamespace(root=root, census=census, arms=arms, fits=fits, system=system)
