"""The log of a running job. It lies in the store's `live` folder until the outcome holds it."""

import os
import re
from pathlib import Path
from typing import IO

from cas import Store
from runner.job import PROGRESS

_PROGRESS_LINE = re.compile(re.escape(PROGRESS).encode() + rb" (\d{1,12})/(\d{1,12})\n")


def path(store: Store, attempt: str) -> Path:
    return store.root / "live" / f"{attempt.replace('/', '+')}.log"


def make_folder(folder: Path) -> None:
    """Make it like the one above: a store shared by a group shares these folders too."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        if folder.stat().st_uid == os.getuid():
            folder.chmod(folder.parent.stat().st_mode & 0o7777)


def create(store: Store, attempt: str, *, sealed: bool) -> IO[bytes]:
    file, mode = path(store, attempt), store.root.stat().st_mode
    make_folder(file.parent)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
    log = open(os.open(file, flags, 0o600 if sealed else mode & 0o666), "ab", 0)  # noqa: SIM115
    if sealed:  # a seal covers bytes, so these must be like no other file's, and not guessable
        log.write(f"sealed log {os.urandom(16).hex()}\n".encode())
    return log


def progress(store: Store, attempt: str) -> tuple[int, int] | None:
    """The last that a running job said of its progress."""
    try:
        with path(store, attempt).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 65536))
            found = _PROGRESS_LINE.findall(log.read())
    except OSError:
        return None
    return (int(found[-1][0]), int(found[-1][1])) if found else None
