"""What a submitted script does on its node. It prints only what went wrong before a claim."""

import os
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from pathlib import Path

from cas import Store
from runner import closing, local
from runner.runs import Run, frozen_run, plan_digests, read_plan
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
    plans = plan_digests(store, plan.name, frozen=True)
    if digest not in plans:
        raise Invalid(f"experiment {plan.name} is not frozen in {store.root}; submit it again")
    return Run(store, plan, plans[: plans.index(digest) + 1], "frozen", file, again, submitted=True)


def work(run: Run, stage: Stage, shard: int) -> bool:
    """Whether the job is done, after the attempts that it declares. A FAIL gate is done."""
    if run.frozen and (latest := frozen_run(run.store, run.plan.name, run.file)):
        run = replace(latest, again=run.again, submitted=True)
        allocated, stage = stage.resources, run.stages[stage.name]
        if stage.resources != allocated:  # too little time or memory would cost it the attempt
            raise Refused(
                f"{stage.job_name(shard)} was refused: it was submitted with other resources "
                "than the amended plan gives it"
            )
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
