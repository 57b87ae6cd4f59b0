"""The keeper: a small process that holds the staged runtime and starts every program.

Its stage is a tmpfs in a mount namespace of its own. No other user can reach it, it takes no inode
on any disk, and the kernel frees it however the keeper ends. For each socket that it is sent, it
forks a worker, which runs that socket's programs in turn. It ends when its own socket closes.
"""

import ctypes
import marshal
import os
import resource
import signal
import socket
from contextlib import suppress
from typing import Any

from sandbox.runtime import stage_bubblewrap, stage_python
from sandbox.supervisor import stat_fields, supervise

_STAGE = "/sys"  # any folder would do that always exists and holds nothing to be copied
_STACK = 8 << 20
_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000
_MS_NOSUID_NODEV, _MS_BIND, _MNT_DETACH = 0x6, 0x1000, 0x2


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    control.sendall(stat_fields("/proc/self")[1])  # our parent, as the host numbers it
    with control.makefile("rb", buffering=0) as stream:
        settings = marshal.load(stream)
    _enter_stage(settings["bwrap"], settings["harness"])
    if settings["user"] is not None:
        _lend_identity(settings["user"])
    # How deep a program may recurse must not depend on the user's `ulimit -s`.
    resource.setrlimit(resource.RLIMIT_STACK, (_STACK, _STACK))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control.sendall(b"R")
    while passed := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=passed[0]) as connection:
            if os.fork() == 0:
                control.close()
                _work(connection, settings)
                os._exit(0)
    os._exit(0)


def _enter_stage(bwrap: str, harness: str) -> None:
    os.umask(0o022)
    _libc("mount", "tmpfs", _STAGE, "tmpfs", _MS_NOSUID_NODEV, "mode=755")
    os.chdir(_STAGE)
    for folder in ("tmp", "proc", "runtime/tmp", "runtime/proc", "runtime/dev"):
        os.makedirs(folder)
    stage_bubblewrap(bwrap, _STAGE)
    stage_python(f"{_STAGE}/runtime", harness)
    _libc("mount", "proc", "proc", "proc", _MS_NOSUID_NODEV, None)
    for device in ("/dev/null", "/dev/zero", "/dev/urandom"):
        os.mknod(f"runtime{device}")
        _libc("mount", device, f"runtime{device}", None, _MS_BIND, None)
    # Dropping the host's mounts also saves time: Bubblewrap reads the whole table for each bind.
    _libc("pivot_root", ".", ".")
    _libc("umount2", ".", _MNT_DETACH)
    os.chdir("/")


def _lend_identity(user: int) -> None:
    """Become `user` in the real ids only. Workers can still mount; what they spawn cannot."""
    # This fails where root is itself an ordinary user's alias. The probe tells the two apart.
    with suppress(OSError):
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, 0, 0)


def _work(connection: socket.socket, settings: dict[str, Any]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection.set_inheritable(False)
    # A network namespace is dear, so a worker's programs take turns in one. It has no interface
    # up, and they can neither open a socket in it nor change it.
    _libc("unshare", _CLONE_NEWNS | _CLONE_NEWNET)
    with connection.makefile("rb") as requests, suppress(EOFError):
        while True:
            request, limits = marshal.load(requests)
            size = f"mode=1777,size={limits['disk_bytes']},nr_inodes={limits['files'] + 1}"
            _libc("mount", "tmpfs", "/runtime/tmp", "tmpfs", _MS_NOSUID_NODEV, size)
            try:
                ending = supervise(settings, request, limits)
            except OSError as error:
                ending = "unable", str(error).encode(), 0
            _libc("umount2", "/runtime/tmp", _MNT_DETACH)
            connection.sendall(marshal.dumps(ending))


def _libc(name: str, *arguments: str | int | None) -> None:
    encoded = [item.encode() if isinstance(item, str) else item for item in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*encoded):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
