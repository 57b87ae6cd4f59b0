"""Reads one split of a pinned board, and checks that a split's labels agree with its text.

A message gives a line and a fault but no value, since the row may be sealed.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from schemas.canonical import encode
from schemas.errors import Invalid
from stages.banks.files import read_rows
from stages.er_cst.task import (
    DEPTHS,
    LINES,
    MAX_BYTES,
    MAX_LINES,
    MAX_ROWS,
    MAX_WORDS,
    RULES,
    VIEWS,
    Row,
    ScoredRow,
    order_of,
    outcome,
)

Split = list[tuple[int, Row]]  # each row with its line in the file

MAX_FILE = 256 << 20


def read_split(path: Path, split: str) -> Split:
    if not path.is_file() or path.stat().st_size > MAX_FILE:
        raise Invalid(f"board.{split} is no file of at most {MAX_FILE >> 20} MiB; pin one")
    found: Split = []
    for line, fields in read_rows(path, f"board.{split}"):
        where = f"board.{split}, line {line}"
        if len(found) == MAX_ROWS:
            raise Invalid(f"{where}: a split has at most {MAX_ROWS:,} rows; remove the rest")
        if split == "train" and fields.keys() & {"state", "answer"}:
            raise Invalid(f"{where}: a training row has a state or an answer; remove those fields")
        fields |= {k: str(fields[k]) for k in ("family", "renderer") if type(fields.get(k)) is int}
        try:
            row = msgspec.convert(fields, Row if split == "train" else ScoredRow, strict=False)
            encode(row)
        except msgspec.ValidationError as error:
            raise Invalid(f"{where}: {error}; correct the row") from None
        except UnicodeEncodeError:
            raise Invalid(f"{where}: a text has half a surrogate pair; correct it") from None
        found.append((line, row))
    return found


def by_family(rows: Split, split: str) -> Split:
    """The same rows with each family's views together. Raises Invalid unless all are sound."""
    families: dict[str, Split] = defaultdict(list)
    for line, row in rows:
        for fault in _faults(row):
            raise Invalid(f"board.{split}, line {line}: {fault}; correct the row")
        families[row.family].append((line, row))
    for views in families.values():
        where = f"board.{split}, line {views[0][0]}: its family"
        if len(views) != VIEWS or len({row.renderer for _, row in views}) != VIEWS:
            raise Invalid(
                f"{where} has {len(views)} rows; give it {VIEWS}, each with another renderer"
            )
        if len({(r.initial, r.cards, r.events, r.position) for _, r in views}) > 1:
            raise Invalid(f"{where} has views with different labels; make them agree")
    depths = {row.events.index(None) for _, row in rows}
    if split != "train" and (absent := set(DEPTHS) - depths):
        raise Invalid(
            f"board.{split} has no row of depth {min(absent)}, which the gate needs; add some"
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
