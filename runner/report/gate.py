"""The gate's checks, each with both sides and its margin."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from runner.checks import Check
from runner.report.markup import Content, Html, first, table, tag

_MOST_CHECKS = 300
_MOST_BESIDE = 24  # in a longer gate, a group's name stands above its checks
_LONGEST = 15  # characters of an exact value; a longer one shows under the pointer
_SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠"}


def checks(found: Sequence[Check]) -> Content:
    if len(found) > _MOST_CHECKS:
        found = sorted(found, key=lambda check: check.passed)
    shown, more = first(found, _MOST_CHECKS, "checks, failed ones first")
    groups: dict[str, list[Check]] = {}
    for check in shown:
        groups.setdefault(check.group, []).append(check)
    headings = ("", "Check", "Measured", "", "Required", "Margin", "", "")
    beside = any(groups) and len(shown) <= _MOST_BESIDE
    rows: list[Content] = []
    for group, members in groups.items():
        if any(groups) and not beside:
            met = tag("small", f" {sum(each.passed for each in members)} of {len(members)} met")
            rows.append(tag("th.above", group, met, colspan=7))
        name = tag("th.group", group, rowspan=len(members)) if beside else None
        rows += ((None if i else name, _row(check)) for i, check in enumerate(members))
    numbers = (column - (not beside) for column in (2, 5))
    return tag("div.card.checks", table(headings[not beside :], rows, numbers), more)


def _row(check: Check) -> Iterator[Html]:
    state = "good" if check.passed else "bad"
    yield tag("td.name" if check.passed else "td.name.bad", check.name)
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
    if len(str(value)) > _LONGEST:
        return tag("abbr", _rounded(value), title=value)
    return _rounded(value), tag("small", f" {value}") if value.denominator > 1 else None


def _rounded(value: Fraction) -> str:
    if value.denominator == 1 and abs(value) < 10**_LONGEST:
        return f"{value.numerator:,}"
    return f"{Decimal(value.numerator) / value.denominator:,.6g}"
