"""Checks that all declared data was sealed, and that it was opened as the plan says."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from cas.errors import UNREADABLE
from runner import inputs
from runner.audit.dossier import Attempt, Dossier, clearly_before
from runner.openings import describe, keepers
from runner.runs import frozen_run, prefix, read_binding
from schemas.canonical import digest_of
from schemas.errors import Damaged
from schemas.jobs import Closing, Receipt
from schemas.plan import Input, Stage
from schemas.seals import Opening, Seal
from schemas.store import Tree
from schemas.text import within

Looks = dict[str, dict[str, Opening]]  # by sealed digest, then by record name
Dates = Callable[[Seal], str | None]  # when a seal was made, if its experiment's records say


def check(dossier: Dossier) -> Iterator[str]:
    if faults := [*_records(dossier), *_coverage(dossier)]:
        yield from faults
        return
    ours = {
        name: opening
        for name, opening in dossier.openings.items()
        if opening.claim.startswith(f"{dossier.prefix}/")
        or (opening.kind, opening.experiment) == ("job", dossier.name)
    }
    names = {(opening.digest, opening.kind, opening.claim): name for name, opening in ours.items()}
    looks: Looks = {}
    since = _dates(dossier)
    for name, opening in dossier.openings.items():
        if opening.kind != "custodian":
            looks.setdefault(opening.digest, {})[name] = opening
    for stage, edge, seal in _openable(dossier):
        claim = f"{dossier.prefix}/jobs/{stage.name}.0.1.claim"
        look = edge.opening == "look"
        if found := names.get((seal.digest, "job" if look else "custodian", claim)):
            ours.pop(found, None)
            if look:
                yield from _repetition(dossier, looks, seal, found)
            yield from _holdout(dossier, since, seal, edge, dossier.openings[found])
        elif claim in dossier.records:  # the reverse is no fault: the opening is written first
            yield f"stage {stage.name} read {seal.label}, and no opening records that"
    for name in ours:
        yield f"record {name} is an opening that the plan does not allow, or not at that point"
    yield from _amended_after_look(dossier, since, looks)
    if dossier.seals:
        dossier.checked.append(f"{len(dossier.seals)} seal(s), {len(dossier.openings)} opening(s)")


def _records(dossier: Dossier) -> Iterator[str]:
    for name, seal in dossier.seals.items():
        if (name, dossier.name, True) != (f"seals/{digest_of(seal)}", seal.experiment, seal.frozen):
            yield f"record {name} is not a seal of this experiment under its own name"
    for name, opening in dossier.openings.items():
        stem, _, index = name.rpartition(".")
        if stem != f"openings/{opening.digest}" or not index.isdecimal():
            yield f"record {name} holds the opening of another seal"
        elif int(index) and f"{stem}.{int(index) - 1}" not in dossier.openings:
            yield f"record {name} follows an opening that the closing leaves out"


def _coverage(dossier: Dossier) -> Iterator[str]:
    """Work out each seal again from the plan and the trees."""
    found = {(seal.tree, seal.path, seal.digest, seal.files) for seal in dossier.seals.values()}
    for pin in dossier.plan.sealed_pins:
        if (None, "", pin, dossier.contents.files(pin)) not in found:
            yield f"pin {pin[:12]} was not sealed in full"
    for attempt in dossier.attempts.values():
        stage, log = dossier.stages[attempt.claim.stage], attempt.receipt and attempt.receipt.log
        if stage.opens and log and (None, "", log, (log,)) not in found:
            yield f"the log of {attempt.label} was not sealed"
        for path in _sealed_paths(dossier, stage, attempt):
            entries = inputs.below(dossier.contents.trees[attempt.output].entries, path)
            lone = len(entries) == 1 and not entries[0].path
            digest = entries[0].sha256 if lone else digest_of(Tree(entries))
            files = inputs.digests(entries, but=() if path else _given(dossier, attempt))
            if (attempt.output, path, digest, files) not in found:
                yield f"{path or 'the output'} of {attempt.label} was not sealed in full"


def _given(dossier: Dossier, attempt: Attempt) -> Iterator[str]:
    code = dossier.stages[attempt.claim.stage].code
    for digest in (code, *(read.digest for read in attempt.claim.inputs)):
        yield from dossier.contents.files(digest)


def _sealed_paths(dossier: Dossier, stage: Stage, attempt: Attempt) -> tuple[str, ...]:
    if attempt.status == "done":
        return stage.seal
    left = dossier.contents.trees.get(attempt.output)
    return ("",) if left and left.entries and (stage.seal or stage.opens) else ()


def _openable(dossier: Dossier) -> Iterator[tuple[Stage, Input, Seal]]:
    """What each stage may open: nothing until all its other inputs are final."""
    for stage in dossier.plan.stages:
        ready = all(name in dossier.results for name in stage.needs)
        for edge in (edge for edge in stage.inputs if edge.opening and ready):
            seals = dossier.seals.values()
            if edge.stage:
                paths = [p for p in dossier.stages[edge.stage].seal if within(edge.path, p)]
                outputs = {attempt.output for attempt in dossier.results[edge.stage]}
                yield from (
                    (stage, edge, s) for s in seals if s.tree in outputs and s.path in paths
                )
            else:
                yield from (
                    (stage, edge, s) for s in seals if (s.digest, s.tree) == (edge.pin, None)
                )


def _looks_at(dossier: Dossier, looks: Looks, seal: Seal) -> Iterator[tuple[str, Opening]]:
    """The looks at any of a seal's bytes, under whichever seal."""
    for digest in sorted({other.digest for other in dossier.sharing(seal)}):
        yield from looks.get(digest, {}).items()


def _repetition(dossier: Dossier, looks: Looks, seal: Seal, name: str) -> Iterator[str]:
    look = dossier.openings[name]
    for other_name, other in _looks_at(dossier, looks, seal):
        if other.digest == look.digest:
            earlier = int(other_name.rpartition(".")[2]) < int(name.rpartition(".")[2])
        else:
            earlier = clearly_before(other.time, look.time)
        if earlier and not look.reason and (other.kind, other.experiment) != ("job", dossier.name):
            yield f"{seal.label} had been opened by {describe(other)}; the look gives no reason"


def _holdout(
    dossier: Dossier, since: Dates, seal: Seal, edge: Input, look: Opening
) -> Iterator[str]:
    others = [s for s in dossier.sharing(seal) if s.frozen and s.experiment != dossier.name]
    released = None
    if edge.passed and not dossier.store.objects.has(edge.passed):
        dossier.unchecked.append(f"the PASS {edge.passed} that released {seal.label}: not here")
        return
    if edge.passed:
        try:
            passed = dossier.contents.load(edge.passed, Closing, f"the PASS for {seal.label}")
            yield from _release(dossier, seal, others, edge.passed, passed)
        except Damaged as error:
            yield str(error)
            return
        released = passed.experiment
    absent = sorted({other.experiment for other in others if not since(other)} - {released})
    known = [
        other
        for other in dossier.sharing(seal)
        if (made := since(other)) and (other == seal or clearly_before(made, look.time))
    ]
    unreleased = keepers(dossier.store, seal, edge, known) - {released}
    # The first to seal the bytes decides, and that may be an experiment which is not here.
    for name in absent if unreleased or edge.opening == "look" else ():
        dossier.unchecked.append(f"whether {name}, which is not here, held out {seal.label}")
    for keeper in sorted(unreleased):
        if absent:
            dossier.unchecked.append(f"whether {seal.label} needed the PASS of {keeper}")
        else:
            yield f"{seal.label} was a holdout of {keeper}, whose PASS is not named"


def _release(
    dossier: Dossier, seal: Seal, others: list[Seal], digest: str, passed: Closing
) -> Iterator[str]:
    """Anyone can store an object that says PASS; the ledger says how that experiment ended."""
    name = passed.experiment
    theirs = (f"seals/{digest_of(other)}" for other in others if other.experiment == name)
    if passed.verdict != "PASS" or passed.records.keys().isdisjoint(theirs):
        yield f"the closing named for {seal.label} is no PASS of an experiment that sealed it"
    elif not (closed := dossier.store.ledger.get(f"{prefix(name, frozen=True)}/closing")):
        dossier.unchecked.append(f"the PASS that released {seal.label}: audit {digest} of {name}")
    elif closed.digest != digest:
        yield f"the PASS named for {seal.label} is not the closing that {name} has on record"


def _amended_after_look(dossier: Dossier, since: Dates, looks: Looks) -> Iterator[str]:
    """A job's own look names its plan, but anyone else's has only a time."""
    bound = dossier.bindings[-1].time
    for seal in dossier.seals.values() if len(dossier.plans) > 1 else ():
        for _, look in _looks_at(dossier, looks, seal):
            made = since(seal)
            if made and clearly_before(made, bound) and clearly_before(look.time, bound):
                yield f"the plan was amended after {seal.label} was opened by {describe(look)}"


def _dates(dossier: Dossier) -> Dates:
    """Pins are sealed at the freeze, and outputs and logs as their job ends."""

    def table(pins: tuple[str, ...], frozen: str, ends: list[Receipt]) -> dict[str | None, str]:
        left = {d: each.finished for each in ends for d in (each.output, each.log)}
        return left | dict.fromkeys(pins, frozen)

    @cache
    def of(name: str) -> dict[str | None, str]:
        if name == dossier.name:
            ends = [each.receipt for each in dossier.attempts.values() if each.receipt]
            return table(dossier.plan.sealed_pins, dossier.bindings[0].time, ends)
        with suppress(*UNREADABLE):
            if run := frozen_run(dossier.store, name):
                jobs = (job for job in run.jobs() if job[0].seal or job[0].opens)
                ends = [run.receipt(a) for job in jobs for a in run.attempts(*job) if a.receipt]
                return table(run.plan.sealed_pins, read_binding(run, 0).time, ends)
        return {}

    return lambda seal: of(seal.experiment).get(seal.tree or seal.digest) if seal.frozen else None
