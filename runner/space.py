"""Refuses work for which there are too few free bytes or inodes."""

import os
from collections.abc import Iterable
from pathlib import Path

from runner.units import show_size
from schemas.errors import Refused
from schemas.plan import Stage

# What a job takes besides what its stage declares: two records, a pack and a live log.
JOB_BYTES = 16 << 10
JOB_INODES = 4


def check_store(root: Path, jobs: Iterable[Stage]) -> None:
    """Check the store for one job of each of these stages."""
    wanted = [stage.resources for stage in jobs]
    size = sum(each.disk + JOB_BYTES for each in wanted)
    check(root, size, sum(each.inodes + JOB_INODES for each in wanted), "the store")


def check(folder: Path, size: int, inodes: int, what: str) -> None:
    stats = os.statvfs(folder)
    free = stats.f_bavail * stats.f_frsize
    if size > free:
        lack = f"{show_size(size)}, and {show_size(free)} is free"
    elif stats.f_files and inodes > stats.f_favail:  # some file systems do not count inodes
        lack = f"{inodes:,} inodes, and {stats.f_favail:,} are free"
    else:
        return
    raise Refused(f"{what} at {folder} needs {lack}; make room, as with `cas pack` or `cas evict`")
