"""Stops a run's jobs."""

import os
import signal
import time
from contextlib import suppress

from runner import closing, processes
from runner.runs import Run
from runner.slurm import records
from schemas.errors import Error
from schemas.jobs import Process

_PATIENCE = 120  # seconds for a runner to store its jobs' logs


def cancel(run: Run) -> int:
    """End every claimed job as lost and withdraw the queued ones. Returns how many there were."""
    deadline, withdrawn = time.monotonic() + _PATIENCE, 0
    claims = [run.claim(attempt)[1] for attempt in run.unfinished()]
    runners = {claim.process for claim in claims}
    try:
        if records.folder(run).is_dir() and not closing.read(run):
            from runner.slurm.stop import stop

            withdrawn = stop(run, filter(None, (claim.slurm for claim in claims)), deadline)
    finally:  # jobs on this machine stop even if Slurm does not answer
        _terminate(runners, deadline)
    closing.reap(run)
    for attempt in run.unfinished():
        process = run.claim(attempt)[1].process
        if process in runners:
            raise Error(
                f"process {process.pid} on {process.host} still holds a job; "
                "run `cas-run cancel` on that machine"
            )
    return len(claims) + withdrawn


def _terminate(runners: set[Process], deadline: float) -> None:
    for process in filter(processes.alive, runners):
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)
    while any(map(processes.alive, runners)) and time.monotonic() < deadline:
        time.sleep(0.05)
