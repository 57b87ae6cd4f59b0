"""A user's own board: how a graph takes it in, and how its file becomes rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from runner import Experiment, Ref
from schemas.canonical import encode
from schemas.errors import Invalid
from stages.banks.files import read_rows
from stages.common.inputs import Pinned

T = TypeVar("T")

PINNED = "board.pinned"  # the table of settings, by which messages name the file


def in_custody(x: Experiment, file: Pinned) -> Ref:
    """Seal a file that has scored rows. The job that is given this reads it as its custodian."""
    return x.open(x.seal(file.ref), custodian=True)


def read_pinned(
    path: Path, kind: type[T], *, name: str = PINNED, mebibytes: int, labels: tuple[str, ...]
) -> Iterator[tuple[int, T]]:
    """Each row, with its line. Raises Invalid, naming the line, at the first that is no `kind`.

    The fields in `labels` are text, for which a whole number may stand.
    """
    if not path.is_file() or path.stat().st_size > mebibytes << 20:
        raise Invalid(f"{name} is no file of at most {mebibytes} MiB; pin one that is")
    for line, fields in read_rows(path, name):
        fields |= {key: str(fields[key]) for key in labels if type(fields.get(key)) is int}
        try:
            row = msgspec.convert(fields, kind, strict=False)
            encode(row)
        except UnicodeEncodeError:
            raise faulty(line, "a text has half of a surrogate pair", name) from None
        except msgspec.ValidationError as error:
            raise faulty(line, str(error), name) from None
        yield line, row


def faulty(line: int, fault: str, name: str = PINNED) -> Invalid:
    """`fault` must quote nothing of the row, which may be sealed."""
    return Invalid(f"{name}, line {line}: {fault}; correct the row or remove it")
