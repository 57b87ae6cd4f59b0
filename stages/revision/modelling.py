"""The stages that load a model: fits and collections. They import torch only when they run."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from runner import Curve, Job, stage
from schemas.canonical import sha256
from stages.common.rows import load_rows, write_record, write_rows
from stages.lm.settings import Decoding, Host, Lora, Recipe
from stages.revision.prompts import draft_span, with_drafts
from stages.revision.records import ANSWERS, VERSIONS, Answer, Lesson, Source

if TYPE_CHECKING:
    from stages.lm.model import Model

PRELOAD = ["stages.lm.warm"]


def write_versions(job: Job) -> None:
    """Those of the modules that this process imported, which a package list cannot show."""
    import peft
    import torch
    import transformers

    found = (f"{module.__name__} {module.__version__}" for module in (torch, transformers, peft))
    write_record(job.out / VERSIONS, ", ".join([f"python {platform.python_version()}", *found]))


@contextmanager
def timed_model(
    job: Job, model: Path, host: Host, adapter: Path | None = None
) -> Iterator["Model"]:
    """Load the model. The receipt gets the seconds that this took, and those of the block."""
    from stages.lm.model import load

    began = time.monotonic()
    loaded = load(model, host, adapter)
    ready = time.monotonic()
    job.count("load_seconds", round(ready - began, 3))
    yield loaded
    job.count("work_seconds", round(time.monotonic() - ready, 3))


@stage(preload=PRELOAD)
def fit(
    job: Job,
    model: Path,
    lessons: Path,
    adapter: Path | None = None,
    *,
    host: Host,
    lora: Lora,
    recipe: Recipe,
) -> None:
    """Fit a new adapter, or go on from `adapter`. The output is an adapter's folder."""
    from stages.lm.fitting import Presentation, fit_lora

    rows = [Presentation(row.prompt, row.target, row.hidden) for row in load_rows(lessons, Lesson)]
    with timed_model(job, model, host, adapter) as loaded:
        done = fit_lora(loaded, rows, lora, recipe, job.out, job.progress)
    write_record(job.out / "fit.json", done)
    for name in ("trainables", "presentations", "truncated", "tokens", "target_tokens"):
        job.count(name, getattr(done, name))
    job.show(Curve("Loss", "update", "loss per target token", tuple(done.curve.losses)))


@stage(preload=PRELOAD)
def collect(
    job: Job,
    model: Path,
    sources: Path,
    adapter: Path | None = None,
    drafts: Path | None = None,
    *,
    host: Host,
    decoding: Decoding,
    prompt: str = "",
    hide_draft: bool = False,
) -> None:
    """Answer this shard's sources: each problem alone, or `prompt` around it and its draft.

    With `hide_draft` the draft keeps its positions, and nothing attends to it.
    Shards start at whole batches, so the reference engine's batches do not depend on their number.
    """
    from stages.lm import adapters
    from stages.lm.decoding import decode

    write_versions(job)
    mine = job.share(load_rows(sources, Source), align=decoding.batch)
    if not mine:
        write_rows(job.out / ANSWERS, [])
        return
    texts = [source.problem for source in mine]
    if drafts:
        texts = with_drafts(prompt, mine, load_rows(drafts / ANSWERS, Answer))
    shown = zip(mine, texts, strict=True)
    hidden = [draft_span(prompt, s.problem, text) for s, text in shown] if hide_draft else []
    with timed_model(job, model, host, adapter) as loaded:
        completions = decode(loaded, texts, decoding, job.progress, hidden)
    answers = [
        Answer(
            identity=source.identity,
            text=made.text,
            prompt=sha256(text.encode()),
            prompt_tokens=made.prompt_tokens,
            generated_tokens=made.generated_tokens,
            cut_off=made.cut_off,
            hidden_tokens=made.hidden_tokens,
        )
        for source, text, made in zip(mine, texts, completions, strict=True)
    ]
    write_rows(job.out / ANSWERS, answers)
    job.count("trainables", sum(weight.numel() for weight in adapters.parameters(loaded.network)))
    for name in ("prompt_tokens", "generated_tokens", "cut_off"):
        job.count(name, sum(getattr(answer, name) for answer in answers))
