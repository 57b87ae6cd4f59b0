"""Works out the checks, the verdict and the disclosures again."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from importlib.metadata import entry_points

from cas.errors import Cold, Missing
from runner import precedents
from runner.audit.dossier import Attempt, Dossier, clearly_before, moment
from runner.checks import Check
from runner.openings import disclosed
from schemas.canonical import encode, sha256
from schemas.errors import Invalid
from schemas.jobs import Comparison

_ASSESSORS = "cas_run.assessors"
_ABANDONED = "abandoned: "


def check(dossier: Dossier) -> Iterator[str]:
    closing = dossier.closing
    gates = [stage.name for stage in dossier.plan.stages if stage.kind == "gate"]
    gate = next((dossier.results[name][0] for name in gates if name in dossier.results), None)
    if closing.gate != (gate.digest if gate else None):
        yield "the closing does not name the gate's receipt"
    if gate:
        stored = gate.receipt.findings.checks if gate.receipt else ()
        try:
            checks = [Check.of(each) for each in stored]
        except (Invalid, ValueError) as error:
            yield f"the gate has a check that cannot be computed: {error}"
            return
        yield from _checks(dossier, gate, stored, checks)
        verdict = "PASS" if checks and all(each.passed for each in checks) else "FAIL"
    elif not gates and dossier.results.keys() == dossier.stages.keys():
        verdict = "DONE"
    else:
        verdict = "NO VERDICT"
    if dossier.results.keys() != dossier.stages.keys() and not _cut_short(dossier):
        yield "the experiment was closed early, with attempts left and no reason given"
    if closing.verdict != verdict:
        yield f"the closing says {closing.verdict}, but the records give {verdict}"
    yield from _omissions(dossier)
    yield from _disclosures(dossier)
    dossier.checked.append("the verdict and its disclosures")


def _checks(
    dossier: Dossier, gate: Attempt, stored: tuple[Comparison, ...], checks: list[Check]
) -> Iterator[str]:
    if not checks:
        yield "the gate has no checks"
    for again, said in zip(checks, stored, strict=True):
        if again.passed != said.passed:
            yield f"check {said.name} is stored as {said.passed}, but {again!r}"
    file = dossier.contents.trees[gate.output].file("checks.json")
    if not file or file.sha256 != sha256(encode(stored)):
        yield "the checks in the gate's receipt are not those in its output"
    dossier.checked.append(f"{len(checks):,} check(s), from their stored sides")
    if dossier.plan.assessor:
        yield from _recount(dossier, dossier.plan.assessor, checks)


def _recount(dossier: Dossier, name: str, checks: list[Check]) -> Iterator[str]:
    def read(stage: str, path: str) -> bytes:
        [attempt] = dossier.results[stage]
        entry = dossier.contents.trees[attempt.output].file(path)
        if entry is None:
            raise Invalid(f"the output of {stage} has no file {path}")
        return dossier.contents.read(entry.sha256)

    what = f"the recount by the assessor {name}"
    point = next(iter(entry_points(group=_ASSESSORS, name=name)), None)
    if point is None:
        dossier.unchecked.append(f"{what}: it is not installed")
        return
    try:
        recounted = _sides(point.load()(dossier.plan, read))
    except (Missing, Cold, ImportError) as error:  # the rehash judges whether it may be absent
        dossier.unchecked.append(f"{what}: {error}")
        return
    except Exception as error:  # evidence may be malformed in any way
        yield f"{what} failed: {type(error).__name__}: {error}"
        return
    stored = _sides(checks)
    for key in stored | recounted:
        if stored.get(key) != recounted.get(key):
            said, found = (" ".join(map(str, s.get(key, ["absent"]))) for s in (stored, recounted))
            yield f"check {key[1]} is stored as {said}, but {what} gives {found}"
    dossier.checked.append(what)


def _sides(checks: Iterable[Check]) -> dict[tuple[str, str], tuple[Fraction, str, Fraction]]:
    return {(each.group, each.name): (each.left, each.relation, each.right) for each in checks}


def _cut_short(dossier: Dossier) -> bool:
    return any(each.startswith(_ABANDONED) for each in dossier.closing.disclosures) or any(
        len(attempts) == dossier.stages[name].attempts and attempts[-1].status in ("failed", "lost")
        for (name, _), attempts in dossier.jobs.items()
    )


def _omissions(dossier: Dossier) -> Iterator[str]:
    """A locked mirror keeps what its owner regrets, so a false closing can only be silent on it."""
    ends = (each.receipt.finished for each in dossier.attempts.values() if each.receipt)
    closed = max([dossier.closing.time, *ends], key=moment)
    for name, time in dossier.later_times.items():
        if clearly_before(time, closed):
            yield f"record {name} is older than the closing, which leaves it out"


def _disclosures(dossier: Dossier) -> Iterator[str]:
    plan, stated = dossier.plan, dossier.closing.disclosures
    due = [f"amended: {each.amendment.reason}" for each in dossier.plans if each.amendment]
    if plan.has_seals and plan.isolation == "none":
        due.append('isolation="none": jobs were not confined')
    due += disclosed(dossier.openings.values(), dossier.prefix)
    yield from (f"the closing does not disclose: {each}" for each in due if each not in stated)
    # A seal can be broken between the listing of the records and the writing of the closing.
    founded = {*due, *disclosed(dossier.later_openings, dossier.prefix)}
    for each in stated:
        if each not in founded and not each.startswith((_ABANDONED, precedents.REMARK)):
            yield f"no record supports the closing's remark: {each}"
