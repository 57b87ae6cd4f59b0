"""Write-once records. Creating one is the only mutual exclusion in the system."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec

from cas.errors import explained
from cas.media import Folder, Medium, publish_bytes
from cas.threads import in_parallel
from schemas.canonical import decode, encode, sha256
from schemas.errors import Damaged, Invalid
from schemas.store import Record

T = TypeVar("T")

# These two folders speak of one store's own gaps, so a mirror does not inherit them.
EVICTED = "local/evicted"
WITHHELD = "local/withheld"

DIGEST = re.compile("[0-9a-f]{64}")
# No leading dot: that rules out "..", and the files that NFS and editors leave behind.
_PART = "[A-Za-z0-9_-][A-Za-z0-9._-]{0,254}"
RECORD_NAME = re.compile(f"{_PART}(/{_PART}){{0,15}}")


class Ledger:
    def __init__(self, medium: Medium) -> None:
        self._medium = medium

    def create(
        self, name: str, digest: str, *, holds: Iterable[str] = (), detail: object = None
    ) -> bool:
        """Publish a record; False if the name is taken. Store the objects that it names first."""
        held = tuple(sorted(set(holds)))
        for each in (digest, *held):
            if not DIGEST.fullmatch(each):
                raise Invalid(f"record {name} cannot name {each!r}: that is no SHA-256 digest")
        return self.add(Record(name, digest, held, msgspec.Raw(encode(detail))))

    def add(self, record: Record) -> bool:
        with explained(f"write record {record.name}"):
            return publish_bytes(self._medium, _file(record.name), with_checksum(record))

    def get(self, name: str) -> Record | None:
        """Raises Damaged if the record's checksum fails or belongs to another name."""
        with explained(f"read record {name}"):
            try:
                data = self._medium.read(_file(name))
            except FileNotFoundError:
                return None
        record = checked(data, Record, f"record {name}")
        if record.name != name:
            raise Damaged(f"record {name} is a copy of {record.name}; run `cas restore MIRROR`")
        return record

    def names(self, folder: str = "") -> list[str]:
        """The full names below `folder`, at any depth, sorted."""
        folder = folder.rstrip("/")
        with explained("list the ledger"):
            files = self._medium.names(_file(folder) if folder else "ledger")
        names = (file.removeprefix("ledger/") for file in files)
        return sorted(filter(RECORD_NAME.fullmatch, names))

    def records(self, folder: str = "") -> list[Record]:
        records, damaged = self.read(self.names(folder))
        for error in damaged.values():
            raise error
        return records

    def read(self, names: Sequence[str]) -> tuple[list[Record], dict[str, Damaged]]:
        """The sound records among `names`, and what is wrong with each damaged one."""
        damaged = {}

        def read_one(name: str) -> Record | None:
            try:
                return self.get(name)
            except Damaged as error:
                damaged[name] = error
                return None

        workers = 1 if isinstance(self._medium, Folder) else self._medium.workers
        return [*filter(None, in_parallel(read_one, names, workers))], damaged


def with_checksum(value: object) -> bytes:
    line = encode(value)
    return b"%s\n%s\n" % (line, sha256(line).encode())


def checked(data: bytes, kind: type[T], what: str) -> T:
    line = data[:-66]
    if data[-66:] != b"\n%s\n" % sha256(line).encode():
        raise Damaged(f"{what} is damaged: its checksum fails; restore it from a mirror")
    return decode(line, kind, what)


def _file(name: str) -> str:
    if not RECORD_NAME.fullmatch(name):
        raise Invalid(
            f"{name!r} cannot name a record: use up to 16 parts of letters, digits, '.', '_' "
            "and '-', joined by '/', none starting with '.'"
        )
    return f"ledger/{name}"
