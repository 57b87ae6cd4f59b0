"""The process that forks each job of one stage, so that none pays for starting Python.

It runs as `python -m runner.forkserver FOLDER SOCKET LIFELINE MODULE...` and holds no code of the
user's but the preloaded modules. Over the socket, for each job:

    supervisor: "fork"    job: "ready PID"    supervisor: "go", with the log    server: "exit ..."
"""

import atexit
import fcntl
import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import msgspec

from runner import child
from runner.origins import SnapshotGuard
from schemas.canonical import encode


def serve(folder: Path, channel: socket.socket, lifeline: int, preload: list[str]) -> None:
    """Returns in each job's process when the job ends, which then exits as any program does."""
    atexit.register(_skip_teardown, folder, lifeline)  # registered first, so it runs last
    guard = SnapshotGuard(folder)
    sys.path.insert(0, str(folder / "code"))
    sys.meta_path.insert(0, guard)
    for module in preload:
        import_module(module)
    orders = msgspec.json.Decoder(child.Order)
    gc.freeze()
    while channel.recv(64):
        order = orders.decode((folder / "order.json").read_bytes())
        pid = os.fork()
        if not pid:
            _tie_to(lifeline)
            return _run(order, folder, channel)
        _, status, used = os.wait4(pid, 0)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)  # nothing may still write while the output is stored
        code, seconds = os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime
        channel.send(f"exit {code} {seconds} {used.ru_maxrss << 10}".encode())
    os._exit(0)


def _tie_to(lifeline: int) -> None:
    """Have the kernel kill this process and all that it starts when the supervisor's end closes."""
    os.setsid()
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    watch = select.poll()
    watch.register(lifeline)
    if watch.poll(0):
        os._exit(1)


def _skip_teardown(folder: Path, lifeline: int) -> None:
    """Taking the interpreter apart can outlast a small job, and matters only to open files."""
    standard = {"0", "1", "2", str(lifeline)}
    others = set(os.listdir("/proc/self/fd")) - standard  # the listing itself is one
    if len(others) == 1 and os.path.exists(f"{folder}/job/report.json"):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def _run(order: child.Order, folder: Path, channel: socket.socket) -> None:
    me = os.getpid()
    try:
        work = child.prepare(order, folder)
    except BaseException as error:
        sys.exit(child.describe(error))
    channel.send(f"ready {me}".encode())
    _, descriptors, _, _ = socket.recv_fds(channel, 64, 1)
    channel.close()
    if not descriptors:
        os._exit(1)
    for stream in (1, 2):
        os.dup2(descriptors[0], stream)
    os.close(descriptors[0])
    report = work()
    if os.getpid() == me:  # and not a fork of the stage's own that returned here
        (folder / "job" / "report.json").write_bytes(encode(report))


if __name__ == "__main__":
    _folder, _socket, _lifeline, *_preload = sys.argv[1:]
    del sys.argv[1:]
    serve(Path(_folder), socket.socket(fileno=int(_socket)), int(_lifeline), _preload)
