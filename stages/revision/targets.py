"""What a revision is taught to write, and how often."""

from pathlib import Path

from runner import Job, stage
from stages.common.rows import load_rows, write_rows
from stages.revision.prompts import with_drafts
from stages.revision.records import ANSWERS, Answer, Lesson, Pair, Solution, Source

SINGLE_CORRECT_REPEATS = 4


def target_of(pair: Pair, solution: str) -> str:
    """The correct candidate; the shorter of two, then by lineage; `solution` if there is none."""
    correct = [(len(c.completion), c.lineage, c.completion) for c in pair.candidates if c.correct]
    return min(correct)[-1] if correct else solution


def repeats_of(pair: Pair) -> int:
    first, second = pair.candidates
    return SINGLE_CORRECT_REPEATS if first.correct != second.correct else 1


@stage
def revision_data(job: Job, solutions: Path, pairs: Path, drafts: Path, *, prompt: str) -> None:
    """The presentations of the revision fit: source and exact draft in, verified target out."""
    rows = load_rows(solutions, Solution)
    paired = {pair.identity: pair for pair in load_rows(pairs, Pair)}
    sources = [Source(row.identity, row.problem) for row in rows]
    prompts = with_drafts(prompt, sources, load_rows(drafts / ANSWERS, Answer))
    lessons = []
    for row, text in zip(rows, prompts, strict=True):
        pair = paired[row.identity]
        lessons += [Lesson(text, target_of(pair, row.solution))] * repeats_of(pair)
    write_rows(job.out / "lessons.jsonl", lessons)
    job.count("identities", len(rows))
    job.count("presentations", len(lessons))
