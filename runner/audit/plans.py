"""Checks the frozen plan's own rules, and each amendment against the plan before it."""

from collections.abc import Iterator

from cas.errors import UNREADABLE
from runner import changes
from runner.amendments import forbidden_changes
from runner.audit.dossier import Dossier
from schemas.plan import Plan
from schemas.text import within


def check(dossier: Dossier) -> Iterator[str]:
    frozen = dossier.plans[0]
    if frozen.name != dossier.name or frozen.amendment:
        yield f"the first plan is not a freeze of {dossier.name}"
    yield from _graph(frozen)
    if faults := list(_snapshots(dossier)):
        yield from faults
        return
    for index in range(1, len(dossier.plans)):
        try:
            yield from (f"amendment {index} {fault}" for fault in _amendment(dossier, index))
        except UNREADABLE as error:  # the rehash judges whether that is a fault
            dossier.unchecked.append(f"the patch of amendment {index}: {error}")
    if dossier.closing.store != dossier.bindings[-1].store:
        yield "the experiment was closed in another store than its plan was bound to"
    dossier.checked.append(f"the plan, and {len(dossier.plans) - 1} amendment(s)")


def _graph(plan: Plan) -> Iterator[str]:
    labels = plan.seal_labels
    lookers: dict[str, str] = {}
    earlier: set[str] = set()
    for stage in plan.stages:
        what = f"the plan's stage {stage.name}"
        if stage.name in earlier or not earlier.issuperset(stage.needs):
            yield f"{what} is there twice, or needs a stage that does not come before it"
        earlier.add(stage.name)
        if stage.expect and len(stage.expect) != len(stage.jobs):
            yield f"{what} does not expect one output for each job"
        if (stage.opens or stage.kind == "gate") and (stage.shards or stage.attempts != 1):
            yield f"{what} must be one job with one attempt"
        for edge in stage.inputs:
            seal = next((label for label in labels if within(edge.label, label)), "")
            if bool(seal) != bool(edge.opening):
                yield f"{what} must open {edge.label} if, and only if, it is sealed"
            elif edge.opening == "look" and lookers.setdefault(seal, stage.name) != stage.name:
                yield f"{what} takes a second look at {seal}"
    if sum(stage.kind == "gate" for stage in plan.stages) > 1:
        yield "the plan has more than one gate"


def _snapshots(dossier: Dossier) -> Iterator[str]:
    """A job reads its code without an opening, and a patch prints it."""
    trees = dossier.contents.trees
    sealed = {d for pin in dossier.plans[0].sealed_pins for d in dossier.contents.files(pin)}
    for code, name in {s.code: s.name for plan in dossier.plans for s in plan.stages}.items():
        if code not in trees:
            yield f"stage {name} has no readable snapshot of its code"
            continue
        for entry in (each for each in trees[code].entries if each.sha256 in sealed):
            yield f"{entry.path} in the code of {name} is sealed data, and no opening records that"


def _amendment(dossier: Dossier, index: int) -> Iterator[str]:
    store, (old, new) = dossier.store, dossier.plans[index - 1 : index + 1]
    parent = dossier.closing.plans[index - 1]
    if not old.amendable:
        yield "changes a plan that forbids amendment"
    if not new.amendment or new.amendment.parent != parent or not new.amendment.reason.strip():
        yield "does not name the plan before it, and a reason"
        return
    if forbidden := list(forbidden_changes(store, old, new)):
        yield f"changes what no amendment may: {'; '.join(forbidden)}"
        return
    pairs = list(zip(old.stages, new.stages, strict=True))
    listed = [f"{a.name}: {change}" for a, b in pairs for change in changes.between(store, a, b)]
    left, entered = (binding.store for binding in dossier.bindings[index - 1 : index + 1])
    if left != entered:
        listed.append(f"store: {left} -> {entered}")
    if new.amendment.changes != tuple(listed):
        yield f"misstates its diff; it really changes {'; '.join(listed) or 'nothing'}"
        return
    patch = "".join(dict.fromkeys(part for pair in pairs for part in changes.patch(store, *pair)))
    if new.amendment.patch != patch:
        yield "misstates its diff: its patch is not the difference between the code snapshots"
