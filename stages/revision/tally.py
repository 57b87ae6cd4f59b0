"""Counts a board's results for a gate."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from math import ceil

from runner import Check
from stages.banks import DOMAINS
from stages.revision.records import Result

Sides = dict[str, tuple[int, int]]  # by the name of a check: what was found, and the least needed


def least(share: Decimal, among: set[str]) -> int:
    """The fewest identities that make up this share."""
    return ceil(Fraction(share) * len(among))


def at_least(conditions: dict[str, Sides]) -> list[Check]:
    """A gate's checks, grouped by condition."""
    return [
        Check(name, found, ">=", needed, group=condition)
        for condition, sides in conditions.items()
        for name, (found, needed) in sides.items()
    ]


class Tally:
    """Sets of identities: the board, each domain's, and those that each arm solved."""

    def __init__(self, results: Sequence[Result], arms: Iterable[str]) -> None:
        self.board = {row.identity for row in results}
        self.rows = {name: {r.identity for r in results if r.domain == name} for name in DOMAINS}
        self.solved = {
            arm: {row.identity for row in results if arm in row.grades and row.grades[arm].correct}
            for arm in arms
        }

    def gain(self, arm: str, other: str, among: set[str]) -> int:
        return len(self.solved[arm] & among) - len(self.solved[other] & among)

    def margin(self, arm: str, other: str, share: Decimal) -> Sides:
        return {f"{arm} - {other}": (self.gain(arm, other, self.board), least(share, self.board))}

    def no_loss(self, arm: str, other: str) -> Sides:
        gains = {name: self.gain(arm, other, among) for name, among in self.rows.items()}
        return {f"{arm} - {other}, {name}": (gain, 0) for name, gain in gains.items()}
