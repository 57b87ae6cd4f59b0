"""The settings. `protocol.toml`, beside this file, holds the protocol's values."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from schemas.canonical import Frozen
from stages.common.departures import Departure
from stages.common.inputs import Compute, Pinned, Shares
from stages.lm.settings import Count, Dtype, Seed
from stages.r12.settings import Common, Fit, Jobs
from stages.terminal_state.records import Run, Shape

PROTOCOL = Path(__file__).with_name("protocol.toml")

MAX_PRESENTED = 20_000_000  # rows in one fit

Batch = Annotated[int, Meta(ge=1, le=4096)]
Seeds = Annotated[tuple[Seed, ...], Meta(min_length=1, max_length=8)]


class Geometry(Frozen, frozen=True):
    width: Annotated[int, Meta(ge=2, le=8192)]
    layers: Annotated[int, Meta(ge=1, le=64)]
    heads: Count
    rank: Annotated[int, Meta(ge=1, le=1024)]  # of each relation

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and a multiple of heads; change it")


class Generated(Frozen, frozen=True):
    seed: Seed
    sets: Annotated[int, Meta(ge=2, le=30_000)]  # for training
    edits: Annotated[int, Meta(ge=1, le=16)]  # the most in one COMMAND


class Board(Generated, frozen=True):
    reader_sets: Count
    pinned: Pinned | None = None

    @property
    def generated(self) -> Generated | None:
        return None if self.pinned else Generated(self.seed, self.sets, self.edits)


class Learner(Frozen, frozen=True):
    batch: Batch
    geometry: Geometry
    fit: Fit

    def __post_init__(self) -> None:
        if self.batch * self.fit.updates > MAX_PRESENTED:
            raise ValueError(f"batch times fit.updates exceeds {MAX_PRESENTED:,}; lower one")


class Reader(Learner, frozen=True):
    seed: Seed


class Compiler(Learner, frozen=True):
    architecture_seeds: Seeds
    data_seeds: Seeds
    stream_position: Annotated[int, Meta(ge=0, le=1_000_000)]  # training rows to skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.runs)) < len(self.runs):
            raise ValueError("a list of seeds has one twice; make its seeds distinct")

    @property
    def runs(self) -> list[Run]:
        """The first is that of the protocol's first gate."""
        return [Run(one, other) for one in self.architecture_seeds for other in self.data_seeds]


class Evaluation(Frozen, frozen=True):
    batch: Batch
    batches: Count

    def __post_init__(self) -> None:
        if (rows := self.batch * self.batches) % 4 or rows > 8192:
            raise ValueError(f"batch times batches is {rows}; make it a multiple of 4, up to 8,192")

    @property
    def sets(self) -> int:
        """Of each ordering."""
        return self.batch * self.batches // 4


class Replication(Frozen, frozen=True):
    dtype: Dtype


class Thresholds(Shares, frozen=True):
    precursor: Decimal
    factual_kept: Decimal


class WithReplica(Jobs, frozen=True):
    replica: Compute


class Settings(Common, frozen=True):
    packet: Shape
    board: Board
    reader: Reader
    compiler: Compiler
    evaluation: Evaluation
    replication: Replication
    thresholds: Thresholds
    compute: WithReplica

    def departures(self) -> list[Departure]:
        reader = "WORLD reader", "Shohin's own", "fitted here, a stand-in"
        return self.departures_with(PROTOCOL, reader, pinned=bool(self.board.pinned))
