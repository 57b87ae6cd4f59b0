"""The learned commit: fitted on training identities, then applied to the board without labels."""

from pathlib import Path

from runner import Curve, Job, Table, stage
from stages.banks import draw
from stages.common.rows import load_rows, write_record, write_rows
from stages.lm.settings import CommitRecipe, Host
from stages.pcf1.records import LINEAGES, Selection
from stages.revision.modelling import PRELOAD
from stages.revision.records import Pair, Solution, Source
from stages.revision.shards import merged

FITTED_BELOW = 8_000  # of a draw's 10,000


@stage(preload=PRELOAD)
def commit_fit(
    job: Job,
    model: Path,
    adapter: Path,
    solutions: Path,
    pairs: Path,
    *,
    host: Host,
    recipe: CommitRecipe,
    split_seed: int,
) -> None:
    """Fit a head and a copy of `adapter` on 80% of the pairs, and try them on the rest."""
    from stages.lm import scorer
    from stages.lm.model import load

    rows = {row.identity: row for row in load_rows(solutions, Solution)}
    fitted: list[scorer.GradedPair] = []
    held: list[scorer.GradedPair] = []
    for pair in load_rows(pairs, Pair):
        row, (one, two) = rows[pair.identity], pair.candidates
        shown = scorer.Pair(row.problem, (one.completion, two.completion))
        part = fitted if draw(split_seed, pair.identity) < FITTED_BELOW else held
        part.append(scorer.GradedPair(shown, (one.correct, two.correct), row.domain))

    loaded = load(model, host, adapter)
    done = scorer.fit_scorer(loaded, fitted, recipe, job.out, job.progress)
    write_record(job.out / "fit.json", done)
    for name in ("trainables", "truncated", "tokens"):
        job.count(name, getattr(done, name))
    job.show(Curve("Loss", "update", "loss per pair", tuple(done.curve.losses)))

    choices = scorer.choose(loaded, job.out, [graded.pair for graded in held], recipe)
    decisive = [
        graded.correct[choice.chosen]
        for graded, choice in zip(held, choices, strict=True)
        if sum(graded.correct) == 1
    ]
    counts = (
        ("fitted on", len(fitted)),
        ("held back", len(held)),
        ("held back, same choice in both orders", sum(choice.consistent for choice in choices)),
        ("held back, with one correct candidate", len(decisive)),
        ("of those, the correct one chosen", sum(decisive)),
    )
    job.show(Table("Commit calibration", ("training pairs", "count"), counts))


@stage(preload=PRELOAD)
def commit_apply(
    job: Job,
    model: Path,
    adapter: Path,
    sources: Path,
    revision: list[Path],
    unchanged: list[Path],
    *,
    host: Host,
    recipe: CommitRecipe,
    batch: int,
) -> None:
    """Select one whole candidate for each identity. `adapter` is the output of `commit_fit`."""
    from stages.lm import scorer
    from stages.lm.model import load

    rows = load_rows(sources, Source)
    candidates = zip(merged(revision, rows, batch), merged(unchanged, rows, batch), strict=True)
    pairs = [
        scorer.Pair(row.problem, (one.text, two.text))
        for row, (one, two) in zip(rows, candidates, strict=True)
    ]
    choices = scorer.choose(load(model, host), adapter, pairs, recipe, job.progress)
    selections = [
        Selection(
            identity=row.identity,
            lineage=LINEAGES[choice.chosen],
            text=pair.candidates[choice.chosen],
            scores=choice.scores,
            consistent=choice.consistent,
            truncated=choice.truncated,
        )
        for row, pair, choice in zip(rows, pairs, choices, strict=True)
    ]
    write_rows(job.out / "selections.jsonl", selections)
    job.count("prompt_tokens", sum(choice.tokens for choice in choices))
