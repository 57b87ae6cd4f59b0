"""The six gates. Rates are pooled over the regimes by summing numerators and denominators."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from runner import Bar, Bars, Check, Job, Table, read_evidence, stage
from schemas.canonical import decode, encode
from schemas.errors import Damaged
from schemas.exhibits import Exhibit
from schemas.jobs import Evidence
from stages.common.receipts import Link, job_links
from stages.common.rows import load_record, write_rows
from stages.digit_motor import records
from stages.digit_motor.records import ARMS, FITTED, GATED, Fitted, Rate, Result, Summary
from stages.digit_motor.settings import CEILING, Thresholds
from stages.r12.certificate import under_ceiling

STAGES = ("board", "teach", "features", *(f"fit_{arm}" for arm in FITTED), "evaluate")
_MEANINGS = {
    True: "PASS advances the motor to a confirmation on a new secret board.",
    False: "FAIL rejects this motor as an autonomous actuator, whatever its training fit.",
}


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
    result, canonical = _read_result(evaluated / records.RESULT)
    evidence, board = read_evidence(receipts), load_record(summary, Summary)
    base, features = (load_record(made[name], str) for name in ("base", "features"))
    fits = {arm: load_record(made[arm], Fitted) for arm in FITTED}
    links = [
        *_jobs(evidence),
        *_hashes(result, board, base, features, fits),
        *_gaps(result, board, prompts),
    ]
    write_rows(job.out / "links.jsonl", links)
    checks = [
        *_mechanical(result, canonical, links),
        *_gains(result, thresholds),
        *_routing(result),
    ]
    passed = all(check.passed for check in checks)
    for exhibit in _exhibits(passed, result, fits, evidence, links):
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


def _read_result(path: Path) -> tuple[Result, bool]:
    """The evaluator's output, empty if it cannot be read, and whether it is canonical."""
    try:
        data = path.read_bytes()
        result = decode(data, Result, path.name)
    except (FileNotFoundError, Damaged):
        return Result(), False
    return result, data == encode(result) + b"\n"


def _jobs(evidence: Evidence) -> Iterator[Link]:
    ran = {receipt.claim.stage for receipt in evidence.receipts.values()}
    for name in STAGES:
        yield Link("compute", name, "ran", "ran" if name in ran else "has no receipt")
    yield from job_links(evidence)


def _hashes(
    result: Result, board: Summary, base: str, extracted_from: str, fits: Mapping[str, Fitted]
) -> Iterator[Link]:
    """What each stage had in memory, against what the stage that made it recorded."""
    sides = {
        "the evaluator's board": (board.board, result.loaded.get("board")),
        "the evaluator's base": (base, result.loaded.get("base")),
        "the features' base": (base, extracted_from),
    }
    for arm, fit in fits.items():
        sides |= {
            f"the evaluator's {arm} motor": (fit.weights, result.loaded.get(arm)),
            f"{arm}'s training source": (fit.source, result.training_sources.get(arm)),
            f"{arm}'s base": (base, fit.base),
        }
    for subject, (expected, found) in sides.items():
        yield Link("hash", subject, expected, str(found))
    for shared in ("source", "features", "initial", "label_counts", "presentations"):
        treatment, control = (str(getattr(fits[arm], shared)) for arm in FITTED)
        yield Link("hash", f"the two motors' {shared}", treatment, control)


def _gaps(result: Result, board: Summary, prompts: tuple[str, ...]) -> Iterator[Link]:
    """Every arm has every measure over the whole board, and a reply to every listed prompt."""
    problems = {regime: size.problems for regime, size in board.regimes.items()}
    columns = {regime: size.columns for regime, size in board.regimes.items()}
    totals = dict.fromkeys((records.DIGIT, records.STEPS), columns)
    totals |= dict.fromkeys((*records.GATED[1:], records.CYCLE), problems)
    sides: dict[str, tuple[object, object]] = {}
    for arm in ARMS:
        for measure, wanted in totals.items():
            found = {regime: rate.of for regime, rate in result.by_regime(arm, measure).items()}
            sides[f"{arm}, {measure}"] = wanted, found
        for measure in (records.FIRINGS, records.ROUTED):
            sides[f"{arm}, {measure}"] = sorted(problems), sorted(result.by_regime(arm, measure))
        sides[f"{arm}, prompts"] = prompts, [reply.prompt for reply in result.plain.get(arm, ())]
    for subject, pair in sides.items():
        yield Link("coverage", subject, *(encode(side).decode() for side in pair))


def _exhibits(
    passed: bool,
    result: Result,
    fits: Mapping[str, Fitted],
    evidence: Evidence,
    links: Sequence[Link],
) -> Iterator[Exhibit]:
    pooled = tuple((arm, *(_text(result.pooled(arm, m)) for m in GATED)) for arm in ARMS)
    yield Table("Pooled over the regimes", ("arm", *GATED), pooled, headline=True)
    status = (
        (_MEANINGS[passed],),
        ("A PASS only advances. It promotes no architecture and shows no general reasoning.",),
    )
    yield Table("Status: exploratory", ("what the verdict means",), status, headline=True)
    bars = (Bar(m, arm, 100 * float(result.pooled(arm, m).share)) for m in GATED for arm in ARMS)
    yield Bars("Arms by measure", "% right", tuple(bars))

    by_regime = tuple(
        (measure, regime, *(_text(result.by_regime(arm, measure).get(regime)) for arm in ARMS))
        for measure in (records.DIGIT, *records.ROLLED)
        for regime in result.by_regime("base", measure)
    )
    yield Table("By regime", ("measure", "regime", *ARMS), by_regime)
    columns = ("arm", "firings", "sites", "non-DWS prompts", "non-DWS firings")
    yield Table("Routing", columns, tuple(_firings(result, arm) for arm in ARMS))
    trained = tuple(
        (arm, fit.presentations, _text(Rate(fit.training_right, sum(fit.label_counts))))
        for arm, fit in fits.items()
    )
    yield Table("Training fit", ("motor", "presentations", "own labels ranked first"), trained)
    bound = (
        *((f"training source, {arm}", source) for arm, source in result.training_sources.items()),
        ("evaluator's source", result.source),
        ("amendments", str(len(evidence.plans) - 1)),
        ("jobs with Slurm accounting", f"{len(evidence.accounts)} of {len(evidence.receipts)}"),
    )
    yield Table("Bound execution", ("what", "value"), bound)
    if broken := [(x.subject, x.expected, x.found) for x in links if x.expected != x.found]:
        yield Table("Mechanical faults", ("what", "expected", "found"), tuple(broken))


def _firings(result: Result, arm: str) -> tuple[str | int, ...]:
    plain = result.plain.get(arm, [])
    return arm, *result.pooled(arm, records.FIRINGS), len(plain), sum(r.fired for r in plain)


def _text(rate: Rate | None) -> str:
    return f"{rate.hits}/{rate.of} ({float(rate.share):.1%})" if rate else "missing"
