"""Adds what Slurm knows to a run's status."""

import os
from typing import TYPE_CHECKING

from runner.runs import Run
from runner.slurm import queued, records
from runner.slurm.scheduler import SlurmError

if TYPE_CHECKING:
    from runner.status import JobStatus

_AGAIN = "`cas-run run --on slurm` submits it again"
_SILENT = "it is not queued: it was cancelled or never submitted, or its node lacks the store"
_ORDINARY = ("None", "Dependency", "JobArrayTaskLimit")


def annotate(run: Run, jobs: "list[JobStatus]") -> None:
    """Mark the queued jobs, and say why a job whose turn has come is not among them."""
    unfinished = [job for job in jobs if job.state not in ("done", "held", "running")]
    if not unfinished or not records.messages(run, "").exists():
        return
    try:
        found = [each for each in queued.of(run) if run.frozen or each.plan == run.digest]
    except SlurmError as error:
        unfinished[0].note = unfinished[0].note or f"Slurm's queue cannot be read: {error}"
        return
    places = {
        (each.stage, shard): (each.entry, name)
        for each in found
        for shard, name in zip(each.shards, each.entry.names, strict=True)
    }
    hopeless = any(run.spent(run.stages[job.stage], job.shard or 0) for job in unfinished)
    explained: set[str] = set()  # one note speaks for a stage
    for job in unfinished:
        entry, name = places.get((job.stage, job.shard or 0), (None, ""))
        note = ""
        if entry and _will_try(job, entry.state):
            job.state, job.note, job.slurm_job, job.slurm_state = "queued", "", name, entry.state
            note = "" if entry.reason in _ORDINARY else f"Slurm's reason is {entry.reason}"
        elif hopeless or job.stage in explained:
            continue
        elif job.attempts:
            note = f"{job.note}; {_AGAIN}"
        elif run.ready(run.stages[job.stage]):
            note = f"{_last_words(run, job.stage) or _SILENT}. It has spent nothing; {_AGAIN}"
        if note and job.stage not in explained:
            job.note = note
            explained.add(job.stage)


def _will_try(job: "JobStatus", state: str) -> bool:
    """A running script whose job has an outcome is the one that wrote it."""
    return state == "PENDING" or (state != "COMPLETING" and not job.attempts)


def _last_words(run: Run, stage: str) -> str:
    path = records.messages(run, stage)
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
            said = file.read().decode(errors="replace").rpartition("error: ")[2].strip()
    except OSError:
        return ""
    return said and f"{said} (from {path})"
