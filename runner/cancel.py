"""Stops a run's jobs."""

import os
import signal
import time
from contextlib import suppress

from runner import closing, processes
from runner.runs import Run
from schemas.errors import Error

_PATIENCE = 60  # seconds for a runner to store its jobs' logs


def cancel(run: Run) -> int:
    """End every claimed job as lost, and return how many there were."""
    running = run.unfinished()
    runners = {run.claim(attempt)[1].process for attempt in running}
    for process in filter(processes.alive, runners):
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE
    while any(map(processes.alive, runners)) and time.monotonic() < deadline:
        time.sleep(0.05)
    closing.reap(run)
    for process in runners:
        if run.unfinished() and processes.alive(process) is not False:
            raise Error(
                f"process {process.pid} on {process.host} still holds a job; "
                "run `cas-run cancel` on that machine"
            )
    return len(running)
