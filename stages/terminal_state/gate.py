"""The promotion and rejection rules. PASS is the protocol's claim."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from statistics import fmean

from runner import Check, Job, Table, stage
from stages.common.rows import write_record
from stages.r12.certificate import under_ceiling
from stages.terminal_state.marking import Tallies, Tally
from stages.terminal_state.records import CEILING, PAIRS, Run
from stages.terminal_state.score import Summary, load_score
from stages.terminal_state.settings import Thresholds

ORDERINGS = 3  # that a claim needs

BOTH = "promotion: the first run improves strict WORLD and strict COMMAND"
PRECURSOR = "promotion: the first run has a margin-1 precursor, and no factual collapse"
NEITHER = "rejection: it learns terminal labels, but neither factor improves"
ONE = "rejection: only one factor improves"
ORACLE = "rejection: the result depends on the oracle initial state"
FRAGILE = "rejection: the result disappears on another ordering or architecture seed"
CONTRACT = "rejection: a typed constraint or the parameter ceiling is broken"


@stage
def gate(job: Job, score: Path, *, thresholds: Thresholds) -> list[Check]:
    tallies, summary = load_score(score)
    checks, rules = claim(tallies, summary), findings(tallies, summary, thresholds)
    outcome = disposition(checks, rules)
    write_record(job.out / "disposition.json", {"disposition": outcome, "rules": rules})
    rows = tuple((rule, "yes" if holds else "no") for rule, holds in rules.items())
    job.show(Table(f"Disposition: {outcome}", ("rule", "holds"), rows, headline=True))
    return checks


def claim(tallies: Tallies, summary: Summary) -> list[Check]:
    runs = _runs(summary)
    checks = [
        Check(
            f"run {run}",
            tally.strict(factor),
            ">",
            tally.baseline(factor),
            group=f"strict_{factor}",
        )
        for factor in PAIRS
        for run, tally in ((run, tallies["autonomous", run]) for run in runs)
    ]
    seeds, orderings = (len(set(column)) for column in zip(*runs, strict=True))
    return [
        *checks,
        Check("held-out data orderings", orderings, ">=", ORDERINGS, group="breadth"),
        Check("architecture seeds", seeds, ">", 1, group="breadth"),
        *_contracts(tallies, summary),
    ]


def findings(tallies: Tallies, summary: Summary, thresholds: Thresholds) -> dict[str, bool]:
    """Whether each rule holds."""
    runs = _runs(summary)
    first = tallies["autonomous", runs[0]]
    both = {name for name, tally in tallies.items() if len(tally.improved) == len(PAIRS)}
    failed = [run for run in runs if ("autonomous", run) not in both]
    losses = summary.fits["autonomous"][0].losses
    tenth = max(1, len(losses) // 10)
    return {
        BOTH: runs[0] not in failed,
        PRECURSOR: _precursor(first, thresholds),
        NEITHER: not first.improved and fmean(losses[-tenth:]) < fmean(losses[:tenth]),
        ONE: len(first.improved) == 1,
        ORACLE: any(("oracle", run) in both for run in failed),
        FRAGILE: bool(failed) and runs[0] not in failed,
        CONTRACT: not all(check.passed for check in _contracts(tallies, summary)),
    }


def disposition(checks: Sequence[Check], rules: dict[str, bool]) -> str:
    """A precursor outweighs NEITHER and ONE, as it could otherwise never extend anything."""
    if all(check.passed for check in checks):
        return "claim"
    if rules[ORACLE] or rules[FRAGILE] or rules[CONTRACT]:
        return "reject"
    if rules[BOTH] or rules[PRECURSOR]:
        return "extend"
    return "reject" if rules[NEITHER] or rules[ONE] else "not extended, as nothing was learned"


def _runs(summary: Summary) -> list[Run]:
    return [fit.run for fit in summary.fits["autonomous"]]


def _contracts(tallies: Tallies, summary: Summary) -> list[Check]:
    invalid = sum(tally.invalid for tally in tallies.values())
    return [
        Check("packets that break a constraint", invalid, "==", 0, group="contracts"),
        under_ceiling(summary.parts, CEILING, "contracts"),
    ]


def _precursor(tally: Tally, thresholds: Thresholds) -> bool:
    # Noise moves as many pairs the wrong way as the right way, so those are taken off.
    net = min(tally.margin(factor) - tally.margin(factor, -1) for factor in PAIRS)
    clear = net > 0 and net >= Fraction(thresholds.precursor) * tally.pairs
    return clear and tally.factual >= Fraction(thresholds.factual_kept) * tally.factual_unedited
