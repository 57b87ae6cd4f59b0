"""A store, and the users' way into it: references in, seals enforced."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec

from cas import identity
from cas import manifest as manifests
from cas.batch import Batch
from cas.errors import Missing, explained
from cas.identity import Location
from cas.ledger import Ledger
from cas.media import Medium, local
from cas.objects import Objects
from cas.pack import LARGE
from cas.seals import Seals
from cas.staging import staged
from schemas.errors import Invalid, Refused
from schemas.store import Entry, Tree

if TYPE_CHECKING:
    from cas.verify import Report

_REFERENCE = re.compile(r"(?i)\s*(?:sha256:)?([0-9a-f]{4,64})(?:\s*|/(.*))", re.DOTALL)


class Selection(NamedTuple):
    """What a reference names: one file, whose entry has the path "", or a folder's files."""

    tree: str | None
    path: str
    entries: Sequence[Entry]

    @property
    def is_file(self) -> bool:
        return len(self.entries) == 1 and not self.entries[0].path


class Store:
    """Safe to share between threads. A reference is `DIGEST` or `DIGEST/sub/path`.

    `read`, `cat` and `get` refuse sealed bytes, unless `break_seal` gives a reason:
    then they record an opening first.
    """

    def __init__(self, medium: Medium) -> None:
        self.medium = medium
        self.id = identity.read(medium).id
        self.ledger = Ledger(medium)
        self.objects = Objects(medium, self.ledger)
        self.seals = Seals(self.ledger)

    @classmethod
    def init(cls, path: Location, *, group: str | None = None) -> Self:
        """Create a store, or open the one that is there. All of a Unix `group` may write to it."""
        medium = identity.medium_at(path)
        identity.create(medium, group=group)
        return cls(medium)

    @classmethod
    def open(cls, path: Location | None = None) -> Self:
        """Open a folder or `s3://` address; by default $CAS_STORE, else the nearest `.cas/`."""
        if path is None:
            nearest = (folder / ".cas" for folder in (Path.cwd(), *Path.cwd().parents))
            path = os.environ.get("CAS_STORE") or next(filter(Path.is_dir, nearest), None)
        if path is None:
            raise Invalid(
                f"there is no .cas/ in or above {Path.cwd()}; run `cas init`, or name a store "
                "with --store or $CAS_STORE"
            )
        return cls(identity.medium_at(path))

    @property
    def root(self) -> Path:
        return local(self.medium).root

    def batch(self) -> Batch:
        return Batch(self.objects)

    def put(self, path: Location, *, manifest: Location | None = None) -> str:
        """Store a file or a folder, and return its digest. For `manifest`, see `put_snapshot`."""
        return self.put_all([path])[0] if manifest is None else self.put_snapshot(path, manifest)[0]

    def put_snapshot(self, path: Location, manifest: Location) -> tuple[str, str]:
        """Store a folder that matches its manifest exactly; returns the digests of both.

        From then on `snapshot` finds the tree by the manifest's.
        """
        if not os.path.isdir(path):
            raise Invalid(f"{path} is no folder; a manifest describes a folder's files")
        listing = manifests.load(Path(manifest))
        with self.batch() as batch:
            tree = batch.put_folder(Path(path))
            manifests.check(tree, listing, str(manifest))
            digest, pin = batch.put_tree(tree), batch.put_bytes(listing)
        self.ledger.create(f"snapshots/{pin}.{digest}", digest, holds=[pin])
        return digest, pin

    def put_all(self, paths: Iterable[Location]) -> list[str]:
        """Store several files or folders: all of them, or none."""
        if "" in (paths := list(paths)):
            raise Invalid("a path is empty; name a file or a folder")
        with self.batch() as batch:
            return [
                batch.put_tree(batch.put_folder(Path(path)))
                if os.path.isdir(path)
                else batch.put_file(Path(path), fast=False).sha256
                for path in paths
            ]

    def put_bytes(self, data: bytes) -> str:
        with self.batch() as batch:
            return batch.put_bytes(data)

    def snapshot(self, manifest: str) -> str | None:
        """The tree that was put with the manifest of this digest, checked against it again."""
        for name in self.ledger.names("snapshots"):
            if name.startswith(f"snapshots/{manifest}.") and (record := self.ledger.get(name)):
                tree = self.objects.tree(record.digest) or Tree(())
                manifests.check(tree, self.objects.read(manifest), manifest[:12])
                return record.digest
        return None

    def read(self, ref: str, *, break_seal: str | None = None) -> bytes:
        return self.objects.read(self._file(ref, break_seal).sha256)

    def cat(
        self,
        ref: str,
        write: Callable[[bytes | memoryview], object],
        *,
        break_seal: str | None = None,
    ) -> None:
        """Stream a file of any size. No byte is written before all have been checked."""
        entry = self._file(ref, break_seal)
        if entry.size < LARGE:
            write(self.objects.read(entry.sha256))
            return
        if entry.blake3:
            self.objects.check([entry])
        else:
            entry = self.objects.entry(entry.sha256)
        self.objects.stream(entry.sha256, write, fast=entry.blake3)

    def get(
        self, ref: str, dest: Location, *, only: Sequence[str] = (), break_seal: str | None = None
    ) -> None:
        """Copy a file or a folder to `dest`, which appears whole or not at all."""
        selection = self.select(ref, only)
        with staged(Path(dest), folder=not selection.is_file) as draft:
            self.admit(selection, break_seal)
            self.objects.unpack(selection.entries, draft, durable=True)

    def ls(self, ref: str) -> list[Entry]:
        """The files that a reference names. Seals hide bytes, not names."""
        selection = self.select(ref)
        if selection.is_file and not selection.tree:
            return [self.objects.entry(selection.entries[0].sha256)]
        if selection.is_file:
            return [msgspec.structs.replace(selection.entries[0], path=selection.path)]
        return list(selection.entries)

    def verify(self, refs: Sequence[str] = (), *, fast: bool = False) -> "Report":
        """Check the whole store, or what `refs` name. It changes nothing and opens no seal."""
        from cas.verify import verify

        with explained(f"verify the store {self.medium.location}"):
            return verify(self, refs, fast)

    def resolve(self, ref: str) -> tuple[str, str]:
        """A reference's full digest and its path within that tree."""
        found = _REFERENCE.fullmatch(ref)
        if not found:
            raise Invalid(
                f"{ref!r} is no digest: give 4 to 64 hex digits, then /sub/path if it is a tree"
            )
        digest = found[1].lower()
        path = "/".join(part for part in (found[2] or "").split("/") if part not in ("", "."))
        if len(digest) == 64:
            return digest, path
        with explained(f"search the store {self.medium.location}"):
            matches = sorted(self.objects.starting_with(digest))
        if not matches:
            raise Missing(f"no object in {self.medium.location} starts with {digest}; see `cas ls`")
        if len(matches) > 1:
            some = ", ".join(match[: len(digest) + 8] for match in matches[:3])
            raise Invalid(f"{len(matches)} objects start with {digest} ({some}); give more digits")
        return matches[0], path

    def select(self, ref: str, only: Sequence[str] = ()) -> Selection:
        """A large file named by its digest alone is not hashed here, so it has no BLAKE3."""
        digest, path = self.resolve(ref)
        tree = self.objects.tree(digest)
        if tree is None:
            if path or only:
                self.objects.entry(digest)  # a damaged tree can look like a file
                raise Invalid(f"object {digest[:12]} is a file, so it has no paths within it")
            size = self.objects.find(digest)
            if isinstance(size, int) and size >= LARGE:
                return Selection(None, "", [Entry("", digest, "", size, False)])
            return Selection(None, "", [self.objects.entry(digest)])
        if file := tree.file(path):
            return Selection(digest, path, [msgspec.structs.replace(file, path="")])
        folder = tree.folder(path)
        if path and not folder.entries:
            raise Missing(f"tree {digest[:12]} has no {path!r}; see `cas ls {digest[:12]}`")
        return Selection(digest, path, (folder.subset(only) if only else folder).entries)

    def admit(self, selection: Selection, break_seal: str | None) -> None:
        """Refuse a read of sealed bytes, or record that the seals were broken."""
        files = ((f"{selection.path}/{e.path}".strip("/"), e.sha256) for e in selection.entries)
        seals = self.seals.covering(selection.tree, files)
        if not seals:
            return
        if not (break_seal and break_seal.strip()):
            raise Refused(
                f"{seals[0].label} is sealed by experiment {seals[0].experiment}; "
                "`--break-seal --reason TEXT` hands it over and records the opening for good"
            )
        self.objects.check(selection.entries)  # a read that must fail should cost no opening
        self.seals.break_open(seals, break_seal)

    def _file(self, ref: str, break_seal: str | None) -> Entry:
        selection = self.select(ref)
        if not selection.is_file:
            raise Invalid(f"{ref} is a folder; list it with `cas ls`, or copy it with `cas get`")
        self.admit(selection, break_seal)
        return selection.entries[0]
