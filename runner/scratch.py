"""Scratch folders, all under one private root so that confinement can hide them from each other."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from runner import processes
from schemas.canonical import decode, encode
from schemas.errors import Damaged, Refused
from schemas.jobs import Process


def root() -> Path:
    folder = Path(tempfile.gettempdir(), f"cas-run-{os.getuid()}").resolve()
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if (found.st_uid, stat.S_IMODE(found.st_mode) & 0o777) != (os.getuid(), 0o700):
        raise Refused(f"scratch folder {folder} is not yours alone; remove it, or set TMPDIR")
    return folder


def create() -> Path:
    """The name is short, because a socket's path in TMPDIR may have only 107 bytes."""
    folder = Path(tempfile.mkdtemp(dir=root(), prefix=""))
    (folder / "owner").write_bytes(encode(processes.current()))
    return folder


def sweep() -> None:
    """Remove what killed runners left on this machine."""
    for owner in root().glob("*/owner"):
        with suppress(OSError, Damaged):  # it is being made or removed just now
            if processes.alive(decode(owner.read_bytes(), Process, "owner")) is False:
                remove(owner.parent)


def remove(folder: Path) -> None:
    """Remove a folder, even if a job left parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, inner, _ in os.walk(folder):
            for path in (Path(parent, name) for name in inner):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
