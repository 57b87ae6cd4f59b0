"""Which objects a record or a reference leads to."""

from collections.abc import Iterable
from contextlib import suppress

from cas.errors import UNREADABLE
from cas.objects import Objects
from schemas.store import Record


def needs(record: Record) -> tuple[str, ...]:
    """The objects that a record depends on. A seal may name bytes that never arrived."""
    if record.name.startswith(("seals/", "openings/", "local/")):
        return ()
    return (record.digest, *record.holds)


def reach(objects: Objects, records: Iterable[Record], *, strict: bool = False) -> set[str]:
    """What the records need, and the files of every tree among that.

    An object that cannot be read is not followed or, if `strict`, raises unless it was evicted.
    """
    named = {digest for record in records for digest in needs(record)}
    found = set(named)
    for digest in named - objects.evicted().keys():
        with suppress(*() if strict else UNREADABLE):
            if tree := objects.tree(digest):
                found.update(entry.sha256 for entry in tree.entries)
    return found


def experiment_of(record: str) -> str | None:
    """`experiments/NAME` or `working/NAME`, for a record of the runner's."""
    parts = record.split("/")
    ours = len(parts) > 2 and parts[0] in ("experiments", "working")
    return "/".join(parts[:2]) if ours else None


def job_of(record: str) -> str:
    return record.removesuffix(".claim").removesuffix(".outcome")
