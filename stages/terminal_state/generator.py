"""The generated board: its language of edits, and how its 2x2 sets are drawn.

A family gives two WORLDs that differ in one fact, two edits that read that fact differently, and
the QUERY that shows it. Random edits, the same in both COMMANDs, surround those two.
"""

import random
import string
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice, permutations
from typing import NamedTuple

from msgspec.structs import asdict, replace

from schemas.errors import Invalid
from stages.terminal_state.records import PAIRS, Packet, Query, Set, Shape, Slot, answer
from stages.terminal_state.settings import Generated

NAMES = string.ascii_uppercase
TYPES = ("red", "blue", "green", "black", "white", "brown", "pink", "gray")
RELATIONS = ("feeds", "guards", "holds", "calls")
VERBS = {
    "make": "make {slot} {type} {value}",
    "drop": "drop {slot}",
    "set": "set {slot} to {value}",
    "paint": "paint {slot} {type}",
    "raise": "raise {slot} by {value}",
    "copy": "copy {other} to {slot}",
    "link": "link {slot} {relation} {other}",
    "cut": "cut {slot} {relation} {other}",
    "root": "root {slot}",
    "follow": "follow {relation}",
    "commit": "commit",
    "halt": "halt",
}


class Edit(NamedTuple):
    """A verb uses only the arguments that its text shows."""

    verb: str
    slot: int = 0
    other: int = 0
    type: int = 0
    value: int = 0
    relation: int = 0


def execute(packet: Packet, edits: Sequence[Edit], shape: Shape) -> Packet:
    """An edit that would break a constraint does nothing, and neither does one after a halt."""
    slots, edges = list(packet.slots), set(packet.edges)
    root, committed, halted = packet.root, packet.committed, packet.halted
    for verb, slot, other, type_, value, relation in edits:
        here, there = slots[slot], slots[other]
        if halted:
            break
        if verb == "make":
            slots[slot] = type_, value
        elif verb == "drop":
            slots[slot], root = None, None if root == slot else root
            edges = {edge for edge in edges if slot not in edge[1:]}
        elif verb == "set" and here:
            slots[slot] = here[0], value
        elif verb == "paint" and here:
            slots[slot] = type_, here[1]
        elif verb == "raise" and here:
            slots[slot] = here[0], (here[1] + value) % shape.values
        elif verb == "copy" and there:
            slots[slot] = there
        elif verb == "link" and here and there and slot != other and len(edges) < shape.edge_cap:
            edges.add((relation, slot, other))
        elif verb == "cut":
            edges.discard((relation, slot, other))
        elif verb == "root" and here:
            root = slot
        elif verb == "follow":  # to the first slot that the root has this relation to
            root = min((edge[2] for edge in edges if edge[:2] == (relation, root)), default=root)
        committed, halted = committed or verb == "commit", verb == "halt"
    return Packet(tuple(slots), root, tuple(edges), committed, halted)


def world_text(packet: Packet, order: int) -> str:
    """One sentence a fact, shuffled by the seed `order`."""
    slots = enumerate(packet.slots)
    facts = [f"{NAMES[n]} is {TYPES[slot[0]]} {slot[1]}" for n, slot in slots if slot]
    facts += [f"{NAMES[start]} {RELATIONS[r]} {NAMES[end]}" for r, start, end in packet.edges]
    facts += [] if packet.root is None else [f"{NAMES[packet.root]} is root"]
    random.Random(order).shuffle(facts)
    return _text("WORLD", facts)


def command_text(edits: Sequence[Edit]) -> str:
    sentences = [
        VERBS[edit.verb].format(
            slot=NAMES[edit.slot],
            other=NAMES[edit.other],
            type=TYPES[edit.type],
            value=edit.value,
            relation=RELATIONS[edit.relation],
        )
        for edit in edits
    ]
    return _text("COMMAND", sentences)


def _text(heading: str, sentences: Sequence[str]) -> str:
    # A trunk's first residual is an attention sink and says little of its token.
    return f"{heading}: {'. '.join(sentences)}."


Contrast = tuple[tuple[Packet, Packet], tuple[Edit, Edit], Query]

# The least that leaves enough distinct WORLDs, and the most that the language has words for.
_LIMITS = {
    "slots": (4, len(NAMES)),
    "types": (2, len(TYPES)),
    "values": (4, 256),
    "relations": (2, len(RELATIONS)),
    "edge_cap": (2, 64),
}


def generate(how: Generated, shape: Shape, held_out: int) -> list[Set]:
    """The training sets, then `held_out` sets with their QUERY. No initial state comes twice."""
    for name, (least, most) in _LIMITS.items():
        if not least <= asdict(shape)[name] <= most:
            raise Invalid(
                f"a generated board needs packet.{name} from {least} to {most}; change it"
            )
    drawn = _sets(random.Random(how.seed), shape, how.edits)
    taught = [replace(each, query=None) for each in islice(drawn, how.sets)]
    return taught + list(islice(drawn, held_out))


def depends_on_both(terminals: Sequence[Packet], query: Query) -> bool:
    """Whether there is always an answer, and changing either factor alone always changes it."""
    answers = [answer(terminal, query) for terminal in terminals]
    changes = (answers[a] != answers[b] for pairs in PAIRS.values() for a, b in pairs)
    return None not in answers and all(changes)


def _sets(rng: random.Random, shape: Shape, most: int) -> Iterator[Set]:
    seen: set[Packet] = set()
    for family, contrast in cycle(_FAMILIES.items()):
        # Drawn once, or longer lists would be rarer, since more of them spoil the contrast.
        length = rng.randrange(most)
        while True:
            initials, decisive, query = contrast(rng, _world(rng, shape), shape)
            around = [_edit(rng, initials[0], shape) for _ in range(length)]
            around.sort(key=lambda edit: edit.verb == "halt")
            place = rng.randint(0, length)
            lists = [[*around[:place], edit, *around[place:]] for edit in decisive]
            a, b, c, d = (execute(world, edits, shape) for world in initials for edits in lists)
            if depends_on_both((a, b, c, d), query) and seen.isdisjoint(initials):
                break
        seen.update(initials)
        order = rng.getrandbits(32)
        worlds = world_text(initials[0], order), world_text(initials[1], order)
        commands = command_text(lists[0]), command_text(lists[1])
        yield Set(worlds, commands, initials, (a, b, c, d), query, family)


def _world(rng: random.Random, shape: Shape) -> Packet:
    active = rng.sample(range(shape.slots), rng.randint(3, shape.slots))
    slots = tuple(
        (rng.randrange(shape.types), rng.randrange(shape.values)) if number in active else None
        for number in range(shape.slots)
    )
    ends = rng.choices(list(permutations(active, 2)), k=rng.randint(0, shape.edge_cap))
    edges = tuple((rng.randrange(shape.relations), *pair) for pair in ends)
    return Packet(slots, rng.choice([*active, None]), edges)


def _edit(rng: random.Random, world: Packet, shape: Shape) -> Edit:
    """Its arguments are those with which it is likely to change something."""
    verb, relation = rng.choice(list(VERBS)), rng.randrange(shape.relations)
    slot, other = rng.sample(world.active, 2)
    if verb == "make":
        slot = rng.randrange(shape.slots)
    elif verb == "cut" and world.edges:
        relation, slot, other = rng.choice(world.edges)
    return Edit(
        verb, slot, other, rng.randrange(shape.types), rng.randrange(shape.values), relation
    )


def _with(world: Packet, changes: dict[int, Slot | None]) -> Packet:
    return replace(world, slots=tuple(changes.get(n, slot) for n, slot in enumerate(world.slots)))


def _raised(rng: random.Random, world: Packet, shape: Shape) -> Contrast:
    """The WORLDs give a slot different values, and the COMMANDs add different amounts."""
    slot, type_ = rng.choice(world.active), rng.randrange(shape.types)
    one, other = (_with(world, {slot: (type_, v)}) for v in rng.sample(range(shape.values), 2))
    first, second = (Edit("raise", slot, value=v) for v in rng.sample(range(1, shape.values), 2))
    return (one, other), (first, second), Query("value", (slot,))


def _copied(rng: random.Random, world: Packet, shape: Shape) -> Contrast:
    """The WORLDs exchange the contents of two slots, and each COMMAND copies one of them."""
    slot, y, z = rng.sample(world.active, 3)
    other = _with(world, {y: world.slots[z], z: world.slots[y]})
    query = Query("type" if rng.random() < 0.5 else "value", (slot,))
    return (world, other), (Edit("copy", slot, y), Edit("copy", slot, z)), query


def _followed(rng: random.Random, world: Packet, shape: Shape) -> Contrast:
    """The WORLDs exchange the ends of the root's two edges, and each COMMAND follows one."""
    root, y, z = rng.sample(world.active, 3)
    r, s = rng.sample(range(shape.relations), 2)
    rest = [edge for edge in world.edges if edge[1] != root]
    rest = rng.sample(rest, min(len(rest), shape.edge_cap - 2))
    one, other = (
        Packet(world.slots, root, (*rest, (r, root, a), (s, root, b))) for a, b in ((y, z), (z, y))
    )
    return (one, other), (Edit("follow", relation=r), Edit("follow", relation=s)), Query("root")


_FAMILIES: dict[str, Callable[[random.Random, Packet, Shape], Contrast]] = {
    "raise": _raised,
    "copy": _copied,
    "follow": _followed,
}
