"""Cancels a run's Slurm jobs."""

import time
from collections.abc import Iterable

from runner.runs import Run
from runner.slurm import queued, records, scheduler
from schemas.jobs import SlurmJob


def stop(run: Run, holders: Iterable[SlurmJob], deadline: float) -> int:
    """Cancel what was submitted, and users' own batch jobs that hold a claim, and see them go.

    An interactive allocation, or the one that this process is in, is left alone. Returns how many
    jobs had not started.
    """
    cluster = scheduler.settings()["ClusterName"]
    ids = {job.id for job in holders if job.cluster == cluster and job != records.current()}
    entries = scheduler.queue()
    ours = queued.of(run, entries)
    theirs = [entry for entry in entries if entry.id in ids and entry.batch and not entry.ended]
    queued.withdraw(ours)  # first, or the last job would start as the others end
    scheduler.cancel([*(job.entry.array for job in ours), *(e.names[0] for e in theirs)])
    ids = {entry.id for entry in theirs}
    while time.monotonic() < deadline:
        entries = scheduler.queue()
        if not queued.of(run, entries) and all(e.ended for e in entries if e.id in ids):
            break
        time.sleep(0.5)
    return sum(len(job.shards) for job in ours if job.pending and job.stage)
