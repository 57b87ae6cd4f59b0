"""The admission job: it tries every mechanism on the real model, and grades nothing."""

from pathlib import Path

from runner import Job, stage
from stages.common.rows import write_record
from stages.lm.settings import Decoding, Host, Lora, Recipe
from stages.revision.modelling import PRELOAD
from stages.sctr1.records import SIZE
from stages.sctr1.settings import Prompts


@stage(preload=PRELOAD, sandbox=True)
def mechanics(
    job: Job,
    model: Path,
    lessons: Path,
    sources: Path,
    warm_start: Path | None = None,
    *,
    host: Host,
    lora: Lora,
    recipe: Recipe,
    prompts: Prompts,
    draft: Decoding,
    final: Decoding,
) -> None:
    """Raises Error at the first mechanism that does not work. No text or weight is kept."""
    from stages.revision.admission import admission
    from stages.revision.trials import bears, on_gpu
    from stages.sctr1 import trials

    with admission(
        job,
        model,
        lessons,
        sources,
        warm_start,
        host=host,
        lora=lora,
        recipe=recipe,
        draft=draft,
        final=final,
        prompts=[prompts.select, prompts.revise],
    ) as (loaded, _, require):
        require(
            "a fit treats a hidden draft as transformers' attention mask does",
            trials.fits_as_masked(loaded, prompts.select),
        )
        require(
            f"the {final.engine} engine treats a hidden draft as that mask does",
            trials.decodes_as_masked(loaded, prompts.select, final),
            "try the other `engine`",
        )
        write_record(job.out / SIZE, trials.size_of(loaded, lora))
        if on_gpu(loaded):
            require(
                "the GPU holds a fit at its full context",
                bears(loaded, lora, recipe, final.max_new_tokens, job.scratch / "full"),
                "use a GPU with more memory, or lower fit.context",
            )
