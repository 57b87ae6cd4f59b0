"""Where a store's files lie. Everything above this layer works on a folder and on S3 alike."""

import errno
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from cas.durable import link, sync
from cas.streams import Output, Sink, Source
from cas.threads import WORKERS
from schemas.errors import Invalid, Refused

DRAFT_NAME = re.compile(r"tmp/(?P<host>[0-9a-f]{12})\.(?P<pid>[0-9]+)\.[0-9a-f]{16}")
_ABANDONED_SECONDS = 24 * 3600


class Archiving(NamedTuple):
    """How a bucket keeps what is written, and whether reading an archived file asks for it."""

    storage_class: str | None = None
    retain_days: int | None = None
    lock_mode: str = "governance"
    thaw: bool = False


class Draft(Output):
    """A named temporary file. Leaving the `with` block removes it, published or not."""

    def __init__(self, folder: Path, mode: int) -> None:
        self.path = folder / f"{_this_host()}.{os.getpid()}.{os.urandom(8).hex()}"
        fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        super().__init__(fd, durable=True)
        self._mode = mode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def finish(self) -> None:
        """Make the bytes durable and read-only. Quota errors may appear only at close."""
        if self.fd >= 0:
            os.fchmod(self.fd, self._mode)
            os.fsync(self.fd)
            self.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.close()
        self.path.unlink(missing_ok=True)


class Medium(Protocol):
    """Write-once files under "/"-separated names. Reads of absent ones raise FileNotFoundError."""

    location: str
    workers: int  # how many files are worth moving at once

    def names(self, folder: str) -> list[str]:
        """Every file below `folder`, at any depth."""

    def sizes(self, folder: str) -> dict[str, int]: ...
    def size(self, name: str) -> int | None: ...
    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes: ...
    def open(self, name: str) -> Source: ...
    def draft(self) -> Draft: ...

    def publish(self, draft: Draft, name: str) -> bool:
        """Make the draft appear, whole and durable, as `name`; False if that is taken."""

    def receive(self, name: str, size: int, fill: Callable[[Sink], object]) -> bool:
        """Publish what `fill` writes, unless it raises."""


class Folder:
    """A medium on a POSIX file system. New files take their permissions from the root's."""

    workers = WORKERS

    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def names(self, folder: str) -> list[str]:
        return [name for name, _ in self._walk(folder)]

    def sizes(self, folder: str) -> dict[str, int]:
        sizes = {}
        for name, entry in self._walk(folder):
            with suppress(FileNotFoundError):
                sizes[name] = entry.stat().st_size
        return sizes

    def size(self, name: str) -> int | None:
        try:
            return os.stat(f"{self.location}/{name}").st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        try:
            fd = os.open(f"{self.location}/{name}", os.O_RDONLY)
            try:
                return os.pread(fd, os.fstat(fd).st_size if length is None else length, start)
            finally:
                os.close(fd)
        except OSError as error:
            # ESTALE is how NFS reports a pack that another machine has just merged away.
            if error.errno in (errno.ESTALE, errno.ENOTDIR, errno.EISDIR):
                raise FileNotFoundError(errno.ENOENT, error.strerror, name) from None
            raise

    def open(self, name: str) -> Source:
        return open(self.root / name, "rb", buffering=0)

    def check_writable(self) -> None:
        drafts = self.root / "tmp"
        if not os.access(drafts if drafts.exists() else self.root, os.W_OK, effective_ids=True):
            raise Refused(
                f"the store {self.root} is read-only for you; ask its owner for write access, "
                "or work in a copy made with `cas mirror`"
            )

    def draft(self) -> Draft:
        try:
            self.make_folder(self.root / "tmp")
            return Draft(self.root / "tmp", self.root.stat().st_mode & 0o444)
        except OSError:
            self.check_writable()
            raise

    def publish(self, draft: Draft, name: str) -> bool:
        target = self.root / name
        draft.finish()
        self.make_folder(target.parent)
        created = link(draft.path, target)
        sync(target.parent)
        return created

    def receive(self, name: str, size: int, fill: Callable[[Sink], object]) -> bool:
        with self.draft() as draft:
            fill(draft.write)
            return self.publish(draft, name)

    def make_folder(self, path: Path) -> None:
        if path.is_dir():
            return
        if path != self.root:
            self.make_folder(path.parent)
        mode = stat.S_IMODE(self.root.stat().st_mode)
        with suppress(FileExistsError):
            path.mkdir(mode)
            path.chmod(mode)  # a member's umask must not lock the rest of the group out
        sync(path.parent)

    def set_aside(self, name: str) -> None:
        """Keep a damaged file as evidence, out of every reader's way."""
        aside = self.root / "damaged" / f"{name.replace('/', '-')[-200:]}.{os.urandom(4).hex()}"
        self.make_folder(aside.parent)
        with suppress(FileNotFoundError):
            os.rename(self.root / name, aside)
        sync(aside.parent)

    def remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def clear_drafts(self) -> int:
        names = self.abandoned_drafts()
        for name in names:
            self.remove(name)
        return len(names)

    def abandoned_drafts(self) -> list[str]:
        """Drafts whose writer is dead or, on another host, has not touched them for a day."""
        found = []
        for name, entry in self._walk("tmp"):
            if not (draft := DRAFT_NAME.fullmatch(name)):
                continue  # someone's own file
            with suppress(FileNotFoundError):
                if draft["host"] == _this_host():
                    dead = not _alive(int(draft["pid"]))
                else:
                    dead = time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS
                if dead:
                    found.append(name)
        return found

    def _walk(self, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        pending = [f"{folder}/" if folder else ""]
        for prefix in pending:
            try:
                entries = list(os.scandir(f"{self.location}/{prefix}"))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                if prefix.startswith(("live/", "lost+found/")):  # others' folders, and no evidence
                    continue
                raise
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                else:
                    yield prefix + entry.name, entry


def local(medium: Medium) -> Folder:
    if not isinstance(medium, Folder):
        raise Invalid(
            f"this needs a store in a folder, and {medium.location} is on S3; "
            f"make one with `cas init` and `cas restore {medium.location}`"
        )
    return medium


def publish_bytes(medium: Medium, name: str, data: bytes) -> bool:
    return medium.receive(name, len(data), lambda write: write(memoryview(data)))


def _this_host() -> str:
    """Names the space in which process ids mean something: containers may share a host name."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(os.fsencode(os.uname().nodename + namespace)).hexdigest()[:12]


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
