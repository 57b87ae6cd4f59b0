"""The precheck and the mechanics each notice the faults that they are there for."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from runner import Job
from schemas.errors import Error, Invalid
from stages.common.rows import write_rows
from stages.engine.schedule import Request
from stages.lm import adapters, fitting, packing
from stages.lm.decoding import generate
from stages.lm.model import load
from stages.lm.settings import Decoding
from stages.revision.prompts import fill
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
    "recipe": S.fit,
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
        ({"recipe": replace(S.fit, context=100)}, "exceed fit.context of 100; raise"),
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


def test_a_prompt_whose_tokens_tell_of_the_hidden_draft(olmo, tmp_path):
    """As in OLMo's own tokenizer, marks and the line ends after them are merged as one word."""
    path = shutil.copytree(olmo, tmp_path / "model") / "tokenizer.json"
    described = json.loads(path.read_text())
    described["pre_tokenizer"]["use_regex"] = False
    for merge in (["*", "Ċ"], ["*", "*"], ["Ċ", "Ċ"]):
        described["model"]["merges"].insert(0, merge)
        described["model"]["vocab"]["".join(merge)] = len(described["model"]["vocab"])
    described["model"]["merges"].insert(1, described["model"]["merges"].pop(2))
    path.write_text(json.dumps(described))
    check(path.parent, tmp_path)
    starred = replace(S.prompts, select="{problem}\n**Draft**\n{draft}\nKeep it?")
    with pytest.raises(Invalid, match="depend on the draft"):
        check(path.parent, tmp_path, prompts=starred)


@pytest.fixture
def start(olmo, tmp_path):
    """An adapter that has been fitted: none of its weights is zero."""
    network = adapters.prepare(load(olmo, USUAL["host"]).network, S.lora)
    for weight in adapters.parameters(network):
        weight.data.normal_(std=0.02)
    adapters.save(network, tmp_path / "start")
    return tmp_path / "start"


@pytest.mark.parametrize(
    "lora, options, message",
    [
        ({"rank": 4}, {}, "has rank 8 and alpha 16, but"),
        ({"layers": 3}, {}, "has layers.1.self_attn.k_proj"),
        ({"layers": 5}, {}, "lacks layers.0.self_attn.k_proj"),
        ({}, {"use_rslora": True}, "sets use_rslora"),
    ],
)
def test_a_warm_start_that_does_not_fit(olmo, tmp_path, start, lora, options, message):
    check(olmo, tmp_path, start)
    path = start / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))
    with pytest.raises(Invalid, match=message):
        check(olmo, tmp_path, start, lora=replace(S.lora, **lora))


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("[1]")])
def test_a_warm_start_that_is_no_adapter(olmo, tmp_path, start, name, damage):
    damage(start / name)
    with pytest.raises(Invalid, match="warm_start is no LoRA adapter"):
        check(olmo, tmp_path, start)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", [None, "in view", "closed up"])
def test_the_trials_tell_the_mask_from_its_faults(olmo, monkeypatch, dtype, fault):
    """Whatever the tolerance: on a trained model a fault stays within that of bf16."""
    model = load(olmo, tiny.host("olmo2", dtype=dtype))
    whole = model.chat.prompt(fill(S.prompts.select, trials.PROBLEM, trials.DRAFT))
    fed = {
        None: lambda rows: rows,
        "in view": lambda rows: [whole[: len(row)] for row in rows],
        "closed up": lambda rows: [[t for t in row if t is not None] for row in rows],
    }[fault]
    logits = packing.logits
    monkeypatch.setattr(packing, "logits", lambda net, rows, last: logits(net, fed(rows), last))
    monkeypatch.setattr(trials, "generate", lambda m, rows, how: generate(m, fed(rows), how))
    monkeypatch.setattr(trials, "_rounding", lambda _: 2)
    assert trials.fits_as_masked(model, S.prompts.select) == (not fault)
    assert trials.decodes_as_masked(model, S.prompts.select, FAST) == (not fault)


def admit(olmo, folder, start=None, **changes):
    write_rows(folder / "lessons", [Lesson("Add " * n, f"It is {n}.") for n in range(1, 9)])
    write_rows(folder / "sources", [Source(named(0), "Add 2 and 3.")])
    inputs = olmo, folder / "lessons", folder / "sources", start
    job = Job(folder / "out", scratch=folder)
    mechanics.function(job, *inputs, **USUAL | {"recipe": replace(S.fit, context=200)} | changes)
    return [claim for (claim,) in job.findings.exhibits[0].rows]


def test_an_engine_that_closes_up_the_positions_is_not_admitted(olmo, tmp_path, monkeypatch):
    monkeypatch.setattr(Request, "place", lambda _, position: position)
    with pytest.raises(Error, match="the fast engine treats a hidden draft"):
        admit(olmo, tmp_path)


def test_a_warm_start_is_tried_and_on_a_gpu_so_are_full_rows(olmo, tmp_path, start, monkeypatch):
    monkeypatch.setattr("stages.revision.trials.on_gpu", lambda _: True)
    assert "full context" in admit(olmo, tmp_path, start)[-1]


def test_a_warm_start_that_only_decays_is_not_admitted(olmo, tmp_path, start, monkeypatch):
    real = fitting.target_losses
    monkeypatch.setattr(fitting, "target_losses", lambda *args: (0 * x for x in real(*args)))
    with pytest.raises(Error, match="gradients reach"):
        admit(olmo, tmp_path, start)
