"""Draws the graph as lanes beside a table that has one row for each stage."""

from collections.abc import Mapping, Sequence

from runner.report.markup import Html, tag
from schemas.plan import Stage

ROW = 32  # pixels, as in style.css
_LANE, _WIDEST = 16, 220


def draw(stages: Sequence[Stage], states: Mapping[str, str]) -> Html:
    parents = _direct_parents(stages)
    last_child = {parent: row for row, found in enumerate(parents) for parent in found}
    lanes: list[int] = []
    busy_until: list[int] = []
    for row, found in enumerate(parents):
        free = [lane for lane, until in enumerate(busy_until) if until <= row]
        inherited = sorted(lanes[parent] for parent in found if lanes[parent] in free)
        lanes.append(next(iter(inherited + free), len(busy_until)))
        busy_until[lanes[row] : lanes[row] + 1] = [last_child.get(row, row)]
    gap = min(_LANE, _WIDEST / len(busy_until))
    points = [(8 + lane * gap, (row + 0.5) * ROW) for row, lane in enumerate(lanes)]
    edges = [_edge(points[p], points[row]) for row, found in enumerate(parents) for p in found]
    nodes = (
        tag(f"circle.{states[stage.name]}", tag("title", _needs(stage)), cx=x, cy=y, r=5)
        for stage, (x, y) in zip(stages, points, strict=True)
    )
    size = {"width": 16 + (len(busy_until) - 1) * gap, "height": len(stages) * ROW}
    return tag("svg.graph", tag("path", d="".join(edges)), nodes, role="img", **size)


def _direct_parents(stages: Sequence[Stage]) -> list[list[int]]:
    """By row, leaving out each edge that a longer path implies."""
    rows = {stage.name: row for row, stage in enumerate(stages)}
    above: list[set[int]] = []
    parents = []
    for stage in stages:
        needs = {rows[name] for name in stage.needs}
        implied = set[int]().union(*(above[row] for row in needs))
        above.append(needs | implied)
        parents.append(sorted(needs - implied))
    return parents


def _edge(start: tuple[float, float], end: tuple[float, float]) -> str:
    """Down the parent's lane, then across within the last row."""
    (x, top), (to, y) = start, end
    half = y - ROW / 2
    return f"M{x:g} {top:g}V{y - ROW:g}C{x:g} {half:g} {to:g} {half:g} {to:g} {y:g}"


def _needs(stage: Stage) -> str:
    return f"{stage.name} needs {', '.join(stage.needs) or 'no other stage'}"
