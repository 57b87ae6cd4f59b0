"""Drops local copies of large objects, after reading a mirror's copies back."""

import os
from collections.abc import Sequence

import msgspec

from cas.durable import sync
from cas.errors import Cold, Missing, explained
from cas.identity import Location
from cas.ledger import EVICTED
from cas.media import Folder, local
from cas.mirrors import open_to_read
from cas.objects import object_name
from cas.pack import LARGE
from cas.reach import experiment_of, job_of, reach
from cas.store import Store
from cas.threads import in_parallel
from schemas.errors import Damaged, Refused
from schemas.store import Eviction
from schemas.text import printable


class Freed(msgspec.Struct):
    objects: list[str]
    bytes: int


def evict(store: Store, location: Location, refs: Sequence[str]) -> Freed:
    """Evict the large files that `refs` name. If any one may not go, none does."""
    folder = local(store.medium)
    mirror = open_to_read(location, store)
    if mirror.id == store.id:
        raise Refused(f"{location} is this store, or a plain copy of it; use `cas mirror` first")
    with explained(f"evict to {mirror.medium.location}"):
        folder.check_writable()
        sizes = store.objects.large_sizes()
        digests = sorted({d for ref in refs for d in _large_files(store, ref)} & sizes.keys())
        _refuse_inputs(store, digests)
        waits = in_parallel(lambda d: _read_back(folder, mirror, d), digests, mirror.medium.workers)
        for cold in filter(None, waits):
            raise cold
        _refuse_inputs(store, digests)  # reading back can take hours
        for digest in digests:
            note = f"{EVICTED}/{digest}"
            folder.remove(f"ledger/{note}")  # an interrupted eviction may have left one
            detail = Eviction(printable(mirror.medium.location), sizes[digest])
            store.ledger.create(note, digest, detail=detail)
            # Our note first, then the mirror's: of two stores evicting to each other, one sees it.
            if mirror.ledger.get(note) or not mirror.objects.has(digest):
                folder.remove(f"ledger/{note}")
                raise Refused(f"{location} is evicting object {digest[:12]} too; keep one copy")
            folder.remove(object_name(digest))
    return Freed(digests, sum(sizes[digest] for digest in digests))


def _large_files(store: Store, ref: str) -> list[str]:
    digest, path = store.resolve(ref)
    if not path and store.ledger.get(f"{EVICTED}/{digest}"):
        return [digest]
    large = [entry.sha256 for entry in store.select(ref).entries if entry.size >= LARGE]
    if not large:
        raise Refused(f"{ref} has no file of 1 MiB or more; small ones stay, packed")
    return large


def _refuse_inputs(store: Store, digests: list[str]) -> None:
    """An open experiment may yet read anything that it names; a working run, its job's inputs."""
    names = set(store.ledger.names())
    users: dict[str, list[str]] = {}
    for name in sorted(names):
        if owner := experiment_of(name):
            running = name.endswith(".claim") and f"{job_of(name)}.outcome" not in names
            if running or (owner.startswith("experiments/") and f"{owner}/closing" not in names):
                users.setdefault(owner, []).append(name)
    for owner, records in users.items():
        needed = reach(store.objects, filter(None, map(store.ledger.get, records)), strict=True)
        if used := needed.intersection(digests):
            raise Refused(
                f"object {min(used)[:12]} is an input of {owner}, which has not ended; "
                "evict it afterwards"
            )


def _read_back(folder: Folder, mirror: Store, digest: str) -> Cold | None:
    name, place = object_name(digest), mirror.medium.location
    if mirror.medium.size(name) is None:
        raise Refused(
            f"{place} has no copy of object {digest[:12]}; run `cas mirror {place}` first"
        )
    if isinstance(mirror.medium, Folder):
        with open(mirror.medium.root / name, "rb") as copy:
            if os.path.samestat(os.fstat(copy.fileno()), os.stat(folder.root / name)):
                raise Refused(f"object {digest[:12]} in {place} is a link to this copy, no other")
            # Read what the disk holds, not what the cache remembers.
            os.fsync(copy.fileno())
            os.posix_fadvise(copy.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        sync(mirror.medium.root / "objects")
    try:
        mirror.objects.stream(digest)
    except Cold as cold:
        return cold
    except (Damaged, Missing):
        raise Damaged(
            f"the copy of object {digest[:12]} in {place} is damaged, so nothing was evicted; "
            "heal that mirror, or make another"
        ) from None
    return None
