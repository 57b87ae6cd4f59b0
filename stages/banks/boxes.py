"""LaTeX boxes, in which both banks and models state answers."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_BOX = re.compile(r"(?:\\|\x08)b?oxed(?![a-z])\s*|\\(?:fbox|framebox)\s*|\bboxed(?=\{)")
_BRACES = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"[^$\n]*?(?=\.?(?:[$\n]|\\[\])]|\Z))")


class Box(NamedTuple):
    start: int
    end: int
    content: str | None  # None if the text ends inside the box


def boxes(text: str) -> Iterator[Box]:
    """Yield the outermost boxes in order, in one pass over the text."""
    end = 0
    while found := _BOX.search(text, end):
        if text.startswith("{", found.end()):
            close = closing_brace(text, found.end())
            content = None if close is None else text[found.end() + 1 : close]
            end = len(text) if close is None else close + 1
        else:
            bare = _UNBRACED.match(text, found.end())
            content, end = (bare[0], bare.end()) if bare and bare[0] else (None, found.end())
            if content is None and end < len(text):
                continue
        yield Box(found.start(), end, content)


def closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for found in _BRACES.finditer(text, opening):
        depth += (found[0] == "{") - (found[0] == "}")
        if depth == 0:
            return found.start()
    return None
