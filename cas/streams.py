"""Moves large files in constant memory, with hashing and disk work overlapped."""

import fcntl
import hashlib
import itertools
import mmap
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from blake3 import blake3

from cas.threads import Worker

CHUNK = 1 << 20
_BUFFERS = 4
_WRITE_BACK = 8 << 20
_WINDOW = 16 << 20
_MADV_POPULATE_READ = 22  # Linux 5.14
_FICLONE = 0x40049409

_windows = threading.Semaphore(4)  # mapped pages count as memory

Sink = Callable[[memoryview], object]


class Source(Protocol):
    def readinto(self, buffer: memoryview, /) -> int: ...
    def close(self) -> None: ...


class Hash(Protocol):
    def update(self, data: memoryview, /) -> object: ...
    def hexdigest(self) -> str: ...


def new_hash(fast: bool) -> Hash:
    return blake3() if fast else hashlib.sha256()


def mapped_blake3(path: Path, progress: Callable[[int], object]) -> tuple[str, int] | None:
    """A file's BLAKE3, on all cores, and its size. None if it cannot be mapped safely."""
    digest = blake3(max_threads=blake3.AUTO)
    try:
        with open(path, "rb", buffering=0) as file:
            fd, size = file.fileno(), os.fstat(file.fileno()).st_size
            for start in range(0, size, _WINDOW):
                length = min(_WINDOW, size - start)
                with _windows, mmap.mmap(fd, length, prot=mmap.PROT_READ, offset=start) as window:
                    # Loading the pages first turns a bad sector into an error, not a SIGBUS.
                    window.madvise(_MADV_POPULATE_READ)
                    digest.update(window)
                progress(length)
    except (OSError, ValueError):
        return None
    return digest.hexdigest(), size


def pump(source: Source, hashes: Sequence[Hash], *sinks: Sink) -> int:
    """Feed all of `source` to the sinks and, each on its own thread, to the hashes."""
    workers = [Worker(each.update, _BUFFERS - 1) for each in hashes]
    total = 0
    try:
        for buffer in itertools.cycle(
            memoryview(mmap.mmap(-1, CHUNK, mmap.MAP_PRIVATE)) for _ in range(_BUFFERS)
        ):
            count = source.readinto(buffer)
            if not count:
                break
            total += count
            for worker in workers:
                worker.send(buffer[:count])
            for sink in sinks:
                sink(buffer[:count])
    finally:
        for worker in workers:
            worker.finish()
    return total


def write_all(fd: int, data: bytes | memoryview) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, data[written:])


class Output:
    """Writes an open file. If it is to be `durable`, the disk works meanwhile, ahead of fsync."""

    def __init__(self, fd: int, *, durable: bool) -> None:
        self.fd, self._durable = fd, durable
        self.size = self._started = 0
        self._flusher: threading.Thread | None = None
        self._error: OSError | None = None

    def write(self, data: bytes | memoryview) -> None:
        write_all(self.fd, data)
        self.size += len(data)
        if self._durable and self.size - self._started >= _WRITE_BACK:
            # The advice starts write-back, and evicts no page that is still dirty. The flush
            # empties the device's own cache as well.
            length = self.size - self._started
            os.posix_fadvise(self.fd, self._started, length, os.POSIX_FADV_DONTNEED)
            self._started = self.size
            if not (self._flusher and self._flusher.is_alive()):
                self._flusher = threading.Thread(target=self._flush, daemon=True)
                self._flusher.start()

    def close(self) -> None:
        """Raises what an early flush met: the system reports a failed write only once."""
        if self._flusher:
            self._flusher.join()
        fd, self.fd = self.fd, -1
        os.close(fd)
        if self._error:
            raise self._error

    def _flush(self) -> None:
        try:
            os.fdatasync(self.fd)
        except OSError as error:
            self._error = error

    def clone(self, path: bytes | Path) -> bool:
        """Become a reflink of `path`; False where the file system cannot do that."""
        with open(path, "rb") as source:
            try:
                fcntl.ioctl(self.fd, _FICLONE, source.fileno())
            except OSError:
                return False
        return True
