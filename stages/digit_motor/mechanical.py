"""The first gate's evidence: how each job ended, and whether every bound hash matches."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from schemas.canonical import decode, encode
from schemas.errors import Damaged
from schemas.jobs import Evidence
from stages.common.receipts import Link, job_links
from stages.digit_motor import records
from stages.digit_motor.records import ARMS, FITTED, Fitted, Result, Summary

STAGES = ("board", "teach", "features", *(f"fit_{arm}" for arm in FITTED), "evaluate")


def read_result(path: Path) -> tuple[Result, bool]:
    """The evaluator's output, empty if it cannot be read, and whether it is canonical."""
    try:
        data = path.read_bytes()
        result = decode(data, Result, path.name)
    except (FileNotFoundError, Damaged):
        return Result(), False
    return result, data == encode(result) + b"\n"


def jobs(evidence: Evidence) -> Iterator[Link]:
    ran = {receipt.claim.stage for receipt in evidence.receipts.values()}
    for stage in STAGES:
        yield Link("compute", stage, "ran", "ran" if stage in ran else "has no receipt")
    yield from job_links(evidence)


def hashes(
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


def gaps(result: Result, board: Summary, prompts: tuple[str, ...]) -> Iterator[Link]:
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
