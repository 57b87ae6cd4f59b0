"""What cannot run or cannot pass is refused before the freeze."""

import json
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from runner import Job
from schemas.errors import Invalid
from schemas.jobs import Evidence
from schemas.seals import Opening
from stages.common.rows import write_record, write_rows
from stages.common.settings import read_settings
from stages.engine.support import ARCHITECTURES
from stages.lm.chat import Chat
from stages.lm.model import load_tokenizer
from stages.lm.settings import Lora
from stages.pcf1.commit import is_fitted
from stages.pcf1.precheck import precheck
from stages.pcf1.settings import PROTOCOL, Settings
from stages.revision.records import Source
from stages.revision.snapshot import FAST_ARCHITECTURES
from tests.stages import tiny
from tests.stages.pcf1.world import named

S = read_settings(PROTOCOL, Settings)
FAST = replace(S.draft.decoding, engine="fast")
ROWS = [Source(named(str(number)), "Add 2 and 3.") for number in range(20)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return tiny.write("mistral3", tmp_path_factory.mktemp("model"))


@pytest.fixture
def model(written, tmp_path):
    return shutil.copytree(written, tmp_path / "model")


def check(model, *, train=ROWS, mode="working", openings=(), **changes):
    folder, bank = model.parent, named("bank")
    write_record(folder / "evidence", Evidence(mode, (), {}, {}, {bank: bank}, openings))
    write_rows(folder / "train", train)
    write_rows(folder / "board", ROWS)
    usual = {"host": S.host, "lora": S.lora, "commit": S.commit, "cuda_torch": "2.10.0+cu128"}
    inputs = model, folder / "evidence", folder / "train", folder / "board", folder / "board"
    usual |= {"prompts": [S.prompts.revise]}
    precheck.function(Job(folder), *inputs, **usual | {"draft": FAST, "final": FAST} | changes)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"host": tiny.host("llama")}, "the model is .*Mistral3ForConditionalGeneration"),
        ({"lora": Lora(8, 16, tiny.LAYERS + 1)}, "the model has 6 layers"),
        ({"draft": replace(FAST, max_new_tokens=7400)}, "exceed the model's context of 8192"),
        ({"cuda_torch": "2.6.0+cu124"}, "later torch"),
        ({"train": [r for r in ROWS if not is_fitted(S.commit.split_seed, r.identity)]}, "80%"),
    ],
)
def test_settings_that_cannot_run(model, changes, message):
    check(model, lora=Lora(8, 16, tiny.LAYERS))
    with pytest.raises(Invalid, match=message):
        check(model, **changes)


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors"]
)
def test_a_missing_file(model, name):
    (model / name).unlink()
    with pytest.raises(Invalid, match=f"has no {name}"):
        check(model)


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("config.json", "{", "config.json is unusable"),
        ("tokenizer.json", "{}", "tokenizer.json is unusable"),
        ("model.safetensors.index.json", '{"weight_map": {"w": "model-2"}}', "has no model-2"),
    ],
)
def test_a_broken_file(model, name, text, message):
    (model / name).write_text(text)
    with pytest.raises(Invalid, match=message):
        check(model)


def test_an_architecture_that_only_the_reference_engine_runs(model):
    assert FAST_ARCHITECTURES == ARCHITECTURES
    (model / "config.json").write_text(json.dumps({"model_type": "gemma"}))
    check(model, draft=S.draft.decoding, final=S.revision.decoding, cuda_torch="2.6.0")
    with pytest.raises(Invalid, match="architecture gemma"):
        check(model, draft=S.draft.decoding)


def test_an_answer_that_the_scorer_would_truncate(model):
    room = S.commit.fit.context - len(Chat(load_tokenizer(model), S.host).prompt(ROWS[0].problem))
    check(model, final=replace(FAST, max_new_tokens=room - 32))
    with pytest.raises(Invalid, match="truncated assessment"):
        check(model, final=replace(FAST, max_new_tokens=room))


def test_a_broken_seal_is_refused_until_the_freeze(model):
    openings = (Opening(named("bank"), "broken", "then"),)
    check(model, openings=openings, mode="frozen")
    with pytest.raises(Invalid, match=r"was opened \(broken\)"):
        check(model, openings=openings)


def test_it_imports_no_torch():
    code = "import sys, tokenizers, stages.pcf1.precheck; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
