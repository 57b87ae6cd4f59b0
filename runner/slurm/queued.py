"""A run's jobs in Slurm's queue. Each carries a comment that says whose it is."""

import re
from dataclasses import dataclass

from runner.runs import Run
from runner.slurm import scheduler
from runner.slurm.scheduler import Entry


@dataclass(frozen=True)
class Queued:
    entry: Entry
    plan: str
    stage: str  # empty for the last job
    offset: int  # the shard of task 0

    @property
    def shards(self) -> list[int]:
        return [self.offset + task for task in self.entry.tasks or (0,)]

    @property
    def pending(self) -> bool:
        return self.entry.state == "PENDING"


def comment(run: Run, stage: str, offset: int) -> str:
    return f"{_owner(run)}:{run.digest}:{stage}:{offset}"


def of(run: Run, entries: list[Entry] | None = None) -> list[Queued]:
    """The run's jobs that have not ended, under any of its plans."""
    pattern = re.compile(rf"{re.escape(_owner(run))}:(\w+):([^:]*):(\d+)")
    return [
        Queued(entry, found[1], found[2], int(found[3]))
        for entry in (scheduler.queue() if entries is None else entries)
        if not entry.ended and (found := pattern.fullmatch(entry.comment))
    ]


def withdraw(jobs: list[Queued]) -> None:
    """Cancel those that have not started."""
    scheduler.cancel((job.entry.array for job in jobs if job.pending), "--state=PENDING")


def _owner(run: Run) -> str:
    return f"cas-run:{run.store.id}:{run.prefix}"
