"""Decides who may read sealed data, and records each read before it happens."""

from collections.abc import Iterable, Iterator

from cas import Store
from runner import pins
from runner.inputs import View
from runner.runs import Run, frozen_run, read_binding
from runner.units import now
from schemas.canonical import decode
from schemas.errors import Refused
from schemas.jobs import Closing
from schemas.plan import Input, Plan, Stage
from schemas.seals import Opening, Seal
from schemas.text import within


def own_seals(run: Run) -> list[Seal]:
    mine = (run.plan.name, run.frozen)
    return [seal for seal in run.store.seals.all() if (seal.experiment, seal.frozen) == mine]


def sharing(store: Store, seals: Iterable[Seal]) -> list[Seal]:
    """Every seal that covers some of the same bytes as one of these."""
    files = {digest for seal in seals for digest in seal.files}
    return [seal for seal in store.seals.all() if files.intersection(seal.files)]


def openings_of(store: Store, seals: Iterable[Seal]) -> dict[str, Opening]:
    """By record name: every opening of these seals' bytes, under whichever seal."""
    seals = list(seals)
    digests = sorted({seal.digest for seal in (*seals, *sharing(store, seals))})
    return dict(found for digest in digests for found in store.seals.openings(digest))


def check(run: Run, views: Iterable[View], claim: str) -> None:
    """Raise Refused unless the job that will make `claim` may open what its inputs open."""
    for view in views:
        if view.edge.opening:
            _allow(run, view.edge, _seal_of(run, view.edge, view.read.digest), claim)


def check_pins(run: Run, stage: Stage) -> None:
    """The same for a stage's pins alone, which can be judged before the stage is ready."""
    claim = f"{run.attempt_name(stage, 0, 1)}.claim" if run.frozen else "none yet"
    for edge in stage.inputs:
        if edge.pin and edge.opening:
            _allow(run, edge, _seal_of(run, edge, edge.pin), claim)


def check_holdouts(store: Store, plan: Plan) -> None:
    """Refuse to freeze a plan that opens a holdout which it could never be given."""
    for edge in (edge for stage in plan.stages for edge in stage.inputs):
        if edge.pin and edge.opening:
            _refuse_holdout(store, edge, pins.seal_on(store, plan, edge.pin, frozen=True))


def keepers(store: Store, seal: Seal, edge: Input, others: Iterable[Seal]) -> set[str]:
    """The experiments whose PASS this read of `seal` needs.

    Bytes belong to the first frozen plan that sealed them. If that plan declares no look they
    are its holdout, which even a custodian may read only where that plan has one too.
    """
    runs = [(run, s) for s in others if s.frozen and (run := frozen_run(store, s.experiment))]
    found, left = set(), set(seal.files)
    for run, other in sorted(runs, key=lambda pair: read_binding(pair[0], 0).time):
        if other.label in run.plan.seal_labels and left.intersection(other.files):
            left.difference_update(other.files)
            if run.plan.reads_of(other.label).isdisjoint({"look", edge.opening}):
                found.add(other.experiment)
    return found - {seal.experiment}


def record(run: Run, views: Iterable[View], claim: str) -> None:
    """Record the openings. Taking the next index of a digest excludes other experiments."""
    for view in (view for view in views if view.edge.opening):
        seal = _seal_of(run, view.edge, view.read.digest)
        while True:
            earlier = [opening for _, opening in run.store.seals.openings(seal.digest)]
            repeated = _allow(run, view.edge, seal, claim)
            opening = Opening(
                digest=seal.digest,
                kind=("job" if run.frozen else "rehearsal") if _looks(view.edge) else "custodian",
                time=now(),
                experiment=run.plan.name,
                claim=claim,
                reason=run.again if repeated else "",
            )
            if any((each.claim, each.kind) == (claim, opening.kind) for each in earlier):
                break
            if run.store.seals.open(opening, len(earlier)):
                break


def disclosed(found: Iterable[Opening], prefix: str) -> Iterator[str]:
    """What the experiment under `prefix` must disclose. Closings store these very words."""
    for opening in found:
        if opening.kind == "broken":
            yield f"a seal was opened by {describe(opening)}"
        elif opening.reason and opening.kind == "custodian":
            yield f"sealed data was split in another way by {describe(opening)}"
        elif opening.reason and opening.claim.startswith(f"{prefix}/"):
            yield f"looked again at data that had been opened: {opening.reason}"


def describe(opening: Opening) -> str:
    who = {
        "job": f"experiment {opening.experiment}",
        "rehearsal": f"a rehearsal of {opening.experiment}",
        "custodian": f"the custodian of {opening.experiment}",
        "broken": "--break-seal",
    }[opening.kind]
    return f"{who} on {opening.time[:10]}" + (f" ({opening.reason})" if opening.reason else "")


def _looks(edge: Input) -> bool:
    return edge.opening == "look"


def _seal_of(run: Run, edge: Input, digest: str) -> Seal:
    if edge.pin:
        return pins.seal_on(run.store, run.plan, edge.pin, frozen=run.frozen)
    for seal in own_seals(run):
        if seal.tree == digest and within(edge.label, seal.label):
            return seal
    raise Refused(f"the seal on {edge.label} is not in the ledger; restore it from a mirror")


def _allow(run: Run, edge: Input, seal: Seal, claim: str) -> bool:
    """Raise Refused if this read is forbidden; otherwise, whether it repeats a look."""
    frozen = [other for other in sharing(run.store, [seal]) if other.frozen]
    if frozen and run.mode == "rehearsal":
        raise Refused(
            f"{edge.label} is sealed by the frozen experiment {frozen[0].experiment}; "
            "rehearse on stand-in data"
        )
    _refuse_holdout(run.store, edge, seal)
    if not _looks(edge):
        return not edge.passed and _splits_anew(run, edge, frozen)
    looks = [
        opening
        for opening in openings_of(run.store, [seal] if seal.files else []).values()
        if opening.kind != "custodian"
        and opening.claim != claim
        and (opening.kind, opening.experiment) != ("job", run.plan.name)
    ]
    if looks and not run.again:
        raise Refused(
            f"{edge.label} was already opened by {describe(looks[0])}; use fresh data, or give "
            "--again REASON, which is printed beside the verdict"
        )
    return bool(looks)


def _splits_anew(run: Run, edge: Input, frozen: list[Seal]) -> bool:
    """Another split of a frozen plan's data would put what it holds back into the open."""
    ours = [(s.target, s.parameters) for s in run.plan.stages if edge in s.inputs]
    for seal in frozen:
        other = frozen_run(run.store, seal.experiment)
        if other is None or seal.experiment == run.plan.name:
            continue
        theirs = [
            (stage.target, stage.parameters)
            for stage in other.plan.stages
            if any(e.opening == "custodian" and within(e.label, seal.label) for e in stage.inputs)
        ]
        later = run.frozen and read_binding(other, 0).time > read_binding(run, 0).time
        if later or all(work in theirs for work in ours):
            continue
        if not run.again:
            raise Refused(
                f"{edge.label} is sealed by the frozen experiment {seal.experiment}, which does "
                "not split it in this way, so its sealed rows could come out; use its custodian "
                "stage and parameters, or give --again REASON, which goes on both records"
            )
        return True
    return False


def _refuse_holdout(store: Store, edge: Input, seal: Seal) -> None:
    names = keepers(store, seal, edge, sharing(store, [seal]))
    for name in sorted(names):
        closed = store.ledger.get(f"experiments/{name}/closing")
        if closed and closed.digest == edge.passed:
            closing = decode(store.objects.read(closed.digest), Closing, f"closing of {name}")
            if closing.verdict == "PASS":
                continue
        raise Refused(
            f"{edge.label} is a holdout of experiment {name}; only its PASS releases it, "
            'named by closing digest: x.open(..., passed="sha256:...")'
        )
    if edge.passed and not names:
        raise Refused(f"{edge.label} is no frozen experiment's holdout; leave out passed=")
