import runpy
import tomllib

import pytest
from msgspec import to_builtins

from schemas.errors import Invalid
from stages.common.settings import parse_settings
from stages.common.template import with_values
from stages.er_cst.records import CEILING
from stages.er_cst.settings import PROTOCOL, Settings
from stages.er_cst.template import write
from tests.stages.r12.parts import written


def test_the_full_setting_has_the_protocols_numbers(tmp_path):
    settings = written(write, Settings, tmp_path)
    assert to_builtins(settings.board.rows) == {
        "train": 48000,
        "development": 2048,
        "confirmation": 2048,
    }
    assert (settings.board.seed, CEILING) == (8277659525319823840, 200_000_000)
    assert (settings.trunk.dtype, settings.compute.fit.gpus) == ("bfloat16", 1)
    assert to_builtins(settings.fit.compiler) == {
        "learning_rate": 2e-4,
        "betas": (0.9, 0.95),
        "weight_decay": 0.01,
        "warmup": 100,
        "decay": "cosine",
        "clip": 1,
        "families": 8,
        "epochs": 2,
        "updates": 3000,
        "consistency": 1,
    }
    tables = (settings.fit.motor, settings.fit.reader)
    found = [(fit.updates, fit.learning_rate, fit.weight_decay) for fit in tables]
    assert found == [(1000, 0.003, 0), (500, 0.005, 0)]
    assert tomllib.loads((tmp_path / "settings.toml").read_text())["thresholds"] == {
        "overall": 0.9,
        "renderer": 0.85,
        "depth": 0.8,
        "field": 0.95,
        "pointer": 0.9,
        "advantage": 0.5,
        "negative_packet": 0.35,
        "negative_state": 0.4,
    }


def test_the_seed_is_drawn_and_the_plan_cannot_be_amended(tmp_path):
    written(write, Settings, tmp_path)
    x = runpy.run_path(str(tmp_path / "experiment.py"))["x"]
    assert (x.amend, x.steps["seed"].stage.kind) == (False, "seed")


def pins(*digests):
    splits = zip(("train", "development", "confirmation"), digests, strict=False)
    return "".join(f'[board.pinned.{split}]\ndigest = "{digit * 64}"\n' for split, digit in splits)


@pytest.mark.parametrize(
    "values, more, cause",
    [
        ({"board.rows.train": 24000}, "", "updates is 3000, but 2 epochs .* take 1500"),
        ({"board.rows.development": 2047}, "", "multiple of 4"),
        ({"board.rows.development": 28}, "", ">= 32"),
        ({"board.rows.train": 100_004}, "", "<= 100000"),
        ({}, pins("a", "b"), "confirmation is missing"),
        ({}, pins("a", "b", "b"), "two splits have the same digest"),
        ({"compiler.heads": 5}, "", "5 heads do not divide the width 384"),
        ({"thresholds.depth": 80}, "", "from 0 to 1"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(values, more, cause):
    with pytest.raises(Invalid, match=cause):
        parse_settings(with_values(PROTOCOL.read_text(), values) + more, Settings, "settings.toml")
