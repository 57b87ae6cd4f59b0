"""Joins banks so that each problem has one identity, and so falls in one split."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from schemas.errors import Invalid
from stages.banks.problems import Problem, Program, identity_of


def merge_banks(banks: Iterable[Sequence[Problem]]) -> list[Problem]:
    """Each problem once, in order of first appearance.

    Of rows that are the same problem, the first with an identity of its own is kept, else the
    first; it is trainable only if all are. Raises Invalid, naming both rows, if two disagree.
    """
    rows: list[Problem] = []
    leader: list[int] = []
    first_with: dict[str, int] = {}
    editions: dict[str, int] = {}  # of earlier banks only

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    for bank in banks:
        start = len(rows)
        for index, row in enumerate(bank, start):
            rows.append(row)
            leader.append(index)
            # Editions of a task may correct its tests, so they need not agree.
            same = {editions[key] for key in row.editions if key in editions}
            for key in filter(None, (row.identity, row.wording)):
                other = first_with.setdefault(key, index)
                if other != index and other not in same:
                    _check_agreement(rows[other], row)
                    same.add(other)
            for other in same:
                leader[find(index)] = find(other)
        editions |= {key: index for index, row in enumerate(bank, start) for key in row.editions}
    groups: dict[int, list[Problem]] = {}
    for index, row in enumerate(rows):
        groups.setdefault(find(index), []).append(row)
    return [group[0] if len(group) == 1 else _one_of(group) for group in groups.values()]


def _one_of(group: list[Problem]) -> Problem:
    own = (row for row in group if row.identity != identity_of(row.domain, row.problem))
    return replace(next(own, group[0]), trainable=all(row.trainable for row in group))


def _check_agreement(first: Problem, second: Problem) -> None:
    same_wording = first.wording == second.wording
    if (same_wording or first.identity == second.identity) and _answers_differ(first, second):
        raise Invalid(
            f"{second.origin}: duplicate of {first.origin} (identity {first.identity[:8]}), "
            "with a different answer; correct or remove one of them"
        )
    if first.identity == second.identity and not same_wording:
        raise Invalid(
            f"{second.origin}: duplicate identity {first.identity[:8]}, which {first.origin} "
            "gives to a different problem; correct one of them"
        )


def _answers_differ(first: Problem, second: Problem) -> bool:
    one, other = first.assessor, second.assessor
    if isinstance(one, Program) and isinstance(other, Program):
        # MBPP repeats tasks with other tests; only two results for one call contradict.
        checks = {test.calls: test.check for test in one.tests}
        new = set(other.tests) - set(one.tests)
        return any(test.calls in checks for test in new)
    if isinstance(one, Program) or isinstance(other, Program):
        return True
    return _spelling(one.answer) != _spelling(other.answer)


def _spelling(answer: str) -> str:
    return re.sub(r"\s|(?<=\d),(?=\d{3}\b)|\.0+$", "", answer)
