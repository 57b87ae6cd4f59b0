"""The files that stages pass to each other: one record, or one record a line."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from schemas.canonical import decode, encode

T = TypeVar("T")


def write_rows(path: Path, rows: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(encode(row) + b"\n" for row in rows)


def write_record(path: Path, record: object) -> None:
    write_rows(path, [record])


def load_rows(path: Path, kind: type[T]) -> list[T]:
    """Raises Damaged unless every line is a `kind`, with no further field."""
    lines = enumerate(path.read_bytes().splitlines(), 1)
    return [decode(line, kind, f"{path.name}, line {number},") for number, line in lines]


def load_record(path: Path, kind: type[T]) -> T:
    return decode(path.read_bytes(), kind, path.name)
