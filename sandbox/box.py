"""The program sandbox, which runs nothing until its escape probe has passed."""

import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from inspect import getsource
from typing import Self, cast

from msgspec.structs import asdict, replace

from sandbox import boundary, escape, harness, keeper, runtime, supervisor
from sandbox.bubblewrap import SandboxError
from sandbox.client import Client
from sandbox.values import Result, Status
from schemas.canonical import digest_of
from schemas.sandbox import Limits

_DEFAULT = Limits()
# The probe really runs into each limit, so it sets small ones.
_SMALL = Limits(memory_bytes=256 << 20, threads=4, open_files=16, files=8, disk_bytes=1 << 16)
_OVERRUNS: dict[str, tuple[str, dict[str, float], Status]] = {
    "CPU limit": ("while time.process_time() < 1: pass", {"cpu_seconds": 0.01}, "cpu"),
    "sleep limit": ("time.sleep(60)", {"sleep_seconds": 0.01}, "stalled"),
    "output limit": ("print('x' * 200, flush=True)", {"output_bytes": 100}, "output"),
    "value limit": ("open(3, 'wb', 0).write(bytes(9000))", {"value_bytes": 100}, "output"),
}


class Sandbox:
    """A context manager. Entering runs the probe, and compares its digest with `expect_probe`.

    Raises SandboxError whenever the fault is not the program's.
    """

    probe_digest: str

    def __init__(self, expect_probe: str | None = None, limits: Limits = _DEFAULT) -> None:
        self._expected = expect_probe
        self._limits = limits
        self._client: Client | None = None

    def __enter__(self) -> Self:
        client = Client()
        with ExitStack() as unless_proven:
            unless_proven.callback(client.close)
            self.probe_digest = _probe(client, self._limits)
            if self._expected not in (None, self.probe_digest):
                raise SandboxError(
                    f"the sandbox's probe has digest {self.probe_digest}, not {self._expected}: "
                    "its boundary or limits differ; use the planned release and limits"
                )
            unless_proven.pop_all()
        self._client = client
        return self

    def __exit__(self, *exception: object) -> None:
        if client := self._client:
            self._client = None
            client.close()

    def run(self, program: str, expressions: Sequence[str] = (), setup: str = "") -> Result:
        """In a fresh Bubblewrap, run `program`, then `setup`, then each expression. Thread-safe."""
        if (client := self._client) is None:
            raise SandboxError("the sandbox is not open; use it as `with Sandbox() as box:`")
        return client.run(program, expressions, setup, self._limits)


def probe(limits: Limits = _DEFAULT) -> str:
    """Run the escape probe. Its digest is the same for every host, user and Python."""
    with Sandbox(None, limits) as box:
        return box.probe_digest


def _probe(client: Client, limits: Limits) -> str:
    program = getsource(escape)
    held = _survey(client, program, limits)
    for name, (overrun, limit, status) in _OVERRUNS.items():
        result = client.run("import time", (), overrun, replace(_SMALL, **limit))
        held[name] = result.status == status
    if failed := [name for name, holds in held.items() if not holds]:
        raise SandboxError(
            f"the sandbox failed its escape probe ({', '.join(failed)}), so it runs no program; "
            "use an ordinary user, an unmodified cas-run and Bubblewrap 0.4.0 or later"
        )
    return digest_of(
        {
            "probe": [program, _SMALL, _OVERRUNS],
            "boundary": list(map(getsource, (boundary, harness, keeper, runtime, supervisor))),
            "limits": {name: str(float(value)) for name, value in asdict(limits).items()},
            "results": held,
        }
    )


def _survey(client: Client, program: str, limits: Limits) -> dict[str, bool]:
    # This shows that the real limits can be set, and leaves a file that the survey must not find.
    _completed(client.run("open('/tmp/left', 'w').close()", (), "", limits))
    host = {name: os.readlink(f"/proc/self/ns/{name}") for name in ("net", "ipc", "uts")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        call = f"survey({host}, {listener.getsockname()[1]}, {asdict(_SMALL)})"
        (held,) = _completed(client.run(program, [call], "", _SMALL))
    return cast(dict[str, bool], held)


def _completed(result: Result) -> tuple[object, ...]:
    if result.status != "ok":
        raise SandboxError(
            f"the escape probe did not finish ({result.status}: {result.detail}); "
            "check that the limits leave room for Python, and that Python has ctypes"
        )
    return result.values
