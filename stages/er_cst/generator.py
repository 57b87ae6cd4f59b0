"""Makes a board from a seed. `board.prove` shows from the rows what the construction intends."""

import random
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from msgspec.structs import asdict

from stages.er_cst.records import (
    DEPTHS,
    LINES,
    ORDERS,
    RULES,
    SLOTS,
    SPLITS,
    VIEWS,
    Row,
    ScoredRow,
    outcome,
)

# Each part has two wordings, which give its items in opposite orders. In a wording, {a0}..{a2}
# are the items before and {b0}..{b2} the items after.
_DECLARATIONS = (
    "roles {a0} {a1} {a2} start {b0} {b1} {b2}",
    "begin {b0} {b1} {b2} with cast {a0} {a1} {a2}",
)
_RULES = (
    "R{n} {op} maps {a0} {a1} {a2} to {b0} {b1} {b2}",
    "get {b0} {b1} {b2} from {a0} {a1} {a2} by {op} in R{n}",
)
_USES = ("E{n} use {op}", "apply {op} at E{n}")
_HALTS = ("E{n} HALT", "HALT at E{n}")
_QUERIES = ("Which role holds place {n} ?", "Place {n} has whom ?")

# The wordings of declaration, rules, events and query. Every split has each wording twice, and no
# scored program combines its three as a training program does.
COMPOSITIONS = {
    "train": ("0000", "0110", "1011", "1101"),
    "development": ("1000", "1110", "0011", "0101"),
    "confirmation": ("1001", "1111", "0010", "0100"),
}


class Family(NamedTuple):
    name: str
    roles: list[str]
    opcodes: list[str]
    symbols: list[list[str]]  # by rule
    initial: int
    cards: tuple[int, int, int]
    events: tuple[int | None, ...]
    position: int


def generate(seed: int, split: str, rows: int) -> Iterator[Row]:
    """The views of each family in turn. Depths take turns too. Scored splits give ScoredRow."""
    # Without a vowel, a name is no word of a wording. Any 13 words in a row hold a name.
    names = ["".join(letters) for letters in product("bcdfghjklmnpqrstvwxz", repeat=4)]
    random.Random(f"{seed} names").shuffle(names)
    names = names[SPLITS.index(split) :: len(SPLITS)]
    rng = random.Random(f"{seed} {split} {rows}")  # another size repeats no opened row
    for number in range(rows // VIEWS):
        family = _family(f"{split}-{number}", DEPTHS[number % len(DEPTHS)], names, rng)
        for composition in COMPOSITIONS[split]:
            row = render(family, composition, rng.sample(range(LINES), LINES))
            if split != "train":
                state, answer = outcome(row)
                row = ScoredRow(**asdict(row), state=state, answer=answer)
            yield row


def _family(name: str, depth: int, names: list[str], rng: random.Random) -> Family:
    roles, opcodes, *symbols = zip(*[iter(rng.sample(names, 6 + 3 * RULES))] * 3, strict=True)
    # The cards differ, so that a rotation makes each of them wrong.
    first, second, third = rng.sample(range(len(ORDERS)), RULES)
    return Family(
        name,
        list(roles),
        list(opcodes),
        [list(each) for each in symbols],
        initial=rng.randrange(len(ORDERS)),
        cards=(first, second, third),
        events=tuple(None if slot == depth else rng.randrange(RULES) for slot in range(SLOTS)),
        position=rng.randrange(3),
    )


def render(family: Family, composition: str, storage: list[int]) -> Row:
    """`storage` has the semantic lines in the order in which the program shows them."""
    declaration, rule, event, query = map(int, composition)
    lines = [(_DECLARATIONS[declaration], _items(family.roles, family.initial))]
    for n, card in enumerate(family.cards):
        items = _items(family.symbols[n], card) | {"n": str(n + 1), "op": family.opcodes[n]}
        lines.append((_RULES[rule], items))
    for n, used in enumerate(family.events):
        items = {"n": str(n + 1)} | ({} if used is None else {"op": family.opcodes[used]})
        lines.append(((_HALTS if used is None else _USES)[event], items))

    marks = [(line, word) for line in storage for word in lines[line][0].split()]
    at = {mark: index for index, mark in enumerate(marks)}

    def triple(line: int, side: str) -> tuple[int, int, int]:
        return at[line, f"{{{side}0}}"], at[line, f"{{{side}1}}"], at[line, f"{{{side}2}}"]

    first, second, third = (triple(line, "a") + triple(line, "b") for line in (1, 2, 3))
    return Row(
        family=family.name,
        renderer=composition,
        program="\n".join(lines[line][0].format_map(lines[line][1]) for line in storage),
        query=_QUERIES[query].format(n=family.position + 1),
        initial=family.initial,
        cards=family.cards,
        events=family.events,
        position=family.position,
        line_pointers=tuple(map(storage.index, range(LINES))),
        binding_pointers=triple(0, "a"),
        initial_pointers=triple(0, "b"),
        query_pointer=_QUERIES[query].split().index("{n}"),
        opcodes=(at[1, "{op}"], at[2, "{op}"], at[3, "{op}"]),
        witnesses=(first, second, third),
    )


def _items(before: list[str], order: int) -> dict[str, str]:
    after = [before[place] for place in ORDERS[order]]
    return dict(zip(("a0", "a1", "a2", "b0", "b1", "b2"), before + after, strict=True))
