"""Ends things: attempts whose process has died, and frozen experiments that can go no further."""

from collections.abc import Iterable
from typing import Literal

from runner import openings, outcomes, precedents, processes
from runner.runs import Attempt, Run, frozen_run, read_binding, read_plan
from runner.slurm import records
from runner.units import now
from schemas.canonical import decode, digest_of, encode
from schemas.jobs import Closing, Comparison, Receipt

Verdict = Literal["PASS", "FAIL", "NO VERDICT", "DONE"]


def reap(
    run: Run,
    attempts: Iterable[Attempt] | None = None,
    *,
    ask_slurm: bool = True,
    patience: float = 0,
) -> None:
    """Record as lost each unfinished attempt, or each of these, whose holder is provably dead.

    Without `attempts` it also stores Slurm's accounts, waiting up to `patience` seconds for them.
    """
    if run.frozen and read_binding(run).store != run.store.id:
        return  # a mirror's claims only look dead
    running = run.unfinished() if attempts is None else [a for a in attempts if not a.outcome]
    if slurm := ask_slurm and records.folder(run).is_dir():
        from runner.slurm import accounts

        accounts.reap(run, running, patience)
    for attempt in running:
        if receipt := _death(run, attempt):
            outcomes.finish(run, attempt.name, receipt, None)
    if slurm and attempts is None:
        accounts.settle(run, patience)


def checks(run: Run) -> tuple[Comparison, ...]:
    """The gate's checks; none until it is done."""
    done = run.results(run.gate.name) if run.gate else []
    return run.receipt(done[0]).findings.checks if done else ()


def verdict(run: Run) -> Verdict | None:
    """The result as it stands; None while it is open. Once the gate has spoken, that holds."""
    if found := checks(run):
        return "PASS" if all(check.passed for check in found) else "FAIL"
    if read(run) and run.gate:
        return "NO VERDICT"
    if not run.held and all(run.results(name) for name in run.stages):
        return "DONE"
    return "NO VERDICT" if read(run) or any(run.spent(*job) for job in run.jobs()) else None


def disclosures(run: Run) -> list[str]:
    """What must be said wherever the verdict is."""
    said = {
        "frozen": [],
        "working": ["a working run: the plan is not frozen"],
        "rehearsal": ["a rehearsal: the plan is not frozen"],
    }[run.mode]
    for digest in run.plans[1:]:
        if amendment := read_plan(run.store, digest).amendment:
            said.append(f"amended: {amendment.reason}")
    if run.plan.has_seals and run.plan.isolation == "none":
        said.append('isolation="none": jobs were not confined')
    found = openings.openings_of(run.store, openings.own_seals(run))
    said += openings.disclosed(found.values(), run.prefix)
    said += precedents.disclosed(run)
    return list(dict.fromkeys(said))


def read(run: Run) -> tuple[str, Closing] | None:
    """The closing record and its digest, if the experiment has ended."""
    record = run.store.ledger.get(f"{run.prefix}/closing") if run.frozen else None
    if record is None:
        return None
    what = f"the closing of {run.plan.name}"
    return record.digest, decode(run.store.objects.read(record.digest), Closing, what)


def close_if_over(run: Run, *, patient: bool = False) -> None:
    """Close a frozen experiment that is finished, or that a spent job has cut short.

    If `patient`, it stays open while any job could still start.
    """
    if not run.frozen or read(run):
        return
    spent = unfinished = False
    for stage, shard in run.jobs():
        state = run.state(stage, shard)
        if run.spent(stage, shard):
            spent = True
        elif state == "running" or (patient and state != "done" and run.ready(stage)):
            return
        elif state != "done":
            unfinished = True
    if spent or not unfinished:
        close(run)


def close(run: Run, *notes: str) -> None:
    """Write the closing record, unless there is one."""
    store = run.store
    run = frozen_run(store, run.plan.name, run.file) or run  # it may have been amended meanwhile
    if read_binding(run).store != store.id:
        return
    if records.folder(run).is_dir():
        from runner.slurm import accounts

        accounts.settle(run, accounts.LAG, last_chance=True)
    seals = openings.own_seals(run)
    names = [*store.ledger.names(run.prefix), *openings.openings_of(store, seals)]
    names += [f"seals/{digest_of(seal)}" for seal in seals]
    gate = run.results(run.gate.name) if run.gate else []
    closing = Closing(
        experiment=run.plan.name,
        store=store.id,
        time=now(),
        verdict=verdict(run) or "NO VERDICT",
        plans=run.plans,
        records={name: digest_of(store.ledger.get(name)) for name in names},
        gate=gate[0].receipt if gate else None,
        disclosures=(*disclosures(run), *notes),
    )
    store.ledger.create(f"{run.prefix}/closing", store.put_bytes(encode(closing)))


def _death(run: Run, attempt: Attempt) -> Receipt | None:
    plan, claim = run.claim(attempt)
    if processes.alive(claim.process) is not False or run.attempt(attempt.name) != attempt:
        return None
    reason = f"process {claim.process.pid} on {claim.process.host} died before it wrote an outcome"
    return outcomes.lost(run, plan, claim, reason)
