"""The one look: all four arms are graded in one process, and nothing is written before the end."""

from collections import Counter
from pathlib import Path

from runner import Job, Table, stage
from schemas.canonical import sha256
from schemas.errors import Error
from stages.common.exhibits import scores_chart, scores_table
from stages.common.rows import load_record, load_rows, write_rows
from stages.pcf1.custody import AUTHORIZATION, ENTRIES
from stages.pcf1.records import ARMS, Authorization, Entry, Result
from stages.revision.marking import mark
from stages.revision.records import Key

RESULTS = "results.jsonl"


@stage(sandbox=True)
def score(job: Job, custody: Path, assessors: Path) -> None:
    authorized = load_record(custody / AUTHORIZATION, Authorization)
    if (authorized.entries, authorized.probe) != (
        sha256((custody / ENTRIES).read_bytes()),
        job.probe,
    ):
        raise Error("custody authorized other candidates or another sandbox; nothing was scored")
    texts = {entry.identity: _texts(entry) for entry in load_rows(custody / ENTRIES, Entry)}
    keys = load_rows(assessors, Key)
    grades = mark(job, keys, [texts.get(key.identity, {}) for key in keys])
    results = [Result(k.identity, k.domain, graded) for k, graded in zip(keys, grades, strict=True)]
    write_rows(job.out / RESULTS, results)

    marks = {arm: [arm in row and row[arm].correct for row in grades] for arm in ARMS}
    domains = [key.domain for key in keys]
    job.show(scores_table(marks, domains))
    job.show(scores_chart(marks, domains, control="unchanged"))
    reasons = Counter((arm, grade.reason) for row in grades for arm, grade in row.items())
    columns = sorted({reason for _, reason in reasons})
    rows = tuple((arm, *(str(reasons[arm, reason]) for reason in columns)) for arm in ARMS)
    job.show(Table("Grades, by reason", ("arm", *columns), rows))


def _texts(entry: Entry) -> dict[str, str]:
    texts = {arm: answer.text for arm, answer in entry.answers.items()}
    return texts | ({"commit": entry.selection.text} if entry.selection else {})
