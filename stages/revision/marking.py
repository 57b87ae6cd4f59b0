"""Grades the answers of several arms to the same identities."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import sandbox
from runner import Job, Table, stage
from stages.common.exhibits import scores_chart, scores_table
from stages.common.rows import load_rows, write_record, write_rows
from stages.grading import Grade, grade
from stages.revision.records import (
    ANSWERS,
    PROBE,
    RESULTS,
    Answer,
    Candidate,
    Key,
    Pair,
    Result,
    Source,
)
from stages.revision.shards import merged


def mark(
    job: Job, keys: Sequence[Key], texts: Sequence[Mapping[str, str]]
) -> list[dict[str, Grade]]:
    """For each key, the grade of each arm's text. Equal texts are graded once, so they agree."""
    rows = [(key.assessor, arms) for key, arms in zip(keys, texts, strict=True)]
    asked = list(dict.fromkeys((key, text) for key, arms in rows for text in arms.values()))
    found = grade(asked, probe=job.probe, workers=job.cpus, progress=job.progress)
    grades = dict(zip(asked, found, strict=True))
    job.count("graded", len(found))
    job.count("timeouts", sum(each.reason == "timeout" for each in found))
    return [{arm: grades[key, text] for arm, text in arms.items()} for key, arms in rows]


def publish(
    job: Job, keys: Sequence[Key], grades: Sequence[dict[str, Grade]], arms: Sequence[str]
) -> None:
    """Write the board's row-level results, and show `arms` beside the one called unchanged."""
    results = [Result(k.identity, k.domain, graded) for k, graded in zip(keys, grades, strict=True)]
    write_rows(job.out / RESULTS, results)
    marks = {arm: [arm in row and row[arm].correct for row in grades] for arm in arms}
    domains = [key.domain for key in keys]
    job.show(scores_table(marks, domains))
    job.show(scores_chart(marks, domains, control="unchanged"))
    reasons = Counter((arm, row[arm].reason) for row in grades for arm in arms if arm in row)
    columns = sorted({reason for _, reason in reasons})
    rows = tuple((arm, *(str(reasons[arm, reason]) for reason in columns)) for arm in arms)
    job.show(Table("Grades, by reason", ("arm", *columns), rows))


@stage(sandbox=True)
def grade_pairs(
    job: Job,
    sources: Path,
    keys: Path,
    first: list[Path],
    second: list[Path] | Path,
    *,
    lineages: tuple[str, str],
    batch: int,
    as_targets: bool = False,
) -> None:
    """Make a pair bank from two generators' answers to the training identities.

    `second` is a collection's shards, or a merge that has these identities among others. With
    `as_targets` a cut-off answer is never correct, since a fit must be taught whole ones.
    """
    rows = load_rows(sources, Source)
    others = (
        merged(second, rows, batch)
        if isinstance(second, list)
        else load_rows(second / ANSWERS, Answer)
    )
    other = {answer.identity: answer for answer in others}
    answers = [
        dict(zip(lineages, (answer, other[answer.identity]), strict=True))
        for answer in merged(first, rows, batch)
    ]
    texts = [{name: answer.text for name, answer in both.items()} for both in answers]
    key_of = {key.identity: key for key in load_rows(keys, Key)}
    write_record(job.out / PROBE, sandbox.probe())
    grades = mark(job, [key_of[row.identity] for row in rows], texts)
    pairs = []
    for row, both, graded in zip(rows, answers, grades, strict=True):
        one, two = (
            Candidate(name, made.text, graded[name].correct and not (as_targets and made.cut_off))
            for name, made in both.items()
        )
        pairs.append(Pair(row.identity, (one, two)))
    write_rows(job.out / "pairs.jsonl", pairs)
