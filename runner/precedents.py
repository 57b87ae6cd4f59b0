"""Finds earlier looks at data that an experiment's own sealed data was split from.

Another seed or split gives other sealed bytes, which no rule on digests can tie to the first look.
"""

from collections.abc import Iterator

from runner import openings
from runner.runs import Run, read_plan
from schemas.plan import Plan

REMARK = "data from the same pins was looked at by "


def disclosed(run: Run) -> Iterator[str]:
    """A remark for each other look in the store that has the same pins behind it."""
    if not (run.frozen and (ours := _origins(run.plan))):
        return
    store = run.store
    same_bytes = openings.openings_of(store, openings.own_seals(run))  # these need --again
    for name, opening in openings.openings_of(store, store.seals.all()).items():
        if name in same_bytes or opening.kind not in ("job", "rehearsal"):
            continue
        claim = store.ledger.get(opening.claim)
        if claim and ours & _origins(read_plan(store, claim.digest)):
            yield REMARK + openings.describe(opening)


def _origins(plan: Plan) -> set[frozenset[str]]:
    """For each look of the plan, the pins that its data is made from, if any."""
    behind: dict[str | None, frozenset[str]] = {None: frozenset()}
    for stage in plan.stages:
        own = frozenset(edge.pin for edge in stage.inputs if edge.pin)
        behind[stage.name] = own.union(*(behind[edge.stage] for edge in stage.inputs))
    looks = (edge for stage in plan.stages for edge in stage.inputs if edge.opening == "look")
    found = {frozenset([edge.pin]) if edge.pin else behind[edge.stage] for edge in looks}
    return found - {frozenset()}
