"""The system calls that make names and bytes survive a crash."""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

_FEW = 100  # beyond this many, flushing a whole file system beats flushing each file


def sync(path: Path) -> None:
    """Flush one file or folder."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def link(source: Path, target: Path) -> bool:
    """Give `source` a second name, never replacing a file; False if `target` is another one."""
    try:
        os.link(source, target)
    except OSError:
        # NFS can report failure, even "exists", for a link that it has made.
        if not os.path.lexists(target):
            raise
        return os.path.samestat(os.lstat(source), os.lstat(target))
    return True


@contextmanager
def flushed(home: Path, names: Collection[str]) -> Iterator[None]:
    """When the block ends, what it has written at `names` below `home` is durable."""
    if len(names) <= _FEW:
        yield
        for name in (*names, ""):
            sync(home / name)
        return

    import ctypes  # slow to import

    syncfs = ctypes.CDLL(None, use_errno=True).syncfs
    done = threading.Event()
    errors: list[int] = []

    def flush() -> None:
        if syncfs(fd):
            errors.append(ctypes.get_errno())

    def keep_flushing() -> None:
        while not done.wait(0.1):
            flush()

    fd = os.open(home, os.O_RDONLY)
    flusher = threading.Thread(target=keep_flushing, daemon=True)
    flusher.start()
    try:
        yield
        done.set()
        flush()
    finally:
        done.set()
        flusher.join()
        os.close(fd)
    if errors:
        raise OSError(errors[0], os.strerror(errors[0]))
