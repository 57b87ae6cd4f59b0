"""Supervises a fork server: lays out a job's inputs, starts the job, and sees it end."""

import os
import signal
import socket
import subprocess
import sys
import time
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import IO, NamedTuple, Self

import msgspec
from msgspec.structs import replace

import sandbox
from runner import environment, harvest, inputs, machine, scratch, space
from runner.child import Argument, Order, Report
from runner.inputs import View
from runner.origins import is_local
from runner.outcomes import log_is_sealed
from runner.runs import Run
from runner.units import show_time
from schemas.canonical import encode
from schemas.errors import Refused
from schemas.jobs import Usage
from schemas.plan import Input, Plan, Stage
from schemas.store import Entry
from schemas.text import printable

MAX_MOUNTS = 500  # each costs over a millisecond; further large files are copied
_COPIED_BYTES = 64 << 20  # quicker to copy than to start a server with other mounts
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Setup(NamedTuple):
    """What a fork server is started with. Jobs whose setups are equal can share one."""

    code: str
    preload: tuple[str, ...]
    cpus: int
    gpus: tuple[str, ...]
    confined: bool
    mounts: frozenset[tuple[str, Path]]  # large objects, and where they lie

    @classmethod
    def of(cls, run: Run, stage: Stage, views: Sequence[View], gpus: tuple[str, ...]) -> Self:
        objects = run.store.objects
        entries = sorted((e for view in views for e in view.entries), key=lambda e: e.size)
        large = [(entry, path) for entry in entries if (path := objects.path(entry))]
        confined = must_confine(run.plan) or bool(
            large and run.plan.isolation != "none" and not _obstacle()
        )
        copied = bisect(list(accumulate(entry.size for entry, _ in large)), _COPIED_BYTES)
        mounts = [
            (e.sha256, path.resolve()) for e, path in large[copied:][-MAX_MOUNTS:] if confined
        ]
        # CUDA does not survive a fork, and importing a library may start it.
        preload = () if gpus else stage.preload
        cpus = min(stage.resources.cpus, machine.cpus())
        return cls(stage.code, preload, cpus, gpus, confined, frozenset(mounts))


class Worker:
    """Runs jobs one at a time, each in a fresh process.

    Use a worker from one thread, since Bubblewrap dies with the thread that started it.
    """

    stage: Stage
    views: Sequence[View]

    def __init__(self, run: Run, setup: Setup) -> None:
        self.run, self.setup = run, setup
        self.folder = scratch.create()
        self.out = self.folder / "job" / "out"
        self._mounts = dict(setup.mounts)
        self._server: subprocess.Popen[bytes] | None = None
        self._pid = 0
        self._killed = ""

    def prepare(self, stage: Stage, shard: int, views: Sequence[View]) -> None:
        """Check every input, lay out all that is not sealed, and load the stage's code.

        Raises Refused or Damaged if the job could not run.
        """
        self.stage, self.views = stage, views
        entries = [entry for view in self.views for entry in view.entries]
        copied = [entry for entry in entries if entry.sha256 not in self._mounts]
        size = self.stage.resources.disk + sum(entry.size for entry in copied)
        space.check(self.folder, size, self.stage.resources.inodes + len(entries), "scratch space")
        for made in (self.folder / "job", self.folder / "tmp", *self.folder.glob("in/*")):
            scratch.remove(made)
        for folder in (self.out, self.folder / "tmp", self.folder / "in" / "0"):
            folder.mkdir(parents=True)
        sealed = [entry for view in self.views if view.edge.opening for entry in view.entries]
        self.run.store.objects.check([*sealed, *(e for e in entries if e.sha256 in self._mounts)])
        self._lay_out(sealed=False)
        (self.folder / "order.json").write_bytes(encode(self._order(shard)))
        if self._server is None or not self.setup.confined:  # the last job could write to it
            scratch.remove(self.folder / "code")
            snapshot = inputs.files(self.run.store, self.setup.code)
            self.run.store.objects.unpack(snapshot, self.folder / "code")
        if self._server is None:
            self._start()
        answer = self._ask(b"fork")
        if self._killed:
            raise Refused(f"{stage.job_name(shard)} did not start: {self._killed}")
        if answer[:1] != [b"ready"]:
            said = self._take_output().decode(errors="replace").strip().splitlines()[-5:]
            raise Refused(
                f"the code of stage {self.stage.name} cannot be loaded, so nothing ran:\n"
                + "\n".join(said)
            )
        self._pid = int(answer[1])

    def execute(self, log: IO[bytes]) -> tuple[Report, Usage]:
        """Hand over the sealed inputs and run the prepared job. Call it only after the claim."""
        self._lay_out(sealed=True)
        log.write(self._take_output())
        limit, began = self.stage.resources.seconds, time.monotonic()
        self._channel.settimeout(limit or None)
        try:
            answer = self._ask(b"go", log.fileno())
        except TimeoutError:
            self.kill(f"it ran past its time limit of {show_time(limit)}")
            self._channel.settimeout(None)
            answer = self._channel.recv(64).split()
        self._channel.settimeout(None)
        if not answer:
            self.kill(self._killed or "the process that started it was killed")
        self._pid, wall = 0, time.monotonic() - began
        code, seconds, memory = answer[1:] or (-signal.SIGKILL, 0, 0)
        report = self._harvest(self._report(int(code)), log)
        usage = Usage(
            device=machine.device(self.setup.gpus),
            wall_seconds=round(wall, 3),
            cpu_seconds=round(float(seconds), 3),
            gpu_seconds=round(wall * len(self.setup.gpus), 3),
            peak_memory=int(memory),
            peak_gpu_memory=report.peak_gpu_memory,
        )
        return report, usage

    def kill(self, reason: str) -> None:
        """End the job's processes, if any. Safe from another thread."""
        self._killed = reason
        with suppress(OSError):
            if pid := self._pid:
                os.killpg(pid, signal.SIGKILL)
            elif self._server:  # its code may be loading, for ever
                self._channel.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._server:
            os.close(self._lifeline)
            self._channel.close()
            self._server.kill()
            self._server.wait()
        scratch.remove(self.folder)

    def _place(self, index: int) -> str:
        """Where an input lies below `in/`. It keeps its name, and so its file extension."""
        edge = self.views[index].edge
        return f"{index}/{os.path.basename(edge.path) or edge.argument}"

    def _lay_out(self, *, sealed: bool) -> None:
        """Copy small files; link large ones to the read-only mounts of their objects."""
        root = self.folder / "in"
        copies: list[Entry] = []
        for index, view in enumerate(self.views):
            if bool(view.edge.opening) != sealed:
                continue
            place = self._place(index)
            if not view.entries:
                (root / place).mkdir(parents=True)
            for entry in view.entries:
                path = f"{place}/{entry.path}" if entry.path else place
                if entry.sha256 in self._mounts:
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    (root / path).symlink_to(self._mounts[entry.sha256])
                else:
                    copies.append(replace(entry, path=path))
        if copies:
            self.run.store.objects.unpack(copies, root)
        for entry in copies:
            (root / entry.path).chmod(0o555 if entry.executable else 0o444)

    def _order(self, shard: int) -> Order:
        home, program = self.run.file.parent, environment.outside_program(self.stage)
        search = [  # a command's local code comes from its snapshot
            str(self.out.with_name("cwd") / entry.relative_to(home))
            if entry.is_relative_to(home) and is_local("", f"{entry}/")
            else str(entry)
            for entry in _python_path()
        ]
        return Order(
            stage=self.stage,
            shard=shard,
            cpus=self.setup.cpus,
            arguments=self._arguments(),
            program=str(environment.locate(program, home)) if program else "",
            search=tuple(search),
            sealed=log_is_sealed(self.run, self.stage),
        )

    def _arguments(self) -> tuple[Argument, ...]:
        paths: dict[Input, list[str]] = {}
        for index, view in enumerate(self.views):
            paths.setdefault(view.edge, []).append(f"{self.folder}/in/{self._place(index)}")
        arguments = []
        for edge, found in paths.items():
            maker = self.run.stages.get(edge.stage or "")
            sharded = bool(maker and maker.shards)
            seed = bool(maker and maker.kind == "seed" and not edge.path)
            arguments.append(Argument(edge.argument, edge.key, tuple(found), sharded, seed))
        return tuple(arguments)

    def _start(self) -> None:
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        watched, self._lifeline = os.pipe()
        passed = (theirs.fileno(), watched)
        words = [sys.executable, "-Pum", "runner.forkserver", str(self.folder)]
        words += [*map(str, passed), *self.setup.preload]
        if self.setup.confined:
            shown = [self.folder / "code", self.folder / "in", *self._mounts.values()]
            words = sandbox.confine(
                words,
                hide=[self.run.store.root, scratch.root()],
                writable=[self.folder],
                read_only=[(path, path) for path in shown],
            )
        with theirs, open(watched), (self.folder / "output").open("ab") as output:
            self._server = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=self._variables(),
                pass_fds=passed,
                start_new_session=True,
            )

    def _variables(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if name != "CAS_STORE"}
        variables.setdefault("OMP_WAIT_POLICY", "passive")  # spinning is ruinous on shared cores
        if self.setup.gpus:  # torch reads it at the first product, and repeatable fits need it
            variables.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        return variables | {
            **dict.fromkeys(_THREAD_VARIABLES, str(self.setup.cpus)),
            "CUDA_VISIBLE_DEVICES": ",".join(self.setup.gpus),
            "PYTHONPATH": ":".join(map(str, _python_path())),
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(self.folder / "tmp"),
        }

    def _ask(self, message: bytes, *descriptors: int) -> list[bytes]:
        """The next message in answer; empty if the server is gone."""
        try:
            socket.send_fds(self._channel, [message], descriptors)
            return self._channel.recv(64).split()
        except ConnectionError:
            return []

    def _take_output(self) -> bytes:
        """What was printed before there was a log to print to."""
        with (self.folder / "output").open("r+b") as output:
            printed = output.read()
            output.truncate(0)
        return printed

    def _harvest(self, report: Report, log: IO[bytes]) -> Report:
        if self.stage.kind == "command":
            harvest.adopt_new_files(self.out.with_name("cwd"), self.folder / "code", self.out)
        for note, harmful in harvest.flatten(self.out, self.folder):
            log.write(f"{printable(note)}\n".encode())
            if harmful and report.status == "done":
                report = replace(report, status="failed", reason=printable(note))
        return report

    def _report(self, code: int) -> Report:
        if code < 0:
            return Report("lost", self._killed or f"signal {-code} ({signal.strsignal(-code)})")
        with suppress(FileNotFoundError, msgspec.DecodeError):
            said = (self.folder / "job" / "report.json").read_bytes()
            if (report := msgspec.json.decode(said, type=Report)).status != "done" or not code:
                return report
        if self.stage.kind == "command" and not code:
            return Report("done")
        return Report("failed", f"its process exited with status {code}")


def must_confine(plan: Plan) -> bool:
    """Whether every job is confined. Raises Refused if that is needed and impossible."""
    needed = plan.has_seals and plan.isolation != "none"
    if needed and (obstacle := _obstacle()):
        raise Refused(
            f"experiment {plan.name} has seals, so its jobs run in Bubblewrap, but {obstacle}. "
            'To do without, and have the report say so, use Experiment(..., isolation="none")'
        )
    return needed


def _python_path() -> list[Path]:
    search = os.environ.get("PYTHONPATH")
    return [Path(os.path.abspath(entry)) for entry in search.split(":")] if search else []


@cache
def _obstacle() -> str:
    try:
        sandbox.check_confinement()
    except sandbox.SandboxError as error:
        return str(error)
    return ""
