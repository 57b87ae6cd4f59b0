"""Copies records and objects from one store to another, for `mirror` and `restore` alike.

The order is seals, files, trees, other records: whenever a copy is cut short, all that has
arrived is whole, and what is sealed at the source is sealed at the destination.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from cas.errors import UNREADABLE, Cold, Withheld
from cas.ledger import EVICTED, WITHHELD
from cas.media import Folder, local
from cas.merge import new_pack
from cas.objects import object_name
from cas.pack import Pack
from cas.reach import needs
from cas.store import Store
from cas.streams import Sink
from cas.threads import in_parallel
from schemas.errors import Damaged, Error, Refused
from schemas.store import TREE_START, Record, Tree, parse_tree

_PACK_BYTES = 256 << 20  # an interrupted copy repeats no more than this
_LARGE_AT_ONCE = 3  # bounds the memory that uploads take


class Copied(msgspec.Struct):
    objects: int = 0
    bytes: int = 0
    records: int = 0
    withheld: list[str] = []  # labels of seals
    set_aside: list[str] = []
    faults: list[str] = []  # what was not copied, and why
    cold: list[str] = []  # what has been asked for from cold storage


class Transfer:
    """What is damaged or missing at the source goes into `result`; all else is copied.

    Only with `heal` is anything at the destination moved: what is damaged is set aside.
    """

    def __init__(self, source: Store, dest: Store, *, heal: bool = False) -> None:
        self.source, self.dest, self.heal = source, dest, heal
        self.result = Copied()
        self._named: set[str] = set()  # by the trees and records on their way
        self._fast: dict[str, str] = {}  # SHA-256: BLAKE3
        self._failed: set[str] = set()
        self._damaged_records: set[str] = set()  # at the destination

    def read(self, names: Iterable[str]) -> list[Record]:
        """The source's records. Its notes on its own gaps are not for copying."""
        names = [name for name in names if not name.startswith("local/")]
        records, damaged = self.source.ledger.read(names)
        for name, error in damaged.items():
            if name.startswith("seals/"):
                raise error  # what it covers is unknown, so nothing may leave
            self.result.faults.append(str(error))
        return records

    def run(self, records: list[Record], wanted: set[str], damaged: Iterable[str] = ()) -> Copied:
        """Copy the records and `wanted` objects that the destination lacks, or has `damaged`."""
        self._named = {digest for record in records for digest in needs(record)}
        withheld = {d for r in records if r.name.startswith(WITHHELD) for d in r.holds}
        records = self._new(records)
        if isinstance(self.dest.medium, Folder):
            self.dest.medium.clear_drafts()  # those of an interrupted copy can be huge
        large = self.source.objects.large_sizes()
        present = self._present(large, wanted, set(damaged))
        pending = wanted - present
        self._write([record for record in records if _rank(record) == 0])

        small_trees: list[str] = []
        self._write_packs(self._without_trees(self._small(pending - large.keys()), small_trees))
        large_trees = {d for d in pending & large.keys() if self._is_large_tree(d)}
        self._copy_large((pending & large.keys()) - large_trees, large)
        reader = self.source.objects.reader()
        self._write_packs((d, self.source.objects.read_small(d, reader)) for d in small_trees)
        self._copy_large(large_trees, large)

        absent = sorted(self._named - present - wanted - withheld)
        for error in self.source.objects.absences(absent).values():
            if not isinstance(error, Withheld):
                self.result.faults.append(str(error))
        for rank in (1, 2, 3):
            self._write([record for record in records if _rank(record) == rank])
        return self.result

    def _new(self, records: list[Record]) -> list[Record]:
        """Those that the destination lacks. A conflict stops the copy before it writes."""
        shared = set(self.dest.ledger.names()).intersection(record.name for record in records)
        sound, damaged = self.dest.ledger.read(sorted(shared))
        theirs = {record.name: record for record in sound}
        for record in records:
            if theirs.get(record.name, record) != record:
                raise self._conflict(record.name)
            if record.name in damaged and not self.heal:
                raise Damaged(f"in {self.dest.medium.location}, {damaged[record.name]}")
        self._damaged_records = set(damaged)
        return [record for record in records if record.name not in theirs]

    def _present(self, large: dict[str, int], wanted: set[str], damaged: set[str]) -> set[str]:
        theirs = self.dest.objects.sizes()
        for digest in sorted(wanted & large.keys() & theirs.keys()):
            if theirs[digest] != large[digest] and not self.heal:
                self.result.faults.append(
                    f"object {digest[:12]} has {large[digest]:,} bytes here and "
                    f"{theirs[digest]:,} in the mirror; `cas verify` tells which copy is damaged"
                )
        return theirs.keys() - damaged

    def _write(self, records: list[Record]) -> None:
        def write(record: Record) -> None:
            if record.name in self._damaged_records:
                self.set_aside(f"ledger/{record.name}")  # no sooner: its name must stay taken
            if not self.dest.ledger.add(record) and self.dest.ledger.get(record.name) != record:
                raise self._conflict(record.name)

        in_parallel(write, records, self.dest.medium.workers)
        self.result.records += len(records)

    def _small(self, pending: set[str]) -> Iterator[tuple[str, bytes]]:
        """Checked small objects, pack by pack in stored order, which reads each block once."""
        objects = self.source.objects
        keys = {bytes.fromhex(digest) for digest in pending}
        for pack in objects.packs.refresh() if keys else ():
            with suppress(FileNotFoundError, Damaged, Cold):
                for key, data in Pack(pack.medium, pack.name, pack.size).objects(keys):
                    if data is not None and hashlib.sha256(data).digest() == key:
                        keys.remove(key)
                        yield key.hex(), data
        # What is left was merged away meanwhile, or else is damaged or missing.
        reader = objects.reader()
        for key in sorted(keys):
            with self._noting(key.hex()):
                yield key.hex(), objects.read_small(key.hex(), reader)

    def _without_trees(
        self, objects: Iterable[tuple[str, bytes]], trees: list[str]
    ) -> Iterator[tuple[str, bytes]]:
        for digest, data in objects:
            if data.startswith(TREE_START) and self._follow(parse_tree(data)):
                trees.append(digest)
            else:
                yield digest, data

    def _is_large_tree(self, digest: str) -> bool:
        with suppress(*UNREADABLE):  # the attempt to copy it will say so
            return self._follow(self.source.objects.tree(digest))
        return False

    def _follow(self, tree: Tree | None) -> bool:
        if tree:
            self._fast.update((entry.sha256, entry.blake3) for entry in tree.entries)
            self._named.update(entry.sha256 for entry in tree.entries)
        return tree is not None

    def _write_packs(self, objects: Iterator[tuple[str, bytes]]) -> None:
        for first in objects:
            with new_pack(self.dest.medium) as writer:
                writer.add(bytes.fromhex(first[0]), first[1])
                for digest, data in objects:
                    writer.add(bytes.fromhex(digest), data)
                    if writer.size >= _PACK_BYTES:
                        break
            self.result.objects += len(writer)
            self.result.bytes += writer.size
            self.source.objects.progress(writer.size)

    def _copy_large(self, digests: set[str], sizes: dict[str, int]) -> None:
        def copy(digest: str) -> None:
            name, fast = object_name(digest), self._fast.get(digest, "")

            def fill(write: Sink) -> None:
                self.source.objects.stream(digest, write, fast=fast)
                if self.heal and self.dest.medium.size(name) is not None:
                    self.set_aside(name)  # only now that good bytes are at hand

            with self._noting(digest):
                medium = self.dest.medium
                if medium.receive(name, sizes[digest], fill) and isinstance(medium, Folder):
                    medium.remove(f"ledger/{EVICTED}/{digest}")

        folders = all(isinstance(store.medium, Folder) for store in (self.source, self.dest))
        workers = self.dest.medium.workers if folders else _LARGE_AT_ONCE
        in_parallel(copy, sorted(digests, key=lambda digest: -sizes[digest]), workers)
        self.result.objects += len(digests - self._failed)
        self.result.bytes += sum(sizes[digest] for digest in digests - self._failed)

    @contextmanager
    def _noting(self, digest: str) -> Iterator[None]:
        try:
            yield
        except UNREADABLE as error:
            self._failed.add(digest)
            (self.result.cold if isinstance(error, Cold) else self.result.faults).append(str(error))

    def set_aside(self, name: str) -> None:
        local(self.dest.medium).set_aside(name)
        self.result.set_aside.append(name)

    def _conflict(self, name: str) -> Error:
        return Refused(
            f"conflict: record {name} differs between {self.source.medium.location} and "
            f"{self.dest.medium.location}, so they tell two histories; nothing is ever replaced: "
            "keep both, and copy to a new place"
        )


def _rank(record: Record) -> int:
    """Seals land first; an outcome after its claim; a closing after all that it lists."""
    if record.name.startswith(("seals/", WITHHELD)):
        return 0
    return 3 if record.name.endswith("/closing") else 2 if record.name.endswith(".outcome") else 1
