"""Settings that the R12 protocols have in common. Imports no torch."""

from schemas.canonical import Frozen
from stages.lm.settings import Count, Dtype, Host, Loader, Optimizer, Rate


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
