"""The admission job: it tries every mechanism on 24 presentations, and grades nothing."""

from itertools import cycle, islice
from pathlib import Path

from msgspec.structs import replace

from runner import Job, Table, stage
from sandbox import Sandbox
from schemas.errors import Error
from stages.common.rows import load_rows, write_record
from stages.lm.settings import CommitRecipe, Decoding, Host, Lora, Recipe
from stages.revision.modelling import PRELOAD, write_versions
from stages.revision.records import PROBE, Lesson, Source

UPDATES, ACCUMULATION = 3, 8


@stage(preload=PRELOAD, sandbox=True)
def mechanics(
    job: Job,
    model: Path,
    lessons: Path,
    sources: Path,
    *,
    host: Host,
    lora: Lora,
    recipe: Recipe,
    commit: CommitRecipe,
    draft: Decoding,
    final: Decoding,
    prompts: list[str],
    revision: Recipe | None = None,
) -> None:
    """Raises Error at the first mechanism that does not work. No text or weight is kept.

    `recipe` is the draft fit's. On a GPU, the `revision` fit's largest load is tried too.
    """
    from stages.lm.fitting import Presentation, fit_lora
    from stages.lm.model import load
    from stages.pcf1 import trials

    with Sandbox(job.probe) as box:
        write_record(job.out / PROBE, box.probe_digest)
    passed = ["the sandbox reproduces the plan's escape probe"]

    def require(claim: str, holds: bool, advice: str = "do not run this model here") -> None:
        if not holds:
            raise Error(f"mechanics: it is not true that {claim}; {advice}")
        passed.append(claim)

    loaded = load(model, host)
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
    done = fit_lora(loaded, rows, lora, brief, adapter, job.progress)
    require("gradients reach all of the adapter and nothing else", trials.learns(loaded))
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
    require(
        "the commit does not depend on the candidates' order",
        trials.commits(loaded, rows[:2], commit, job.scratch / "scorer"),
    )
    if revision and trials.on_gpu(loaded):
        require(
            "the GPU holds the revision's and the commit's fits at their full contexts",
            trials.bears(loaded, lora, revision, commit, final.max_new_tokens, adapter),
            "use a GPU with more memory, or lower their `context`",
        )

    write_versions(job)
    write_record(job.out / "mechanics.json", {"passed": passed, "modules": done.modules})
    job.count("presentations", done.presentations)
    job.count("trainables", done.trainables)
    job.show(Table("Mechanics", ("checked on this model",), tuple((claim,) for claim in passed)))
