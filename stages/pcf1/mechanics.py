"""The admission job: it tries every mechanism on 24 presentations, and grades nothing."""

from pathlib import Path

from runner import Job, stage
from stages.lm.settings import CommitRecipe, Decoding, Host, Lora, Recipe
from stages.revision.modelling import PRELOAD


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
    from stages.pcf1.trials import bears_commit, commits
    from stages.revision import trials
    from stages.revision.admission import admission

    with admission(
        job,
        model,
        lessons,
        sources,
        host=host,
        lora=lora,
        recipe=recipe,
        draft=draft,
        final=final,
        prompts=prompts,
    ) as (loaded, rows, require):
        out = job.scratch / "scorer"
        require(
            "the commit does not depend on the candidates' order",
            commits(loaded, rows[:2], commit, out),
        )
        if revision and trials.on_gpu(loaded):
            require(
                "the GPU holds the revision's and the commit's fits at their full contexts",
                trials.bears(loaded, lora, revision, final.max_new_tokens, out)
                and bears_commit(loaded, commit, out),
                "use a GPU with more memory, or lower their `context`",
            )
