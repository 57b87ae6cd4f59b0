"""Each trial notices the fault that it is there for."""

import pytest
import torch
from msgspec.structs import replace

from runner import Job
from schemas.errors import Error
from stages.common.rows import write_rows
from stages.lm import packing, scorer
from stages.lm.chat import Chat
from stages.lm.model import Model
from stages.lm.settings import CommitRecipe, Decoding, Lora, Recipe
from stages.pcf1.mechanics import mechanics
from stages.revision import trials
from stages.revision.records import Lesson, Source
from tests.stages import tiny


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write(
        "llama", tmp_path_factory.mktemp("model"), num_hidden_layers=4, max_position_embeddings=320
    )


@pytest.fixture
def admit(model, tmp_path):
    def admit(problem="Add 2 and 3.", first="Add "):
        write_rows(tmp_path / "lessons", [Lesson(first * n, f"It is {n}.") for n in range(1, 9)])
        write_rows(tmp_path / "sources", [Source("0" * 64, problem)])
        decoding = Decoding("fast", 2, 3, 0)
        mechanics.function(
            job := Job(tmp_path / "out", scratch=tmp_path),
            *(model, tmp_path / "lessons", tmp_path / "sources"),
            host=tiny.host("llama"),
            lora=Lora(8, 16, 4),
            recipe=Recipe(1, 1, 256, 1e-3, 1, 1),
            commit=CommitRecipe(1, 2, 200, 8, 1e-3, 1e-3, 0.25, 0),
            revision=Recipe(1, 3, 300, 1e-3, 1, 1),
            draft=decoding,
            final=decoding,
            prompts=["{problem}\n{draft}"],
        )
        return job.findings

    return admit


def after(monkeypatch, owner, name, change):
    """Pass what a function returns through `change`."""
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: change(real(*args), *args))


def test_a_problem_that_leaves_no_room(admit):
    with pytest.raises(Error, match="fits the model's context"):
        admit("7" * 320)


def test_a_template_that_changes_the_draft(admit, monkeypatch):
    real = Chat.prompt
    monkeypatch.setattr(Chat, "prompt", lambda chat, text: real(chat, text.replace("\t", " ")))
    with pytest.raises(Error, match="reach the model exactly"):
        admit()


def test_gradients_that_move_nothing(admit, monkeypatch):
    monkeypatch.setattr("stages.lm.training._rate", lambda *_: 0.0)
    with pytest.raises(Error, match="gradients reach"):
        admit()


def test_an_adapter_that_is_not_restored(admit, monkeypatch):
    real = Model.use
    monkeypatch.setattr(Model, "use", lambda model, _: real(model, None))
    with pytest.raises(Error, match="restored exactly"):
        admit()


def test_a_loss_that_counts_the_prompt(admit, monkeypatch):
    real = trials.target_losses

    def unmasked(network, rows):
        moved = [r._replace(prompt=r.prompt[:1], target=r.prompt[1:] + r.target) for r in rows]
        return real(network, moved)

    monkeypatch.setattr(trials, "target_losses", unmasked)
    with pytest.raises(Error, match="target tokens only"):
        admit()


def test_tokens_that_depend_on_the_batch(admit, monkeypatch):
    after(monkeypatch, trials, "generate", lambda made, *_: [[*row, len(made)] for row in made])
    with pytest.raises(Error, match="do not depend on the batch"):
        admit()


def test_a_commit_that_depends_on_the_order(admit, monkeypatch):
    after(monkeypatch, scorer, "choose", lambda made, *_: [replace(made[0], consistent=False)])
    with pytest.raises(Error, match="candidates' order"):
        admit()


def test_corpus_rows_beyond_the_models_context_are_shortened(admit):
    assert admit(first="7" * 400).counters["presentations"] == 24


def test_on_a_gpu_both_fits_are_tried_with_full_rows(admit, monkeypatch):
    monkeypatch.setattr(trials, "on_gpu", lambda _: True)
    seen, real = [], packing._packed

    def limited(network, rows, keep):
        seen.append([len(row) for row in rows])
        if seen[-1] == [200] * 4:
            raise torch.OutOfMemoryError
        return real(network, rows, keep)

    monkeypatch.setattr(packing, "_packed", limited)
    with pytest.raises(Error, match="GPU with more memory"):
        admit()
    assert seen[-2] == [299] * 3  # a row's last token is not fed
