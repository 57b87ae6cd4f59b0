"""Tables and charts that compare arms on one board."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist

from runner import Bar, Bars, Table

Marks = Mapping[str, Sequence[bool]]  # by arm: whether it solved each row of the board

_Z = NormalDist().inv_cdf(0.975)


def paired_interval(arm: Sequence[bool], control: Sequence[bool]) -> tuple[float, float]:
    """95% interval of the arm's rate minus the control's, on the same rows.

    Agresti and Min's: half a row is added to each of the four cells, which keeps the interval
    honest on small boards and where the arms never disagree.
    """
    pairs = list(zip(arm, control, strict=True))
    won, lost = pairs.count((True, False)) + 0.5, pairs.count((False, True)) + 0.5
    rows = len(pairs) + 2
    reach = _Z * math.sqrt(won + lost - (won - lost) ** 2 / rows)
    return max(-1.0, (won - lost - reach) / rows), min(1.0, (won - lost + reach) / rows)


def scores_table(marks: Marks, groups: Sequence[str]) -> Table:
    """Rows solved, by arm and group. `groups` names each row's group."""
    parts = _parts(marks, groups)
    rows = tuple(
        (arm, *(f"{sum(part[arm])}/{len(part[arm])}" for part in parts.values())) for arm in marks
    )
    return Table("Solved, by arm", ("arm", *parts), rows, headline=True)


def scores_chart(marks: Marks, groups: Sequence[str], control: str) -> Bars:
    bars = []
    for group, part in _parts(marks, groups).items():
        rates = {arm: 100 * sum(solved) / len(solved) for arm, solved in part.items()}
        for arm, solved in part.items():
            low, high = (rates[control] + 100 * x for x in paired_interval(solved, part[control]))
            interval = None if arm == control else (max(low, 0.0), min(high, 100.0))
            bars.append(Bar(group, arm, rates[arm], interval))
    note = (
        f"A whisker is the 95% interval (Agresti-Min) of the arm's paired difference from "
        f"{control}, added to the height of {control}. If it spans that height, the two may not "
        "differ."
    )
    return Bars("Arms by domain", "% solved", tuple(bars), note)


def _parts(marks: Marks, groups: Sequence[str]) -> dict[str, Marks]:
    parts: dict[str, Marks] = {"all": marks}
    for name in sorted(set(groups)):
        parts[name] = {
            arm: [mark for mark, group in zip(solved, groups, strict=True) if group == name]
            for arm, solved in marks.items()
        }
    return parts
