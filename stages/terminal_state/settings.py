"""The settings. `protocol.toml`, beside this file, holds the protocol's values."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from schemas.canonical import Frozen
from stages.common.departures import Departure, departures
from stages.common.inputs import Compute, Pinned, PinnedModel, Shares
from stages.common.settings import parse_settings
from stages.common.template import SMOLLM2, template_files
from stages.lm.settings import Count, Dtype, Seed
from stages.r12.settings import Fit, Trunk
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


class Board(Frozen, frozen=True):
    reader_sets: Count
    generate: Generated | None = None
    file: Pinned | None = None

    def __post_init__(self) -> None:
        if bool(self.generate) == bool(self.file):
            raise ValueError("keep exactly one of the tables [board.generate] and [board.file]")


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


class Jobs(Frozen, frozen=True):
    trunk: Compute
    fit: Compute
    replica: Compute


class Settings(Frozen, frozen=True):
    name: str
    model: PinnedModel
    trunk: Trunk
    packet: Shape
    board: Board
    reader: Reader
    compiler: Compiler
    evaluation: Evaluation
    replication: Replication
    thresholds: Thresholds
    compute: Jobs

    def departures(self) -> list[Departure]:
        """The protocol's private parts, which no setting can name, and every changed setting."""
        theirs = parse_settings(template_files(PROTOCOL, SMOLLM2)["settings.toml"], Settings, "")
        model = self.model.digest or self.model.manifest
        known = "SmolLM2-135M, a stand-in" if model == theirs.model.digest else model
        board = "pinned" if self.board.file else "generated, a stand-in"
        return [
            ("trunk", "Shohin", known),
            ("board", "the qualification families", board),
            ("WORLD reader", "Shohin's own", "fitted here, a stand-in"),
            *departures(theirs, self, ignore=("name", "model", "source", "fetch", "compute")),
        ]
