"""What comes back from a program. Every byte of its report is untrusted."""

import io
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast

from sandbox.harness import COLLECTIONS, MAX_DEPTH
from schemas.text import printable

Status = Literal["ok", "error", "exited", "cpu", "memory", "stalled", "output"]


@dataclass(frozen=True, eq=False)
class Opaque:
    """Stands for a value that is not plain data. It equals nothing, not even itself."""

    type_name: str
    truth: bool

    def __bool__(self) -> bool:
        return self.truth

    def __eq__(self, other: object) -> bool:
        return False

    __hash__ = object.__hash__


@dataclass(frozen=True)
class Result:
    """How a program ended. `values` has one entry per expression if `status` is "ok", else none."""

    status: Status
    values: tuple[object, ...] = ()
    detail: str = ""  # one printable line, such as "NameError: name 'f' is not defined"


_SCALARS: dict[bytes, Callable[[bytes], object]] = {
    b"n": lambda data: None,
    b"?": any,
    b"i": lambda data: int.from_bytes(data, signed=True),
    b"f": float,
    b"c": lambda data: complex(data.decode()),
    b"s": lambda data: data.decode("utf-8", "surrogatepass"),
    b"b": bytes,
}
# Keys that share a hash make building a set quadratic, and here no CPU limit would end that.
_MAX_EQUAL_HASHES = 256


class _Oversized(Exception):
    pass


def read_report(report: bytes, count: int) -> Result | None:
    """The result of a program with `count` expressions; None if `report` is not a whole report."""
    stream = io.BytesIO(report)
    items = []
    try:
        while stream.tell() < len(report):
            items.append(_read(stream, 0))
    except _Oversized as error:
        return Result("output", detail=str(error))
    except (ValueError, TypeError):  # TypeError: an unhashable key
        return None
    match items:
        case ["ok", *values] if len(values) == count:
            return Result("ok", tuple(values))
        case ["error" | "exited" | "memory" | "output" as status, str(detail)]:
            return Result(cast(Status, status), detail=_line(detail))
    return None


def _read(stream: io.BytesIO, depth: int) -> object:
    if depth > MAX_DEPTH:
        raise ValueError("nested too deep")
    tag, count = _take(stream, 1), int.from_bytes(_take(stream, 4))
    if tag in _SCALARS:
        return _SCALARS[tag](_take(stream, count))
    items = [_read(stream, depth + 1) for _ in range(count)]
    match tag, items:
        case b"O", [str(name), bool(truth)]:
            return Opaque(_line(name), truth)
        case b"D", _:
            return dict(zip(_keys(items[::2]), items[1::2], strict=True))
        case b"S" | b"Z", _:
            return COLLECTIONS[tag](_keys(items))
        case b"L" | b"T", _:
            return COLLECTIONS[tag](items)
    raise ValueError("unknown tag")


def _take(stream: io.BytesIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise ValueError("cut short")
    return data


def _keys(keys: list[object]) -> list[object]:
    if max(Counter(map(hash, keys)).values(), default=0) > _MAX_EQUAL_HASHES:
        raise _Oversized(f"more than {_MAX_EQUAL_HASHES} keys of a value have the same hash")
    return keys


def _line(text: str) -> str:
    return printable(" ".join(text[:300].split()))
