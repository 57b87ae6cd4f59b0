"""The packet (a typed slot graph), its constraints, and the rows that stages pass on.

A set crosses two WORLDs with two COMMANDs. Its row 2w + c has WORLD w and COMMAND c, so in a file
of sets, row r has WORLD r // 2 and COMMAND 2 * (r // 4) + r % 2.
"""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, TypeVar

from msgspec import Meta
from msgspec.structs import force_setattr

from schemas.canonical import Frozen

Slot = tuple[int, int]  # type, value
Edge = tuple[int, int, int]  # relation, from, to
Answer = int | None


class Shape(Frozen, frozen=True):
    slots: Annotated[int, Meta(ge=2, le=64)]
    types: Annotated[int, Meta(ge=1, le=64)]
    values: Annotated[int, Meta(ge=1, le=256)]
    relations: Annotated[int, Meta(ge=1, le=16)]
    edge_cap: Annotated[int, Meta(ge=1, le=4096)]


class Packet(Frozen, frozen=True):
    """A state in its one spelling: an inactive slot holds nothing, and edges are a sorted set.

    So the equivalence class of a terminal state is one packet, whatever edits led to it.
    """

    slots: tuple[Slot | None, ...]
    root: int | None = None
    edges: tuple[Edge, ...] = ()
    committed: bool = False
    halted: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "edges", tuple(sorted(set(self.edges))))

    @property
    def active(self) -> list[int]:
        return [number for number, slot in enumerate(self.slots) if slot]


class Query(Frozen, frozen=True):
    """`at` is nothing for the root, a slot for its type or value, or an edge."""

    field: Literal["root", "type", "value", "edge"]
    at: tuple[int, ...] = ()

    def fits(self, shape: Shape) -> bool:
        edge = shape.relations, shape.slots, shape.slots
        sizes = {"root": (), "edge": edge}.get(self.field, (shape.slots,))
        inside = (0 <= index < size for index, size in zip(self.at, sizes, strict=True))
        return len(self.at) == len(sizes) and all(inside)


def answer(packet: Packet, query: Query) -> Answer:
    """None if there is no root, or the slot is inactive."""
    if query.field == "root":
        return packet.root
    if query.field == "edge":
        return int(query.at in packet.edges)
    slot = packet.slots[query.at[0]]
    return slot[query.field == "value"] if slot else None


def violations(packet: Packet, shape: Shape) -> Iterator[str]:
    """Each typed constraint that the packet breaks."""
    active = packet.active
    if len(packet.slots) != shape.slots:
        yield f"it has {len(packet.slots)} slots, and packet.slots is {shape.slots}"
    for number, slot in enumerate(packet.slots):
        if slot and not 0 <= slot[0] < shape.types:
            yield f"slot {number} has a type outside 0 to {shape.types - 1}"
        if slot and not 0 <= slot[1] < shape.values:
            yield f"slot {number} has a value outside 0 to {shape.values - 1}"
    if packet.root is not None and packet.root not in active:
        yield "its root is no active slot"
    if len(packet.edges) > shape.edge_cap:
        yield f"it has {len(packet.edges)} edges, and packet.edge_cap is {shape.edge_cap}"
    for relation, start, end in packet.edges:
        if not 0 <= relation < shape.relations:
            yield f"an edge has a relation outside 0 to {shape.relations - 1}"
        if start == end or start not in active or end not in active:
            yield "an edge does not join two different active slots"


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
    exchanged: dict[str, Four[bool]]  # by factor: `right`, once its pairs have traded answers
    differences: dict[str, tuple[float, float]]  # by factor: each pair's, in nats
    fields: dict[str, tuple[int, int]]  # coordinates that are right, and that are compared
    invalid: int  # packets that break a constraint
