"""Reads Lustre quotas, which `statvfs` does not see."""

import os
import re
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

_PATIENCE = 30  # seconds; a server that does not answer must not hold up every job
# Used, soft limit, hard limit and grace. A star marks excess, and brackets an estimate.
_COLUMNS = r"\s+\[?(\d+)\]?\**\s+\[?(\d+)\]?\s+\[?(\d+)\]?\s+(\S+)"
_ROW = re.compile(rf"{_COLUMNS * 2} *$", re.M)


def quotas(folder: Path) -> Iterator[tuple[str, float, float]]:
    """Whose quota, and its free bytes and inodes, for each that counts new files in `folder`."""
    found = folder.stat()
    group = found.st_gid if found.st_mode & stat.S_ISGID else os.getegid()
    owners = {"user": os.geteuid(), "group": group}
    if project := re.match(r"\s*([1-9]\d*) ", _lfs("project", "-d", folder)):
        owners["project"] = int(project[1])
    for kind, number in owners.items():
        if left := room(_lfs("quota", "-q", f"-{kind[0]}", str(number), folder)):
            yield f"{kind} {number}", *left


def room(report: str) -> tuple[float, float] | None:
    """The free bytes and inodes in what `lfs quota` prints; None if it names no quota."""
    row = _ROW.search(report)
    return (1024 * _left(*row.groups()[:4]), _left(*row.groups()[4:])) if row else None


def _left(used: str, soft: str, hard: str, grace: str) -> float:
    """A soft limit binds once its grace has run out. A limit of 0 is none."""
    limits = (soft, hard) if grace in ("none", "expired") else (hard,)
    return max(0, min(filter(None, map(int, limits)), default=float("inf")) - int(used))


def _lfs(*words: str | Path) -> str:
    """The exit code is ignored: with one server down, it still prints what the others know."""
    try:
        done = subprocess.run(["lfs", *words], capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return ""
    return done.stdout.decode(errors="replace")
