"""Stores many objects at once: small ones in one pack, none visible before the end."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Self

from blake3 import blake3

from cas.durable import sync
from cas.errors import Missing, describe, explained
from cas.ledger import EVICTED
from cas.media import Draft, local
from cas.merge import is_sound, retire, tidy
from cas.objects import Objects, object_name
from cas.pack import LARGE, Pack, PackWriter
from cas.streams import Hash, new_hash, pump
from cas.threads import in_parallel
from schemas.canonical import encode
from schemas.errors import Damaged, Invalid, Refused
from schemas.store import MAX_TREE_BYTES, TREE_START, Entry, Tree, check_paths


class Batch:
    """A context manager for one thread. When the block ends, all that was put is durable.

    An object that the store has already is read back; a damaged copy is set aside and replaced.
    """

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._folder = local(objects.medium)
        self._cleanup = ExitStack()
        self._writer: PackWriter | None = None
        self._large: dict[str, Draft] = {}
        self._large_trees: dict[str, Draft] = {}
        self._damaged: set[str] = set()
        self._relied_on: set[str] = set()  # folders in which an object was found already
        with self._explained():
            self._reader = objects.reader()
        self._packs = objects.packs.known

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._explained(), self._cleanup:
            if error is None:
                self._commit()

    def put_bytes(self, data: bytes) -> str:
        with self._explained():
            if len(data) < LARGE:
                return self._put_small(data)
            draft = self._draft()
            draft.write(data)
            digest = hashlib.sha256(data).hexdigest()
            self._keep(draft, digest, "", is_tree=data.startswith(TREE_START))
            return digest

    def put_tree(self, tree: Tree) -> str:
        """Store the listing; its files must be in the store or in this batch."""
        data = encode(tree)
        if len(data) > MAX_TREE_BYTES:
            raise Invalid(f"a tree of {len(tree.entries):,} files is too large; store it in parts")
        return self.put_bytes(data)

    def put_file(self, path: Path, *, fast: bool = True) -> Entry:
        """Without `fast`, a large file's entry has no BLAKE3, and cannot go into a tree."""
        with self._explained():
            return self._put_small_file("", bytes(path)) or self._put_large("", bytes(path), fast)

    def put_folder(self, path: Path) -> Tree:
        """Store the files below `path`, following links to files. The tree itself is not put."""
        with self._explained():
            files = sorted(self._files_below(path))
            check_paths([name for name, _ in files])
            small = [self._put_small_file(*file) for file in files]
            rest = [file for file, entry in zip(files, small, strict=True) if entry is None]
            large = iter(in_parallel(lambda file: self._put_large(*file), rest))
            return Tree(tuple(entry or next(large) for entry in small))

    def _files_below(self, root: Path) -> Iterator[tuple[str, bytes]]:
        """Each file's name in the tree, which no locale may change, and its path."""
        store = self._folder.root.stat()
        start = os.fsencode(root) + b"/"
        pending = [start]
        for folder in pending:
            try:
                if os.path.samestat(os.stat(folder), store):
                    if folder == start:
                        raise Invalid(f"{root} is the store itself; to copy it, use `cas mirror`")
                    continue
                entries = list(os.scandir(folder))
            except OSError as error:
                raise _unreadable(error) from None
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    yield entry.path[len(start) :].decode(errors="surrogateescape"), entry.path

    def _put_small_file(self, name: str, path: bytes) -> Entry | None:
        """None if the file is large."""
        fd, before = _open_source(path)
        try:
            if before.st_size >= LARGE:
                return None
            data = os.read(fd, before.st_size + 1)
            _check_unchanged(path, before, os.fstat(fd), len(data))
        finally:
            os.close(fd)
        digest = self._put_small(data)
        return Entry(name, digest, blake3(data).hexdigest(), len(data), _executable(before))

    def _put_small(self, data: bytes) -> str:
        key = hashlib.sha256(data).digest()
        if self._reader.search(key, self._packs) is not None:
            self._relied_on.add("packs")
        else:
            if self._writer is None:
                self._writer = PackWriter(self._folder.draft())
                self._cleanup.callback(self._writer.discard)
            self._writer.add(key, data)
        self._objects.progress(len(data))
        return key.hex()

    def _put_large(self, name: str, path: bytes, fast: bool = True) -> Entry:
        hashes: list[Hash] = [new_hash(fast=False), *([blake3()] if fast else [])]
        fd, before = _open_source(path)
        with open(fd, "rb", buffering=0) as source:
            draft = self._draft()
            if draft.clone(path):
                with open(draft.path, "rb", buffering=0) as copy:
                    size = pump(copy, hashes, self._objects.count)
            else:
                size = pump(source, hashes, draft.write, self._objects.count)
            _check_unchanged(path, before, os.fstat(fd), size if size >= LARGE else -1)
        digest, quick = hashes[0].hexdigest(), hashes[1].hexdigest() if fast else ""
        self._keep(draft, digest, quick)
        return Entry(name, digest, quick, size, _executable(before))

    def _keep(self, draft: Draft, digest: str, fast: str, *, is_tree: bool = False) -> None:
        """Hold a large object for the commit, unless the store has a good copy."""
        if self._has_sound(digest, fast):
            self._relied_on.add("objects")
        else:
            draft.finish()
            if (self._large_trees if is_tree else self._large).setdefault(digest, draft) is draft:
                return
        draft.discard()

    def _has_sound(self, digest: str, fast: str) -> bool:
        if self._folder.size(object_name(digest)) is None:
            return False
        try:
            self._objects.stream(digest, fast=fast)
        except (Damaged, Missing):
            self._damaged.add(digest)
            return False
        return True

    def _commit(self) -> None:
        """Trees land after the files that they list, so that a crash leaves nothing missing."""
        for folder in self._relied_on:
            sync(self._folder.root / folder)  # its writer may not have got that far
        self._publish_large(self._large)
        if self._writer is not None:
            name = self._writer.finish()
            draft = self._writer.draft
            while not self._folder.publish(draft, name):
                if is_sound(Pack(self._folder, name, draft.size)):
                    break
                self._folder.set_aside(name)
        self._publish_large(self._large_trees)
        for pack in self._reader.suspects:
            self._objects.packs.forget(pack)
            with suppress(OSError):  # the good bytes are in place, whatever becomes of this
                retire(self._objects.packs, pack)
        if self._writer is not None:
            tidy(self._objects.packs)

    def _publish_large(self, drafts: dict[str, Draft]) -> None:
        for digest, draft in drafts.items():
            if digest in self._damaged:
                self._folder.set_aside(object_name(digest))
            if self._folder.publish(draft, object_name(digest)):
                self._folder.remove(f"ledger/{EVICTED}/{digest}")

    def _draft(self) -> Draft:
        return self._cleanup.enter_context(self._folder.draft())

    def _explained(self) -> AbstractContextManager[None]:
        return explained(f"write to the store {self._folder.root}")


def _open_source(path: bytes) -> tuple[int, os.stat_result]:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe must not make it hang
    except OSError as error:
        raise _unreadable(error) from None
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        os.close(fd)
        kind = "a link to a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise Invalid(f"{os.fsdecode(path)} is {kind}; put real files in its place")
    return fd, status


def _check_unchanged(path: bytes, before: os.stat_result, after: os.stat_result, size: int) -> None:
    # The change time also moves when a writer puts the modification time back.
    if not size == before.st_size == after.st_size or before.st_ctime_ns != after.st_ctime_ns:
        raise Refused(f"{os.fsdecode(path)} changed while it was being read; let its writer finish")


def _executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)


def _unreadable(error: OSError) -> Invalid:
    return Invalid(f"cannot read {describe(error)}; check the path, its links and its permissions")
