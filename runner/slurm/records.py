"""What is known of a run's Slurm jobs without asking Slurm."""

import os
from pathlib import Path

from runner import live
from runner.runs import Attempt, Run
from schemas.canonical import decode
from schemas.jobs import Account, SlurmJob

SKEW = 300  # seconds by which clocks may differ before Slurm's own authentication fails


def current() -> SlurmJob | None:
    """The job that this process is part of. Array variables are not used: jobs inherit them."""
    if not (number := os.environ.get("SLURM_JOB_ID")):
        return None
    restarts = int(os.environ.get("SLURM_RESTART_COUNT") or 0)
    return SlurmJob(os.environ.get("SLURM_CLUSTER_NAME", ""), number, restarts)


def folder(run: Run) -> Path:
    """Exists once the run has used Slurm, and holds what batch scripts print."""
    return live.path(run.store, run.prefix).with_suffix(".slurm")


def messages(run: Run, stage: str) -> Path:
    """The one file for all of a stage's batch scripts; the last job has the empty name.

    The last job's file exists from the first submission on.
    """
    return folder(run) / f"{stage or '_closing'}.txt"


def account(run: Run, attempt: Attempt) -> Account | None:
    """The scheduler's record of an attempt, if the ledger has it."""
    record = run.store.ledger.get(f"{attempt.name}.account")
    return decode(record.detail, Account, f"record {record.name}") if record else None
