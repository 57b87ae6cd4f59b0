"""The learned commit: fitted on training identities, then applied to the board without labels."""

from pathlib import Path

from runner import Curve, Job, Table, stage
from stages.banks import draw
from stages.common.rows import load_rows, write_record, write_rows
from stages.lm.settings import CommitRecipe, Host
from stages.pcf1.records import LINEAGES, Selection
from stages.revision.modelling import PRELOAD, timed_model, write_versions
from stages.revision.records import Pair, Solution, Source
from stages.revision.shards import merged


def is_fitted(split_seed: int, identity: str) -> bool:
    """Whether a training identity is in the 80% that the scorer is fitted on."""
    return draw(split_seed, identity) < 8_000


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

    rows = {row.identity: row for row in load_rows(solutions, Solution)}
    fitted: list[scorer.GradedPair] = []
    held: list[scorer.GradedPair] = []
    for pair in load_rows(pairs, Pair):
        row, (one, two) = rows[pair.identity], pair.candidates
        shown = scorer.Pair(row.problem, (one.completion, two.completion))
        part = fitted if is_fitted(split_seed, pair.identity) else held
        part.append(scorer.GradedPair(shown, (one.correct, two.correct), row.domain))

    # Where both candidates are correct, or neither, no choice is better than the other.
    decisive = [graded for graded in held if sum(graded.correct) == 1]
    with timed_model(job, model, host, adapter) as loaded:
        done = scorer.fit_scorer(loaded, fitted, recipe, job.out, job.progress)
        choices = scorer.choose(loaded, job.out, [graded.pair for graded in decisive], recipe)
    write_record(job.out / "fit.json", done)
    for name in ("trainables", "truncated", "tokens"):
        job.count(name, getattr(done, name))
    job.show(Curve("Loss", "update", "loss per pair", tuple(done.curve.losses)))

    right = sum(each.correct[c.chosen] for each, c in zip(decisive, choices, strict=True))
    counts = (
        ("fitted on", len(fitted)),
        ("held back", len(held)),
        ("held back, with one correct candidate", len(decisive)),
        ("of those, the correct one chosen", right),
        ("of those, the same choice in both orders", sum(choice.consistent for choice in choices)),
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

    rows = load_rows(sources, Source)
    candidates = zip(merged(revision, rows, batch), merged(unchanged, rows, batch), strict=True)
    pairs = [
        scorer.Pair(row.problem, (one.text, two.text))
        for row, (one, two) in zip(rows, candidates, strict=True)
    ]
    with timed_model(job, model, host) as loaded:
        choices = scorer.choose(loaded, adapter, pairs, recipe, job.progress)
    selections = [
        Selection(
            identity=row.identity,
            lineage=LINEAGES[choice.chosen],
            text=pair.candidates[choice.chosen],
            scores=choice.scores,
            swapped=choice.swapped,
            truncated=choice.truncated,
        )
        for row, pair, choice in zip(rows, pairs, choices, strict=True)
    ]
    write_versions(job)
    write_rows(job.out / "selections.jsonl", selections)
    job.count("prompt_tokens", sum(choice.tokens for choice in choices))
