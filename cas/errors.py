"""The store's own errors."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from schemas.errors import Damaged, Error, Refused

HEAL = "put the original again, or run `cas restore MIRROR`"


class Missing(Error):
    """The store has no such object."""


class Evicted(Missing):
    """The object was dropped here, after a mirror's copy had been read back."""


class Withheld(Missing):
    """The object is sealed, and was left out of this published copy."""


class Cold(Refused):
    """The bytes lie in cold storage and cannot be read yet."""


# What can be wrong with one object while the rest of its store is fine.
UNREADABLE = (Damaged, Missing, Cold)


def damaged(digest: str, fault: str) -> Damaged:
    return Damaged(f"object {digest[:12]} is damaged: {fault}; {HEAL}")


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the system's errors (full disk, quota, permissions) into an Error about `action`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        kind = Damaged if error.errno == errno.EIO else Error
        reason = describe(error).removeprefix(f"{action.rpartition(' ')[2]}: ")  # the path, once
        raise kind(f"cannot {action}: {reason}; put that right and try again") from error


def describe(error: OSError) -> str:
    reason, name = error.strerror or str(error), error.filename
    return (
        f"{os.fsdecode(name)}: {reason}" if isinstance(name, str | bytes | os.PathLike) else reason
    )
