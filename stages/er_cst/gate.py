"""The pilot's metrics and gate vector, and the gate: that vector, and the assessor's agreement."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from runner import Bar, Bars, Check, Job, Table, stage
from schemas.canonical import sha256
from schemas.exhibits import Exhibit
from schemas.jobs import Comparison
from stages.common.rows import load_record, load_rows, write_record
from stages.er_cst import records as r
from stages.er_cst.records import (
    IGNORED,
    MOTOR_TABLE,
    PACKET,
    POINTERS,
    READER_TABLE,
    Fields,
    Target,
)
from stages.er_cst.score import accesses, custody_of
from stages.er_cst.settings import Thresholds
from stages.r12.certificate import CERTIFICATE, Certificate, under_ceiling

OVERALL = ("packet", "state", "answer", "joint")


@stage
def pilot(job: Job, receipts: Path, made: dict[str, Path], *, thresholds: Thresholds) -> None:
    """`made` has the outputs of board, certificate, checkpoint and score."""
    targets = load_rows(made["score"] / r.TARGETS, Target)
    predictions = {arm: load_rows(made["score"] / f"{arm}.jsonl", Fields) for arm in r.ARMS}
    metrics, custody = measure(targets, predictions), custody_of(receipts)
    checks = [*_science(metrics, thresholds), *_integrity(made, custody)]
    write_record(job.out / r.CUSTODY, custody)
    write_record(job.out / r.METRICS, metrics)
    write_record(job.out / r.CHECKS, [check.stored() for check in checks])
    for exhibit in exhibits(metrics):
        job.show(exhibit)


@stage
def gate(job: Job, pilot: Path, assessment: Path) -> list[Check]:
    sides = (pilot, assessment)
    vectors = [load_record(side / r.CHECKS, list[Comparison]) for side in sides]
    compared: dict[str, list[dict[str, object]]] = {
        "metrics": [dict(load_record(side / r.METRICS, r.Metrics)) for side in sides],
        "checks": [{f"{c.group}: {c.name}": c for c in vector} for vector in vectors],
    }
    checks = list(map(Check.of, vectors[0]))
    for name, (ours, theirs) in compared.items():
        differing = sum(ours.get(key) != theirs.get(key) for key in ours | theirs)
        checks.append(Check(f"{name} that differ", differing, "==", 0, group="independent_match"))
    return checks


def _science(metrics: r.Metrics, thresholds: Thresholds) -> Iterator[Check]:
    def rate(name: str, arm: str = r.TREATMENT) -> Fraction:
        return Fraction(*metrics[f"{arm}: {name}"])

    floors: dict[str, tuple[list[str], Decimal]] = {
        "overall": ([*OVERALL], thresholds.overall),
        "renderers": (parts_of(metrics, "renderer"), thresholds.renderer),
        "depths": (parts_of(metrics, "depth"), thresholds.depth),
        "fields": ([*PACKET], thresholds.field),
        "pointers": ([*POINTERS], thresholds.pointer),
    }
    for group, (names, least) in floors.items():
        yield from (Check(name, rate(name), ">=", least, group=group) for name in names)
    controls = (r.DERANGED, r.ABLATED)
    for arm in controls:
        for name in ("packet", "joint"):
            ahead = rate(name) - rate(name, arm)
            yield Check(f"{name} over {arm}", ahead, ">=", thresholds.advantage, group="advantage")
    ceilings = {"packet": thresholds.negative_packet, "state": thresholds.negative_state}
    for arm in controls:
        for name, most in ceilings.items():
            yield Check(f"{name} of {arm}", rate(name, arm), "<=", most, group="negative_arms")


def _integrity(made: dict[str, Path], custody: r.Custody) -> Iterator[Check]:
    census = load_record(made["board"] / r.CENSUS, r.Census)
    certificate = load_record(made["certificate"] / CERTIFICATE, Certificate)
    binding = load_record(made["checkpoint"] / r.BINDING, r.Binding)
    scored = load_record(made["score"] / r.SCORED, r.Scored)

    tables = {"motor": (scored.motors, MOTOR_TABLE), "reader": (scored.readers, READER_TABLE)}
    for arm in r.ARMS:
        for name, (found, wanted) in tables.items():
            cells = [x == y for x, y in zip(sum(found[arm], ()), sum(wanted, ()), strict=True)]
            yield Check(f"{name} cells of {arm}", sum(cells), "==", len(cells), group="tables")
    for arm in r.ARMS:
        changed = len({certificate.parent, binding.arms[arm].parent, scored.parent}) - 1
        yield Check(f"other parent digests in {arm}", changed, "==", 0, group="parent")
    yield under_ceiling(certificate.parameters, r.CEILING, "parameters")

    hashes = [
        (scored.weights, binding.weights),
        (scored.development, custody.seals[f"board/{r.DEVELOPMENT}"]),
        (census.files["confirmation"], custody.seals[f"board/{r.CONFIRMATION}"]),
        (sha256((made["score"] / r.TARGETS).read_bytes()), census.targets),
        *((fitted.train, census.files["train"]) for fitted in binding.arms.values()),
    ]
    development, confirmation = accesses(custody, census)
    counts = {
        "artifact hashes that differ": (sum(found != wanted for found, wanted in hashes), 0),
        "distinct starts and budgets": (len({each.budget for each in binding.arms.values()}), 1),
        "accesses before the checkpoint": (sum(accesses(binding.custody, census)), 0),
        "development accesses": (development, 1),
        "confirmation accesses": (confirmation, 0),
    }
    for name, (count, needed) in counts.items():
        yield Check(name, count, "==", needed, group="custody")


def measure(targets: Sequence[Target], predictions: Mapping[str, Sequence[Fields]]) -> r.Metrics:
    """Every field, the packet and the joint overall; the joint by depth and by renderer too."""
    marks: dict[str, list[bool]] = {}
    for arm, rows in predictions.items():
        for target, found in zip(targets, rows, strict=True):
            for name, right in _mark(target, found).items():
                marks.setdefault(f"{arm}: {name}", []).append(right)
    return {name: (sum(each), len(each)) for name, each in sorted(marks.items())}


def _mark(target: Target, found: Fields) -> dict[str, bool]:
    right = {
        name: all(x in (IGNORED, y) for x, y in zip(wanted, found[name], strict=True))
        for name, wanted in target.fields.items()
    }
    right["packet"] = all(right[name] for name in PACKET)
    joint = right["packet"] and right["state"] and right["answer"]
    depth = target.fields["halts"].index(1)
    parts = ("joint", f"joint, depth {depth}", f"joint, renderer {target.renderer}")
    return right | dict.fromkeys(parts, joint)


def parts_of(metrics: r.Metrics, kind: str) -> list[str]:
    """The measures of the joint by "depth" or by "renderer"."""
    start = f"{r.ARMS[0]}: "
    return [
        name.removeprefix(start) for name in metrics if name.startswith(f"{start}joint, {kind} ")
    ]


def exhibits(metrics: r.Metrics) -> Iterator[Exhibit]:
    def counts(arm: str, name: str) -> str:
        return "{}/{}".format(*metrics[f"{arm}: {name}"])

    def chart(title: str, names: Sequence[str]) -> Bars:
        bars = []
        for name in names:
            for arm in r.ARMS:
                right, rows = metrics[f"{arm}: {name}"]
                bars.append(Bar(name.removeprefix("joint, "), arm, 100 * right / rows))
        return Bars(title, "% of rows exact", tuple(bars))

    rows = tuple((arm, *(counts(arm, name) for name in OVERALL)) for arm in r.ARMS)
    yield Table("Exact on development, by arm", ("arm", *OVERALL), rows, headline=True)
    yield chart("Packet fields", PACKET)
    yield chart("Joint, by depth", parts_of(metrics, "depth"))
    yield chart("Joint, by unseen renderer composition", parts_of(metrics, "renderer"))
    rows = tuple((name, *(counts(arm, name) for arm in r.ARMS)) for name in PACKET + POINTERS)
    yield Table("Fields and pointers exact", ("field", *r.ARMS), rows)
