"""Names a process, and proves its death. Age is never proof."""

import os
from functools import cache
from pathlib import Path

from schemas.jobs import Process


def current() -> Process:
    return _identify(os.getpid())


@cache
def _identify(pid: int) -> Process:
    return Process(
        host=os.uname().nodename,
        boot=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        namespace=os.readlink("/proc/self/ns/pid"),
        pid=pid,
        started=started(pid) or 0,
    )


def alive(process: Process) -> bool | None:
    """True or False where this machine can know; None for a process elsewhere."""
    here = current()
    if process.boot != here.boot:
        return False if process.host == here.host else None
    if process.namespace != here.namespace:
        return None
    try:
        os.kill(process.pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        if not os.path.exists(f"/proc/{process.pid}"):  # /proc hides other users' processes
            return None
    return started(process.pid) == process.started


def started(pid: int) -> int | None:
    """When a live process began, in clock ticks after boot."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] in b"ZX" else int(fields[19])
