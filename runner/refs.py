"""References to data, which an experiment file passes to stages."""

import re
from collections.abc import Sequence
from os import PathLike, fspath
from typing import Self

import msgspec
from msgspec.structs import replace

from schemas.errors import Invalid
from schemas.plan import Input

BY_MANIFEST = "manifest:"  # marks a pin until planning has found its tree


class Ref(msgspec.Struct, frozen=True):
    """A pin or a stage's output. It has no bytes until a job receives it."""

    edge: Input
    source: str | None = None  # where a missing pin comes from; no part of the plan
    fetch: tuple[str, ...] = ()

    def __truediv__(self, path: str) -> Self:
        """A file or folder inside."""
        if self.edge.receipts or self.edge.only:
            raise Invalid(f"{path!r}: a path cannot follow x.receipts(...) or .only(...)")
        inner = "/".join(filter(None, (self.edge.path, relative(path))))
        return replace(self, edge=replace(self.edge, path=inner))

    def only(self, *patterns: str) -> Self:
        """The files of a folder that match a pattern. Only those are checked and mounted."""
        if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
            raise Invalid('.only() takes one or more patterns, as in .only("*.json", "model-*")')
        return replace(self, edge=replace(self.edge, only=patterns))


def pin(
    digest: str,
    *,
    source: str | PathLike[str] | None = None,
    fetch: Sequence[str] = (),
    manifest: bool = False,
) -> Ref:
    """An input named by its digest.

    If the store lacks it, it is taken from `source`: a path, or `hf://repo@revision`, of which
    `fetch` patterns select files. Other bytes than the digest names are refused. With `manifest`,
    the digest is that of the manifest with which `cas put --manifest` stored a folder.
    """
    edge = Input("", pin=BY_MANIFEST * manifest + full_digest(digest, "pin"))
    return Ref(edge, None if source is None else fspath(source), tuple(fetch))


def full_digest(text: object, what: str) -> str:
    digest = str(text).strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise Invalid(
            f"{what}: {text!r} is not a whole SHA-256 digest; give the 64 hex digits that "
            "`cas put` prints"
        )
    return digest


def relative(path: str | PathLike[str]) -> str:
    """A path inside a tree, in its one spelling."""
    parts = [part for part in fspath(path).split("/") if part not in ("", ".")]
    if not parts or ".." in parts or fspath(path).startswith("/"):
        raise Invalid(f"{fspath(path)!r} is not a path inside a tree; write it as 'folder/file'")
    return "/".join(parts)
