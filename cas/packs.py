"""Finds small objects among a store's packs, while other processes add and merge packs."""

import hashlib
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeVar

from cas.errors import damaged
from cas.media import Medium
from cas.pack import Pack
from schemas.errors import Damaged

T = TypeVar("T")

PACK_NAME = re.compile(r"packs/[0-9a-f]{64}\.pack")


class Packs:
    """The packs as last listed. Their indexes are kept, since a pack never changes."""

    def __init__(self, medium: Medium) -> None:
        self.medium = medium
        self.known: list[Pack] = []

    def refresh(self) -> list[Pack]:
        """List again. The largest pack comes first, as the likeliest to hold an object."""
        kept = {(pack.name, pack.size): pack for pack in self.known}
        self.known = known = [
            kept.get((name, size)) or Pack(self.medium, name, size)
            for name, size in sorted(self.medium.sizes("packs").items(), key=lambda item: -item[1])
            if PACK_NAME.fullmatch(name)
        ]
        return known

    def forget(self, pack: Pack) -> None:
        """A damaged pack may be healed under the same name, so keep nothing that was read."""
        self.known = [known for known in self.known if known is not pack]

    def rounds(self) -> Iterator[list[Pack]]:
        """The known packs, then those that have appeared, until a listing shows no change.

        A pack goes only after its superset is in place, so a caller who looks into each pack
        of each round, and skips those that vanish, meets every object. One listing is not
        enough: made during a merge, it can miss both the old pack and the new.
        """
        before = self.known
        yield before
        listings = 0 if before else -1
        while True:
            now = self.refresh()
            seen = {(pack.name, pack.size) for pack in before}
            fresh = [pack for pack in now if (pack.name, pack.size) not in seen]
            listings += 1
            if not fresh and len(now) == len(before) and listings > 0:
                return
            yield fresh
            before = now

    def visit(self, look: Callable[[Pack], T]) -> Iterator[T]:
        """`look` at every pack, passing over those that vanish or have no index."""
        for packs in self.rounds():
            for pack in packs:
                try:
                    yield look(pack)
                except (FileNotFoundError, Damaged):
                    continue

    def sizes(self) -> dict[str, int]:
        """Every object that a lookup would find; its bytes are not checked."""
        self.refresh()
        return {row[0].hex(): row[4] for rows in self.visit(Pack.rows) for row in rows}


class Reader:
    """Reads small objects for one operation, keeping the last few blocks."""

    def __init__(self, packs: Packs) -> None:
        self._packs = packs
        self._block = lru_cache(maxsize=8)(Pack.block)
        self.suspects: dict[Pack, str] = {}  # where damage was met, and what it was

    def read(self, digest: str) -> bytes | None:
        """The checked bytes, from any good copy. None if no pack lists it and none might."""
        key = bytes.fromhex(digest)
        self.suspects.clear()
        for packs in self._packs.rounds():
            if (data := self.search(key, packs)) is not None:
                return data
        for pack, fault in self.suspects.items():
            self._packs.forget(pack)
            raise damaged(digest, fault)
        return None

    def search(self, key: bytes, packs: list[Pack]) -> bytes | None:
        """The checked bytes from one of `packs`, without listing again."""
        for pack in packs:
            try:
                if row := pack.find(key):
                    _, offset, length, start, size = row
                    data = self._block(pack, offset, length)[start : start + size]
                    actual = hashlib.sha256(data).digest()
                    if actual == key:
                        return data
                    self.suspects[pack] = f"its bytes hash to {actual.hex()[:12]}"
            except FileNotFoundError:
                continue
            except Damaged as error:
                self.suspects[pack] = str(error)
        return None
