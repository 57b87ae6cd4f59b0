"""Submits whatever part of a run is neither done nor in the queue."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from filelock import FileLock

from runner import closing, lifecycle, live, preflight
from runner.runs import Run
from runner.slurm import accounts, queued, records, scheduler, scripts
from runner.slurm.queued import Queued
from runner.slurm.scheduler import SlurmError
from runner.slurm.scripts import Script
from runner.slurm.site import Site
from schemas.errors import Error, Refused
from schemas.text import printable

_USUAL_ARRAY = 1001  # Slurm's default MaxArraySize


@dataclass(frozen=True)
class Step:
    """The scripts that a stage lacks, and the Slurm jobs that it has. The last job is one too."""

    name: str
    needs: Sequence[str]
    scripts: Sequence[Script]
    present: Sequence[str]
    pending: Sequence[str]


def preview(run: Run, site: Site, limit: int | None) -> list[Script]:
    """The scripts that `submit` would send, with names in the place of job ids."""
    found: list[Script] = []

    def note(script: Script) -> str:
        found.append(script)
        return f"JOB{len(found)}"

    try:
        most, jobs = scheduler.array_limit(), queued.of(run)
    except SlurmError as error:
        most, jobs = _USUAL_ARRAY, []
        assumed = f"these scripts assume an empty queue and arrays of up to {most:,} tasks"
        print(printable(f"{assumed}, since {error}"), file=sys.stderr)
    else:
        accounts.check_kept(stage for stage, _ in run.to_do())
    _chain(_steps(run, site, limit, most, jobs), note, lambda *_: None)
    return found


def submit(run: Run, site: Site, limit: int | None) -> dict[str, Script]:
    """Returns what was added, by job id. If it breaks off, calling it again finishes the work."""
    added: dict[str, Script] = {}

    def send(script: Script) -> str:
        try:
            number = scheduler.submit(script.options, script.text)
        except SlurmError as error:
            so_far = f"{len(added)} submission(s) went" if added else "Nothing went"
            raise (Error if added else Refused)(
                f"{script.label} was not submitted: {error}. {so_far} through before it; put that "
                "right and give the same command again, which adds only what is missing"
            ) from None
        added[number] = script
        return number

    def redirect(number: str, dependency: str) -> None:
        with suppress(SlurmError):  # it has just started or ended, and checks its own inputs
            scheduler.call("scontrol", "update", f"JobId={number}", f"Dependency={dependency}")

    most = scheduler.array_limit()  # first: without Slurm, leave nothing behind
    accounts.check_kept(stage for stage, _ in run.to_do())
    with _alone(run):
        records.messages(run, "").touch()
        jobs = queued.of(run)
        closing.reap(run)
        steps = _steps(run, site, limit, most, jobs)
        lifecycle.begin(run)
        queued.withdraw([job for job in jobs if job.plan != run.digest])
        for step in steps:
            if step.name and not step.present:
                records.messages(run, step.name).unlink(missing_ok=True)
        _chain(steps, send, redirect)
    return added


def _steps(run: Run, site: Site, limit: int | None, most: int, jobs: list[Queued]) -> list[Step]:
    """Read the queue before the ledger, so that a job which ends in between is seen in one."""
    left = run.to_do()
    if not left or any(run.spent(*job) for job in left):
        return []
    preflight.check_ahead(run, left, here=False)
    # A job of an earlier plan is withdrawn unless it has started; then only its claim counts.
    jobs = [job for job in jobs if job.plan == run.digest]
    covered = {(job.stage, shard) for job in jobs for shard in job.shards}
    # A queued stage keeps its place in the chain, even if this submission stops short of it.
    concerned = {stage.name for stage, _ in left} | {job.stage for job in jobs}
    missing: dict[str, list[int]] = {name: [] for name in run.stages if name in concerned}
    outside: dict[str, list[str]] = {name: [] for name in missing}
    for stage, shard in left:
        if (stage.name, shard) in covered:
            continue
        attempts = run.attempts(stage, shard)
        if not attempts or attempts[-1].state != "running":
            missing[stage.name].append(shard)
        elif holder := run.claim(attempts[-1])[1].slurm:
            outside[stage.name].append(holder.id)
        else:
            raise Refused(
                f"{stage.job_name(shard)} is running outside Slurm, where no job can wait for it; "
                "give the command again when it has ended"
            )
    steps = []
    for name, shards in missing.items():
        stage = run.stages[name]
        own = [job for job in jobs if job.stage == name]
        present = [*(job.entry.array for job in own), *outside[name]]
        pending = [job.entry.array for job in own if job.pending]
        lacking = scripts.for_stage(run, site, stage, shards, limit, most)
        steps.append(Step(name, stage.needs, lacking, present, pending))
    last = [job.entry.id for job in jobs if not job.stage and job.pending]
    lacking = [] if last else [scripts.for_closing(run, site)]
    return [*steps, Step("", list(missing), lacking, last, last)]


def _chain(
    steps: list[Step], send: Callable[[Script], str], redirect: Callable[[str, str], None]
) -> None:
    """Send each script behind the jobs that it needs, and put those already queued behind them.

    An array from an earlier submission is waited for with `afterany`: one of its tasks may have
    been cancelled and replaced. That is safe, since every job checks its own inputs.
    """
    new: dict[str, list[str]] = {}
    old = {step.name: step.present for step in steps}
    for step in steps:
        fresh = [number for name in step.needs for number in new.get(name, ())]
        earlier = [number for name in step.needs for number in old.get(name, ())]
        strict, lenient = (fresh, earlier) if step.name else ([], fresh + earlier)
        kinds = {"afterok": strict, "afterany": lenient}
        dependency = ",".join(
            ":".join([kind, *dict.fromkeys(numbers)]) for kind, numbers in kinds.items() if numbers
        )
        for number in dict.fromkeys(step.pending) if fresh else ():
            redirect(number, dependency)
        option = [f"--dependency={dependency}"] if dependency else []
        new[step.name] = [send(replace(s, options=s.options + option)) for s in step.scripts]


@contextmanager
def _alone(run: Run) -> Iterator[None]:
    """Keeps two submissions apart. Where locks do not work, the claims still do."""
    live.make_folder(records.folder(run))
    lock = FileLock(records.folder(run) / "lock")
    with suppress(OSError, NotImplementedError):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
