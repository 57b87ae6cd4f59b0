"""Splits a board into files, so that each later job can be given only what it may see."""

import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from runner import Job, Table, stage
from schemas.errors import Invalid
from stages.common.rows import write_rows
from stages.r12.board import faulty, read_pinned
from stages.terminal_state.generator import depends_on_both, generate
from stages.terminal_state.records import Key, Lesson, Ordering, Packet, Set, Shape, violations
from stages.terminal_state.settings import Generated

LESSONS = "lessons.jsonl"  # the reader's training sets, which the compiler never gets
# These three hold the compiler's training sets, then the held-out sets of each ordering.
WORLDS, COMMANDS, ORACLE = "worlds.jsonl", "commands.jsonl", "oracle.jsonl"
TARGETS = "targets.jsonl"  # terminal packets, of training sets only
ORDERINGS = "orderings.jsonl"
KEYS = "keys.jsonl"  # sealed

MAX_MIB = 64  # of a pinned file
MAX_CHARACTERS = 16_000_000  # of the text whose residuals jobs hold in memory


@stage
def make_board(
    job: Job,
    pinned: Path | None,
    *,
    generated: Generated | None,
    shape: Shape,
    reader_sets: int,
    data_seeds: tuple[int, ...],
    each: int,
) -> None:
    """Each data seed draws `each` held-out sets from those that earlier seeds have left."""
    needed = each * len(data_seeds)
    sets = read_board(pinned, shape, reader_sets) if pinned else []
    sets += generate(generated, shape, needed) if generated else []
    training = [one for one in sets if not one.query]
    left = [(one, one.query) for one in sets if one.query]
    if len(training) <= reader_sets:
        raise Invalid(
            f"the board has {len(training)} training sets, and the reader takes {reader_sets}, "
            "which leaves the compiler none; add sets without a query, or lower board.reader_sets"
        )
    if len(left) < needed:
        raise Invalid(
            f"the board has {len(left)} sets with a query, and {len(data_seeds)} orderings of "
            f"{each} need {needed}; add some, or lower evaluation.batches"
        )
    lessons, taught = training[:reader_sets], training[reader_sets:]
    given, keys, orderings = [*taught], [], []
    for seed in data_seeds:
        random.Random(seed).shuffle(left)
        orderings.append(Ordering(seed, 4 * len(given), 4 * (len(given) + each)))
        for one, query in left[:each]:
            keys.append(Key(len(given), seed, one.family, one.terminals, query))
            given.append(one)
        del left[:each]
    size = sum(len(text) for one in lessons + given for text in one.worlds + one.commands)
    if size > MAX_CHARACTERS:
        raise Invalid(f"the board's text exceeds {MAX_CHARACTERS:,} characters; use fewer sets")

    told = (Lesson(one.worlds[w], one.initials[w]) for one in lessons for w in (0, 1))
    write_rows(job.out / LESSONS, told)
    write_rows(job.out / WORLDS, (text for one in given for text in one.worlds))
    write_rows(job.out / COMMANDS, (text for one in given for text in one.commands))
    write_rows(job.out / ORACLE, (packet for one in given for packet in one.initials))
    write_rows(job.out / TARGETS, (packet for one in taught for packet in one.terminals))
    write_rows(job.out / KEYS, keys)
    write_rows(job.out / ORDERINGS, orderings)
    families = Counter(key.family for key in keys)
    rows = (
        ("training the WORLD reader", len(lessons)),
        ("training the compiler", len(taught)),
        *((f"held out: {name}", count) for name, count in sorted(families.items())),
        ("held out and not drawn", len(left)),
    )
    job.show(Table("Board", ("use", "sets of four rows"), rows))


def read_board(path: Path, shape: Shape, reader_sets: int) -> list[Set]:
    """Raises Invalid, naming the line, at a set that is faulty or gives a held-out one away."""
    found = list(read_pinned(path, Set, mebibytes=MAX_MIB, labels=("family",)))
    first: dict[tuple[str | Packet, str], tuple[int, Set]] = {}  # by row: where it comes first
    for line, one in found:
        for fault in _faults(one, shape):
            raise faulty(line, fault)
        for row in _rows(one):
            earlier, other = first.setdefault(row, (line, one))
            if other is not one and (one.query or other.query):
                raise faulty(
                    line,
                    f"an initial state and a COMMAND come together on line {earlier} too, and a "
                    "held-out row must stand alone",
                )
    lessons = [(line, one) for line, one in found if not one.query][:reader_sets]
    told = {_spaced(world): line for line, one in lessons for world in one.worlds}
    for line, one in found:
        for world in map(_spaced, one.worlds if one.query else ()):
            if world in told:
                raise faulty(
                    line,
                    f"the reader learns the true packet of this WORLD from line {told[world]}, so "
                    "the autonomous arm would have the oracle's",
                )
    return [one for _, one in found]


def _rows(one: Set) -> list[tuple[str | Packet, str]]:
    """Each row by its text, and by its packet: to the compiler, two wordings of it are one."""
    states: list[str | Packet] = [*map(_spaced, one.worlds), *one.initials]
    return [(state, _spaced(command)) for state in states for command in one.commands]


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _faults(one: Set, shape: Shape) -> Iterator[str]:
    for name, packets in {"initials": one.initials, "terminals": one.terminals}.items():
        for number, packet in enumerate(packets):
            yield from (f"{name}[{number}]: {fault}" for fault in violations(packet, shape))
    if one.query is None:
        return
    if not one.query.fits(shape):
        yield "the query's `at` names no place in a packet"
    elif len(set(_rows(one))) < 8:
        yield "its two WORLDs, initial packets or COMMANDs are the same"
    elif not depends_on_both(one.terminals, one.query):
        yield "its query needs an answer in each row, which changes with WORLD and with COMMAND"
