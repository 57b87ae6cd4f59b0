"""Runs one program in a fresh Bubblewrap and holds it to its limits. Part of the keeper."""

import fcntl
import json
import os
import re
import resource
import select
import signal
import time
from contextlib import ExitStack, suppress
from io import BufferedWriter, FileIO
from typing import Any

from sandbox.harness import READY, REPORT, TEXT_BYTES

_REQUEST, _OUTPUT, _STATUS, _FILTER = 0, 1, REPORT + 1, REPORT + 2
_SIGNALS = 64  # queued ones, which come out of an allowance for the whole user
_CHUNK = 1 << 16
_TICK = 0.02
# The most that one look may add to a program's sleep: a longer gap may be a suspended job.
_LONGEST_TICK = 0.25


def supervise(
    settings: dict[str, Any], request: bytes, limits: dict[str, Any]
) -> tuple[str, bytes, int]:
    """How the program ended, its report, and Bubblewrap's exit code. No process outlives the call.

    The ending is "ended", the name of a broken limit, or "failed" with Bubblewrap's complaint.
    """
    with ExitStack() as stack:
        bwrap, pipes = _spawn(settings, stack)
        # A failed set-up and a failed program exit alike, so the harness first says that it runs.
        if pipes[REPORT].read(1) != READY:
            os.waitpid(bwrap, 0)
            return "failed", pipes[_OUTPUT].read(), 0
        pid = json.loads(pipes[_STATUS].read(_CHUNK).splitlines()[0])["child-pid"]
        ending = "failed"
        try:
            _restrict(pid, limits)
            _send(pipes[_REQUEST], request)
            ending, report = _watch(pid, pipes, limits)
        finally:
            if ending != "ended":
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            _, status, usage = os.wait4(bwrap, 0)
    if usage.ru_utime + usage.ru_stime > limits["cpu_seconds"]:  # whether or not we saw it happen
        ending, report = "cpu_seconds", b""
    return ending, report, os.waitstatus_to_exitcode(status)


def _spawn(settings: dict[str, Any], stack: ExitStack) -> tuple[int, dict[int, FileIO]]:
    """Bubblewrap's pid, and our end of each pipe that it has, by its descriptor there."""
    pipes, actions = {}, []
    with ExitStack() as lent:
        for number in (_REQUEST, _OUTPUT, REPORT, _STATUS, _FILTER):
            inward = number in (_REQUEST, _FILTER)
            theirs, ours = os.pipe() if inward else reversed(os.pipe())
            pipes[number] = stack.enter_context(FileIO(ours, "w" if inward else "r"))
            clear = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, _FILTER + 1)  # of every target
            os.close(theirs)
            lent.callback(os.close, clear)
            actions.append((os.POSIX_SPAWN_DUP2, clear, number))
        actions.append((os.POSIX_SPAWN_DUP2, _OUTPUT, 2))
        _send(pipes[_FILTER], settings["filter"])
        command = ["bwrap", *settings["options"], "--seccomp", str(_FILTER)]
        command += ["--json-status-fd", str(_STATUS), "/python", "-S", "-P", "-B", "/harness.pyc"]
        pid = os.posix_spawn(
            "/bwrap", command, settings["environment"], file_actions=actions, resetids=True
        )
    return pid, pipes


def _send(pipe: FileIO, data: bytes) -> None:
    with BufferedWriter(pipe) as writer:
        writer.write(data)


def _restrict(pid: int, limits: dict[str, Any]) -> None:
    # Before Linux 5.14 the count of threads covers all of the user's processes on the host, so
    # only a limit of none means the same on a busy machine as on an idle one.
    kernel = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
    for kind, name, value in (
        (resource.RLIMIT_AS, "-v", limits["memory_bytes"]),
        (resource.RLIMIT_NPROC, "-u", limits["threads"] if kernel >= (5, 14) else 0),
        (resource.RLIMIT_NOFILE, "-n", limits["open_files"]),
        (resource.RLIMIT_FSIZE, "-f", limits["disk_bytes"]),
        (resource.RLIMIT_CPU, "-t", int(limits["cpu_seconds"]) + 2),  # should _watch be starved
        (resource.RLIMIT_SIGPENDING, "-i", _SIGNALS),
        (resource.RLIMIT_CORE, "-c", 0),
    ):
        try:
            resource.prlimit(pid, kind, (value, value))
        except PermissionError:
            raise OSError(f"`ulimit -H {name}` is below its limit of {value:,}") from None


def _watch(pid: int, pipes: dict[int, FileIO], limits: dict[str, Any]) -> tuple[str, bytes]:
    """Read until the program breaks a limit or has gone: it cannot close the status pipe."""
    waiting = [pipes[number] for number in (REPORT, _OUTPUT, _STATUS)]
    for pipe in waiting:
        os.set_blocking(pipe.fileno(), False)
    report = bytearray()
    printed, slept, looked = 0, 0.0, time.monotonic()
    while waiting:
        for pipe in select.select(waiting, [], [], _TICK)[0]:
            data = pipe.read(_CHUNK)
            if data == b"":
                waiting.remove(pipe)
            elif data and pipe is pipes[REPORT]:
                report += data
            elif data and pipe is pipes[_OUTPUT]:
                printed += len(data)
        if printed > limits["output_bytes"]:
            return "output_bytes", b""
        if len(report) > limits["value_bytes"] + TEXT_BYTES:
            return "value_bytes", b""
        if (gap := time.monotonic() - looked) >= _TICK:
            looked += gap
            cpu, asleep = _look(pid)
            # A program that waits for us to read is not asleep by its own choice.
            if asleep and not select.select(waiting, [], [], 0)[0]:
                slept += min(gap, _LONGEST_TICK)
            if cpu > limits["cpu_seconds"]:
                return "cpu_seconds", b""
            if slept > limits["sleep_seconds"]:
                return "sleep_seconds", b""
    return "ended", bytes(report)


def _look(pid: int) -> tuple[float, bool]:
    """The CPU seconds used, and whether it sleeps. A starved program is runnable instead."""
    try:
        user, system = stat_fields(f"/proc/{pid}")[11:13]
        states = {stat_fields(thread.path)[0] for thread in os.scandir(f"/proc/{pid}/task")}
    except (FileNotFoundError, ProcessLookupError):
        return 0, False
    return (int(user) + int(system)) / os.sysconf(
        "SC_CLK_TCK"
    ), b"S" in states and b"R" not in states


def stat_fields(folder: str) -> list[bytes]:
    """A process's or thread's `stat` file, from its state onward."""
    with open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()  # the program chooses what comes before
