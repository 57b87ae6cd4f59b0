"""The rows that stages pass on.

A set crosses two WORLDs with two COMMANDs. Its row 2w + c has WORLD w and COMMAND c, so in a file
of sets, row r has WORLD r // 2 and COMMAND 2 * (r // 4) + r % 2.
"""

from typing import Annotated, NamedTuple, TypeVar

from msgspec import Meta

from schemas.canonical import Frozen
from stages.terminal_state.packet import Answer, Packet, Query

T = TypeVar("T")
Four = tuple[T, T, T, T]
Text = Annotated[str, Meta(pattern=r"\S", max_length=2000)]

CEILING = 200_000_000  # parameters of trunk, reader and compiler together

INITIALS, PARTS = "initials.jsonl", "parts.json"  # from the reader
TERMINALS, LOGITS, FITTED = "terminals.jsonl", "logits.safetensors", "fitted.json"  # from a fit

# The rows of a set that differ in one factor alone.
PAIRS = {"WORLD": ((0, 2), (1, 3)), "COMMAND": ((0, 1), (2, 3))}


def world_of(row: int) -> int:
    return row // 2


def command_of(row: int) -> int:
    return row // 4 * 2 + row % 2


class Set(Frozen, frozen=True):
    """A line of a board. One with a QUERY is held out; one without is for training."""

    worlds: tuple[Text, Text]
    commands: tuple[Text, Text]
    initials: tuple[Packet, Packet]
    terminals: Four[Packet]
    query: Query | None = None
    family: Annotated[str, Meta(min_length=1, max_length=40)] = "all"


class Key(Frozen, frozen=True):
    """The sealed part of a held-out set."""

    number: int  # of the set, among those that the compiler is given
    data_seed: int  # of the ordering that it belongs to
    family: str
    terminals: Four[Packet]
    query: Query


class Lesson(Frozen, frozen=True):
    """What the WORLD reader learns from."""

    world: str
    initial: Packet


class Ordering(Frozen, frozen=True):
    """The held-out rows that a data seed has drawn."""

    data_seed: int
    start: int
    stop: int


class Run(NamedTuple):
    architecture_seed: int
    data_seed: int

    def __str__(self) -> str:
        return f"{self.architecture_seed}/{self.data_seed}"


class Fitted(Frozen, frozen=True):
    """A compiler's fit."""

    run: Run
    parameters: int
    start: str  # the digest of its initial weights
    losses: list[float]


class Mark(Frozen, frozen=True):
    """How one fit did on one held-out set."""

    arm: str
    run: Run
    number: int
    family: str
    given: Four[Answer]
    right: Four[bool]
    unedited: Four[bool]  # whether the arm's initial packet, as it is, gives the right answer
    dealt: dict[str, int]  # by factor: strict pairs, summed over the 24 orders of `given`
    differences: dict[str, tuple[float, float]]  # by factor: each pair's, in nats
    fields: dict[str, tuple[int, int]]  # coordinates that are right, and that are compared
    invalid: int  # packets that break a constraint
