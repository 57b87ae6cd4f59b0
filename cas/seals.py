"""Seals, their openings, and the rule that says which reads a seal covers."""

import time
from collections.abc import Iterable

from cas.ledger import Ledger
from schemas.canonical import decode, digest_of, sha256
from schemas.seals import Opening, Seal
from schemas.text import within

_EMPTY = sha256(b"")


class Seals:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._read: dict[str, Seal] = {}

    def add(self, seal: Seal) -> None:
        """Publish a seal, before the bytes that it covers. Adding it again does nothing."""
        self._ledger.create(f"seals/{digest_of(seal)}", seal.digest, detail=seal)

    def all(self) -> list[Seal]:
        """Raises Damaged if any seal is unreadable: what it covered is then unknown."""
        names = self._ledger.names("seals")
        for name in names:
            if name not in self._read and (record := self._ledger.get(name)):
                self._read[name] = decode(record.detail, Seal, f"record {name}")
        return [self._read[name] for name in names if name in self._read]

    def openings(self, digest: str | None = None) -> list[tuple[str, Opening]]:
        """Each opening with its record's name, by digest and then in order."""
        start = f"openings/{digest}." if digest else "openings/"
        names = [name for name in self._ledger.names("openings") if name.startswith(start)]
        names.sort(key=lambda name: (name.partition(".")[0], len(name), name))
        return [
            (name, decode(record.detail, Opening, f"record {name}"))
            for name in names
            if (record := self._ledger.get(name))
        ]

    def open(self, opening: Opening, index: int) -> bool:
        """Record opening number `index` of its digest; False if someone else took that number."""
        name = f"openings/{opening.digest}.{index}"
        return self._ledger.create(name, opening.digest, detail=opening)

    def break_open(self, seals: Iterable[Seal], reason: str) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        for digest in sorted({seal.digest for seal in seals}):
            index = len(self.openings(digest))
            while not self.open(Opening(digest, "broken", now, reason=reason), index):
                index += 1

    def covering(self, tree: str | None, files: Iterable[tuple[str, str]]) -> list[Seal]:
        """The seals that a read of `files`, each a path in `tree` and a digest, would break.

        Equal bytes that a job made itself are its own: in a job's output tree, only the seals
        on that tree's paths count, and a seal on the whole tree as a pin.
        """
        seals = self.all()
        if not seals:
            return []
        files = [(path, digest) for path, digest in files if digest != _EMPTY]
        digests = {digest for _, digest in files}
        by_path = [
            seal
            for seal in seals
            if tree and seal.tree == tree and any(within(path, seal.path) for path, _ in files)
        ]
        by_bytes = [seal for seal in seals if not digests.isdisjoint(seal.files)]
        if by_bytes and tree and self._is_output(tree):
            by_bytes = [seal for seal in by_bytes if (seal.tree, seal.digest) == (None, tree)]
        return list(dict.fromkeys(by_path + by_bytes))

    def _is_output(self, tree: str) -> bool:
        names = (name for name in self._ledger.names() if name.endswith(".outcome"))
        return any(record and tree in record.holds for record in map(self._ledger.get, names))
