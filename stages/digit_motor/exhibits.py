"""What the report shows of an evaluation."""

from collections.abc import Iterator, Mapping, Sequence

from runner import Bar, Bars, Table
from schemas.exhibits import Exhibit
from schemas.jobs import Evidence
from stages.common.receipts import Link
from stages.digit_motor import records
from stages.digit_motor.records import ARMS, GATED, Fitted, Rate, Result
from stages.digit_motor.settings import CEILING
from stages.r12.certificate import certificate

_MEANINGS = {
    True: "PASS advances the motor to a confirmation on a new secret board.",
    False: "FAIL rejects this motor as an autonomous actuator, whatever its training fit.",
}


def everything(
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
    yield Table("Routing", columns, tuple(_routing(result, arm) for arm in ARMS))
    trained = tuple(
        (arm, fit.presentations, _text(Rate(fit.training_right, sum(fit.label_counts))))
        for arm, fit in fits.items()
    )
    yield Table("Training fit", ("motor", "presentations", "own labels ranked first"), trained)
    yield certificate(result.parameters, CEILING)
    bound = (
        *((f"training source, {arm}", source) for arm, source in result.training_sources.items()),
        ("evaluator's source", result.source),
        ("amendments", str(len(evidence.plans) - 1)),
        ("jobs with Slurm accounting", f"{len(evidence.accounts)} of {len(evidence.receipts)}"),
    )
    yield Table("Bound execution", ("what", "value"), bound)
    if broken := [(x.subject, x.expected, x.found) for x in links if x.expected != x.found]:
        yield Table("Mechanical faults", ("what", "expected", "found"), tuple(broken))


def _routing(result: Result, arm: str) -> tuple[str | int, ...]:
    plain = result.plain.get(arm, [])
    return arm, *result.pooled(arm, records.FIRINGS), len(plain), sum(r.fired for r in plain)


def _text(rate: Rate | None) -> str:
    return f"{rate.hits}/{rate.of} ({float(rate.share):.1%})" if rate else "missing"
