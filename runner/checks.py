"""The checks of a gate, compared exactly."""

import operator
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any, SupportsIndex

from schemas.errors import Invalid
from schemas.jobs import Comparison, Relation

Number = SupportsIndex | Fraction | Decimal | str

_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}
_TEXT = re.compile(r"([+-]?(?:\d+/0*[1-9]\d*|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)) *(%?)")


def exact(value: Number, what: str) -> Fraction:
    """An integer, a bool, a fraction, or text such as "0.95", "5%" or "2/3". Never a float."""
    if isinstance(value, Fraction):
        return value
    if isinstance(value, str | Decimal):
        if found := _TEXT.fullmatch(str(value).strip()):
            return Fraction(found[1]) / (100 if found[2] else 1)
    else:
        try:
            return Fraction(operator.index(value))
        except TypeError:
            pass
    raise Invalid(
        f"{what}: {value!r} is not an exact number; "
        'give an integer, Fraction(right, total), or decimal text such as "0.95"'
    )


class Check:
    """One named comparison. Checks that share a `group` are shown as one conjunct."""

    def __init__(
        self, name: str, left: Number, relation: Relation, right: Number, *, group: str = ""
    ) -> None:
        if relation not in _RELATIONS:
            raise Invalid(f"check {name}: {relation!r} is not one of {', '.join(_RELATIONS)}")
        self.name, self.group, self.relation = str(name), str(group), relation
        self.left, self.right = exact(left, f"check {name}"), exact(right, f"check {name}")

    @classmethod
    def of(cls, stored: Comparison) -> "Check":
        """The check again from its stored sides, ignoring the stored result."""
        return cls(stored.name, stored.left, stored.relation, stored.right, group=stored.group)

    @property
    def passed(self) -> bool:
        return bool(_RELATIONS[self.relation](self.left, self.right))

    @property
    def margin(self) -> Fraction:
        """How far the left side lies on the passing side of the right one."""
        gap = self.left - self.right
        return {"==": -abs(gap), "!=": abs(gap), "<=": -gap, "<": -gap}.get(self.relation, gap)

    def stored(self) -> Comparison:
        left, right = str(self.left), str(self.right)
        return Comparison(self.name, self.group, left, self.relation, right, self.passed)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.left} {self.relation} {self.right} is {self.passed}>"


def comparisons(returned: object) -> tuple[Comparison, ...]:
    """What a gate returned, as stored; raises Invalid unless that is one or more checks."""
    checks: list[Any] = list(returned) if isinstance(returned, Iterable) else [returned]
    if not checks or not all(isinstance(check, Check) for check in checks):
        raise Invalid("the gate gave no list of checks; return at least one Check")
    [((_, name), uses)] = Counter((check.group, check.name) for check in checks).most_common(1)
    if uses > 1:
        raise Invalid(f"the gate has {uses} checks named {name!r}; give each its own name")
    return tuple(check.stored() for check in checks)
