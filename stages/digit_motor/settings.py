"""The digit motor's settings. `protocol.toml`, beside this file, holds the protocol's values."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from schemas.canonical import Frozen
from stages.common.departures import Departure
from stages.common.inputs import Pinned, Shares
from stages.lm.settings import Seed
from stages.r12.settings import Common, Fit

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

# Text that has a site, or that can be continued to one.
_ON_THE_WAY = re.compile(r"=[0-9]*(\|[0-9]*([+-]([01](>(=.*)?)?)?)?)?", re.DOTALL)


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
            if _ON_THE_WAY.fullmatch(prompt):
                raise ValueError(
                    f"the prompt {prompt!r:.80} begins a state line, where the motor is meant "
                    "to fire; list only other prompts"
                )


class Thresholds(Shares, frozen=True):
    digit: Decimal
    digit_over_base: Decimal
    digit_over_shuffled: Decimal
    first_transition: Decimal
    state_loop: Decimal
    cycle_first: Decimal


class Settings(Common, frozen=True):
    board: Board
    teach: Teaching
    motor: MotorFit
    evaluation: Evaluation
    thresholds: Thresholds

    def departures(self) -> list[Departure]:
        grammar = "state lines", "DWS, private", "taught to the trunk here, a stand-in"
        return self.departures_with(PROTOCOL, grammar, pinned=bool(self.board.pinned))
