"""The local executor: starts ready jobs while the machine has CPUs, memory and GPUs for them."""

import signal
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from runner import closing, machine, preflight, scratch
from runner.attempts import Slot
from runner.display import Display
from runner.runs import Run
from schemas.plan import Stage

_TICK = 0.25  # seconds between looks at other processes' jobs, and between redraws
_SLURM_TICK = 15  # seconds between questions to a scheduler that a whole site shares


@dataclass(frozen=True)
class Task:
    stage: Stage
    shard: int
    gpus: tuple[str, ...]


class Lane(threading.Thread):
    """A slot, and the thread that owns it."""

    def __init__(self, run: Run, finished: "SimpleQueue[tuple[Lane, Exception | None]]") -> None:
        super().__init__(daemon=True)
        self.slot, self.finished = Slot(run), finished
        self.tasks: SimpleQueue[Task | None] = SimpleQueue()
        self.start()

    def run(self) -> None:
        for task in iter(self.tasks.get, None):
            try:
                self.slot.attempt(task.stage, task.shard, task.gpus)
            except Exception as error:
                self.finished.put((self, error))
            else:
                self.finished.put((self, None))
        self.slot.close()


def finish(run: Run, jobs: Sequence[tuple[Stage, int]], limit: int | None = None) -> None:
    """Run those of these jobs that are not done, at most `limit` at a time, until none can start.

    A job gets the attempts that its stage declares, and one that another process holds is waited
    for. The first refusal is raised once the running jobs have ended.
    """
    closing.reap(run)
    jobs = [job for job in jobs if run.state(*job) != "done"]
    if jobs and not any(run.spent(*job) for job in jobs):
        preflight.check_ahead(run, jobs)
        _execute(run, jobs, limit or machine.cpus(), retry=True)


def attempt(run: Run, stage: Stage, shard: int, *, retry: bool = False) -> None:
    """Make one attempt at one job. Raises Refused if it may not start.

    With `retry` it is treated as `finish` treats each of its jobs.
    """
    closing.reap(run, run.attempts(stage, shard))
    with suppress(preflight.Taken) if retry else nullcontext():
        preflight.next_attempt(run, stage, shard)
    machine.check(stage)
    _execute(run, [(stage, shard)], 1, retry=retry)


def _execute(run: Run, jobs: Sequence[tuple[Stage, int]], limit: int, *, retry: bool) -> None:
    scratch.sweep()
    with Display(run, jobs) as display:
        Executor(run, jobs, limit, retry, display).work()


class Executor:
    def __init__(
        self, run: Run, jobs: Sequence[tuple[Stage, int]], limit: int, retry: bool, display: Display
    ) -> None:
        self.run, self.limit, self.retry, self.display = run, limit, retry, display
        self.pending: dict[str, deque[int]] = {}
        for stage, shard in jobs:
            self.pending.setdefault(stage.name, deque()).append(shard)
        self.tries: Counter[tuple[str, int]] = Counter()
        self.elsewhere: list[tuple[Stage, int]] = []
        self.busy: dict[Lane, Task] = {}
        self.idle: list[Lane] = []
        self.finished: SimpleQueue[tuple[Lane, Exception | None]] = SimpleQueue()
        self.errors: list[Exception] = []
        self.draining = False
        self.asked = time.monotonic()

    def work(self) -> None:
        with self._signals():
            looked = time.monotonic()
            while True:
                self._start_what_fits()
                if not self.busy and (self.draining or not self.elsewhere):
                    break
                with suppress(Empty):
                    self._collect(*self.finished.get(timeout=_TICK))
                if time.monotonic() - looked >= _TICK:
                    looked = time.monotonic()
                    self._look_elsewhere()
                    self.display.tick(
                        [(t.stage, t.shard) for t in self.busy.values()] + self.elsewhere
                    )
            for lane in self.idle:
                lane.tasks.put(None)
            for lane in self.idle:
                lane.join()
        if self.errors:
            raise self.errors[0]

    def _start_what_fits(self) -> None:
        for name, shards in list(self.pending.items()):
            if self.draining or len(self.busy) >= self.limit:
                return
            stage = self.run.stages[name]
            if not self._may_be_ready(stage):
                continue
            while shards and (gpus := self._room_for(stage)) is not None:
                shard = shards.popleft()
                if self.retry and self.run.state(stage, shard) in ("done", "running"):
                    self._review(stage, shard)
                    continue
                lane = self.idle.pop() if self.idle else Lane(self.run, self.finished)
                self.busy[lane] = Task(stage, shard, gpus)
                self.tries[name, shard] += 1
                lane.tasks.put(self.busy[lane])
            if not shards:
                del self.pending[name]

    def _may_be_ready(self, stage: Stage) -> bool:
        """Asks the ledger only when this executor has nothing left of what the stage needs."""
        unfinished = {*self.pending, *(task.stage.name for task in self.busy.values())}
        return unfinished.isdisjoint(stage.needs) and self.run.ready(stage)

    def _room_for(self, stage: Stage) -> tuple[str, ...] | None:
        """The GPUs for one more job of this stage; None if it does not fit now."""
        wanted = [stage.resources, *(task.stage.resources for task in self.busy.values())]
        if self.busy and (
            len(wanted) > self.limit
            or sum(each.cpus for each in wanted) > machine.cpus()
            or sum(each.mem for each in wanted) > machine.memory()
        ):
            return None
        if not stage.resources.gpus:
            return ()
        taken = {gpu for task in self.busy.values() for gpu in task.gpus}
        free = tuple(gpu for gpu in machine.gpus() if gpu not in taken)
        return free[: stage.resources.gpus] if len(free) >= stage.resources.gpus else None

    def _collect(self, lane: Lane, error: Exception | None) -> None:
        task = self.busy.pop(lane)
        self.idle.append(lane)
        if error is None or (self.retry and isinstance(error, preflight.Taken)):
            self._review(task.stage, task.shard)
        else:
            self.errors.append(error)
            self.draining = True

    def _review(self, stage: Stage, shard: int) -> None:
        """Decide what follows from the state of a job that this executor is not running."""
        state = self.run.state(stage, shard)
        if state == "running":
            self.elsewhere.append((stage, shard))
            return
        self.display.ended(stage, shard, ran=(stage.name, shard) in self.tries)
        if self.run.spent(stage, shard):
            self.draining = True  # no verdict can come, so further work would be wasted
        elif state != "done" and self.retry and self.tries[stage.name, shard] < stage.attempts:
            self.pending.setdefault(stage.name, deque()).append(shard)

    def _look_elsewhere(self) -> None:
        waited, self.elsewhere = self.elsewhere, []
        if ask := time.monotonic() - self.asked > _SLURM_TICK:
            self.asked = time.monotonic()
        attempts = [each for job in waited for each in self.run.attempts(*job)]
        closing.reap(self.run, attempts, ask_slurm=ask)
        for stage, shard in waited:
            self._review(stage, shard)

    @contextmanager
    def _signals(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heard = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._interrupt) for number in heard}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _interrupt(self, number: int, _: object) -> None:
        # One keystroke should not cost a frozen experiment its only attempt.
        gentle = number == signal.SIGINT and self.run.frozen and sys.stderr.isatty()
        if gentle and not self.draining:
            self.display.notice = "stopping after the running jobs; Ctrl-C again loses them"
        else:
            for lane in [*self.busy, *self.idle]:
                lane.slot.stop(f"it was cancelled ({signal.Signals(number).name})")
        self.draining = True
