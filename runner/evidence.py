"""Builds the input that `x.receipts(...)` stands for."""

from runner import openings
from runner.runs import Run
from schemas.canonical import encode
from schemas.jobs import Evidence
from schemas.plan import Input, Stage


def gather(run: Run, stage: Stage) -> dict[Input, str]:
    """Store the evidence for each of a ready stage's receipts edges, and return the digests."""
    edges = [edge for edge in stage.inputs if edge.receipts]
    return {edge: run.store.put_bytes(encode(_evidence(run, edge.receipts))) for edge in edges}


def _evidence(run: Run, names: tuple[str, ...]) -> Evidence:
    stages = [stage for stage in run.plan.stages if stage.name in names]
    attempts = [each for s in stages for shard in s.jobs for each in run.attempts(s, shard)]
    if not run.frozen:  # failures on the way to a result are no part of a working run
        attempts = [each for each in attempts if each.state == "done"]
    receipts = {str(attempt.receipt): run.receipt(attempt) for attempt in attempts}
    accounts = {}
    if scheduled := [each for each in attempts if receipts[str(each.receipt)].claim.slurm]:
        from runner.slurm.accounts import require

        accounts = require(run, scheduled)
    outputs = {result.output for name in run.stages for result in run.results(name)}
    seals = [
        seal
        for seal in openings.own_seals(run)
        if run.frozen or seal.tree in outputs or seal.digest in run.plan.sealed_pins
    ]
    return Evidence(
        mode=run.mode,
        plans=run.plans,
        receipts=receipts,
        accounts=accounts,
        seals={seal.label: seal.digest for seal in seals},
        openings=tuple(openings.openings_of(run.store, seals).values()),
    )
