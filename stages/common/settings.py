"""Reads an experiment's TOML settings into a typed struct."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from schemas.errors import Invalid

T = TypeVar("T")
Place = Sequence[str | int]  # the keys that lead to a setting

MAX_BYTES = 256 << 10


def read_settings(path: Path, kind: type[T]) -> T:
    """Raises Invalid, naming the file, the line and the cause, unless the file is a `kind`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Invalid(f"{path.name} exceeds {MAX_BYTES >> 10} KiB; pin data instead")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{path.name}, line {line}: not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}; name the settings file") from None
    return parse_settings(text, kind, path.name)


def parse_settings(text: str, kind: type[T], name: str) -> T:
    try:
        return msgspec.convert(tomllib.loads(text), kind, strict=False)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Invalid(f"{name} is not valid TOML: {error}; correct it") from None
    except msgspec.ValidationError as error:
        place, cause = _explain(str(error), tomllib.loads(text), kind)
    where = f"{name}, line {_line_of(text, place)}: {'.'.join(map(str, place))}" if place else name
    raise Invalid(f"{where}: {cause}")


def _explain(message: str, data: dict[str, Any], kind: type) -> tuple[Place, str]:
    """The place that msgspec complains of, and its complaint in the words of a settings file."""
    cause, _, path = message.partition(" - at `$")
    place: list[str | int] = []
    for key, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", path):
        if index == "...":  # msgspec does not say which key of a free table
            break
        place.append(key or int(index))
    known = _known(inspect.type_info(kind), place)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        close = get_close_matches(unknown[1].lower(), known, 1)
        advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(known)}"
        return [*place, unknown[1]], f"no such setting; {advice}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return place, f"the setting {missing[1]} is missing; add it"
    if cause.startswith("Invalid enum"):
        return place, f"{_at(data, place)!r:.80} cannot be used; write one of {', '.join(known)}"
    if cause.startswith(("Expected", "Invalid")):
        return place, f"{_at(data, place)!r:.80} cannot be used ({cause}); correct it"
    return place, cause


def _known(kind: inspect.Type, place: Place) -> list[str]:
    """The names in the table at `place`, or the words that the setting there can be."""
    if isinstance(kind, inspect.UnionType):
        return [name for option in kind.types for name in _known(option, place)]
    if isinstance(kind, inspect.CollectionType):
        return _known(kind.item_type, place[1:])
    if isinstance(kind, inspect.StructType):
        fields = {field.name: field.type for field in kind.fields}
        return _known(fields[str(place[0])], place[1:]) if place else list(fields)
    return list(map(str, kind.values)) if isinstance(kind, inspect.LiteralType) else []


def _at(data: Any, place: Place) -> Any:
    for key in place:
        data = data[key]
    return data


def _line_of(text: str, place: Place) -> int:
    """tomllib keeps no positions, so find the shortest start of the file that has the setting."""
    lines = text.split("\n")

    def has_it(count: int) -> bool:
        for end in range(count, len(lines)):
            try:
                _at(tomllib.loads("\n".join(lines[:end])), place)
            except tomllib.TOMLDecodeError:
                continue  # the cut is inside a value of several lines
            except LookupError:
                return False
            break
        return True

    return bisect_left(range(len(lines)), True, key=has_it)
