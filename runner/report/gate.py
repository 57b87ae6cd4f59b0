"""The gate's checks, each with both sides and its margin."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from runner.checks import Check
from runner.report.markup import Content, Html, first, table, tag

_MOST_CHECKS = 300
_SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠"}


def checks(found: Sequence[Check]) -> Content:
    if len(found) > _MOST_CHECKS:
        found = sorted(found, key=lambda check: check.passed)
    shown, more = first(found, _MOST_CHECKS, "checks, failed ones first")
    groups: dict[str, list[Check]] = {}
    for check in shown:
        groups.setdefault(check.group, []).append(check)
    headings = ("", "Check", "Measured", "", "Required", "Margin", "", "")
    grouped = any(groups)
    rows = [
        (tag("th.group", group, rowspan=len(members)) if grouped and not i else None, _row(check))
        for group, members in groups.items()
        for i, check in enumerate(members)
    ]
    numbers = (column - (not grouped) for column in (2, 5))
    return tag("div.card.checks", table(headings[not grouped :], rows, numbers), more)


def _row(check: Check) -> Iterator[Html]:
    state = "good" if check.passed else "bad"
    yield tag("td.name", check.name)
    yield tag("td.number", _exact(check.left))
    yield tag("td.sign", _SIGNS.get(check.relation, check.relation))
    yield tag("td.required", _exact(check.right))
    yield tag(f"td.number.{state}", "+" * (check.margin > 0), _rounded(check.margin))
    # The bar shows the margin as a share of the larger side.
    larger = max(abs(check.left), abs(check.right), abs(check.margin))
    share = float(abs(check.margin) / larger) if larger else 0
    bar = tag(f"i.{state}", style=f"width:{share * 50:.1f}%") if share else None
    yield tag("td", tag("div.margin", bar))
    yield tag("td.number", tag(f"span.pill.{state}", "met" if check.passed else "not met"))


def _exact(value: Fraction) -> Content:
    return _rounded(value), tag("small", f" {value}") if value.denominator > 1 else None


def _rounded(value: Fraction) -> str:
    if value.denominator == 1:
        return f"{value.numerator:,}"
    return f"{Decimal(value.numerator) / value.denominator:,.6g}"
