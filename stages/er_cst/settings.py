"""ER-CST's settings. `protocol.toml`, beside this file, holds the protocol's values."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from schemas.canonical import Frozen
from stages.common.departures import Departure, departures_from
from stages.common.inputs import Compute, Pinned, PinnedModel, Shares
from stages.er_cst.records import DEPTHS, MAX_ROWS, SPLITS, VIEWS
from stages.lm.settings import Count, Seed, Weight
from stages.r12.settings import Fit, Trunk

PROTOCOL = Path(__file__).with_name("protocol.toml")

Rows = Annotated[int, Meta(ge=VIEWS * len(DEPTHS), le=MAX_ROWS, multiple_of=VIEWS)]


class Sizes(Frozen, frozen=True):
    train: Rows
    development: Rows
    confirmation: Rows


class Board(Frozen, frozen=True):
    """Generated from `seed`, or pinned as three files."""

    rows: Sizes
    seed: Seed | None = None
    train: Pinned | None = None
    development: Pinned | None = None
    confirmation: Pinned | None = None

    def __post_init__(self) -> None:
        if len({file.digest for file in self.files.values()}) < len(self.files):
            raise ValueError("two splits have the same digest; pin a file of its own for each")
        if len(self.files) != (len(SPLITS) if self.seed is None else 0):
            raise ValueError(
                "give either a seed, or the tables [board.train], [board.development] and "
                "[board.confirmation]"
            )

    @property
    def files(self) -> dict[str, Pinned]:
        return {split: file for split in SPLITS if (file := getattr(self, split))}


class Shape(Frozen, frozen=True):
    width: Annotated[int, Meta(ge=8, le=4096)]
    heads: Annotated[int, Meta(ge=1, le=64)]
    layers: Annotated[int, Meta(ge=3, le=96)]

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide the width {self.width}; change one")


class CompilerFit(Fit, frozen=True, kw_only=True):
    epochs: Count
    families: Count  # in one update
    consistency: Weight


class Fits(Frozen, frozen=True):
    compiler: CompilerFit
    motor: Fit
    reader: Fit


class Thresholds(Shares, frozen=True):
    overall: Decimal
    renderer: Decimal
    depth: Decimal
    field: Decimal
    pointer: Decimal
    advantage: Decimal
    negative_packet: Decimal
    negative_state: Decimal


class Jobs(Frozen, frozen=True):
    board: Compute
    fit: Compute


class Settings(Frozen, frozen=True):
    name: str
    model: PinnedModel
    trunk: Trunk
    board: Board
    compiler: Shape
    fit: Fits
    thresholds: Thresholds
    compute: Jobs

    def __post_init__(self) -> None:
        fit, rows = self.fit.compiler, self.board.rows.train
        needed = fit.epochs * -(-rows // (VIEWS * fit.families))
        if fit.updates != needed:
            raise ValueError(
                f"fit.compiler.updates is {fit.updates}, but {fit.epochs} epochs of {rows} rows at "
                f"{fit.families} families an update take {needed}; make them agree"
            )

    def departures(self) -> list[Departure]:
        """Every setting that is not the protocol's, and the private parts that have stand-ins."""
        changed = departures_from(PROTOCOL, self)
        changed.append(("compiler", "inherited from the parent", "a stand-in, fitted from scratch"))
        if self.board.seed is not None:
            changed.append(("board", "from the protocol's generator", "from a stand-in generator"))
        if not self.compute.fit.gpus:
            changed.append(("device", "one H100-class GPU", "CPU"))
        return changed
