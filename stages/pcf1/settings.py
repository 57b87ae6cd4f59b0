"""PCF1's settings. `protocol.toml`, beside this file, holds the protocol's values."""

import platform
import subprocess
from decimal import Decimal
from pathlib import Path

from sandbox import SandboxError, bwrap_path
from schemas.canonical import Frozen, sha256
from stages.common.departures import Departure, departures, departures_from
from stages.common.inputs import PinnedModel, Shards, Shares
from stages.lm.settings import CommitRecipe, Decoding, Host, Lora, Recipe, Seed
from stages.revision.settings import Jobs, Wording, installed
from stages.revision.source import Data

PROTOCOL = Path(__file__).with_name("protocol.toml")
_VERSIONS = {
    "python": "3.13.13",
    "torch": "2.6.0+cu124",
    "transformers": "5.15.0.dev0",
    "bubblewrap": {
        "version": "0.4.0",
        "sha256": "eb767688b8224d8d3dbe1f8cb30ac3dff9ae8b02ff0452eaec9f94874d4e0011",
    },
}


class Prompts(Wording, frozen=True):
    revise: str  # read by the trained revision and by the unchanged continuation
    self_refine: str


class Role(Frozen, frozen=True):
    shards: Shards
    fit: Recipe
    decoding: Decoding


class Commit(Frozen, frozen=True):
    split_seed: Seed
    fit: CommitRecipe


class Thresholds(Shares, frozen=True):
    capable_host: Decimal
    over_unchanged: Decimal
    over_self_refine: Decimal
    commit_gain: Decimal
    retention: Decimal


class Settings(Frozen, frozen=True):
    name: str
    model: PinnedModel
    host: Host
    lora: Lora
    data: Data
    prompts: Prompts
    draft: Role
    revision: Role
    commit: Commit
    thresholds: Thresholds
    compute: Jobs

    def departures(self) -> list[Departure]:
        """Every setting and version that is not the protocol's."""
        changed = departures_from(PROTOCOL, self)
        here = {
            "python": platform.python_version(),
            **{name: installed(name) for name in ("torch", "transformers")},
            "bubblewrap": _bubblewrap(),
        }
        return changed + departures(_VERSIONS, here)


def _bubblewrap() -> dict[str, str]:
    try:
        path = bwrap_path()
    except SandboxError:
        return {}
    said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    return {"version": said.removeprefix("bubblewrap").strip(), "sha256": sha256(path.read_bytes())}
