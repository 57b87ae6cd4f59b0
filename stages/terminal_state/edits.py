"""The generated board's language: what each edit does, and how states and edits are written."""

import random
import string
from collections.abc import Sequence
from typing import NamedTuple

from stages.terminal_state.packet import Packet, Shape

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
