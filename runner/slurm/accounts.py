"""Asks the scheduler what became of claims: proof of death, and accounting."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from runner import outcomes, processes
from runner.runs import Attempt, Run
from runner.slurm import records, scheduler
from runner.slurm.scheduler import Entry, SlurmError, Usage
from schemas.errors import Refused
from schemas.jobs import Account, Claim, SlurmJob
from schemas.plan import Stage

LAG = 60  # seconds for accounting to catch up with the controller


@dataclass(frozen=True)
class Fate:
    dead: bool
    account: Account | None  # None while accounting lags behind


def fates(claims: Mapping[str, Claim], patience: float = 0) -> dict[str, Fate]:
    """By attempt, for those of these claims that were made on this cluster. Raises SlurmError."""
    cluster = scheduler.settings()["ClusterName"]
    jobs = {name: c.slurm for name, c in claims.items() if c.slurm and c.slurm.cluster == cluster}
    deadline, pause = time.monotonic() + patience, 0.25
    while True:
        queue = {entry.id: entry for entry in scheduler.queue()}
        runs: dict[str, list[Usage]] = {}
        if scheduler.has_accounting():
            with suppress(SlurmError):
                for usage in scheduler.accounting(job.id for job in jobs.values()):
                    runs.setdefault(usage.id, []).append(usage)
        found = {
            name: _fate(
                job, queue.get(job.id), run_at(job, claims[name].time, runs.get(job.id, []))
            )
            for name, job in jobs.items()
        }
        lagging = scheduler.has_accounting() and not all(fate.account for fate in found.values())
        if not lagging or time.monotonic() + pause > deadline:
            return found
        time.sleep(pause)
        pause = min(2 * pause, 4)


def reap(run: Run, attempts: Iterable[Attempt], patience: float = 0) -> None:
    """Record as lost those of these unfinished attempts whose Slurm job is over."""
    claims = {attempt.name: run.claim(attempt) for attempt in attempts}
    doubtful = {n: c for n, (_, c) in claims.items() if c.slurm and not processes.alive(c.process)}
    with suppress(SlurmError):
        for name, fate in fates(doubtful, patience).items() if doubtful else ():
            if fate.dead:
                state = fate.account.state if fate.account else "over"
                reason = f"its Slurm job was {state} before it wrote an outcome"
                receipt = outcomes.lost(run, *claims[name], reason, fate.account)
                outcomes.finish(run, name, receipt, None)


def settle(run: Run, patience: float = 0, *, last_chance: bool = False) -> None:
    """Store the account of each ended attempt whose Slurm job is over.

    At the `last_chance`, before the closing, an allocation that still runs is stored as it stands.
    """
    names = set(run.store.ledger.names(f"{run.prefix}/jobs"))
    ended = [name.removesuffix(".outcome") for name in names if name.endswith(".outcome")]
    attempts = [a for name in ended if f"{name}.account" not in names and (a := run.attempt(name))]
    with suppress(SlurmError):
        _collect(run, attempts, patience, last_chance)


def check_kept(stages: Iterable[Stage]) -> None:
    """Refuse to start Slurm jobs whose accounts one of these stages would wait for in vain."""
    for stage in (stage for stage in stages if any(edge.receipts for edge in stage.inputs)):
        try:
            lack = "" if scheduler.has_accounting() else "this cluster keeps none"
        except SlurmError as error:
            lack = f"that cannot be had here ({error})"
        if lack:
            raise Refused(
                f"stage {stage.name} checks Slurm's accounting, and {lack}; run it where `sacct` "
                "works or, inside an allocation, with `env -u SLURM_JOB_ID cas-run run`"
            )


def require(run: Run, attempts: list[Attempt]) -> dict[str, Account]:
    """By receipt, the account of each of these ended Slurm attempts. Raises SlurmError."""
    found = {each.name: account for each in attempts if (account := records.account(run, each))}
    found |= _collect(run, [each for each in attempts if each.name not in found], LAG)
    for name in (each.name for each in attempts if each.name not in found):
        raise SlurmError(
            f"Slurm's accounting has no record of {name}, and this job is to check it; "
            "give the command again on that cluster, once `sacct` shows the job"
        )
    return {str(each.receipt): found[each.name] for each in attempts}


def _collect(
    run: Run, attempts: list[Attempt], patience: float, last_chance: bool = False
) -> dict[str, Account]:
    """By attempt, the accounts that can be had. Those that are final are stored."""
    claims = {each.name: claim for each in attempts if (claim := run.claim(each)[1]).slurm}
    known = fates(claims, patience) if claims else {}
    found = {}
    for attempt in attempts:
        if (fate := known.get(attempt.name)) and fate.account:
            found[attempt.name] = fate.account
            if fate.dead or last_chance:
                name = f"{attempt.name}.account"
                run.store.ledger.create(name, str(attempt.receipt), detail=fate.account)
    return found


def _fate(job: SlurmJob, entry: Entry | None, usage: Usage | None) -> Fate:
    """The controller decides: accounting may lag, and exit codes say nothing of a time-out."""
    leaving = entry is not None and entry.state == "COMPLETING"  # it may still write its outcome
    if entry:
        dead = entry.ended or (entry.restarts > job.restarts and not leaving)
    else:  # forgotten, unless it is another user's job and the site hides those
        private = "jobs" in scheduler.settings().get("PrivateData", "")
        dead = not private or bool(usage and usage.ended)
    # A job that has made a claim is not pending; accounting that says so lags behind.
    if usage is None or usage.state == "PENDING" or (not usage.ended and (dead or leaving)):
        return Fate(dead, None)
    charged = usage.elapsed * usage.gpus
    account = Account(job, usage.state, usage.exit_code, usage.elapsed, charged, usage.nodes)
    return Fate(dead, account)


def run_at(job: SlurmJob, claimed: str, runs: list[Usage]) -> Usage | None:
    """The run that made a claim. A requeued job has several, and ids come round again."""
    moment = datetime.fromisoformat(claimed).timestamp()

    def distance(usage: Usage) -> float:
        after = moment - usage.start - usage.elapsed if usage.ended else 0
        return max(usage.start - moment, after, 0)

    near = sorted((r for r in runs if distance(r) < records.SKEW), key=lambda each: each.start)
    # Slurm's times are whole seconds, too coarse to tell a first run from a quick second one.
    return min(reversed(near) if job.restarts else near[:1], key=distance, default=None)
