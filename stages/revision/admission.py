"""The common part of an admission job: it tries the mechanisms on 24 presentations.

This module imports torch, so a stage imports it only when it runs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runner import Job, Table
from sandbox import Sandbox
from schemas.errors import Error
from stages.common.rows import load_rows, write_record
from stages.lm.fitting import Presentation, fit_lora
from stages.lm.model import Model, load
from stages.lm.settings import Decoding, Host, Lora, Recipe
from stages.revision import trials
from stages.revision.modelling import write_versions
from stages.revision.records import PROBE, Lesson, Source

UPDATES, ACCUMULATION = 3, 8


class Admitted(NamedTuple):
    model: Model  # with the adapter of the trial fit
    rows: list[Presentation]
    require: Callable[..., None]  # takes a claim, whether it holds, and perhaps advice


@contextmanager
def admission(
    job: Job,
    model: Path,
    lessons: Path,
    sources: Path,
    warm_start: Path | None = None,
    *,
    host: Host,
    lora: Lora,
    recipe: Recipe,
    draft: Decoding,
    final: Decoding,
    prompts: Sequence[str],
) -> Iterator[Admitted]:
    """Raises Error at the first mechanism that does not work. The block adds a protocol's own."""
    with Sandbox(job.probe) as box:
        write_record(job.out / PROBE, box.probe_digest)
    passed = ["the sandbox reproduces the plan's escape probe"]

    def require(claim: str, holds: bool, advice: str = "do not run this model here") -> None:
        if not holds:
            raise Error(f"mechanics: it is not true that {claim}; {advice}")
        passed.append(claim)

    loaded = load(model, host, warm_start)
    passed.append(f"the model loads as {host.loader}")
    require(
        "every problem fits the model's context with a whole draft and a whole answer",
        trials.longest_prompt(loaded, prompts, load_rows(sources, Source))
        <= loaded.context - draft.max_new_tokens - final.max_new_tokens,
        "remove the longest problems or lower `max_new_tokens`",
    )
    require(
        "source and draft reach the model exactly",
        all(trials.serializes(loaded, prompt) for prompt in prompts),
        "check the model's tokenizer and chat template",
    )

    taught = islice(cycle(load_rows(lessons, Lesson)), UPDATES * ACCUMULATION)
    rows = [Presentation(lesson.prompt, lesson.target) for lesson in taught]
    adapter = job.scratch / "adapter"
    brief = replace(recipe, updates=UPDATES, accumulation=ACCUMULATION)
    before = trials.ups(loaded)
    done = fit_lora(loaded, rows, lora, brief, adapter, job.progress)
    require("gradients reach all of the adapter and nothing else", trials.learns(loaded, before))
    require("a saved adapter is restored exactly", trials.restores(loaded, adapter, rows[0]))
    require("the loss is on target tokens only", trials.masks(loaded, rows[:2], recipe.context))
    for decoding in {each.engine: each for each in (draft, final)}.values():
        if decoding.engine == "fast":
            require(
                "the fast engine's tokens do not depend on the batch",
                trials.invariant(loaded, rows, decoding),
                'set `engine = "reference"`',
            )
        else:
            require("the reference engine repeats itself", trials.repeats(loaded, rows, decoding))

    yield Admitted(loaded, rows, require)

    write_versions(job)
    write_record(job.out / "mechanics.json", {"passed": passed, "modules": done.modules})
    job.count("presentations", done.presentations)
    job.count("trainables", done.trainables)
    job.show(Table("Mechanics", ("checked on this model",), tuple((claim,) for claim in passed)))
