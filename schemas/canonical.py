"""The one canonical encoding: JSON in UTF-8, keys sorted, no white space."""

import hashlib
from typing import Annotated, TypeVar, dataclass_transform

import msgspec

from schemas.errors import Damaged

T = TypeVar("T")

Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Frozen(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of every stored record."""


encode = msgspec.json.Encoder(order="sorted").encode


def decode(data: bytes | msgspec.Raw, kind: type[T], what: str) -> T:
    """Read stored bytes as `kind`; raises Damaged, naming `what`, if they are not one."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{what} cannot be read: {error}; restore it from another copy") from None


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of(value: object) -> str:
    return sha256(encode(value))
