"""Builds HTML and SVG so that text stays text: only `tag` makes markup, and it escapes the rest."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias, TypeVar

from schemas.text import printable

T = TypeVar("T")


class Html(str):
    """Markup that this package made."""


Content: TypeAlias = str | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: object) -> Html:
    """`name` may carry classes, as in "td.number". In attribute names, "_" stands for "-"."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    written = "".join(
        f' {key.replace("_", "-")}="{_text(f"{value:.1f}" if isinstance(value, float) else value)}"'
        for key, value in attributes.items()
    )
    end = "" if name in ("meta", "link") else f"</{name}>"
    return Html(f"<{name}{written}>{_joined(content)}{end}")


def table(headings: Sequence[str], rows: Iterable[Content], numbers: Iterable[int] = ()) -> Html:
    """`numbers` are the columns whose headings stand to the right."""
    right = set(numbers)
    head = (tag("th.number" if i in right else "th", text) for i, text in enumerate(headings))
    body = tag("tbody", (tag("tr", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", tag("tr", head)), body))


def first(items: Sequence[T], most: int, what: str) -> tuple[Sequence[T], Html | None]:
    """At most so many, and a note if that is not all."""
    if len(items) <= most:
        return items, None
    note = f"The first {most:,} of {len(items):,} {what}; the store holds all."
    return items[:most], tag("p.note", note)


def number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: max(1, most - 1)]}…"


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else _text(content)
    return "".join(map(_joined, content or ()))
