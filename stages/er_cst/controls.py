"""What each arm is taught. A control changes one thing, the same way in every view of a family."""

import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from stages.er_cst.records import ABLATED, DERANGED, TREATMENT
from stages.er_cst.task import RULES, Row


def lessons(arm: str, rows: Sequence[Row], seed: int) -> list[Row]:
    return {TREATMENT: _unchanged, DERANGED: deranged, ABLATED: ablated}[arm](rows, seed)


def _unchanged(rows: Sequence[Row], seed: int) -> list[Row]:
    return list(rows)


def deranged(rows: Sequence[Row], seed: int) -> list[Row]:
    """The card labels move one or two slots along; the source and all other labels stay."""

    def rotate(row: Row) -> Row:
        by = random.Random(f"{seed} rotation {row.family}").randrange(1, RULES)
        return replace(row, cards=row.cards[by:] + row.cards[:by])

    return list(map(rotate, rows))


def ablated(rows: Sequence[Row], seed: int) -> list[Row]:
    """Each witness symbol gives way to an independent draw of its byte width; all labels stay.

    Draws come from the symbols of `rows`, so they look alike and bring in no scored name.
    """
    symbols: dict[int, set[str]] = defaultdict(set)
    for row in rows:
        words = row.program.split()
        for at in sum(row.witnesses, ()):
            symbols[len(words[at].encode())].add(words[at])
    pools = {width: sorted(found) for width, found in symbols.items()}
    return [_ablate(row, pools, random.Random(f"{seed} symbols {row.family}")) for row in rows]


def _ablate(row: Row, pools: Mapping[int, Sequence[str]], rng: random.Random) -> Row:
    pieces = re.split(r"(\S+)", row.program)  # the words are at the odd places
    for at in sum(row.witnesses, ()):
        pieces[2 * at + 1] = rng.choice(pools[len(pieces[2 * at + 1].encode())])
    return replace(row, program="".join(pieces))
