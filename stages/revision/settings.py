"""Tables of settings that these experiments have in common."""

from importlib import metadata

from msgspec.structs import asdict

from schemas.canonical import Frozen
from stages.common.inputs import Compute
from stages.revision.prompts import check_prompt


class Wording(Frozen, frozen=True):
    """Base of a table of prompts, each around a problem and its draft."""

    def __post_init__(self) -> None:
        for name, prompt in asdict(self).items():
            check_prompt(name, prompt)


class Jobs(Frozen, frozen=True):
    fit: Compute
    shard: Compute
    grading: Compute

    @property
    def cuda_torch(self) -> str | None:
        """torch's version, if a job that decodes gets a GPU. Mechanics does, with a fit's share."""
        return installed("torch") if self.fit.gpus or self.shard.gpus else None


def installed(name: str) -> str | None:
    """The version of a distribution."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
