"""Checked reads of objects. This layer lies below the seals."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path

from blake3 import blake3

from cas.durable import flushed
from cas.errors import HEAL, Evicted, Missing, Withheld, damaged, explained
from cas.ledger import DIGEST, EVICTED, WITHHELD, Ledger
from cas.media import Folder, Medium, local
from cas.pack import LARGE
from cas.packs import Packs, Reader
from cas.streams import Hash, Output, Sink, mapped_blake3, new_hash, pump, write_all
from cas.threads import in_parallel
from schemas.canonical import decode
from schemas.errors import Damaged, Invalid
from schemas.store import (
    MAX_TREE_BYTES,
    TREE_START,
    Entry,
    Eviction,
    Tree,
    check_paths,
    folders_of,
    parse_tree,
)

OBJECT_NAME = re.compile("objects/[0-9a-f]{64}")


class Objects:
    def __init__(self, medium: Medium, ledger: Ledger) -> None:
        self.medium = medium
        self.packs = Packs(medium)
        self.progress: Callable[[int], object] = lambda count: None  # told of bytes handled
        self._ledger = ledger

    def has(self, digest: str) -> bool:
        """Whether the object is here. Its bytes are not checked."""
        with _reading(digest):
            if self.medium.size(object_name(digest)) is not None:
                return True
            self.packs.refresh()
            return any(self.packs.visit(lambda pack: pack.find(bytes.fromhex(digest))))

    def read(self, digest: str) -> bytes:
        found = self.find(digest)
        if isinstance(found, bytes):
            return found
        data = bytearray()
        self.stream(digest, data.extend)
        return bytes(data)

    def tree(self, digest: str) -> Tree | None:
        """None if the object is a plain file; of a large one only the start is read."""
        found = self.find(digest)
        if isinstance(found, bytes):
            return parse_tree(found)
        with _reading(digest):
            start = self.medium.read(object_name(digest), 0, len(TREE_START))
        may_be_tree = start == TREE_START and found <= MAX_TREE_BYTES
        return parse_tree(self.read(digest)) if may_be_tree else None

    def entry(self, digest: str) -> Entry:
        """Describe an object as a plain file, hashing and checking it now."""
        found = self.find(digest)
        if isinstance(found, bytes):
            return Entry("", digest, blake3(found).hexdigest(), len(found), False)
        fast = blake3()
        size = self.stream(digest, fast.update)
        return Entry("", digest, fast.hexdigest(), size, False)

    def find(self, digest: str) -> bytes | int:
        """A small object's checked bytes, or a large one's size."""
        name, reader = object_name(digest), Reader(self.packs)
        with _reading(digest):
            data = reader.search(bytes.fromhex(digest), self.packs.known)
            if data is not None:
                return data
            size = self.medium.size(name)
            return self.read_small(digest, reader) if size is None else size

    def check(self, entries: Iterable[Entry]) -> None:
        """Raises Missing or Damaged unless every entry's bytes are here and right."""
        small, large = _by_size({entry.sha256: entry for entry in entries}.values())
        with explained("check the inputs"):
            reader = self.reader()
            for entry in small:
                self.read_small(entry.sha256, reader)
            in_parallel(lambda e: self.stream(e.sha256, fast=e.blake3), large, self.medium.workers)

    def path(self, entry: Entry) -> Path | None:
        """Where a large object lies, raw and read-only; None for a packed one."""
        return local(self.medium).root / object_name(entry.sha256) if entry.size >= LARGE else None

    def unpack(self, entries: Iterable[Entry], dest: Path, *, durable: bool = False) -> None:
        """Write checked copies at `dest`/path, replacing nothing. The path "" is `dest` itself."""
        entries = list(entries)
        paths = [entry.path for entry in entries if entry.path]
        check_paths(paths)
        small, large = _by_size(entries)
        paths = list(map(_local_name, paths))
        folders = sorted(folders_of(paths))
        alone = len(paths) < len(entries)
        home, names = (dest.parent, [dest.name]) if alone else (dest, paths + folders)
        with explained(f"write {dest}"):
            home.mkdir(parents=True, exist_ok=True)
            for folder in folders:
                with suppress(FileExistsError):
                    os.mkdir(f"{dest}/{folder}")
            with flushed(home, names) if durable else nullcontext():
                in_parallel(
                    lambda e: self._unpack_large(e, dest, durable), large, self.medium.workers
                )
                self._unpack_small(small, str(dest))

    def reader(self) -> Reader:
        self.packs.refresh()
        return Reader(self.packs)

    def read_small(self, digest: str, reader: Reader) -> bytes:
        data = reader.read(digest)
        if data is None:
            raise self.absences([digest])[digest]
        return data

    def stream(self, digest: str, *sinks: Sink, fast: str = "") -> int:
        """Feed a large object to the sinks, then raise if it was damaged; returns its size.

        `fast` is its BLAKE3, if a tree gives one; otherwise the check is by SHA-256.
        """
        if fast and not sinks and isinstance(self.medium, Folder):
            found = mapped_blake3(self.medium.root / object_name(digest), self.progress)
            if found and found[0] == fast:
                return found[1]
        actual = new_hash(fast=bool(fast))
        with explained(f"{'copy' if sinks else 'read'} object {digest[:12]}"):
            try:
                source = self.medium.open(object_name(digest))
            except FileNotFoundError:
                raise self.absences([digest])[digest] from None
            with closing(source):
                size = pump(source, [actual], *sinks, self.count)
        self._compare(actual, digest, fast)
        return size

    def count(self, chunk: memoryview) -> None:
        self.progress(len(chunk))

    def sizes(self) -> dict[str, int]:
        """Every object that the store lists, unchecked."""
        return self.packs.sizes() | self.large_sizes()

    def large_sizes(self) -> dict[str, int]:
        sizes = self.medium.sizes("objects").items()
        return {name[-64:]: size for name, size in sizes if OBJECT_NAME.fullmatch(name)}

    def evicted(self) -> dict[str, Eviction]:
        notes = self._ledger.read(self._ledger.names(EVICTED))[0]
        return {n.digest: decode(n.detail, Eviction, f"record {n.name}") for n in notes}

    def starting_with(self, prefix: str) -> set[str]:
        """The digests, present or evicted, that start with `prefix`."""
        names = [*filter(OBJECT_NAME.fullmatch, self.medium.names("objects"))]
        names += self._ledger.names(EVICTED)
        found = {name[-64:] for name in names if name[-64:].startswith(prefix)}
        return found.union(*self.packs.visit(lambda pack: pack.starting_with(prefix)))

    def absences(self, digests: Iterable[str]) -> dict[str, Missing]:
        """The error for each absent object, with the reason if the ledger knows one."""
        evicted = self.evicted()
        notes = self._ledger.read(self._ledger.names(WITHHELD))[0]
        withheld = {digest for note in notes for digest in note.holds}

        def absence(digest: str) -> Missing:
            short = digest[:12]
            if digest in evicted:
                mirror = shlex.quote(evicted[digest].mirror)
                return Evicted(f"object {short} was evicted; run `cas restore {mirror} {short}`")
            if digest in withheld:
                return Withheld(f"object {short} is sealed and was withheld; ask the publisher")
            return Missing(f"object {short} is missing from {self.medium.location}; {HEAL}")

        return {digest: absence(digest) for digest in digests}

    def _compare(self, actual: Hash, digest: str, fast: str) -> None:
        if actual.hexdigest() == (fast or digest):
            return
        if not fast:
            raise damaged(digest, f"its bytes hash to {actual.hexdigest()[:12]}")
        self.stream(digest)
        raise Damaged(
            f"object {digest[:12]} is sound, but what was read does not match the BLAKE3 that its "
            "tree lists; try again, and if that fails too, put the folder again"
        )

    def _unpack_small(self, entries: list[Entry], dest: str) -> None:
        reader = self.reader()
        for entry in entries:
            data = self.read_small(entry.sha256, reader)
            fd = _create(entry, dest)
            try:
                write_all(fd, data)
            finally:
                os.close(fd)
            self.progress(len(data))

    def _unpack_large(self, entry: Entry, dest: Path, durable: bool) -> None:
        output = Output(_create(entry, str(dest)), durable=durable)
        target = dest / _local_name(entry.path)
        try:
            with closing(output):
                if not self._clone(entry, output, target):
                    self.stream(entry.sha256, output.write, fast=entry.blake3)
        except BaseException:
            target.unlink()
            raise

    def _clone(self, entry: Entry, output: Output, target: Path) -> bool:
        name = object_name(entry.sha256)
        if not isinstance(self.medium, Folder) or self.medium.size(name) is None:
            return False
        if not output.clone(self.medium.root / name):
            return False
        actual = new_hash(fast=bool(entry.blake3))
        with open(target, "rb", buffering=0) as copy:
            pump(copy, [actual], self.count)
        self._compare(actual, entry.sha256, entry.blake3)
        return True


def object_name(digest: str) -> str:
    if not DIGEST.fullmatch(digest):
        raise Invalid(f"{digest!r} is no digest: expected 64 lower-case hex digits")
    return f"objects/{digest}"


def _reading(digest: str) -> AbstractContextManager[None]:
    return explained(f"read object {digest[:12]}")


def _by_size(entries: Iterable[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Small entries in order; large ones largest first, which balances the workers."""
    entries = list(entries)
    large = sorted((entry for entry in entries if entry.size >= LARGE), key=lambda e: -e.size)
    return [entry for entry in entries if entry.size < LARGE], large


def _local_name(path: str) -> str:
    """Names are written as UTF-8 in every locale."""
    return path if path.isascii() else os.fsdecode(path.encode())


def _create(entry: Entry, dest: str) -> int:
    path = f"{dest}/{_local_name(entry.path)}" if entry.path else dest
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if entry.executable else 0o666)
