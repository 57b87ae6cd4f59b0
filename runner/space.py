"""Refuses work for which there are too few free bytes or inodes."""

import os
import shutil
import time
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from schemas.errors import Refused
from schemas.plan import Stage
from schemas.text import human_bytes

# What a job takes besides what its stage declares: two records, a pack and a live log.
JOB_BYTES = 16 << 10
JOB_INODES = 4
_QUOTA_AGE = 10  # seconds for which an answer is reused, since each asks every storage server


def check_store(root: Path, jobs: Iterable[Stage]) -> None:
    """Check the store for one job of each of these stages."""
    wanted = [stage.resources for stage in jobs]
    size = sum(each.disk + JOB_BYTES for each in wanted)
    check(root, size, sum(each.inodes + JOB_INODES for each in wanted), "the store")


def check(folder: Path, size: int, inodes: int, what: str) -> None:
    stats = os.statvfs(folder)
    # Some file systems do not count inodes.
    disk = ("", stats.f_bavail * stats.f_frsize, stats.f_favail if stats.f_files else inodes)
    quotas = _quotas(folder, time.monotonic() // _QUOTA_AGE) if _has_lfs() else []
    for owner, free, free_inodes in (disk, *quotas):
        if size > free:
            lack = f"{human_bytes(size)}, and {human_bytes(free)} is free"
        elif inodes > free_inodes:
            lack = f"{inodes:,} inodes, and {free_inodes:,} are free"
        else:
            continue
        lack += owner and f" in the Lustre quota of {owner}"
        raise Refused(
            f"{what} at {folder} needs {lack}; make room, as with `cas pack` or `cas evict`"
        )


@cache
def _has_lfs() -> bool:
    return bool(shutil.which("lfs"))


@lru_cache(maxsize=64)
def _quotas(folder: Path, _period: float) -> list[tuple[str, float, float]]:
    from runner import lustre

    return list(lustre.quotas(folder))
