"""Marks one fit's four packets against one held-out set, and adds marks up."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations
from statistics import fmean
from typing import Any, TypeVar

from stages.terminal_state.records import (
    PAIRS,
    Answer,
    Four,
    Key,
    Mark,
    Packet,
    Query,
    Run,
    Shape,
    answer,
    violations,
    world_of,
)

T = TypeVar("T")


def mark(
    arm: str,
    run: Run,
    key: Key,
    initials: Sequence[Packet],
    packets: Sequence[Packet],
    logits: Mapping[str, Any],
    shape: Shape,
) -> Mark:
    """`initials` are the two that the arm started from. `logits` are arrays [4, ...], by field."""
    truth = [answer(terminal, key.query) for terminal in key.terminals]
    given = [answer(packet, key.query) for packet in packets]

    def right(answers: Sequence[Answer]) -> Four[bool]:
        return _four(one == other for one, other in zip(answers, truth, strict=True))

    def difference(a: int, b: int) -> float:
        """How much more row a than row b leans to a's answer and away from b's."""
        first, second = (_scores(logits, row, key.query) for row in (a, b))
        mine, other = truth[a], truth[b]
        return float(first[mine] - first[other] - (second[mine] - second[other]))

    orders = [right(order) for order in permutations(given)]
    return Mark(
        arm=arm,
        run=run,
        number=key.number,
        family=key.family,
        given=_four(given),
        right=right(given),
        unedited=right([answer(initials[world_of(row)], key.query) for row in range(4)]),
        dealt={factor: sum(strict(order, factor) for order in orders) for factor in PAIRS},
        exchanged={factor: right(_exchange(given, factor)) for factor in PAIRS},
        differences={f: (difference(*one), difference(*two)) for f, (one, two) in PAIRS.items()},
        fields=agreement(packets, key.terminals, shape),
        invalid=sum(any(violations(packet, shape)) for packet in packets),
    )


def strict(right: Sequence[bool], factor: str) -> int:
    """The pairs of a set in which both members are right."""
    return sum(right[a] and right[b] for a, b in PAIRS[factor])


def agreement(
    packets: Sequence[Packet], targets: Sequence[Packet], shape: Shape
) -> dict[str, tuple[int, int]]:
    """By field: the coordinates that are right, and those compared, which are the loss's."""
    hits: dict[str, list[bool]] = {name: [] for name in ("active", "root", "type", "value")}
    hits |= {name: [] for name in ("committed", "halted", "packet")}
    places = wrong = 0
    for ours, theirs in zip(packets, targets, strict=True):
        for mine, true in zip(ours.slots, theirs.slots, strict=True):
            hits["active"].append(bool(mine) == bool(true))
            for index, name in enumerate(("type", "value")):
                hits[name] += [mine is not None and mine[index] == true[index]] if true else []
        for name in ("root", "committed", "halted"):
            hits[name].append(getattr(ours, name) == getattr(theirs, name))
        hits["packet"].append(ours == theirs)
        active = set(theirs.active)
        places += shape.relations * len(active) * (len(active) - 1)
        wrong += sum(active >= set(edge[1:]) for edge in set(ours.edges) ^ set(theirs.edges))
    counts = {name: (sum(found), len(found)) for name, found in hits.items()}
    return counts | {"edge": (places - wrong, places)}


def _exchange(answers: Sequence[Answer], factor: str) -> list[Answer]:
    traded = list(answers)
    for a, b in PAIRS[factor]:
        traded[a], traded[b] = answers[b], answers[a]
    return traded


def _scores(logits: Mapping[str, Any], row: int, query: Query) -> Any:
    """A score for each answer, such that a difference of two is their log-odds."""
    scores = logits[query.field][row, *query.at]
    return (0.0, scores) if query.field == "edge" else scores


def _four(items: Iterable[T]) -> Four[T]:
    a, b, c, d = items
    return a, b, c, d


@dataclass
class Tally:
    """The marks of one fit."""

    marks: Sequence[Mark]

    @property
    def rows(self) -> int:
        return 4 * len(self.marks)

    @property
    def pairs(self) -> int:
        """Of each factor."""
        return 2 * len(self.marks)

    @property
    def factual(self) -> int:
        return sum(sum(each.right) for each in self.marks)

    @property
    def factual_unedited(self) -> int:
        return sum(sum(each.unedited) for each in self.marks)

    @property
    def invalid(self) -> int:
        return sum(each.invalid for each in self.marks)

    def strict(self, factor: str) -> int:
        return sum(strict(each.right, factor) for each in self.marks)

    def baseline(self, factor: str) -> Fraction:
        """The strict pairs to be had without compiling, by the best of these ways.

        Leave the initial packet as it is. Deal the fit's own four answers to the rows of their set
        at random, which is all that a noisy guesser achieves. Or exchange its answers between the
        two WORLDs, or the two COMMANDs: that costs nothing to a fit that makes no use of one.
        """
        unedited = sum(strict(each.unedited, factor) for each in self.marks)
        dealt = Fraction(sum(each.dealt[factor] for each in self.marks), 24)
        exchanged = (sum(strict(m.exchanged[which], factor) for m in self.marks) for which in PAIRS)
        return max(dealt, Fraction(max(unedited, *exchanged)))

    @property
    def improved(self) -> list[str]:
        return [factor for factor in PAIRS if self.strict(factor) > self.baseline(factor)]

    def margin(self, factor: str, sign: int = 1) -> int:
        """Pairs whose difference in differences is at least 1, or with `sign` -1, at most -1."""
        return sum(sign * x >= 1 for each in self.marks for x in each.differences[factor])

    def difference(self, factor: str) -> float:
        return fmean(x for each in self.marks for x in each.differences[factor])

    def field(self, name: str) -> tuple[int, int]:
        right, compared = zip(*(each.fields[name] for each in self.marks), strict=True)
        return sum(right), sum(compared)


Tallies = Mapping[tuple[str, Run], Tally]  # by arm and run


def tallies(marks: Iterable[Mark]) -> Tallies:
    groups = defaultdict(list)
    for each in marks:
        groups[each.arm, each.run].append(each)
    return {name: Tally(group) for name, group in groups.items()}
