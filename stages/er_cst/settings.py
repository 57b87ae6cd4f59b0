"""ER-CST's settings. `protocol.toml`, beside this file, holds the protocol's values."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import astuple

from schemas.canonical import Frozen
from stages.common.departures import Departure
from stages.common.inputs import Pinned, Shares
from stages.er_cst.records import DEPTHS, MAX_ROWS, SPLITS, VIEWS
from stages.lm.settings import Count, Seed, Weight
from stages.r12.settings import Common, Fit

PROTOCOL = Path(__file__).with_name("protocol.toml")

Rows = Annotated[int, Meta(ge=VIEWS * len(DEPTHS), le=MAX_ROWS, multiple_of=VIEWS)]


class Sizes(Frozen, frozen=True):
    train: Rows
    development: Rows
    confirmation: Rows


class Files(Frozen, frozen=True):
    train: Pinned
    development: Pinned
    confirmation: Pinned

    def __post_init__(self) -> None:
        if len({file.digest for file in astuple(self)}) < len(SPLITS):
            raise ValueError("two splits have the same digest; pin a file of its own for each")


class Board(Frozen, frozen=True):
    seed: Seed
    rows: Sizes
    pinned: Files | None = None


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


class Settings(Common, frozen=True):
    board: Board
    compiler: Shape
    fit: Fits
    thresholds: Thresholds

    def __post_init__(self) -> None:
        fit, rows = self.fit.compiler, self.board.rows.train
        needed = fit.epochs * -(-rows // (VIEWS * fit.families))
        if fit.updates != needed:
            raise ValueError(
                f"fit.compiler.updates is {fit.updates}, but {fit.epochs} epochs of {rows} rows at "
                f"{fit.families} families an update take {needed}; make them agree"
            )

    def departures(self) -> list[Departure]:
        compiler = "compiler", "inherited from the parent", "fitted from scratch, a stand-in"
        return self.departures_with(PROTOCOL, compiler, pinned=bool(self.board.pinned))
