"""The digit motor's settings. `protocol.toml`, beside this file, holds the protocol's values."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from schemas.canonical import Frozen
from stages.common.departures import Departure, departures_from
from stages.common.inputs import Compute, Pinned, PinnedModel, Shares
from stages.digit_motor.grammar import ASK, columns_left
from stages.lm.settings import Seed
from stages.r12.settings import Fit, Trunk

PROTOCOL = Path(__file__).with_name("protocol.toml")
CEILING = 150_000_000

# A cycle is two transitions that start after the first column.
MIN_WIDTH, MAX_WIDTH = 3, 18
MAX_PROBLEMS = 200_000  # of one regime, for each purpose
MAX_REGIMES = 32

Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.-]{1,40}\Z")]
Problems = Annotated[int, Meta(ge=0, le=MAX_PROBLEMS)]
Operand = Annotated[int, Meta(ge=0)]
Prompt = Annotated[str, Meta(pattern=r"\S", max_length=1000)]
Batch = Annotated[int, Meta(ge=1, le=65_536)]


class Regime(Frozen, frozen=True):
    """Problems of `width` columns, with both operands from `low` to `high`."""

    name: Name
    width: Annotated[int, Meta(ge=MIN_WIDTH, le=MAX_WIDTH)]
    low: Operand
    high: Operand
    teach: Problems
    fit: Problems
    score: Problems

    def __post_init__(self) -> None:
        if not self.low <= self.high < 10**self.width:
            raise ValueError(
                f"operands from {self.low} to {self.high} do not fit {self.width} columns; "
                f"keep low <= high <= {10**self.width - 1}"
            )


class Board(Frozen, frozen=True):
    seed: Seed
    regimes: Annotated[tuple[Regime, ...], Meta(min_length=1, max_length=MAX_REGIMES)]
    pinned: Pinned | None = None

    def __post_init__(self) -> None:
        if len({regime.name for regime in self.regimes}) < len(self.regimes):
            raise ValueError("two regimes have one name; give each its own")
        for purpose in ("teach", "fit") if self.pinned else ("teach", "fit", "score"):
            if not any(getattr(regime, purpose) for regime in self.regimes):
                raise ValueError(f"every regime has {purpose} = 0; give one of them some problems")


class Teaching(Fit, frozen=True, kw_only=True):
    batch: Batch
    seed: Seed
    rivals: Annotated[int, Meta(ge=0)]  # tokens outside the grammar in each softmax; 0 is all


class MotorFit(Fit, frozen=True, kw_only=True):
    hidden: Annotated[int, Meta(ge=1, le=65_536)]
    batch: Batch
    seed: Seed


class Evaluation(Frozen, frozen=True):
    batch: Batch
    slack: Annotated[int, Meta(ge=0, le=64)]
    prompts: Annotated[tuple[Prompt, ...], Meta(min_length=1, max_length=1000)]
    new_tokens: Annotated[int, Meta(ge=1, le=512)]

    def __post_init__(self) -> None:
        for prompt in self.prompts:
            if columns_left(prompt.partition(ASK)[0]):
                raise ValueError(
                    f"the prompt {prompt!r:.80} is a state line, where the motor is meant "
                    "to fire; list only other prompts"
                )


class Thresholds(Shares, frozen=True):
    digit: Decimal
    digit_over_base: Decimal
    digit_over_shuffled: Decimal
    first_transition: Decimal
    state_loop: Decimal
    cycle_first: Decimal


class Jobs(Frozen, frozen=True):
    base: Compute
    motor: Compute


class Settings(Frozen, frozen=True):
    name: str
    model: PinnedModel
    trunk: Trunk
    board: Board
    teach: Teaching
    motor: MotorFit
    evaluation: Evaluation
    thresholds: Thresholds
    compute: Jobs

    def departures(self) -> list[Departure]:
        """The protocol's base and board are private, so any here depart from it."""
        model = self.model.digest or self.model.manifest
        pinned = self.board.pinned
        board = f"pin {pinned.digest[:12]}" if pinned else f"seed {self.board.seed}"
        return [
            ("base", "private, 125,081,664 parameters", f"a stand-in, taught from {model[:12]}"),
            ("board", "private", f"a stand-in grammar, problems from {board}"),
            *departures_from(PROTOCOL, self),
        ]
