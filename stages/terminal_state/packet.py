"""The packet, a typed slot graph: its constraints, and the fixed reader that answers a QUERY."""

from collections.abc import Iterator
from typing import Annotated, Literal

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
