"""The six gates. Rates are pooled over the regimes by summing numerators and denominators."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from runner import Check, Job, read_evidence, stage
from stages.common.receipts import Link
from stages.common.rows import load_record, write_rows
from stages.digit_motor import exhibits, mechanical, records
from stages.digit_motor.records import ARMS, FITTED, Fitted, Result, Summary
from stages.digit_motor.settings import CEILING, Thresholds
from stages.r12.certificate import under_ceiling


@stage
def gate(
    job: Job,
    receipts: Path,
    summary: Path,
    made: dict[str, Path],
    evaluated: Path,
    *,
    prompts: tuple[str, ...],
    thresholds: Thresholds,
) -> list[Check]:
    """`made` has the records of the base, the features and each fitted motor."""
    result, canonical = mechanical.read_result(evaluated / records.RESULT)
    evidence, board = read_evidence(receipts), load_record(summary, Summary)
    base, features = (load_record(made[name], str) for name in ("base", "features"))
    fits = {arm: load_record(made[arm], Fitted) for arm in FITTED}
    links = [
        *mechanical.jobs(evidence),
        *mechanical.hashes(result, board, base, features, fits),
        *mechanical.gaps(result, board, prompts),
    ]
    write_rows(job.out / "links.jsonl", links)
    checks = [
        *_mechanical(result, canonical, links),
        *_gains(result, thresholds),
        *_routing(result),
    ]
    passed = all(check.passed for check in checks)
    for exhibit in exhibits.everything(passed, result, fits, evidence, links):
        job.show(exhibit)
    return checks


def _mechanical(result: Result, canonical: bool, links: Sequence[Link]) -> Iterator[Check]:
    broken = [link.kind for link in links if link.expected != link.found]
    texts = {arm: [reply.text for reply in result.plain.get(arm, ())] for arm in ARMS}
    faults = {
        "faults in exit status and accounting": broken.count("compute"),
        "bound hashes that differ": sum(kind in ("runtime", "result", "hash") for kind in broken),
        "gaps in the output": broken.count("coverage"),
        "output files not in canonical JSON": int(not canonical),
        "teacher-forced counts where dead is not base": _unlike_base(result, [records.DIGIT]),
        "firings on non-DWS prompts": sum(r.fired for arm in result.plain.values() for r in arm),
        "non-DWS replies unlike the base's": sum(
            text != own
            for arm in ARMS
            for text, own in zip(texts[arm], texts["base"], strict=False)
        ),
    }
    for name, count in faults.items():
        yield Check(name, count, "==", 0, group="1 mechanical")
    yield under_ceiling(result.parameters, CEILING, "1 mechanical")


def _gains(result: Result, least: Thresholds) -> Iterator[Check]:
    def over(control: str, measure: str, margin: Decimal, group: str) -> Check:
        gain = result.pooled("treatment", measure).share - result.pooled(control, measure).share
        return Check(f"treatment - {control}", gain, ">=", margin, group=group)

    group = "2 held-out actuator"
    top = result.pooled("treatment", records.DIGIT).share
    yield Check("treatment", top, ">=", least.digit, group=group)
    yield over("base", records.DIGIT, least.digit_over_base, group)
    yield over("shuffled", records.DIGIT, least.digit_over_shuffled, group)
    for group, measure, margin in (
        ("3 first transition", records.FIRST, least.first_transition),
        ("4 state loop", records.LOOP, least.state_loop),
        ("5 frozen cycle", records.CYCLE_FIRST, least.cycle_first),
    ):
        yield from (over(control, measure, margin, group) for control in ("base", "shuffled"))


def _routing(result: Result) -> Iterator[Check]:
    group = "6 routing"
    for arm in FITTED:
        fired, sites = result.pooled(arm, records.FIRINGS)
        yield Check(f"{arm} fires at each site", fired, "==", sites, group=group)
        # In the totals alone, a stray firing would cancel a missed site.
        exact, replies = result.pooled(arm, records.ROUTED)
        yield Check(f"{arm}'s misrouted replies", replies - exact, "==", 0, group=group)
    unlike = _unlike_base(result, records.ROLLED)
    yield Check("rollout counts where dead is not base", unlike, "==", 0, group=group)


def _unlike_base(result: Result, measures: Sequence[str]) -> int:
    """Regime by regime, so that a gain in one cannot hide a loss in another."""
    pairs = [(result.by_regime("base", name), result.by_regime("dead", name)) for name in measures]
    return sum(base.get(key) != dead.get(key) for base, dead in pairs for key in base | dead)
