"""SCTR1's settings. `protocol.toml`, beside this file, holds the protocol's values."""

import re
from decimal import Decimal
from pathlib import Path

from msgspec.structs import replace

from schemas.canonical import Frozen
from stages.common.departures import Departure, departures_from
from stages.common.inputs import Pinned, PinnedModel, Shards, Shares
from stages.lm.settings import Decoding, Host, Lora, Recipe, Seed
from stages.revision.settings import Jobs, Wording
from stages.revision.source import Data

PROTOCOL = Path(__file__).with_name("protocol.toml")
HOST, REVISION = "allenai/OLMo-2-1124-7B-Instruct", "470b1fba1ae01581f270116362ee4aa1b97f4c84"

# Drafts of the holdout would hand its problems to 17 jobs, and nothing reads them.
_DRAFTED = ("drafted identities", "all, the holdout's too", "train and development")


class Prompts(Wording, frozen=True):
    select: str  # asks for a command: the selective, independent and shuffled arms
    revise: str  # asks for an answer: the always-revise and unchanged arms

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.search(r"\s\{draft\}\s", self.select):
            raise ValueError(
                "select needs white space on both sides of {draft}, or the draft's tokens cannot "
                "be hidden alone; add it"
            )


class Role(Frozen, frozen=True):
    shards: Shards
    decoding: Decoding


class Shuffle(Frozen, frozen=True):
    seed: Seed


class Thresholds(Shares, frozen=True):
    over_unchanged: Decimal
    over_always_revise: Decimal
    over_nontrained: Decimal
    over_shuffled: Decimal


class Settings(Frozen, frozen=True):
    name: str
    model: PinnedModel
    host: Host
    lora: Lora
    data: Data
    prompts: Prompts
    draft: Role
    fit: Recipe
    shuffle: Shuffle
    arms: Role
    thresholds: Thresholds
    compute: Jobs
    warm_start: Pinned | None = None

    def __post_init__(self) -> None:
        if self.data.corpus:
            raise ValueError("SCTR1 fits no drafter, so it has no use for [data.corpus]; remove it")

    @property
    def long(self) -> Role:
        """The long single generation gets as many tokens as the other arms' two passes."""
        tokens = self.draft.decoding.max_new_tokens + self.arms.decoding.max_new_tokens
        return replace(self.arms, decoding=replace(self.arms.decoding, max_new_tokens=tokens))

    def departures(self) -> list[Departure]:
        """The model is always among them: no digest can be shown to be the protocol's."""
        named = {"model.digest": f"not published ({HOST} at {REVISION})"}
        changed = departures_from(PROTOCOL, self)
        return [
            _DRAFTED,
            *((name, named.get(name, theirs), ours) for name, theirs, ours in changed),
        ]
