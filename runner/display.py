"""Tells the person waiting what the local executor is doing, on stderr."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from runner import live
from runner.runs import Run
from runner.units import show_time
from schemas.plan import Stage
from schemas.text import printable

_LOG_INTERVAL = 20  # seconds of silence after which a log gets a line


class Display:
    """A line for each finished stage and each failure; below them, what is running."""

    def __init__(self, run: Run, jobs: Sequence[tuple[Stage, int]]) -> None:
        self.run, self.total = run, len(jobs)
        self.notice = ""
        self._left = Counter(stage.name for stage, _ in jobs)
        self._ran: Counter[str] = Counter()
        self._terminal = sys.stderr.isatty()
        self._began = self._spoke = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write("")

    def ended(self, stage: Stage, shard: int, *, ran: bool) -> None:
        attempt = self.run.attempts(stage, shard)[-1]
        if attempt.state != "done":
            reason = self.run.receipt(attempt).reason
            self._line(f"{stage.job_name(shard)} {attempt.state}: {reason}")
            return
        self._left[stage.name] -= 1
        self._ran[stage.name] += ran
        if not self._left[stage.name] and (count := self._ran[stage.name]):
            jobs = f"{stage.name} ({count} jobs)" if count > 1 else stage.job_name(shard)
            self._line(f"{jobs} done")

    def tick(self, running: Sequence[tuple[Stage, int]]) -> None:
        if not self._terminal and time.monotonic() - self._spoke < _LOG_INTERVAL:
            return
        text = self.notice or ", ".join(self._describe(*job) for job in running[:8])
        if self._terminal:
            self._write(self._stamped(text)[: shutil.get_terminal_size().columns - 1])
        else:
            self._line(f"running {text}")

    def _describe(self, stage: Stage, shard: int) -> str:
        attempts = self.run.attempts(stage, shard)
        progress = attempts and live.progress(self.run.store, attempts[-1].name)
        return stage.job_name(shard) + (" {}/{}".format(*progress) if progress else "")

    def _stamped(self, text: str) -> str:
        done = self.total - self._left.total()
        return f"[{done}/{self.total} {show_time(time.monotonic() - self._began):>6}] {text}"

    def _line(self, text: str) -> None:
        self._spoke = time.monotonic()
        self._write(f"{self._stamped(printable(text))}\n")

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not end a job
            print("\r\x1b[K" * self._terminal + text, end="", file=sys.stderr, flush=True)
