"""A write-once store of objects named by their SHA-256, with a ledger and seals."""

from typing import TYPE_CHECKING

from cas.errors import Cold, Missing

__all__ = ["Cold", "Missing", "Store"]

if TYPE_CHECKING:
    from cas.store import Store
else:

    def __getattr__(name: str) -> object:
        """Import the store when it is first used: `--help` needs none of it."""
        if name != "Store":
            raise AttributeError(f"module 'cas' has no attribute {name!r}")
        from cas.store import Store

        return Store
