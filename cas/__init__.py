"""A write-once store of objects named by their SHA-256, with a ledger and seals."""

from cas.errors import Cold, Missing
from cas.store import Store

__all__ = ["Cold", "Missing", "Store"]
