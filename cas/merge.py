"""Keeps packs few, and retires damaged ones. A pack goes only after a superset is durable."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from cas.media import Folder, Medium, local
from cas.pack import Pack, PackWriter
from cas.packs import Packs, Reader
from schemas.errors import Damaged, Error

_LOOSE_PACKS = 12  # how many small packs may gather before a writer merges some
_SMALL_PACK = 64 << 20  # larger packs are left to `cas pack`, so that no writer waits long


def tidy(packs: Packs) -> None:
    """Merge the smallest packs if there are many. Never fails: the caller's objects are safe.

    A pack is rewritten only into one at least half as large again, so each byte is rewritten
    a logarithmic number of times.
    """
    if len(_small(packs.known)) < _LOOSE_PACKS:
        return
    with suppress(OSError, Error), maintenance(local(packs.medium), wait=False) as alone:
        if alone:
            small = _small(packs.refresh())
            total = count = 0
            for index, pack in enumerate(small):
                if pack.size <= 2 * total:
                    count = index + 1
                total += pack.size
            merge(packs, small[:count])


def merge(packs: Packs, chosen: list[Pack], progress: Callable[[int], object] = int) -> None:
    """Replace the chosen packs by one. A pack that is damaged stays, for `verify` to report."""
    sound = [pack for pack in chosen if is_sound(pack)] if len(chosen) > 1 else []
    if len(sound) < 2:
        return
    emptied = []
    with new_pack(packs.medium) as writer:
        for pack in sound:
            with suppress(FileNotFoundError):  # another merge has taken it
                if not _copy(pack, writer):
                    emptied.append(pack)
            progress(pack.size)
    for pack in emptied:
        local(packs.medium).remove(pack.name)


def retire(packs: Packs, pack: Pack, *, give_up: bool = False) -> bool:
    """Set a damaged pack aside, if each object that it lists can be kept or has a good copy.

    With `give_up`, what its index can no longer name does not keep it in place.
    """
    pack = Pack(pack.medium, pack.name, pack.size)
    others = [other for other in packs.refresh() if other.name != pack.name]
    reader = Reader(packs)
    try:
        if is_sound(pack) and not any(_unlike(key, data) for key, data in pack.objects()):
            return True
        if pack.has_footer() or not give_up:
            named = {row[0] for row in pack.rows()}
            with new_pack(packs.medium) as writer:
                for key in _copy(pack, writer):
                    if (data := reader.search(key, others)) is not None:
                        writer.add(key, data)
                    elif key in named or not give_up:
                        raise Damaged("an object has no good copy")
    except Damaged:
        return False
    except FileNotFoundError:
        return True
    local(packs.medium).set_aside(pack.name)
    packs.refresh()
    return True


def is_sound(pack: Pack) -> bool:
    try:
        pack.check()
    except (Damaged, FileNotFoundError):
        return False
    return True


@contextmanager
def maintenance(folder: Folder, *, wait: bool) -> Iterator[bool]:
    """Keeps maintainers from repeating each other's work; says whether to go ahead."""
    import filelock  # slow to import, and seldom needed

    lock = filelock.FileLock(folder.root / "lock", mode=folder.root.stat().st_mode & 0o666)
    with ExitStack() as stack:
        free = True
        try:
            stack.enter_context(lock.acquire(blocking=wait))
        except filelock.Timeout:
            free = False
        except (OSError, NotImplementedError):
            pass  # no locks on this file system; correctness never rests on one
        yield free


@contextmanager
def new_pack(medium: Medium) -> Iterator[PackWriter]:
    """Publishes, when the block ends, what was added."""
    # The salt makes the name new. Without it two racing merges could each write the pack
    # that the other is about to remove.
    writer = PackWriter(medium.draft(), salt=os.urandom(8))
    try:
        yield writer
        if len(writer):
            medium.publish(writer.draft, writer.finish())
    finally:
        writer.discard()


def _copy(pack: Pack, writer: PackWriter) -> list[bytes]:
    """Add the pack's good objects to `writer`; return the keys of the others."""
    lost = []
    for key, data in pack.objects(salvage=True):
        actual = b"" if data is None else hashlib.sha256(data).digest()
        # Half a SHA-256 does not match by chance: then the index is damaged, not the object.
        if data is not None and (actual[:16] == key[:16] or actual[16:] == key[16:]):
            writer.add(actual, data)
        else:
            lost.append(key)
    return lost


def _unlike(key: bytes, data: bytes | None) -> bool:
    return data is None or hashlib.sha256(data).digest() != key


def _small(packs: list[Pack]) -> list[Pack]:
    """Those that a writer may merge, smallest first."""
    return [pack for pack in reversed(packs) if pack.size < _SMALL_PACK]
