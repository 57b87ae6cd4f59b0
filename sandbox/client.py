"""Starts a keeper and hands it programs."""

import marshal
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

import schemas
from sandbox import boundary, harness, keeper
from sandbox.bubblewrap import SandboxError, bwrap_path, cannot_start
from sandbox.values import Result, Status, read_report
from schemas.sandbox import Limits
from schemas.text import printable

MAX_SOURCE = 16 << 20  # characters
# Wall time decides no verdict. It only tells when to give up on the machine.
_PATIENCE = 900.0
_BROKEN: dict[str, tuple[Status, str]] = {
    "cpu_seconds": ("cpu", "used more than {:g} CPU seconds"),
    "sleep_seconds": ("stalled", "waited for more than {:g} seconds"),
    "output_bytes": ("output", "printed more than {:,} bytes"),
    "value_bytes": ("output", "reported more than {:,} bytes"),
}
_KILLED = 128 + signal.SIGKILL


class Client:
    """Runs programs behind the boundary, probed or not. `run` is thread-safe."""

    def __init__(self) -> None:
        settings = {
            "harness": harness.__file__,
            "options": " ".join(boundary.PROGRAM).split(),
            "environment": boundary.ENVIRONMENT,
            "filter": boundary.seccomp_filter(),
            "user": None if os.geteuid() else boundary.UNPRIVILEGED_ID,
        }
        self._idle: list[socket.socket] = []
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_PATIENCE)
        with theirs:
            try:
                # No --die-with-parent: that would tie the keeper to the thread that starts it.
                self._keeper = subprocess.Popen(
                    _keeper_command(),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            except OSError as error:
                self._control.close()
                raise cannot_start(str(error)) from None
        ready = b""
        try:
            with suppress(OSError, ValueError):
                # The keeper's parent is the real binary, even where `bwrap` is a wrapper script.
                settings["bwrap"] = os.readlink(f"/proc/{int(self._control.recv(16))}/exe")
                self._control.sendall(marshal.dumps(settings))
                ready = self._control.recv(1)
        finally:
            said = "" if ready else self.close()
        if not ready:
            raise _start_failure(said)

    def close(self) -> str:
        """End the keeper and all its programs, and return what it printed."""
        with self._control, suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)  # a fork of ours may hold a copy
        for connection in self._idle:
            connection.close()
        try:
            return self._keeper.communicate(timeout=_PATIENCE)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            os.killpg(self._keeper.pid, signal.SIGKILL)
            return "it does not answer"

    def run(self, program: str, expressions: Sequence[str], setup: str, limits: Limits) -> Result:
        if len(program) + len(setup) + sum(map(len, expressions)) > MAX_SOURCE:
            return Result("error", detail=f"the program is over {MAX_SOURCE:,} characters long")
        request = marshal.dumps((program, setup, list(expressions), limits.value_bytes))
        ending, report, code = self._ask(request, limits)
        if (ending, code) == ("ended", _KILLED):
            # The machine's doing, or the program's own imitation of it, which will repeat.
            kills = _oom_kills()
            ending, report, code = self._ask(request, limits)
            if (ending, code) == ("ended", _KILLED) and _oom_kills() != kills:
                raise SandboxError(
                    "the machine ran out of memory and killed a sandboxed program; "
                    f"allow {limits.memory_bytes:,} bytes for each program that runs at once"
                )
        if ending in _BROKEN:
            status, detail = _BROKEN[ending]
            return Result(status, detail=detail.format(getattr(limits, ending)))
        result = read_report(report, len(expressions))
        return result or Result("exited", detail=f"ended with exit code {code} and no result")

    def _ask(self, request: bytes, limits: Limits) -> tuple[str, bytes, int]:
        allowed = 100 * limits.cpu_seconds + limits.sleep_seconds
        try:
            connection = self._connect()
            with ExitStack() as unless_answered, connection.makefile("rb") as replies:
                unless_answered.enter_context(connection)
                connection.settimeout(_PATIENCE + allowed)
                connection.sendall(marshal.dumps((request, msgspec.structs.asdict(limits))))
                ending, report, code = marshal.load(replies)
                unless_answered.pop_all()
        except (OSError, EOFError) as error:
            raise SandboxError(
                f"the sandbox stopped answering ({error}); check the machine's load and memory"
            ) from None
        self._idle.append(connection)
        if ending == "failed":
            raise cannot_start(report.decode(errors="replace"))
        if ending == "unable":
            raise SandboxError(
                f"the sandbox cannot run a program: {report.decode()}; raise the account's limits"
            )
        return ending, report, code

    def _connect(self) -> socket.socket:
        with suppress(IndexError):
            return self._idle.pop()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"W"], [theirs.fileno()])
        return ours


def _start_failure(said: str) -> SandboxError:
    last = said.strip().rpartition("\n")[2]
    # AppArmor may allow the namespace and then refuse the keeper's first mount in it.
    if last.startswith(("bwrap", "PermissionError")):
        return cannot_start(last)
    return SandboxError(
        f"the sandbox cannot copy Python into memory ({printable(last) or 'it was killed'}); "
        "it needs 100 MB, no lower `ulimit -f`, and a readable Python that has ctypes"
    )


def _oom_kills() -> list[str]:
    return re.findall(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())


def _keeper_command() -> list[str]:
    options = [*boundary.KEEPER, boundary.KEEPER_OF_A_USER if os.geteuid() else ""]
    # Appended to the path, so that nothing installed beside us shadows the standard library.
    homes = [str(Path(module.__file__ or "").resolve().parents[1]) for module in (keeper, schemas)]
    start = f"import sys; sys.path += {homes!a}; from {keeper.__name__} import main; main()"
    python = os.path.realpath(sys.executable)
    return [str(bwrap_path()), *" ".join(options).split(), python, "-I", "-S", "-c", start]
