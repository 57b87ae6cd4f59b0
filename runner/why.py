"""Says why a job would run, or be refused."""

from itertools import zip_longest
from typing import Literal

import msgspec

from runner import changes, inputs, openings, preflight
from runner.runs import Attempt, Run, essence, read_plan
from schemas.errors import Refused
from schemas.plan import Stage


class Answer(msgspec.Struct):
    job: str
    state: Literal["done", "would run", "would be refused"]
    reasons: list[str]


def explain(run: Run, stage: Stage, shards: list[int]) -> list[Answer]:
    obstacle = _obstacle(run, stage) if not run.results(stage.name) else None
    return [_answer(run, stage, shard, obstacle) for shard in shards]


def _answer(run: Run, stage: Stage, shard: int, obstacle: str | None) -> Answer:
    name, attempts = stage.job_name(shard), run.attempts(stage, shard)
    if attempts and attempts[-1].state == "done":
        unchanged = "code, parameters, inputs and environment are unchanged"
        return Answer(name, "done", ["a frozen job runs once" if run.frozen else unchanged])
    if attempts and attempts[-1].receipt:
        reasons = [
            f"attempt {len(attempts)} {attempts[-1].state}: {run.receipt(attempts[-1]).reason}"
        ]
    elif earlier := run.latest(stage, shard):
        reasons = _differences(run, stage, earlier)
    else:
        reasons = ["it has never run"]
    try:
        preflight.next_attempt(run, stage, shard)
    except preflight.Early as early:
        reasons.append(str(early))
    except Refused as refusal:
        obstacle = str(refusal)
    return (
        Answer(name, "would be refused", [obstacle])
        if obstacle
        else Answer(name, "would run", reasons)
    )


def _obstacle(run: Run, stage: Stage) -> str | None:
    """What preflight would find against any job of the stage."""
    try:
        preflight.check_ahead(run, [(stage, 0)])
        if stage.opens and stage.name not in run.held and run.ready(stage):
            opened = msgspec.structs.replace(
                stage, inputs=tuple(e for e in stage.inputs if e.opening)
            )
            claim = run.attempt_name(stage, 0, len(run.attempts(stage, 0)) + 1)
            openings.check(run, inputs.views(run, opened, {}), f"{claim}.claim")
    except Refused as refusal:
        return str(refusal)
    return None


def _differences(run: Run, stage: Stage, earlier: Attempt) -> list[str]:
    """How the job differs from its last attempt."""
    plan, claim = run.claim(earlier)
    old = next(each for each in read_plan(run.store, plan).stages if each.name == stage.name)
    found = changes.between(run.store, essence(old), essence(stage))
    for argument in dict.fromkeys(edge.argument for edge in stage.inputs):
        edges = [edge for edge in stage.inputs if edge.argument == argument]
        before = [(r.digest, r.path) for r in claim.inputs if r.argument == argument]
        after = [(r.digest, r.path) for edge in edges for r in inputs.reads(run, edge)]
        if after and before != after:
            pairs = zip_longest(before, after, fillvalue=("absent", ""))
            a, b = (
                "/".join(filter(None, (d[:12], p)))
                for d, p in next(p for p in pairs if p[0] != p[1])
            )
            found.append(f"input {argument}: {a} -> {b}")
    return found
