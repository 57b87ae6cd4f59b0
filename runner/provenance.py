"""Receipts as in-toto Statements with SLSA provenance."""

from collections.abc import Iterator, Sequence

from runner import inputs
from runner.runs import Attempt, Run
from schemas.jobs import Read
from schemas.plan import Stage
from schemas.text import within

Json = dict[str, object]


def statements(run: Run, jobs: Sequence[tuple[Stage, int]]) -> Iterator[Json]:
    """One for each of these jobs that is done. What a failed job left is no artifact."""
    for stage, shard in jobs:
        if run.state(stage, shard) == "done":
            yield _statement(run, stage, run.attempts(stage, shard)[-1])


def _statement(run: Run, stage: Stage, attempt: Attempt) -> Json:
    receipt, output = run.receipt(attempt), str(attempt.output)
    claim, job = receipt.claim, stage.job_name(receipt.claim.shard)
    files = [
        _resource(f"{job}/{entry.path}", entry.sha256)
        for entry in inputs.files(run.store, output)
        if not any(within(entry.path, path) for path in stage.seal)
    ]
    made = {"receipt": attempt.receipt, "log": receipt.log}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_resource(job, output), *files],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:cas-run:job:1",
                "externalParameters": {
                    "experiment": receipt.experiment,
                    "mode": claim.mode,
                    "stage": stage.name,
                    "shard": claim.shard,
                    "shards": len(stage.jobs),
                    "target": stage.target,
                    "parameters": stage.parameters,
                },
                "internalParameters": {
                    "environment": stage.environment,
                    "resources": stage.resources,
                    "confined": receipt.confined,
                    "amended": receipt.plan in run.plans[1:],
                },
                "resolvedDependencies": [
                    _resource("plan", receipt.plan),
                    _resource("code", stage.code),
                    *map(_dependency, claim.inputs),
                ],
            },
            "runDetails": {
                "builder": {"id": "urn:cas-run:runner"},
                "metadata": {
                    "invocationId": attempt.name,
                    "startedOn": claim.time.replace("+00:00", "Z"),
                    "finishedOn": receipt.finished.replace("+00:00", "Z"),
                },
                "byproducts": [_resource(name, digest) for name, digest in made.items() if digest],
            },
        },
    }


def _dependency(read: Read) -> Json:
    notes = {key: value for key, value in (("path", read.path), ("receipt", read.receipt)) if value}
    return _resource(f"input/{read.argument}", read.digest) | {"annotations": notes}


def _resource(name: str, digest: str) -> Json:
    return {"name": name, "digest": {"sha256": digest}}
