"""The one look: every fit of every arm is marked here, and only here does a QUERY meet a packet."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from runner import Job, stage
from schemas.canonical import Frozen
from stages.common.rows import load_record, load_rows, write_record, write_rows
from stages.r12.certificate import certificate
from stages.terminal_state import exhibits
from stages.terminal_state.marking import Tallies, agreement, mark, tallies
from stages.terminal_state.packet import Packet, Shape
from stages.terminal_state.records import (
    CEILING,
    FITTED,
    INITIALS,
    LOGITS,
    PARTS,
    TERMINALS,
    Fitted,
    Key,
    Mark,
)

MARKS, SUMMARY = "marks.jsonl", "summary.json"


class Summary(Frozen, frozen=True):
    parts: dict[str, int]  # their parameters
    fits: dict[str, list[Fitted]]  # by arm, in the order of the runs


@stage
def score(
    job: Job,
    keys: Path,
    reader: Path,
    true_initials: Path,
    autonomous: list[Path],
    oracle: list[Path],
    replica: Path,
    *,
    shape: Shape,
) -> None:
    held_out = load_rows(keys, Key)
    read, true = load_rows(reader / INITIALS, Packet), load_rows(true_initials, Packet)
    arms = {"autonomous": autonomous, "oracle": oracle, "replica": [replica]}
    fits = {arm: [load_record(out / FITTED, Fitted) for out in arms[arm]] for arm in arms}
    marks = [
        each
        for arm in arms
        for out, fit in zip(arms[arm], fits[arm], strict=True)
        for each in _marks(arm, fit, out, held_out, true if arm == "oracle" else read, shape)
    ]
    parts = load_record(reader / PARTS, dict[str, int])
    parts["compiler"] = max(fit.parameters for fit in fits["autonomous"])
    write_rows(job.out / MARKS, marks)
    write_record(job.out / SUMMARY, Summary(parts, fits))

    first = 2 * held_out[0].number
    for exhibit in exhibits.of(tallies(marks), fits, agreement(read[first:], true[first:], shape)):
        job.show(exhibit)
    job.show(certificate(parts, CEILING))


def load_score(folder: Path) -> tuple[Tallies, Summary]:
    return tallies(load_rows(folder / MARKS, Mark)), load_record(folder / SUMMARY, Summary)


def _marks(
    arm: str, fit: Fitted, out: Path, keys: Sequence[Key], initials: Sequence[Packet], shape: Shape
) -> Iterator[Mark]:
    from safetensors.numpy import load_file

    packets, logits = load_rows(out / TERMINALS, Packet), load_file(out / LOGITS)
    mine = [key for key in keys if key.data_seed == fit.run.data_seed]
    for key, start in zip(mine, range(0, len(packets), 4), strict=True):
        rows, worlds = slice(start, start + 4), slice(2 * key.number, 2 * key.number + 2)
        scores = {name: z[rows] for name, z in logits.items()}
        yield mark(arm, fit.run, key, initials[worlds], packets[rows], scores, shape)
