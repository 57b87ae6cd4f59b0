from contextlib import nullcontext
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from schemas.errors import Invalid
from stages.common.settings import parse_settings
from stages.common.template import with_values
from stages.digit_motor.grammar import OFF, SITE, START, route
from stages.digit_motor.settings import CEILING, PROTOCOL, Evaluation, Settings
from stages.digit_motor.template import write
from tests.stages.r12.parts import written


def test_the_full_setting_is_the_protocols(tmp_path):
    settings = written(write, Settings, tmp_path)
    assert [str(share) for share in astuple(settings.thresholds)] == (
        ["0.99", "0.03", "0.1", "0.05", "0.02", "0.05"]
    )
    assert (settings.motor.hidden, settings.trunk.layers, CEILING) == (4096, 27, 150_000_000)
    assert written(write, Settings, tmp_path / "small", small=True).motor.hidden == 4096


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


@pytest.mark.parametrize(
    "prompt", ["=7|4378+0>", "=7|4378+0", "=7|4378+0>=5", "=7|43", "=857|+0>", " "]
)
def test_a_non_dws_prompt_is_neither_a_state_line_nor_blank(prompt):
    with pytest.raises(Invalid, match="evaluation"):
        parse_settings(PROTOCOL.read_text().replace("472+385=", prompt), Settings, "settings.toml")


@given(st.integers(1, 13), st.integers(0, 12), st.text("=|+>2 x", max_size=1))
def test_a_prompt_is_refused_just_if_a_sound_router_could_fire_on_it(length, at, slip):
    text = "=7|4378+0>=57"
    prompt = (text[:at] + slip + text[at + 1 :])[:length]
    places = list(accumulate(prompt, route, initial=START))
    with pytest.raises(ValueError) if SITE in places or OFF not in places else nullcontext():
        Evaluation(1, 0, (prompt,), 1)
