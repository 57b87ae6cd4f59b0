"""Scratch folders, all under one private root so that confinement can hide them from each other."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

from msgspec.structs import replace

from runner import processes
from schemas.canonical import digest_of
from schemas.errors import Refused


def root() -> Path:
    folder = Path(tempfile.gettempdir(), f"cas-run-{os.getuid()}").resolve()
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if (found.st_uid, stat.S_IMODE(found.st_mode) & 0o777) != (os.getuid(), 0o700):
        raise Refused(f"scratch folder {folder} is not yours alone; remove it, or set TMPDIR")
    return folder


def create() -> Path:
    me = processes.current()
    return Path(tempfile.mkdtemp(dir=root(), prefix=f"{_machine()}.{me.pid}.{me.started}."))


def sweep() -> None:
    """Remove what killed runners left on this machine."""
    for folder in root().glob(f"{_machine()}.*.*.*"):
        _, pid, started, _ = folder.name.split(".")
        if processes.started(int(pid)) != int(started):
            remove(folder)


def remove(folder: Path) -> None:
    """Remove a folder, even if a job left parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, inner, _ in os.walk(folder):
            for path in (Path(parent, name) for name in inner):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _machine() -> str:
    """Tells machines and containers apart where TMPDIR is shared between them."""
    return digest_of(replace(processes.current(), pid=0, started=0))[:6]
