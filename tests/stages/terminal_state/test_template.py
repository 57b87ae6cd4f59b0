import runpy
from decimal import Decimal

import pytest

from schemas.errors import Invalid
from stages.common.settings import parse_settings
from stages.common.template import with_values
from stages.terminal_state.settings import Geometry, Settings
from stages.terminal_state.template import write
from tests.stages.r12.parts import written


def test_the_full_setting_has_the_protocols_numbers(tmp_path):
    s = written(write, Settings, tmp_path)
    fit = s.compiler.fit
    assert s.compiler.geometry == Geometry(width=512, layers=4, heads=8, rank=64)
    assert (s.compiler.runs[0], len(s.compiler.runs), s.compiler.stream_position) == (
        (31, 11),
        6,
        0,
    )
    assert (fit.updates, fit.learning_rate, fit.clip, fit.warmup, fit.decay) == (
        500,
        3e-4,
        1,
        0,
        "none",
    )
    assert (s.evaluation.batches, 4 * s.evaluation.sets, s.trunk.layers) == (32, 512, 27)


def test_the_small_setting_moves_no_seed_and_no_threshold(tmp_path):
    small, full = (
        written(write, Settings, tmp_path / "small", small=True),
        written(write, Settings, tmp_path / "full"),
    )
    assert (small.compiler.runs, small.evaluation) == (full.compiler.runs, full.evaluation)
    assert small.thresholds == full.thresholds and small.thresholds.precursor == Decimal("0.1")
    assert ("compiler.geometry.width", "512", "64") in small.departures()


def test_the_arms_are_matched_and_the_replica_has_its_own_device(tmp_path):
    written(write, Settings, tmp_path)
    steps = runpy.run_path(str(tmp_path / "experiment.py"))["x"].steps
    autonomous, oracle, replica = (steps[n].stage for n in ("autonomous", "oracle", "replica"))
    assert (autonomous.shards, autonomous.parameters) == (oracle.shards, oracle.parameters)
    assert replica.inputs == autonomous.inputs
    assert replica.parameters == autonomous.parameters | {"dtype": "float32"}
    assert [arm.resources.gpus for arm in (autonomous, oracle, replica)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"compiler.data_seeds": [11, 12, 11]}, "make its seeds distinct"),
        ({"compiler.architecture_seeds": []}, "architecture_seeds"),
        ({"compiler.geometry.heads": 7}, "multiple of heads"),
        ({"compiler.fit.updates": 2_000_000}, "exceeds 20,000,000"),
        ({"evaluation.batch": 3, "evaluation.batches": 3}, "multiple of 4"),
        ({"packet.slots": 65}, "packet.slots"),
        ({"thresholds.precursor": 10}, "from 0 to 1"),
    ],
)
def test_bad_settings_are_refused_with_their_line(tmp_path, values, said):
    written(write, Settings, tmp_path)
    text = with_values((tmp_path / "settings.toml").read_text(), values)
    with pytest.raises(Invalid, match=rf"line \d+: .*{said}"):
        parse_settings(text, Settings, "settings.toml")
