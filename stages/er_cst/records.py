"""The rows of a board, the arithmetic of their labels, and the files that the stages leave."""

from itertools import permutations
from typing import Annotated

from msgspec import Meta

from schemas.canonical import Digest, Frozen
from schemas.seals import Opening

SPLITS = ("train", "development", "confirmation")
VIEWS = 4  # rows of a family
RULES, SLOTS = 3, 9
LINES = 1 + RULES + SLOTS  # the declaration, the rules, the events
DEPTHS = range(1, SLOTS)
MAX_ROWS = 100_000  # of a split
MAX_BYTES, MAX_LINES = 2_048, 32  # of a text
MAX_WORDS = 32  # of a line

# A state lists the role at each place. A card lists the place that each place takes its role from.
ORDERS = tuple(permutations(range(3)))
MOTOR_TABLE = tuple(tuple(ORDERS.index((s[a], s[b], s[c])) for a, b, c in ORDERS) for s in ORDERS)
READER_TABLE = ORDERS

PACKET = ("initial", "cards", "events", "halts", "position")
POINTERS = ("line_pointers", "binding_pointers", "initial_pointers", "query_pointer")
IGNORED = -1  # the event reference of the HALT slot

Cells = tuple[tuple[int, ...], ...]  # by state, then by card or position
Fields = dict[str, list[int]]  # by name: the category in each slot of that field

Label = Annotated[str, Meta(min_length=1, max_length=100)]
Order = Annotated[int, Meta(ge=0, lt=len(ORDERS))]
Third = Annotated[int, Meta(ge=0, lt=3)]
Index = Annotated[int, Meta(ge=0)]
Triple = tuple[Index, Index, Index]
Witness = tuple[Index, Index, Index, Index, Index, Index]  # three before, three after


class Row(Frozen, frozen=True):
    """One view of a family, with compiler fields only.

    A pointer counts lines, or words between white space, from the start of its text.
    """

    family: Label
    renderer: Label
    program: str
    query: str
    initial: Order
    cards: tuple[Order, Order, Order]
    events: Annotated[tuple[Third | None, ...], Meta(min_length=SLOTS, max_length=SLOTS)]
    position: Third
    line_pointers: Annotated[tuple[Index, ...], Meta(min_length=LINES, max_length=LINES)]
    binding_pointers: Triple
    initial_pointers: Triple
    query_pointer: Index
    # These two serve the board's checks and the ablation. No loss reads them.
    opcodes: Triple
    witnesses: tuple[Witness, Witness, Witness]


class ScoredRow(Row, frozen=True):
    state: Order
    answer: Third


class Target(Frozen, frozen=True):
    """What is right for one scored row, without its text."""

    family: str
    renderer: str
    fields: Fields


def order_of(before: list[str], after: list[str]) -> int | None:
    """The card that makes `after` of `before`, if exactly one does."""
    if len(set(before)) < 3 or sorted(before) != sorted(after):
        return None
    return ORDERS.index(tuple(map(before.index, after)))


def outcome(row: Row) -> tuple[int, int]:
    """The final state and the answer. For labels only: no scored prediction comes from here."""
    state = row.initial
    for event in row.events:
        if event is None:
            break
        state = MOTOR_TABLE[state][row.cards[event]]
    return state, READER_TABLE[state][row.position]


def supervision(row: Row) -> Fields:
    """All that a compiler is told about a row."""
    return {
        "initial": [row.initial],
        "cards": list(row.cards),
        "events": [IGNORED if event is None else event for event in row.events],
        "halts": [int(event is None) for event in row.events],
        "position": [row.position],
        "line_pointers": list(row.line_pointers),
        "binding_pointers": list(row.binding_pointers),
        "initial_pointers": list(row.initial_pointers),
        "query_pointer": [row.query_pointer],
    }


def target(row: ScoredRow) -> Target:
    fields = supervision(row) | {"state": [row.state], "answer": [row.answer]}
    return Target(row.family, row.renderer, fields)


TREATMENT, DERANGED, ABLATED = ARMS = ("treatment", "family_deranged", "equality_ablated")
CEILING = 200_000_000

TRAIN, DEVELOPMENT, CONFIRMATION = "train.jsonl", "development.jsonl", "confirmation.jsonl"
CENSUS, FITTED = "census.json", "fitted.json"
WEIGHTS, BINDING = "weights.safetensors", "binding.json"
TARGETS, SCORED = "targets.jsonl", "scored.json"
CUSTODY, METRICS, CHECKS = "custody.json", "metrics.json", "checks.json"

Metrics = dict[str, tuple[int, int]]  # by "arm: measure": rows right, and rows


class Census(Frozen, frozen=True):
    files: dict[str, Digest]  # by split, as the board stage wrote it
    pins: dict[str, Digest]  # by split, as the user pinned it; empty for a generated board
    targets: Digest  # of the development targets, which the score must write exactly so
    longest: int  # bytes of any text


class Budget(Frozen, frozen=True):
    """What must be the same in every arm."""

    initial: Digest  # of compiler, motor and reader before any update
    order: Digest  # of the families of each update
    updates: int
    rows: int  # presented, over all epochs


class Fitted(Frozen, frozen=True):
    budget: Budget
    train: Digest  # of the file that was read
    parent: Digest  # of the trunk's weights after the fit


class Custody(Frozen, frozen=True):
    """The store's own records at one moment."""

    seals: dict[str, Digest]  # by label
    openings: tuple[Opening, ...]


class Binding(Frozen, frozen=True):
    weights: Digest
    arms: dict[str, Fitted]
    custody: Custody


class Scored(Frozen, frozen=True):
    """What the one look read, and what each arm's motor and reader give for every input."""

    weights: Digest
    development: Digest
    parent: Digest
    motors: dict[str, Cells]  # by arm
    readers: dict[str, Cells]
