"""The one look: all four arms are graded in one process, and nothing is written before the end."""

from pathlib import Path

from runner import Job, stage
from schemas.canonical import sha256
from schemas.errors import Error
from stages.common.rows import load_record, load_rows
from stages.pcf1.custody import AUTHORIZATION, ENTRIES
from stages.pcf1.records import ARMS, Authorization, Entry
from stages.revision.marking import mark, publish
from stages.revision.records import Key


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
    publish(job, keys, mark(job, keys, [texts.get(key.identity, {}) for key in keys]), ARMS)


def _texts(entry: Entry) -> dict[str, str]:
    texts = {arm: answer.text for arm, answer in entry.answers.items()}
    return texts | ({"commit": entry.selection.text} if entry.selection else {})
