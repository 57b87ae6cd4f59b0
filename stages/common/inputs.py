"""Kinds of settings that every template has: pinned inputs, what jobs need, thresholds."""

from typing import Annotated

import msgspec
from msgspec.structs import asdict, force_setattr

from runner import Ref, pin
from runner.calls import Options, resources
from runner.experiment import MAX_SHARDS
from runner.refs import full_digest
from schemas.canonical import Frozen
from schemas.errors import Invalid

Shards = Annotated[int, msgspec.Meta(ge=1, le=MAX_SHARDS)]


def _digest(text: str, what: str) -> str:
    try:
        return full_digest(text, what)
    except Invalid as error:
        raise ValueError(error) from None  # to which msgspec adds the setting's place


class Pinned(Frozen, frozen=True):
    """A file or folder. `source` only says where to get it if the store lacks it."""

    digest: str = ""
    source: str | None = None
    fetch: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.digest.strip():
            path = self.source if self.source and "://" not in self.source else "PATH"
            raise ValueError(f"the digest is not filled in; paste what `cas put {path}` prints")
        force_setattr(self, "digest", _digest(self.digest, "digest"))

    @property
    def ref(self) -> Ref:
        return pin(self.digest, source=self.source, fetch=self.fetch)


class PinnedModel(Pinned, frozen=True):
    """A Hugging Face snapshot, named by its own digest or by that of its manifest."""

    manifest: str = ""
    # Jobs check and mount only these, since many snapshots hold their weights twice.
    files: tuple[str, ...] = ("*.json", "*.jinja", "model*.safetensors")

    def __post_init__(self) -> None:
        if not self.manifest:
            super().__post_init__()
        elif self.digest:
            raise ValueError("it has both a digest and a manifest; remove one of them")
        else:
            force_setattr(self, "manifest", _digest(self.manifest, "manifest"))

    @property
    def ref(self) -> Ref:
        whole = pin(self.manifest, manifest=True) if self.manifest else super().ref
        return whole.only(*self.files)


class Compute(Frozen, frozen=True):
    """What one job asks of the machine or the scheduler."""

    cpus: int = 1
    gpus: int = 0
    mem: str | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        try:
            resources(self.options, "this job")
        except Invalid as error:
            raise ValueError(error) from None

    @property
    def options(self) -> Options:
        """For `x.add(..., **options)`."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return msgspec.convert(given, Options)


class Shares(Frozen, frozen=True):
    """Base of a table of thresholds, each a Decimal from 0 to 1."""

    def __post_init__(self) -> None:
        for name, share in asdict(self).items():
            if not (share.is_finite() and 0 <= share <= 1):
                raise ValueError(f"{name} is {share}; write a fraction from 0 to 1, as in 0.05")
            force_setattr(self, name, share.normalize())
