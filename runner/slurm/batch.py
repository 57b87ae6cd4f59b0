"""What a submitted script does on its node. It prints only what went wrong before a claim."""

import os
from contextlib import redirect_stderr, suppress
from pathlib import Path

from cas import Store
from runner import closing, local
from runner.runs import Run, frozen_run, read_plan
from runner.slurm import accounts, queued, records
from runner.slurm.scheduler import SlurmError
from schemas.errors import Invalid, Refused
from schemas.jobs import Mode
from schemas.plan import Stage


def submitted_run(store: Store, file: Path, ticket: str, again: str = "") -> Run:
    """The run that `MODE:PLAN` names, whatever the working files say by now."""
    mode, _, digest = ticket.partition(":")
    plan = read_plan(store, digest)
    if mode != "frozen":
        unfrozen: Mode = "rehearsal" if mode == "rehearsal" else "working"
        return Run(store, plan, (digest,), unfrozen, file, again, submitted=True)
    if not (run := frozen_run(store, plan.name, file)):
        raise Invalid(f"experiment {plan.name} is not frozen in {store.root}; submit it again")
    run.again, run.submitted = again, True
    return run


def work(run: Run, stage: Stage, shard: int) -> bool:
    """Whether the job is done, after the attempts that it declares. A FAIL gate is done."""
    try:
        with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
            local.attempt(run, stage, shard, retry=True)
    except Refused as refusal:
        raise Refused(f"{stage.job_name(shard)} was refused: {refusal}") from None
    if run.spent(stage, shard):  # no verdict can come, so further work would be wasted
        with suppress(SlurmError):
            queued.withdraw([job for job in queued.of(run) if job.stage])
    return run.state(stage, shard) == "done"


def close(run: Run) -> None:
    """The last job: end what Slurm has killed, store the accounts, and close if it is over."""
    closing.reap(run, patience=accounts.LAG)
    closing.close_if_over(run)
    for file in records.folder(run).glob("*.txt"):
        if not file.stat().st_size and run.stages.get(file.stem) and run.results(file.stem):
            file.unlink(missing_ok=True)
