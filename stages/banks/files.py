"""The one reader of users' JSON rows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from schemas.errors import Invalid

Row = dict[str, Any]

# Commas and brackets between rows carry nothing, so one loop reads JSONL and arrays alike.
_BETWEEN_ROWS = re.compile(r"[\s,\[\]\ufeff]*")


def read_rows(path: Path, name: str | None = None) -> Iterator[tuple[int, Row]]:
    """Yield each object of a JSONL file or JSON array, with the line on which it starts.

    Raises Invalid, naming `name` (by default the path) and the line, for anything else.
    """
    name = name or str(path)
    text = _read_text(path, name)
    decoder = json.JSONDecoder(object_pairs_hook=_row_of, strict=False)
    line, start, end, open_arrays = 1, 0, 0, 0
    while gap := _BETWEEN_ROWS.match(text, end):
        open_arrays += gap[0].count("[") - gap[0].count("]")
        line += text.count("\n", start, gap.end())
        start = gap.end()
        if start == len(text):
            break
        if text[start] != "{":
            raise Invalid(
                f"{name}, line {line}: {text[start : start + 20]!r} does not start a JSON object; "
                "write one {...} a line, or an array of them"
            )
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise Invalid(
                f"{name}, line {line}: the row is not valid JSON ({error}); correct it"
            ) from None
        yield line, row
    if open_arrays:
        raise Invalid(
            f"{name}, line {line}: the array's brackets do not match; check that the file is whole"
        )


def _read_text(path: Path, name: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{name}, line {line}: the text is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise Invalid(f"{name} cannot be read: {error.strerror}; name a JSON file") from None


def _row_of(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        for key, value in pairs:
            if row[key] is not value and row[key] != value:
                raise ValueError(f"{key!r} is given twice, with different values")
    return row
