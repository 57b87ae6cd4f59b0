"""Checks each attempt against the plan, and each receipt against those that it came from."""

from collections.abc import Iterator

from runner.audit.dossier import Attempt, Dossier, clearly_before, moment
from schemas.errors import Damaged
from schemas.jobs import Account, Evidence, Outcome, Read, Receipt
from schemas.plan import Input, Stage


def check(dossier: Dossier) -> Iterator[str]:
    by_stage: dict[str, list[Attempt]] = {}
    strays = False
    for attempts in dossier.jobs.values():
        for position, attempt in enumerate(attempts):
            if fault := _place(dossier, attempt, position):
                strays = True
                yield f"{attempt.label} {fault}"
            by_stage.setdefault(attempt.claim.stage, []).append(attempt)
    if strays:
        return
    for versions in zip(*(plan.stages for plan in dossier.plans), strict=True):
        stage = versions[-1]
        if stage.name in by_stage:
            plans = zip(dossier.closing.plans, versions, strict=True)
            amended = {plan for plan, version in plans if version != stage}
            yield from _stage(dossier, stage, by_stage[stage.name], amended)
    dossier.checked.append(f"{len(dossier.attempts):,} attempt(s), with their inputs and receipts")


def _place(dossier: Dossier, attempt: Attempt, position: int) -> str:
    """Why the plan has no room for this attempt, if it has none."""
    claim, plans = attempt.claim, dossier.closing.plans
    stage = dossier.stages.get(claim.stage)
    if attempt.name != f"{dossier.prefix}/jobs/{claim.stage}.{claim.shard}.{claim.attempt}":
        return "holds the claim of another attempt"
    if claim.mode != "frozen" or attempt.plan not in plans:
        return "ran under no frozen plan of this experiment"
    if stage is None or claim.shard not in stage.jobs:
        return "is no job of the plan"
    if claim.attempt > stage.attempts:
        return f"is beyond the {stage.attempts} that the plan allows"
    if claim.attempt != position + 1:
        return "follows an attempt that is not on record"
    earlier = dossier.jobs[claim.stage, claim.shard][position - 1]
    if position and earlier.status in ("done", "running"):
        return f"follows an attempt that was {earlier.status}"
    return ""


def _stage(
    dossier: Dossier, stage: Stage, attempts: list[Attempt], amended: set[str]
) -> Iterator[str]:
    """`amended` has the plans in which the stage was not yet as it is in the last."""
    if waited := [name for name in stage.needs if name not in dossier.results]:
        yield f"stage {stage.name} was claimed, though {waited[0]} was not done"
        return
    order = {digest: index for index, digest in enumerate(dossier.closing.plans)}
    sources = [attempt for name in stage.needs for attempt in dossier.results[name]]
    earliest = max((order[source.plan] for source in sources), default=0)
    # An input names its maker's receipt, which proves the order whatever the clocks say.
    linked = {name for edge in stage.inputs for name in (edge.stage, *edge.receipts)}
    ends = (s.receipt.finished for s in sources if s.receipt and s.claim.stage not in linked)
    ready = max(ends, key=moment, default="")
    reads = [_reads(dossier, edge) for edge in stage.inputs]
    for attempt in attempts:
        faults = list(_inputs(dossier, stage, attempt, reads))
        if attempt.plan in amended:
            faults.append("was claimed, and its stage was amended afterwards")
        if order[attempt.plan] < earliest:
            faults.append("ran under a plan that had been amended before its inputs were made")
        if stage.looks and attempt.plan != dossier.closing.plans[-1]:
            faults.append("looked at sealed data, and the plan was amended afterwards")
        if clearly_before(attempt.claim.time, ready):
            faults.append("was claimed before the stages that it needs had finished")
        if attempt.receipt:
            faults += _receipt(dossier, stage, attempt, attempt.receipt)
        else:
            dossier.unchecked.append(f"how {attempt.label} ended: it had no outcome at the closing")
        yield from (f"{attempt.label} {fault}" for fault in faults)


def _reads(dossier: Dossier, edge: Input) -> tuple[Read, ...]:
    if edge.stage:
        made = dossier.results[edge.stage]
        return tuple(Read(edge.argument, each.output, edge.path, each.digest) for each in made)
    return (Read(edge.argument, edge.pin or "", edge.path),)


def _inputs(
    dossier: Dossier, stage: Stage, attempt: Attempt, reads: list[tuple[Read, ...]]
) -> Iterator[str]:
    if len(attempt.claim.inputs) != sum(map(len, reads)):
        yield "did not read as many inputs as its stage has"
        return
    start = 0
    for edge, expected in zip(stage.inputs, reads, strict=True):
        got = attempt.claim.inputs[start : start + len(expected)]
        start += len(expected)
        if edge.receipts:
            yield from _evidence(dossier, attempt, edge, got[0].digest)
        elif got != expected:
            yield f"read as {edge.argument} something other than {edge.label}"


def _evidence(dossier: Dossier, attempt: Attempt, edge: Input, digest: str) -> Iterator[str]:
    """What a stage was told of other jobs must be what the ledger says."""
    try:
        told = dossier.contents.load(digest, Evidence, f"its input {edge.argument}")
    except Damaged as error:
        yield f"cannot be checked: {error}"
        return
    stages = [dossier.stages[name] for name in edge.receipts]
    named = [each for s in stages for shard in s.jobs for each in dossier.jobs[s.name, shard]]
    scheduled = {each.digest: each for each in named if each.claim.slurm}
    plans = dossier.closing.plans
    agreement = {
        "plans": (told.mode, told.plans) == ("frozen", plans[: plans.index(attempt.plan) + 1]),
        "receipts": told.receipts == {each.digest: each.receipt for each in named},
        "accounts": told.accounts.keys() == scheduled.keys()
        and all(_fits(scheduled[key], each) for key, each in told.accounts.items()),
        "seals": set(told.seals.items()) <= {(s.label, s.digest) for s in dossier.seals.values()},
        "openings": set(told.openings) <= set(dossier.openings.values()),
    }
    for what in (what for what, agrees in agreement.items() if not agrees):
        yield f"was given other {what} than are on record"


def _fits(attempt: Attempt, told: Account) -> bool:
    """An allocation that several jobs share still runs when one of them is told of it."""
    if told.job != attempt.claim.slurm:
        return False
    return told.state == "RUNNING" or attempt.account in (None, told)


def _receipt(dossier: Dossier, stage: Stage, attempt: Attempt, receipt: Receipt) -> Iterator[str]:
    claim, plan = attempt.claim, dossier.plan
    if (receipt.experiment, receipt.plan, receipt.claim) != (dossier.name, attempt.plan, claim):
        yield "has the receipt of another claim"
    if attempt.outcome != Outcome(receipt.status, receipt.output):
        yield "has an outcome that contradicts its receipt"
    if attempt.account and (
        dossier.records[f"{attempt.name}.account"].digest != attempt.digest
        or attempt.account.job != claim.slurm
    ):
        yield "has the scheduler's account of another job"
    if (
        receipt.output or receipt.status == "done"
    ) and attempt.output not in dossier.contents.trees:
        yield "has no readable output tree"
    if receipt.status != "done":
        return
    if stage.expect and receipt.output != stage.expect[claim.shard]:
        yield "is done, though its output is not the one that the plan expects"
    if plan.has_seals and plan.isolation != "none" and not receipt.confined:
        yield "ran unconfined in a plan with seals"
