"""Stops a run's jobs."""

import os
import signal
import time
from contextlib import suppress

from runner import closing, outcomes, preflight, processes
from runner.runs import Run
from runner.slurm import records
from schemas.errors import Error
from schemas.jobs import Process

_PATIENCE = 120  # seconds for a runner to store its jobs' logs


def cancel(run: Run, abandon: str = "") -> int:
    """End every claimed job as lost and withdraw the queued ones. Returns how many there were.

    `abandon` is a reason to do so without proof of death, and to close a frozen experiment.
    """
    if abandon and run.frozen and not closing.read(run):
        preflight.check_binding(run)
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
        plan, claim = run.claim(attempt)
        if abandon:
            receipt = outcomes.lost(run, plan, claim, f"abandoned: {abandon}")
            outcomes.finish(run, attempt.name, receipt, None)
        elif claim.process in runners:
            raise Error(
                f"process {claim.process.pid} on {claim.process.host} may still hold a job; cancel "
                "it there or, if that machine or container is gone, add --abandon REASON"
            )
    if abandon and run.frozen:
        closing.close(run, f"abandoned: {abandon}")
    closing.close_if_over(run)
    return len(claims) + withdrawn


def _terminate(runners: set[Process], deadline: float) -> None:
    for process in filter(processes.alive, runners):
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)
    while any(map(processes.alive, runners)) and time.monotonic() < deadline:
        time.sleep(0.05)
