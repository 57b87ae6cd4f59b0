"""Checks a closed experiment from its store alone, and writes nothing.

The audit reads the ledger for itself, and takes from the runner's records only what it cannot
work out again.
"""

from collections.abc import Iterator

import msgspec

from cas import Store
from runner.audit import jobs, plans, seals, verdict
from runner.audit.contents import Gap
from runner.audit.dossier import Dossier
from runner.openings import describe
from schemas.text import human_bytes

_MOST_LINES = 20


class Audit(msgspec.Struct):
    experiment: str
    closing: str
    anchored: bool  # whether the whole closing digest was given, rather than found in the store
    sound: bool
    verdict: str  # as the closing states it
    disclosures: tuple[str, ...]
    checked: list[str]
    faults: list[str]
    unchecked: list[str]
    withheld: list[Gap]
    evicted: list[Gap]
    cold: list[Gap]
    later: list[str]  # names of records that the closing does not list
    later_looks: list[str]


def audit(store: Store, digest: str, *, anchored: bool) -> Audit:
    """Check the experiment that the closing `digest` describes. Raises if that is unreadable."""
    dossier = Dossier(store, digest)
    contents = dossier.contents
    # Each step relies on those before it, so that one fault is not reported as many.
    for step in (plans.check, jobs.check, seals.check, verdict.check):
        if dossier.faults:
            what = step.__module__.rpartition(".")[2]
            dossier.unchecked.append(f"the {what}: the faults come first")
        else:
            dossier.faults += step(dossier)
    contents.rehash()
    faults = list(dict.fromkeys([*dossier.faults, *contents.faults.values()]))
    return Audit(
        experiment=dossier.name,
        closing=digest,
        anchored=anchored,
        sound=not faults,
        verdict=dossier.closing.verdict,
        disclosures=dossier.closing.disclosures,
        checked=[
            f"{len(dossier.records):,} record(s) against the closing",
            f"{len(contents.sound):,} object(s) by SHA-256, {human_bytes(contents.size)}",
            *dossier.checked,
        ],
        faults=faults,
        unchecked=dossier.unchecked,
        withheld=contents.withheld,
        evicted=contents.evicted,
        cold=contents.cold,
        later=dossier.later,
        later_looks=[describe(o) for o in dossier.later_openings if o.kind != "custodian"],
    )


def lines(found: Audit) -> Iterator[str]:
    gaps = {"Withheld": found.withheld, "Evicted": found.evicted, "In cold storage": found.cold}
    sections = {
        "Checked": found.checked,
        **{
            f"{title}, so not hashed": [f"{gap.digest[:12]}  {gap.what}" for gap in each]
            for title, each in gaps.items()
        },
        "Not checked": found.unchecked,
        "Records made after the closing": found.later,
        "Looks after the closing": found.later_looks,
        "Faults": found.faults,
    }
    for title, items in sections.items():
        if items:
            yield title
            yield from (f"  {' '.join(item.splitlines())}" for item in items[:_MOST_LINES])
            if len(items) > _MOST_LINES:
                yield f"  and {len(items) - _MOST_LINES:,} more; --json lists all"
            yield ""
    yield f"closing digest: {found.closing}"
    if not found.anchored:
        yield "  (the store's own; give the whole published digest to rule out a rewritten record)"
    if not found.sound:
        yield f"audit FAILED with {len(found.faults):,} fault(s); do not rely on the stated verdict"
        return
    yield f"{found.experiment}: {found.verdict}" + "".join(f" ({d})" for d in found.disclosures)
    partly = found.unchecked or any(gaps.values())
    yield "audit passed: the record is sound" + (", as far as it can be checked" if partly else "")
