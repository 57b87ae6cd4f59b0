"""The stages that load a model: fits and collections. They import torch only when they run."""

from pathlib import Path

from runner import Curve, Job, stage
from schemas.canonical import sha256
from stages.common.rows import load_rows, write_record, write_rows
from stages.lm.settings import Decoding, Host, Lora, Recipe
from stages.revision.prompts import with_drafts
from stages.revision.records import ANSWERS, Answer, Lesson, Source

PRELOAD = ["stages.lm.warm"]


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
    from stages.lm.model import load

    rows = [Presentation(row.prompt, row.target) for row in load_rows(lessons, Lesson)]
    done = fit_lora(load(model, host, adapter), rows, lora, recipe, job.out, job.progress)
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
) -> None:
    """Answer this shard's sources: each problem alone, or `prompt` around it and its draft.

    Shards start at whole batches, so the reference engine's batches do not depend on their number.
    """
    from stages.lm import adapters
    from stages.lm.decoding import decode
    from stages.lm.model import load

    mine = job.share(load_rows(sources, Source), align=decoding.batch)
    if not mine:
        write_rows(job.out / ANSWERS, [])
        return
    texts = [source.problem for source in mine]
    if drafts:
        texts = with_drafts(prompt, mine, load_rows(drafts / ANSWERS, Answer))
    loaded = load(model, host, adapter)
    completions = decode(loaded, texts, decoding, job.progress)
    answers = [
        Answer(
            identity=source.identity,
            text=made.text,
            prompt=sha256(text.encode()),
            prompt_tokens=made.prompt_tokens,
            generated_tokens=made.generated_tokens,
            cut_off=made.cut_off,
        )
        for source, text, made in zip(mine, texts, completions, strict=True)
    ]
    write_rows(job.out / ANSWERS, answers)
    job.count("trainables", sum(weight.numel() for weight in adapters.parameters(loaded.network)))
    for name in ("prompt_tokens", "generated_tokens", "cut_off"):
        job.count(name, sum(getattr(answer, name) for answer in answers))
