"""`du` and `pack`: where a store's bytes and inodes go, and getting some back."""

import os
from collections import Counter

import msgspec

from cas.errors import HEAL, explained
from cas.media import Folder, local
from cas.merge import is_sound, maintenance, merge, retire
from cas.pack import Pack
from cas.reach import experiment_of, reach
from cas.store import Store
from schemas.store import folders_of

_FULL_PACK = 1 << 30


class Share(msgspec.Struct):
    """What one experiment's records lead to. Packed objects count before compression."""

    name: str
    bytes: int
    only_bytes: int  # of objects that no other experiment names
    evicted_bytes: int
    inodes: int  # records, their folders and large objects; packs are shared by all


class Usage(msgspec.Struct):
    bytes: int  # of all files as stored
    inodes: int
    experiments: list[Share]


class Packed(msgspec.Struct):
    packs_before: int
    packs_after: int
    drafts_cleared: int
    faults: list[str]


def du(store: Store) -> Usage:
    with explained(f"measure the store {store.medium.location}"):
        files = store.medium.sizes("")
        large = store.objects.large_sizes()
        sizes = large | store.objects.packs.sizes()
        evicted = {d: note.size for d, note in store.objects.evicted().items() if d not in large}
        records: dict[str, list[str]] = {}
        for name in store.ledger.names():
            if owner := experiment_of(name):
                records.setdefault(owner, []).append(name)
        held = {o: reach(store.objects, store.ledger.read(n)[0]) for o, n in records.items()}
    holders = Counter(digest for digests in held.values() for digest in digests)
    held["(no experiment)"] = (sizes.keys() | evicted.keys()) - holders.keys()

    def share(owner: str, digests: set[str]) -> Share:
        names = [name.partition("/")[2] for name in records.get(owner, ())]
        return Share(
            name=owner,
            bytes=sum(sizes.get(digest, 0) for digest in digests),
            only_bytes=sum(sizes.get(digest, 0) for digest in digests if holders[digest] < 2),
            evicted_bytes=sum(evicted.get(digest, 0) for digest in digests),
            inodes=len(names) + len(folders_of(names)) + len(digests & large.keys()),
        )

    folders = sum(1 for _ in os.walk(store.root)) if isinstance(store.medium, Folder) else 0
    shares = [share(owner, digests) for owner, digests in held.items()]
    return Usage(sum(files.values()), len(files) + folders, shares)


def pack(store: Store) -> Packed:
    """Merge packs and clear dead writers' drafts. Safe beside readers and writers."""
    folder, packs = local(store.medium), store.objects.packs
    with explained(f"pack the store {folder.root}"):
        # Drafts first: on a full disk that makes the room for all the rest.
        folder.check_writable()
        drafts = folder.clear_drafts()
        with maintenance(folder, wait=True):
            before = packs.refresh()
            damaged = [each for each in before if not is_sound(each) and not retire(packs, each)]
            groups: list[list[Pack]] = [[]]
            size = 0
            for each in reversed(packs.refresh()):
                size += each.size
                if size > _FULL_PACK:
                    groups.append([])
                    size = each.size
                groups[-1].append(each)
            for group in groups:
                merge(packs, group, store.objects.progress)
        faults = [f"{each.name} is damaged and was left alone; {HEAL}" for each in damaged]
        return Packed(len(before), len(packs.refresh()), drafts, faults)
