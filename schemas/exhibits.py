"""Tables and charts that a stage offers to the people who read its result."""

from schemas.canonical import Frozen


class Table(Frozen, tag="table"):
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str | int | float, ...], ...]
    headline: bool = False  # printed with the verdict


class Curve(Frozen, tag="curve"):
    """Values at steps 1, 2, 3 and so on."""

    title: str
    x: str
    y: str
    values: tuple[float, ...]


class Bar(Frozen):
    group: str
    series: str
    value: float
    interval: tuple[float, float] | None = None


class Bars(Frozen, tag="bars"):
    title: str
    y: str
    bars: tuple[Bar, ...]
    note: str = ""  # how the intervals were made


Exhibit = Table | Curve | Bars
