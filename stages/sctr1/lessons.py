"""The training supervisor: it grades the drafts, and writes what the four fits are taught."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from runner import Job, Table, stage
from schemas.canonical import sha256
from stages.common.rows import load_rows, write_rows
from stages.revision.marking import mark
from stages.revision.prompts import draft_span, fill
from stages.revision.records import ANSWERS, Answer, Key, Lesson, Pair, Solution
from stages.revision.targets import repeats_of, target_of
from stages.sctr1.commands import spell
from stages.sctr1.records import DRAFT, FITTED, Label
from stages.sctr1.settings import Prompts


def shuffle(labels: Sequence[Label], seed: int) -> list[Label]:
    """The same identities, with their commands permuted within each stratum.

    The permutation follows from the seed and the identities, not from their order or commands.
    """
    strata = defaultdict(list)
    for label in sorted(labels, key=lambda label: label.identity):
        strata[label.task, label.count].append(label)
    keep: dict[str, bool] = {}
    for members in strata.values():
        donors = sorted(members, key=lambda label: sha256(f"{seed}\0{label.identity}".encode()))
        keep |= {label.identity: donor.keep for label, donor in zip(members, donors, strict=True)}
    return [replace(label, keep=keep[label.identity]) for label in labels]


@stage(sandbox=True)
def supervise(
    job: Job,
    solutions: Path,
    keys: Path,
    drafts: Path,
    pairs: Path | None = None,
    *,
    prompts: Prompts,
    seed: int,
) -> None:
    """Write `ARM.jsonl` for each fit. Line n of every one of them is about the same identity."""
    rows = load_rows(solutions, Solution)
    drafted = {answer.identity: answer.text for answer in load_rows(drafts / ANSWERS, Answer)}
    key_of = {key.identity: key for key in load_rows(keys, Key)}
    pair_of = {pair.identity: pair for pair in load_rows(pairs, Pair)} if pairs else {}
    texts = [{DRAFT: drafted[row.identity]} for row in rows]
    grades = mark(job, [key_of[row.identity] for row in rows], texts)

    real, targets = [], []
    for row, graded in zip(rows, grades, strict=True):
        pair = pair_of[row.identity] if pairs else None
        count = repeats_of(pair) if pair else 1
        real.append(Label(row.identity, row.domain, count, graded[DRAFT].correct))
        targets.append(target_of(pair, row.solution) if pair else row.solution)
    permuted = shuffle(real, seed)

    taught = []
    for row, target, label, control in zip(rows, targets, real, permuted, strict=True):
        draft = drafted[row.identity]
        asked, command = fill(prompts.select, row.problem, draft), spell(label.keep, target)
        lessons = {
            "selective": Lesson(asked, command),
            "independent": Lesson(asked, command, draft_span(prompts.select, row.problem, asked)),
            "shuffled": Lesson(asked, spell(control.keep, target)),
            "always_revise": Lesson(fill(prompts.revise, row.problem, draft), target),
        }
        taught += [lessons] * label.count
    for arm in FITTED:
        write_rows(job.out / f"{arm}.jsonl", (lessons[arm] for lessons in taught))
    write_rows(job.out / "labels/real.jsonl", real)
    write_rows(job.out / "labels/shuffled.jsonl", permuted)
    job.count("presentations", len(taught))
    job.show(_strata(real, permuted))


def _strata(real: Sequence[Label], permuted: Sequence[Label]) -> Table:
    sizes = Counter((label.task, label.count) for label in real)
    kept = Counter((label.task, label.count) for label in real if label.keep)
    moved = Counter((a.task, a.count) for a, b in zip(real, permuted, strict=True) if a != b)
    columns = ("task", "repeats", "identities", "KEEP", "shuffle changed")
    rows = tuple((*each, sizes[each], kept[each], moved[each]) for each in sorted(sizes))
    return Table("Training commands, by stratum", columns, rows)
