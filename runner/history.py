"""The experiments of a store: finds one, and lists them all. No experiment file is needed."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from cas import Store
from runner import closing
from runner.runs import Run, frozen_run, plan_digests, prefix, read_binding, read_plan
from runner.status import columns
from schemas.errors import Damaged, Error, Invalid

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{4,64})")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_HEADINGS = ("Experiment", "Began", "Result", "Checks", "Jobs done", "Closing", "Disclosures")


class Summary(msgspec.Struct):
    experiment: str
    mode: str = ""
    began: str = ""
    plan: str | None = None
    verdict: closing.Verdict | None = None
    checks: int = 0
    checks_passed: int = 0
    jobs: int = 0
    jobs_done: int = 0
    closing: str | None = None
    disclosures: Sequence[str] = ()
    error: str = ""  # why its records cannot be read


def names(store: Store, *, frozen: bool) -> list[str]:
    records = (name.split("/") for name in store.ledger.names(prefix("", frozen=frozen)))
    return sorted({parts[1] for parts in records if len(parts) > 2})


def whole_digest(given: str | None) -> str | None:
    found = _DIGEST.fullmatch((given or "").strip().lower())
    return found[1] if found and len(found[1]) == 64 else None


def choose(store: Store, given: str | None) -> str:
    """The name of the experiment that a name or a closing digest stands for, or of the only one."""
    frozen, place = names(store, frozen=True), store.medium.location
    if digest := whole_digest(given):
        named = [name for name in frozen if closing_digest(store, name) == digest]
        if not named:
            raise Damaged(
                f"no experiment in {place} ends in {digest}; see `cas-run audit {digest}`"
            )
        return named[0]
    known = list(dict.fromkeys(frozen + names(store, frozen=False)))
    if given in known:
        return str(given)
    if given is None:
        matches = frozen or known
    else:
        start = _DIGEST.fullmatch(given.strip().lower())
        matches = [n for n in frozen if start and closing_digest(store, n).startswith(start[1])]
    if len(matches) == 1:
        return matches[0]
    if not known:
        raise Invalid(f"the store {place} has no experiment; check --store, or run one first")
    fault = "several experiments" if matches else f"no experiment or closing digest {given}"
    listed = ", ".join((matches or known)[:20])
    raise Invalid(f"the store {place} has {fault}; name one of {listed} (see `cas-run history`)")


def closing_digest(store: Store, name: str) -> str:
    """Empty while the experiment is open."""
    record = store.ledger.get(f"{prefix(name, frozen=True)}/closing")
    return record.digest if record else ""


def load(store: Store, name: str) -> Run:
    """The frozen run of that name; else the working plan that ran last, as rehearsed if it was."""
    if run := frozen_run(store, name):
        return run
    plans = plan_digests(store, name, frozen=False)[-1:]
    if not plans:
        raise Damaged(f"the plan of experiment {name} is gone; restore it from a mirror")
    working = Run(store, read_plan(store, plans[0]), plans, "working")
    rehearsal = Run(store, working.plan, plans, "rehearsal")
    rehearsed = any(rehearsal.attempts(working.stages[stage], 0) for stage in working.held)
    return rehearsal if rehearsed else working


def summary(run: Run) -> Summary:
    checks, closed = closing.checks(run), closing.read(run)
    states = [run.state(stage, shard) for stage in run.plan.stages for shard in stage.jobs]
    return Summary(
        experiment=run.plan.name,
        mode=run.mode,
        began=read_binding(run, 0).time,
        plan=run.digest,
        verdict=closing.verdict(run),
        checks=len(checks),
        checks_passed=sum(check.passed for check in checks),
        jobs=len(states),
        jobs_done=states.count("done"),
        closing=closed[0] if closed else None,
        disclosures=_disclosures(run),
    )


def summaries(store: Store) -> list[Summary]:
    """Oldest first. One that cannot be read hides no other."""
    found = []
    for name in {*names(store, frozen=True), *names(store, frozen=False)}:
        try:
            found.append(summary(load(store, name)))
        except Error as error:
            found.append(Summary(name, error=str(error)))
    return sorted(found, key=lambda each: (each.began, each.experiment))


def text(found: Sequence[Summary]) -> Iterator[str]:
    if not found:
        yield "no experiments yet"
        return
    rows = [_HEADINGS, *(_cells(each, (each.closing or "")[:12]) for each in found)]
    yield from (line.removeprefix("  ") for line in columns(rows))


def markdown(found: Sequence[Summary]) -> Iterator[str]:
    rows = [_HEADINGS, ["---"] * len(_HEADINGS), *(_cells(s, s.closing or "") for s in found)]
    for row in rows:
        yield "| " + " | ".join(_MARKUP.sub(r"\\\g<0>", cell) for cell in row) + " |"


def _disclosures(run: Run) -> list[str]:
    """Those of the closing, then what has happened since."""
    closed = closing.read(run)
    if not closed:
        return closing.disclosures(run)
    stated = closed[1].disclosures
    return [
        *stated,
        *(f"since the closing, {d}" for d in closing.disclosures(run) if d not in stated),
    ]


def _cells(each: Summary, digest: str) -> Sequence[str]:
    cells = (
        each.experiment,
        each.began[:10],
        each.verdict or ("unreadable" if each.error else "open"),
        f"{each.checks_passed}/{each.checks}" if each.checks else "",
        f"{each.jobs_done}/{each.jobs}" if each.jobs else "",
        digest,
        each.error or "; ".join(each.disclosures),
    )
    return [" ".join(cell.split()) for cell in cells]
