"""The board: generated or pinned, checked against its labels, and proved disjoint.

A message gives a line and a fault but no value, since the row may be sealed.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import asdict

from runner import Experiment, Job, Table, stage
from runner.calls import Call
from schemas.canonical import encode, sha256
from schemas.errors import Invalid
from stages.common.rows import write_record, write_rows
from stages.er_cst.generator import generate
from stages.er_cst.records import (
    CENSUS,
    DEPTHS,
    LINES,
    MAX_BYTES,
    MAX_LINES,
    MAX_WORDS,
    RULES,
    SPLITS,
    VIEWS,
    Census,
    Row,
    ScoredRow,
    order_of,
    outcome,
    target,
)
from stages.er_cst.settings import Board, Sizes
from stages.r12.board import PINNED, faulty, in_custody, read_pinned

Split = list[tuple[int, Row]]  # each row with its line in the file

Keys = Callable[[Row], Iterable[Hashable]]

MAX_MIB = 256  # of a pinned file
GRAM = 13


def make_board(x: Experiment, board: Board) -> Call:
    """Describe the job. Of a pinned board it seals the scored splits, and is their custodian."""
    if not board.pinned:
        return generated_board(seed=board.seed, sizes=board.rows)
    sealed = {split: in_custody(x, getattr(board.pinned, split)) for split in SPLITS[1:]}
    return pinned_board({"train": board.pinned.train.ref, **sealed}, sizes=board.rows)


@stage
def generated_board(job: Job, *, seed: int, sizes: Sizes) -> None:
    board = {s: list(enumerate(generate(seed, s, n), 1)) for s, n in asdict(sizes).items()}
    _admit(job, board, pins={})


@stage
def pinned_board(job: Job, files: dict[str, Path], *, sizes: Sizes) -> None:
    board = {split: read_split(files[split], split) for split in SPLITS}
    for split, wanted in asdict(sizes).items():
        if len(board[split]) != wanted:
            raise Invalid(
                f"{PINNED}.{split} has {len(board[split])} rows, but board.rows.{split} is "
                f"{wanted}; correct the setting, or pin the whole file"
            )
    _admit(job, board, pins={split: sha256(files[split].read_bytes()) for split in SPLITS})


def _admit(job: Job, board: dict[str, Split], pins: dict[str, str]) -> None:
    board = {split: by_family(rows, split) for split, rows in board.items()}
    proved = prove(board)
    for split, rows in board.items():
        write_rows(job.out / f"{split}.jsonl", (row for _, row in rows))
    scored = [row for _, row in board["development"] if isinstance(row, ScoredRow)]
    texts = (text for rows in board.values() for _, r in rows for text in (r.program, r.query))
    census = Census(
        files={split: sha256((job.out / f"{split}.jsonl").read_bytes()) for split in SPLITS},
        pins=pins,
        targets=sha256(b"".join(encode(target(row)) + b"\n" for row in scored)),
        longest=max(len(text.encode()) for text in texts),
    )
    write_record(job.out / CENSUS, census)
    sizes = tuple(
        (split, len(rows), len(rows) // VIEWS, census.files[split]) for split, rows in board.items()
    )
    title = f"The board: training and scored rows share no {', '.join(proved[:-1])} or {proved[-1]}"
    job.show(Table(title, ("split", "rows", "families", "SHA-256"), sizes))


def read_split(path: Path, split: str) -> Split:
    """A training row with a state or an answer is refused, like any row with a further field."""
    kind, name = Row if split == "train" else ScoredRow, f"{PINNED}.{split}"
    rows = read_pinned(path, kind, name=name, mebibytes=MAX_MIB, labels=("family", "renderer"))
    return list(rows)


def by_family(rows: Split, split: str) -> Split:
    """The same rows with each family's views together. Raises Invalid unless all are sound."""
    families: dict[str, Split] = defaultdict(list)
    for line, row in rows:
        for fault in _faults(row):
            raise faulty(line, fault, f"{PINNED}.{split}")
        families[row.family].append((line, row))
    for views in families.values():
        where = f"{PINNED}.{split}, line {views[0][0]}: its family"
        if len(views) != VIEWS or len({row.renderer for _, row in views}) != VIEWS:
            raise Invalid(
                f"{where} has {len(views)} rows; give it {VIEWS}, each with another renderer"
            )
        if len({(r.initial, r.cards, r.events, r.position) for _, r in views}) > 1:
            raise Invalid(f"{where} has views with different labels; make them agree")
    depths = {row.events.index(None) for _, row in rows}
    if split != "train" and (absent := set(DEPTHS) - depths):
        raise Invalid(
            f"{PINNED}.{split} has no row of depth {min(absent)}, which the gate needs; add some"
        )
    return [view for views in families.values() for view in views]


def _faults(row: Row) -> Iterator[str]:
    """Each test relies on those before it, so only the first fault may be taken."""
    for text in (row.program, row.query):
        if len(text.encode()) > MAX_BYTES or text.count("\n") >= MAX_LINES:
            yield f"a text has more than {MAX_BYTES:,} bytes or {MAX_LINES} lines"
    lines, asked = ([ln.split() for ln in text.split("\n")] for text in (row.program, row.query))
    if max(map(len, lines + asked)) > MAX_WORDS:
        yield f"a line has more than {MAX_WORDS} words"
    if row.events.count(None) != 1 or row.events[0] is None:
        yield "events needs exactly one null, for HALT, after at least one use"
    if len({at for at in row.line_pointers if at < len(lines) and lines[at]}) < LINES:
        yield f"line_pointers does not name {LINES} different lines that have words"
    if row.query_pointer >= sum(map(len, asked)):
        yield "query_pointer lies past the query's last word"

    words = row.program.split()
    line_of = [number for number, line in enumerate(lines) for _ in line]
    records = [
        ("the declaration", [*row.binding_pointers, *row.initial_pointers], row.initial),
        *(
            (f"rule {n + 1}", [*row.witnesses[n], row.opcodes[n]], row.cards[n])
            for n in range(RULES)
        ),
    ]
    for (what, places, label), line in zip(records, row.line_pointers, strict=False):
        if len({at for at in places if at < len(words) and line_of[at] == line}) < len(places):
            yield f"the pointers of {what} are not different words of its line"
        items = [words[at] for at in places[:6]]
        if order_of(items[:3], items[3:]) != label:
            yield f"the words of {what} do not give its label"
    for n, witness in enumerate(row.witnesses):
        if len({len(words[at].encode()) for at in witness}) > 1:
            yield f"the symbols of rule {n + 1} differ in byte width, which no ablation could hide"
    if len(set(row.cards)) == 1:
        yield "all three cards are equal, so no rotation could derange them"
    opcodes = [words[at] for at in row.opcodes]
    if len(set(opcodes)) < RULES:
        yield "two rules have the same opcode"
    for n, (event, line) in enumerate(zip(row.events, row.line_pointers[1 + RULES :], strict=True)):
        used = [rule for rule in range(RULES) if opcodes[rule] in lines[line]]
        if used != ([] if event is None else [event]):
            yield f"the line of event {n + 1} does not have exactly the opcode of its label"
    if isinstance(row, ScoredRow) and (row.state, row.answer) != outcome(row):
        yield "state and answer do not follow from the other labels"


def _words(row: Row) -> list[str]:
    return f"{row.program}\n{row.query}".casefold().split()


def _names(row: Row) -> list[str]:
    words = _words(row)
    return [words[at] for at in sum(row.witnesses, row.binding_pointers + row.opcodes)]


def _grams(row: Row) -> Iterable[Hashable]:
    words = _words(row)
    return zip(*(words[start:] for start in range(GRAM)), strict=False)


def _composition(row: Row) -> list[Hashable]:
    """Its label, and its wording with the names blanked, which a new label cannot disguise."""
    words: list[str | int] = [*row.program.casefold().split()]
    opcodes = {words[at] for at in row.opcodes}
    for places in (row.binding_pointers + row.initial_pointers, *row.witnesses):
        for item, at in enumerate(places):
            words[at] = item
    blanked = iter(-1 if word in opcodes else word for word in words)
    lines = [tuple(next(blanked) for _ in line.split()) for line in row.program.split("\n")]
    query = row.query.casefold().split()
    query[row.query_pointer] = ""
    # The declaration, the first rule, and the first event, which is never the HALT.
    parts = (lines[row.line_pointers[line]] for line in (0, 1, 1 + RULES))
    return [row.renderer, (*parts, tuple(query))]


def _family(row: Row) -> list[str]:
    return [row.family]


def _prompt(row: Row) -> list[str]:
    return [" ".join(_words(row))]


# What is sought, the keys of a scored row, and those of a training row. A name may not stand
# anywhere in the other side's text.
_TESTS: tuple[tuple[str, Keys, Keys], ...] = (
    ("family", _family, _family),
    ("prompt", _prompt, _prompt),
    ("renderer composition", _composition, _composition),
    ("name", _names, _words),
    ("name", _words, _names),
    (f"word {GRAM}-gram", _grams, _grams),
)


def prove(board: Mapping[str, Split]) -> list[str]:
    """Name what the splits do not share. Raises Invalid, with both lines, if they share any.

    The time is linear in their size.
    """
    for what, scored, trained in _TESTS:
        _apart(board, what, ("development", "confirmation"), scored, "train", trained)
    for what, keys, _ in _TESTS[:2]:
        _apart(board, what, ("confirmation",), keys, "development", keys)
    return list(dict.fromkeys(what for what, _, _ in _TESTS))


def _apart(
    board: Mapping[str, Split], what: str, few: Iterable[str], held: Keys, many: str, passed: Keys
) -> None:
    """Only the keys of the `few` splits are held in memory."""
    seen = {key: (name, line) for name in few for line, row in board[name] for key in held(row)}
    for line, row in board[many]:
        if not seen.keys().isdisjoint(passed(row)):
            name, other = next(seen[key] for key in passed(row) if key in seen)
            raise Invalid(
                f"{PINNED}.{many}, line {line} shares a {what} with {PINNED}.{name}, line "
                f"{other}; the splits must be disjoint, so change or remove one of the two families"
            )
