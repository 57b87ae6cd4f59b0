import json
import subprocess
import sys

import pytest
from msgspec.structs import astuple

from schemas.errors import Invalid
from stages.common.settings import parse_settings, read_settings
from stages.common.template import SMOLLM2, with_values
from stages.digit_motor.settings import CEILING, PROTOCOL, Settings
from stages.digit_motor.template import write

PLANNING = """
import json, runpy, sys
x = runpy.run_path("experiment.py")["x"]
x.check_seals()
assert "torch" not in sys.modules
print(json.dumps({name: step.stage.resources.gpus for name, step in x.steps.items()}))
"""


def written(folder, *, small):
    write(folder, None, small=small, fast=False)
    return read_settings(folder / "settings.toml", Settings)


def test_the_full_setting_is_the_protocols_and_plans_without_torch(tmp_path):
    settings = written(tmp_path, small=False)
    assert [str(share) for share in astuple(settings.thresholds)] == (
        ["0.99", "0.03", "0.1", "0.05", "0.02", "0.05"]
    )
    assert (settings.motor.hidden, settings.trunk.layers, CEILING) == (4096, 27, 150_000_000)
    assert with_values(PROTOCOL.read_text(), SMOLLM2) == PROTOCOL.read_text()
    assert [name for name, _, _ in settings.departures()] == ["base", "board"]
    gpus = json.loads(subprocess.check_output([sys.executable, "-c", PLANNING], cwd=tmp_path))
    assert " ".join(f"{name}{'*' * n}" for name, n in gpus.items()) == (
        "board precheck teach* features* fit_treatment* fit_shuffled* evaluate* departures gate"
    )


def test_small_keeps_the_motor_the_seeds_and_the_thresholds(tmp_path):
    departed = [name for name, _, _ in written(tmp_path, small=True).departures()]
    assert "trunk.layers" in departed
    assert not [name for name in departed if name.endswith(("seed", "hidden")) or "thresh" in name]


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        ({"board.regimes.0.high": 10_000}, "do not fit 4 columns"),
        ({"board.regimes.0.low": 7000}, "do not fit 4 columns"),
        ({"board.regimes.0.width": 2}, "width"),
        ({"board.regimes.1.name": "fit"}, "two regimes have one name"),
        ({f"board.regimes.{n}.score": 0 for n in range(5)}, "score = 0"),
        ({"thresholds.digit": 99}, "fraction from 0 to 1"),
    ],
)
def test_bad_settings_are_refused(values, fault):
    with pytest.raises(Invalid, match=fault):
        parse_settings(with_values(PROTOCOL.read_text(), values), Settings, "settings.toml")


@pytest.mark.parametrize("prompt", ["=7|4378+0>", "=7|4378+0", "=7|4378+0>=5", " "])
def test_a_non_dws_prompt_is_neither_a_state_line_nor_blank(prompt):
    with pytest.raises(Invalid, match="evaluation"):
        parse_settings(PROTOCOL.read_text().replace("472+385=", prompt), Settings, "settings.toml")
