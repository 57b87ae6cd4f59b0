"""Marks each arm's predictions, and shows the counts."""

from collections.abc import Iterator, Mapping, Sequence

from runner import Bar, Bars, Table
from schemas.exhibits import Exhibit
from stages.er_cst.records import ARMS, Metrics
from stages.er_cst.task import IGNORED, PACKET, POINTERS, Fields, Target

OVERALL = ("packet", "state", "answer", "joint")


def measure(targets: Sequence[Target], predictions: Mapping[str, Sequence[Fields]]) -> Metrics:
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


def parts_of(metrics: Metrics, kind: str) -> list[str]:
    """The measures of the joint by "depth" or by "renderer"."""
    start = f"{ARMS[0]}: "
    return [
        name.removeprefix(start) for name in metrics if name.startswith(f"{start}joint, {kind} ")
    ]


def exhibits(metrics: Metrics) -> Iterator[Exhibit]:
    def counts(arm: str, name: str) -> str:
        return "{}/{}".format(*metrics[f"{arm}: {name}"])

    def chart(title: str, names: Sequence[str]) -> Bars:
        bars = []
        for name in names:
            for arm in ARMS:
                right, rows = metrics[f"{arm}: {name}"]
                bars.append(Bar(name.removeprefix("joint, "), arm, 100 * right / rows))
        return Bars(title, "% of rows exact", tuple(bars))

    rows = tuple((arm, *(counts(arm, name) for name in OVERALL)) for arm in ARMS)
    yield Table("Exact on development, by arm", ("arm", *OVERALL), rows, headline=True)
    yield chart("Packet fields", PACKET)
    yield chart("Joint, by depth", parts_of(metrics, "depth"))
    yield chart("Joint, by unseen renderer composition", parts_of(metrics, "renderer"))
    rows = tuple((name, *(counts(arm, name) for arm in ARMS)) for name in PACKET + POINTERS)
    yield Table("Fields and pointers exact", ("field", *ARMS), rows)
