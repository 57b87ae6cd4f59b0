"""Proves from the rows themselves that the splits share nothing, in time linear in their size."""

from collections.abc import Callable, Hashable, Iterable, Mapping

from schemas.errors import Invalid
from stages.er_cst.splits import Split
from stages.er_cst.task import RULES, Row

Keys = Callable[[Row], Iterable[Hashable]]

GRAM = 13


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
    """Name what the splits do not share. Raises Invalid, with both lines, if they share any."""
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
                f"board.{many}, line {line} shares a {what} with board.{name}, line {other}; "
                "the splits must be disjoint, so change or remove one of the two families"
            )
