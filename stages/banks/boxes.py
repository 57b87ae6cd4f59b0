"""LaTeX boxes, in which both banks and models state answers."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# \x08 is what "\b" becomes in a string that somebody forgot to escape.
_BOX = re.compile(r"(?:\\boxed|\x08oxed|\\fbox|\\framebox)(?![a-z])\s*+|boxed(?=\{)")
_BRACES = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"-?[\d./]*\d|\\frac\{\d+\}\{\d+\}")
_DRESSING = re.compile(r"[\s$*{}]|\\(?:text|q?quad|[^a-z])|\b[a-z](?:_\d)? ?=")
_CONJUNCTION = re.compile(r",|,?(?:and|or)")


class Box(NamedTuple):
    start: int
    end: int
    content: str | None  # None if the text ends inside the box


def boxes(text: str) -> list[Box]:
    """The outermost boxes that are not empty; those joined by "and", "or" or a comma are one."""
    groups: list[list[Box]] = []
    for box in _single_boxes(text):
        gap = text[groups[-1][-1].end : box.start] if groups else ""
        if box.content and _CONJUNCTION.fullmatch(_DRESSING.sub("", gap)):
            groups[-1].append(box)
        elif box.content != "":
            groups.append([box])
    return [
        Box(group[0].start, group[-1].end, ", ".join(box.content or "" for box in group) or None)
        for group in groups
    ]


def last_boxed(text: str) -> str:
    found = boxes(text)
    return (found[-1].content or "") if found else ""


def _single_boxes(text: str) -> Iterator[Box]:
    end = 0
    while found := _BOX.search(text, end):
        end = found.end()
        if bare := _UNBRACED.match(text, end):
            end = bare.end()
            yield Box(found.start(), end, bare[0])
        elif text[end : end + 1] in ("{", ""):
            close = _closing_brace(text, end)
            end = len(text) if close is None else close + 1
            yield Box(found.start(), end, text[found.end() + 1 : close].strip() if close else None)


def _closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for found in _BRACES.finditer(text, opening):
        depth += (found[0] == "{") - (found[0] == "}")
        if depth == 0:
            return found.start()
    return None
