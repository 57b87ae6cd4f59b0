"""Draws the tables and charts that stages offer, the charts as SVG."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, zip_longest

from runner.report.markup import Content, Html, first, number, shortened, table, tag
from schemas.exhibits import Bar, Bars, Curve, Exhibit, Table

_MOST_ROWS = 200
_MOST_COLUMNS = 50
_MOST_GROUPS = 24
_COLOURS = 8  # as many as style.css has, and so the most series
_BUCKETS = 300  # a longer curve keeps the lowest and highest value of each
_HEIGHT, _TOP, _BOTTOM, _LEFT = 290, 36, 250, 56
_LETTER = 7  # pixels, on average
_SLANTED_LETTER = 4.6  # across and down
_LONGEST_LABEL = 28
_NARROW, _WIDE = 480, 1000
_NARROW_TABLE = 420  # pixels that a card which shares its row has at least


@dataclass(frozen=True)
class _Axis:
    """Round ticks that take in all the values, spread from `start` to `end` on the page."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        low, high = _tamed(min(values)), _tamed(max(values))
        if high - low <= max(abs(low) * 1e-5, 1e-300):
            low, high = low - abs(low) / 10, high + (abs(high) / 10 if abs(high) > 1e-290 else 1)
        unit = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(unit * each for each in (1, 2, 5, 10, 20) if (high - low) / (unit * each) <= 6)
        steps = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([index * step for index in steps], start, end)

    def __call__(self, value: float) -> float:
        share = (_tamed(value) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + share * (self.end - self.start)


def figures(offered: Sequence[tuple[Exhibit, str]]) -> Iterator[Html]:
    """Each exhibit comes with the name of its job. Charts come first; small ones share rows."""
    ordered = sorted(offered, key=lambda each: (isinstance(each[0], Table), not _is_small(each[0])))
    for small, run in groupby(ordered, key=lambda each: _is_small(each[0])):
        found = list(run)
        paired = len(found) // 2 * 2 if small else 0
        yield from (figure(*each, wide=index >= paired) for index, each in enumerate(found))


def figure(exhibit: Exhibit, source: str, *, wide: bool = False) -> Html:
    width = _WIDE if wide else _NARROW
    if isinstance(exhibit, Table):
        body = _table(exhibit)
    else:
        body = _curve(exhibit, width) if isinstance(exhibit, Curve) else _bars(exhibit, width)
    caption = tag("figcaption", tag("h3", exhibit.title), tag("span.source", source))
    return tag("figure.card.wide" if wide else "figure.card", caption, body)


def _is_small(exhibit: Exhibit) -> bool:
    if isinstance(exhibit, Table):
        lines = (" ".join(map(str, row)) for row in (exhibit.columns, *exhibit.rows))
        short = len(exhibit.rows) <= 12 and max(map(len, lines)) < 100
        return short and _least_width(exhibit) <= _NARROW_TABLE
    if isinstance(exhibit, Curve):
        return True
    return len(exhibit.bars) <= 12 and _fit({bar.group for bar in exhibit.bars}, _NARROW)


def _least_width(exhibit: Table) -> int:
    """With every cell wrapped at its spaces. A narrower card would cut digits off."""
    columns = zip_longest(exhibit.columns, *exhibit.rows, fillvalue="")
    texts = (" ".join(c if isinstance(c, str) else number(c) for c in cells) for cells in columns)
    return sum(9 * max(map(len, text.split()), default=0) + 20 for text in texts)


def _fit(labels: Collection[str], width: int) -> bool:
    """Whether they can stand side by side below their bars."""
    return max(map(len, labels), default=0) * _LETTER * len(labels) <= width - _LEFT - 8


def _table(exhibit: Table) -> Content:
    rows, more_rows = first(exhibit.rows, _MOST_ROWS, "rows")
    columns, more_columns = first(exhibit.columns, _MOST_COLUMNS, "columns")
    cells = (
        [tag("td.words", c) if isinstance(c, str) else tag("td.number", number(c)) for c in row]
        for row in (row[:_MOST_COLUMNS] for row in rows)
    )
    numbers = [i for row in rows[:1] for i, cell in enumerate(row) if not isinstance(cell, str)]
    return table(columns, cells, numbers), more_rows, more_columns


def _curve(curve: Curve, width: int) -> Content:
    values = curve.values
    if not values:
        return tag("p.note", "No values.")
    x = _Axis.over([0, max(len(values), 4)], _LEFT, width - 20)
    y = _Axis.over(values, _BOTTOM, _TOP)
    size = math.ceil(len(values) / _BUCKETS)
    buckets = (range(len(values))[start : start + size] for start in range(0, len(values), size))
    extremes = (pick(bucket, key=values.__getitem__) for bucket in buckets for pick in (min, max))
    kept = sorted({0, len(values) - 1, *extremes})
    marks = [
        tag("polyline.curve", points=" ".join(f"{x(i + 1):.1f},{y(values[i]):.1f}" for i in kept)),
        tag("circle.series0", cx=x(len(values)), cy=y(values[-1]), r=3.5),
        *(tag("text.middle", number(tick), x=x(tick), y=_BOTTOM + 18) for tick in x.ticks),
        tag("text.middle", shortened(curve.x, 60), x=(x.start + x.end) / 2, y=_BOTTOM + 36),
    ]
    summary = f"From {values[0]:.4g} to {values[-1]:.4g} in {len(values):,} steps."
    return _plot(curve, y, width, marks), tag("p.note", summary)


def _bars(chart: Bars, width: int) -> Content:
    groups, more_groups = first([*{bar.group: 0 for bar in chart.bars}], _MOST_GROUPS, "groups")
    series, more_series = first([*{bar.series: 0 for bar in chart.bars}], _COLOURS, "series")
    bars = [bar for bar in chart.bars if bar.group in groups and bar.series in series]
    if not bars:
        return tag("p.note", "No values.")
    ends = [0.0, *chain.from_iterable((bar.value, *(bar.interval or ())) for bar in bars)]
    y = _Axis.over(ends, _BOTTOM, _TOP)
    band = (width - _LEFT - 8) / len(groups)
    step = min(band * 0.8 / len(series), 56.0)
    marks: list[Content] = []
    slanted = not _fit(groups, width)
    for index, group in enumerate(groups):
        middle = _LEFT + band * (index + 0.5)
        marks.append(_label(group, middle, slanted=slanted))
        for bar in (bar for bar in bars if bar.group == group):
            place = series.index(bar.series)
            x = middle + step * (place - (len(series) - 1) / 2)
            marks.append(tag(f"g.bar.series{place}", _bar(bar, x, step, y)))
    marks.append(tag("line.zero", x1=_LEFT, x2=width - 8, y1=y(0), y2=y(0)))
    keys = (tag("span", tag(f"i.series{i}"), name) for i, name in enumerate(series) if name)
    note = tag("p.note", chart.note) if chart.note else None
    depth = _SLANTED_LETTER * min(max(map(len, groups)), _LONGEST_LABEL) * slanted
    plot = _plot(chart, y, width, marks, max(_HEIGHT, _BOTTOM + 24 + round(depth)))
    return tag("div.legend", keys), plot, note, more_groups, more_series


def _label(group: str, x: float, *, slanted: bool) -> Html:
    if not slanted:
        return tag("text.middle.strong", group, x=x, y=_BOTTOM + 26)
    text = shortened(group, min(_LONGEST_LABEL, int(x / _SLANTED_LETTER))), tag("title", group)
    return tag("text.end", text, transform=f"translate({x + 4:.1f} {_BOTTOM + 16})rotate(-45)")


def _bar(bar: Bar, x: float, step: float, y: _Axis) -> Iterator[Html]:
    span = " ({:.4g} to {:.4g})".format(*bar.interval) if bar.interval else ""
    yield tag("title", f"{bar.group}, {bar.series}: {number(bar.value)}{span}")
    top, bottom = sorted((y(bar.value), y(0)))
    yield tag("rect", x=x - step * 0.44, y=top, width=step * 0.88, height=bottom - top, rx=2)
    if bar.interval:
        low, high, cap = y(bar.interval[0]), y(bar.interval[1]), min(4, step / 4)
        caps = "".join(f"M{x - cap:.1f} {end:.1f}h{2 * cap:.1f}" for end in (low, high))
        yield tag("path.interval", d=f"M{x:.1f} {low:.1f}V{high:.1f}{caps}")
        top, bottom = min(top, low, high), max(bottom, low, high)
    label = f"{bar.value:,.0f}" if 100 <= abs(bar.value) < 1e6 else f"{bar.value:.3g}"
    if len(label) * (_LETTER - 1) <= step:
        yield tag("text.middle.value", label, x=x, y=top - 5 if bar.value >= 0 else bottom + 12)


def _plot(chart: Curve | Bars, y: _Axis, width: int, marks: Content, height: int = _HEIGHT) -> Html:
    grid = (
        (
            tag("line.grid", x1=_LEFT, x2=width - 8, y1=y(tick), y2=y(tick)),
            tag("text.end", number(tick), x=_LEFT - 8, y=y(tick) + 4),
        )
        for tick in y.ticks
    )
    unit = tag("text", shortened(chart.y, width // _LETTER), x=0, y=11)
    box = f"0 0 {width} {height}"
    drawing = tag("svg.plot", grid, unit, marks, viewBox=box, role="img", aria_label=chart.title)
    return tag("div.scroll", drawing)


def _tamed(value: float) -> float:
    """Small enough that a difference of two stays finite."""
    return max(-1e300, min(1e300, value))
