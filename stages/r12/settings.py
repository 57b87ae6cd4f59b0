"""Settings that the R12 protocols have in common. Imports no torch."""

from pathlib import Path

from schemas.canonical import Frozen
from stages.common.departures import Departure, departures_from
from stages.common.inputs import Compute, PinnedModel
from stages.common.template import SMOLLM2
from stages.lm.settings import Count, Dtype, Host, Loader, Optimizer, Rate

_ONE_CORE = {"cpus": 1, "mem": "2G"}

# What `--small` sets in every template.
SMALL = {
    "trunk.dtype": "float32",
    **{f"compute.{job}.gpus": 0 for job in ("trunk", "fit")},
    **{f"compute.{job}.{k}": v for job in ("board", "trunk", "fit") for k, v in _ONE_CORE.items()},
}


class Trunk(Frozen, frozen=True):
    """The frozen language model: the first `layers` layers of the pinned one, and its last norm."""

    loader: Loader
    dtype: Dtype  # also that of autocast in fitted modules
    layers: Count

    @property
    def host(self) -> Host:
        return Host(self.loader, self.dtype)


class Fit(Optimizer, frozen=True, kw_only=True):
    updates: Count
    learning_rate: Rate


class Jobs(Frozen, frozen=True):
    board: Compute  # the board and the certificate, which `freeze` runs where it is called
    trunk: Compute  # a job that runs the trunk, and is no arm's fit
    fit: Compute  # an arm's fit

    def __post_init__(self) -> None:
        if self.board.gpus:
            raise ValueError("the jobs of compute.board use no GPU; remove its gpus")


class Common(Frozen, frozen=True):
    """Base of a template's settings."""

    name: str
    model: PinnedModel
    trunk: Trunk
    compute: Jobs

    def departures_with(self, protocol: Path, *own: Departure, pinned: bool) -> list[Departure]:
        """The protocol's private parts, `own` among them, and then every changed setting."""
        digest = self.model.digest or self.model.manifest
        model = "SmolLM2-135M, a stand-in" if digest == SMOLLM2["model.digest"] else digest
        on_gpus = self.compute.trunk.gpus and self.compute.fit.gpus
        return [
            ("trunk", "Shohin, private", f"{self.trunk.layers} layer(s) of {model}"),
            ("board", "private", "pinned" if pinned else "generated, a stand-in"),
            *own,
            *([] if on_gpus else [("device", "GPU", "CPU")]),
            *departures_from(protocol, self, ignore=("model",)),
        ]
