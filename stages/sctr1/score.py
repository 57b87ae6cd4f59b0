"""The one look, at the six arms and the drafts, and the ceiling that follows from it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from runner import Job, Table, stage
from stages.common.rows import load_rows, write_record
from stages.grading import Grade
from stages.revision.marking import mark, publish
from stages.revision.records import RESULTS, Key, Result
from stages.revision.tally import Tally
from stages.sctr1.gate import points
from stages.sctr1.records import ARMS, COMMANDING, DRAFT, ENTRIES, Command, Entry

_CLOSED = Grade(False, None, "no answer", "the command is malformed")


@stage(sandbox=True)
def score(job: Job, commit: Path, assessors: Path) -> None:
    entry_of = {entry.identity: entry for entry in load_rows(commit / ENTRIES, Entry)}
    keys = load_rows(assessors, Key)
    entries = [entry_of[key.identity] for key in keys]
    graded = mark(job, keys, [{DRAFT: entry.draft.text, **entry.committed} for entry in entries])
    grades = [
        {arm: _CLOSED for arm, command in entry.commands.items() if command == "malformed"} | row
        for entry, row in zip(entries, graded, strict=True)
    ]
    publish(job, keys, grades, ARMS)
    job.show(_commands(entries, [row[DRAFT].correct for row in grades]))


def _commands(entries: Sequence[Entry], correct: Sequence[bool]) -> Table:
    kinds = get_args(Command)
    rows: list[tuple[str | int, ...]] = []
    for arm in COMMANDING:
        found = Counter(zip(correct, (entry.commands[arm] for entry in entries), strict=True))
        for name, right in (("correct", True), ("incorrect", False)):
            rows.append((arm, name, *(found[right, kind] for kind in kinds)))
    return Table("Commands on the board", ("arm", "draft", *kinds), tuple(rows))


@stage
def ceiling(job: Job, score: Path) -> None:
    """The most that any choice between the draft and always-revise's answer could solve.

    It reads recorded grades only, and the gate does not read it.
    """
    tally = Tally(load_rows(score / RESULTS, Result), (DRAFT, "always_revise"))
    drafts, revised = tally.solved.values()
    counts = {
        "correct drafts": len(drafts),
        "preserved by always_revise": len(drafts & revised),
        "repaired by always_revise": len(revised - drafts),
        "always_revise": len(revised),
        "perfect selector": len(drafts | revised),
    }
    write_record(job.out / "ceiling.json", counts)
    lead = f"its lead: {points(len(drafts - revised), len(tally.board))} points"
    rows = (*counts.items(), (lead, len(drafts - revised)))
    job.show(Table("Ceiling for any selector", ("on the board", "count"), rows))
