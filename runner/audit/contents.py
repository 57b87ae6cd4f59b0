"""Hashes every object that an experiment names, and tells damage from declared gaps."""

from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import msgspec
from blake3 import blake3

from cas import Store
from cas.errors import UNREADABLE, Cold, Missing
from cas.ledger import WITHHELD
from cas.pack import LARGE
from cas.threads import in_parallel
from runner import inputs
from schemas.canonical import decode
from schemas.errors import Damaged, Error
from schemas.store import Tree, parse_tree

T = TypeVar("T")


class Gap(msgspec.Struct):
    """An object that is absent for a reason which the store states."""

    digest: str
    what: str


class Contents:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.sound: dict[str, tuple[str, int]] = {}  # BLAKE3 and size
        self.trees: dict[str, Tree] = {}
        self.faults: dict[str, str] = {}
        self.withheld: list[Gap] = []
        self.evicted: list[Gap] = []
        self.cold: list[Gap] = []
        self._reader = store.objects.reader()
        self._large = store.objects.large_sizes()
        self._wanted: dict[str, str] = {}  # what each is, for messages
        self._unread: dict[str, Error] = {}

    @property
    def size(self) -> int:
        return sum(size for _, size in self.sound.values())

    def read(self, digest: str) -> bytes:
        objects = self.store.objects
        large = digest in self._large
        data = objects.read(digest) if large else objects.read_small(digest, self._reader)
        self.sound[digest] = blake3(data).hexdigest(), len(data)
        return data

    def load(self, digest: str, kind: type[T], what: str) -> T:
        """An object that the audit cannot do without: no note excuses its absence."""
        try:
            data = self.read(digest)
        except (Damaged, Missing) as error:
            raise Damaged(f"{what}: {error}") from None
        return decode(data, kind, what)

    def files(self, digest: str) -> tuple[str, ...]:
        """What a seal on this wanted object would cover."""
        return inputs.digests(self.trees[digest].entries) if digest in self.trees else (digest,)

    def want(self, digest: str, what: str) -> None:
        """Add an object to what `rehash` checks and, if it is a tree, its files."""
        if digest in self._wanted:
            return
        self._wanted[digest] = what
        with suppress(*UNREADABLE):  # `rehash` meets it again
            if digest in self._large:
                tree = self.store.objects.tree(digest)
            else:
                tree = parse_tree(self.read(digest))
            if tree is not None:
                self.trees[digest] = tree

    def rehash(self) -> None:
        listed = [
            (entry, f"{entry.path} in {self._wanted[digest]}")
            for digest, tree in self.trees.items()
            for entry in tree.entries
        ]
        wanted = {entry.sha256: what for entry, what in reversed(listed)} | self._wanted
        pending = [digest for digest in reversed(wanted) if digest not in self.sound]
        for digest in pending:
            if digest not in self._large:
                self._hash(digest)
        large = sorted(self._large.keys() & pending, key=lambda digest: -self._large[digest])
        in_parallel(self._hash, large, self.store.medium.workers)
        small = {entry.sha256 for entry, _ in listed if entry.size < LARGE}
        for digest, error in self._unread.items():
            self._explain(Gap(digest, wanted[digest]), error, small=digest in small)
        for entry, what in listed:
            # Jobs check large inputs by BLAKE3, so a false one would let other bytes through.
            if self.sound.get(entry.sha256) not in (None, (entry.blake3, entry.size)):
                self.faults[entry.sha256] = f"{what}: the tree gives a false size or BLAKE3"

    def _hash(self, digest: str) -> None:
        try:
            if digest in self._large:
                entry = self.store.objects.entry(digest)
                self.sound[digest] = entry.blake3, entry.size
            else:
                self.read(digest)
        except UNREADABLE as error:
            self._unread[digest] = error

    def _explain(self, gap: Gap, error: Error, *, small: bool) -> None:
        """Anyone can write a note, so it counts only for bytes that the store could leave out."""
        absent = isinstance(error, Missing)
        if isinstance(error, Cold):
            self.cold.append(gap)
        elif absent and gap.digest in self._may_be_withheld:
            self.withheld.append(gap)
        elif absent and not small and gap.digest in self._evictions:
            self.evicted.append(gap)
        elif absent:
            self.faults[gap.digest] = f"{gap.what}: object {gap.digest[:12]} is missing"
        else:
            self.faults[gap.digest] = f"{gap.what}: {error}"

    @cached_property
    def _may_be_withheld(self) -> set[str]:
        ledger = self.store.ledger
        noted = {digest for note in ledger.read(ledger.names(WITHHELD))[0] for digest in note.holds}
        with suppress(Damaged):  # the dossier reports a damaged seal
            noted &= {digest for seal in self.store.seals.all() for digest in seal.files}
        return noted

    @cached_property
    def _evictions(self) -> set[str]:
        return set(self.store.objects.evicted())
