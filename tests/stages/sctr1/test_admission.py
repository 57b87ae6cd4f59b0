"""The precheck and the mechanics each notice the faults that they are there for."""

import json
import shutil

import pytest
from msgspec.structs import replace

from runner import Job
from schemas.errors import Error, Invalid
from stages.common.rows import write_record, write_rows
from stages.engine.schedule import Request
from stages.lm import adapters, packing
from stages.lm.model import load
from stages.lm.settings import Decoding
from stages.revision.records import Lesson, Source
from stages.sctr1 import trials
from stages.sctr1.mechanics import mechanics
from stages.sctr1.precheck import precheck
from tests.stages import tiny
from tests.stages.sctr1.parts import S, named

FAST = Decoding("fast", 2, 16, 0)
USUAL = {
    "host": tiny.host("olmo2"),
    "lora": S.lora,
    "prompts": S.prompts,
    "draft": FAST,
    "final": FAST,
}


def check(model, folder, start=None, **changes):
    write_rows(folder / "sources", [Source(named(0), "Add 2 and 3.")])
    precheck.function(
        Job(folder), model, folder / "sources", start, cuda_torch=None, **USUAL | changes
    )


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"host": tiny.host("llama")}, "the model is .*Olmo2ForCausalLM"),
        ({"draft": replace(FAST, max_new_tokens=400)}, "exceed the model's context of 512"),
        ({"final": replace(FAST, max_new_tokens=400)}, "exceed the model's context of 512"),
        ({"final": replace(FAST, max_new_tokens=10)}, "are 11 tokens, and an arm may write 10"),
    ],
)
def test_settings_that_cannot_run(olmo, tmp_path, changes, message):
    check(
        olmo,
        tmp_path,
        draft=replace(FAST, max_new_tokens=300),
        final=replace(FAST, max_new_tokens=11),
    )
    with pytest.raises(Invalid, match=message):
        check(olmo, tmp_path, **changes)


def test_a_tokenizer_that_cannot_spell_a_command(olmo, tmp_path):
    path = shutil.copytree(olmo, tmp_path / "model") / "tokenizer.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"normalizer": {"type": "Lowercase"}})
    )
    with pytest.raises(Invalid, match="turns '<KEEP>' into '<keep>'"):
        check(path.parent, tmp_path)


def test_a_warm_start_that_does_not_fit(olmo, tmp_path):
    write_record(tmp_path / "adapter_config.json", {"r": 8, "lora_alpha": 16, "bias": "none"})
    with pytest.raises(Invalid, match="warm_start is no LoRA adapter"):
        check(olmo, tmp_path, tmp_path)
    (tmp_path / "adapter_model.safetensors").touch()
    check(olmo, tmp_path, tmp_path)
    with pytest.raises(Invalid, match="has rank 8 and alpha 16, but"):
        check(olmo, tmp_path, tmp_path, lora=replace(S.lora, rank=4))


@pytest.fixture(scope="module")
def model(olmo):
    return load(olmo, USUAL["host"])


def test_a_span_that_misses_the_end_of_the_draft(model, monkeypatch):
    assert trials.hides(model, S.prompts.select)
    real = trials.draft_span
    monkeypatch.setattr(trials, "draft_span", lambda *a: (real(*a)[0], real(*a)[1] - 3))
    assert not trials.hides(model, S.prompts.select)


def test_a_fit_that_closes_up_the_positions(model, monkeypatch):
    assert trials.fits_as_masked(model, S.prompts.select)
    real = packing.logits

    def closed_up(network, rows, last):
        return real(network, [[token for token in rows[0] if token is not None]], last)

    monkeypatch.setattr(packing, "logits", closed_up)
    assert not trials.fits_as_masked(model, S.prompts.select)


def admit(olmo, folder, start=None, **changes):
    write_rows(folder / "lessons", [Lesson("Add " * n, f"It is {n}.") for n in range(1, 9)])
    write_rows(folder / "sources", [Source(named(0), "Add 2 and 3.")])
    inputs = olmo, folder / "lessons", folder / "sources", start
    job = Job(folder / "out", scratch=folder)
    mechanics.function(job, *inputs, recipe=replace(S.fit, context=200), **USUAL | changes)
    return [claim for (claim,) in job.findings.exhibits[0].rows]


def test_an_engine_that_closes_up_the_positions_is_not_admitted(olmo, tmp_path, monkeypatch):
    monkeypatch.setattr(Request, "place", lambda _, position: position)
    with pytest.raises(Error, match="the fast engine treats a hidden draft"):
        admit(olmo, tmp_path)


def test_a_warm_start_is_tried_and_on_a_gpu_so_are_full_rows(olmo, tmp_path, monkeypatch):
    adapters.save(adapters.prepare(load(olmo, USUAL["host"]).network, S.lora), tmp_path / "start")
    with pytest.raises(Invalid, match="warm-start with the settings"):
        admit(olmo, tmp_path, tmp_path / "start", lora=replace(S.lora, layers=3))
    monkeypatch.setattr("stages.revision.trials.on_gpu", lambda _: True)
    assert "full context" in admit(olmo, tmp_path, tmp_path / "start")[-1]
