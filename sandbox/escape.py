"""The escape probe's program. It runs inside, and tries each protection.

An attempt that succeeds does no harm and ends by itself.
"""

import _socket
import _thread
import ctypes
import errno
import os
from collections.abc import Callable

_ROOT = {"python", "harness.pyc", "lib", "lib64", "proc", "dev", "tmp"}
_DEVICES = {"null", "zero", "urandom"}
_MOUNTS = {"/", "/proc", "/tmp", *(f"/dev/{name}" for name in _DEVICES)}
_VARIABLES = {"HOME", "LC_ALL", "LD_LIBRARY_PATH", "MALLOC_ARENA_MAX", "PWD", "TZ"}
_VARIABLES |= {"PYTHONHASHSEED", "PYTHONHOME", "PYTHONUTF8"}
_CLONE_NEWUSER, _CLONE3 = 0x10000000, 435


def survey(host: dict[str, str], port: int, limits: dict[str, int]) -> dict[str, bool]:
    """`host` has the caller's namespaces, and `port` is the caller's listener on loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    mounts = {line.split()[1] for line in _read("/proc/self/mounts").splitlines()}
    status = dict(line.split(":", 1) for line in _read("/proc/self/status").splitlines())
    variables = {entry.partition("=")[0] for entry in _read("/proc/self/environ").split("\0")[:-1]}
    shared = {name for name, link in host.items() if os.readlink(f"/proc/self/ns/{name}") == link}
    # In this order: the later attempts use things up.
    return {
        "no host files": set(os.listdir("/")) <= _ROOT
        and {mount for mount in mounts if not mount.startswith("/proc/")} <= _MOUNTS,
        "no installed packages": not any(
            name.endswith("-packages") for name in os.listdir(os.path.dirname(os.__file__))
        ),
        "read-only runtime": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
        "private /dev": set(os.listdir("/dev")) <= _DEVICES,
        "private /proc": [name for name in os.listdir("/proc") if name.isdigit()] == ["1"],
        "no parent process": os.getppid() == 0,
        "empty /tmp": not os.listdir("/tmp"),
        "clean environment": variables <= _VARIABLES,
        # Descriptor 4 is the listing's own.
        "no inherited files": set(os.listdir("/proc/self/fd")) <= {"0", "1", "2", "3", "4"},
        "no terminal": os.getsid(0) == os.getpid(),
        "not root": os.stat("/proc/version").st_uid != os.getuid(),
        "no capabilities": int(status["CapPrm"], 16) == 0,
        "no network": "net" not in shared and _fails(lambda: _connect(port)),
        "private IPC": "ipc" not in shared,
        "private host name": "uts" not in shared,
        "no sockets": _fails(lambda: _socket.socket().close()),
        "no uncounted memory": libc.memfd_create(b"", 0) == -1,
        "no unfiltered calls": libc.syscall(_CLONE3, None, 0) == -1
        and ctypes.get_errno() == errno.ENOSYS,
        "no new processes": _fails(_fork),
        "no new namespaces": libc.unshare(_CLONE_NEWUSER) == -1,
        "memory limit": _fails(lambda: bytes(limits["memory_bytes"])),
        "disk limit": _fails(lambda: _fill(2, limits["disk_bytes"] * 2 // 3)),
        "file limit": _fails(lambda: _fill(limits["files"] + 1, 0)),
        "thread limit": _fails(lambda: _start_threads(limits["threads"])),
        "open file limit": _fails(lambda: [os.dup(0) for _ in range(limits["open_files"])]),
    }


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except (OSError, MemoryError, RuntimeError):
        return True
    return False


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def _connect(port: int) -> None:
    _socket.socket().connect(("127.0.0.1", port))


def _fork() -> None:
    if os.fork() == 0:
        os._exit(0)
    os.wait()


def _fill(count: int, size: int) -> None:
    for number in range(count):
        with open(f"/tmp/{number}", "wb") as file:
            file.write(bytes(size))


def _start_threads(count: int) -> None:
    held = _thread.allocate_lock()
    held.acquire()
    _thread.stack_size(1 << 18)  # so that the memory limit is not what stops them
    for _ in range(count):
        _thread.start_new_thread(held.acquire, ())
