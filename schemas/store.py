"""What a store keeps besides its users' bytes: trees, ledger records and its identity."""

import operator
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec

from schemas.canonical import Digest, Frozen, encode
from schemas.errors import Invalid
from schemas.text import within

TREE_START = b'{"cas":"tree","entries":['
MAX_TREE_BYTES = 1 << 29
MAX_PATH_BYTES = 4095

# Tree checks the digits of all its entries at once, which is three times quicker than a pattern.
_Hex = Annotated[str, msgspec.Meta(min_length=64, max_length=64)]


class Entry(Frozen, gc=False):
    """One file of a tree. A file that stands alone has the path ""."""

    path: str
    sha256: _Hex
    blake3: _Hex
    size: Annotated[int, msgspec.Meta(ge=0)]
    executable: bool


class Tree(Frozen, tag_field="cas", tag="tree"):
    """A folder's files, sorted by path. No Tree can exist with a path that leaves its folder."""

    entries: tuple[Entry, ...]

    def __post_init__(self) -> None:
        paths = [entry.path for entry in self.entries]
        check_paths(paths)
        digits = "".join([entry.sha256 + entry.blake3 for entry in self.entries]).encode()
        if len(digits) != 128 * len(paths) or digits.translate(None, b"0123456789abcdef"):
            raise Invalid("each file of a tree needs both its digests, in lower-case hex")
        if not all(map(operator.lt, paths, paths[1:])):
            raise Invalid("a tree's paths must be sorted and distinct")
        if both := folders_of(paths).intersection(paths):
            raise Invalid(f"{min(both)!r} cannot be both a file and a folder in one tree")

    def file(self, path: str) -> Entry | None:
        at = self._position(path)
        return next((entry for entry in self.entries[at : at + 1] if entry.path == path), None)

    def folder(self, path: str) -> "Tree":
        """The files below `path`, named from there; empty if it is no folder."""
        if not path:
            return self
        # "0" is the character after "/".
        below = self.entries[self._position(path + "/") : self._position(path + "0")]
        return Tree(tuple(msgspec.structs.replace(e, path=e.path[len(path) + 1 :]) for e in below))

    def subset(self, patterns: Iterable[str]) -> "Tree":
        """The files that paths, folders or shell patterns select; each must select something."""
        chosen: set[Entry] = set()
        for pattern in patterns:
            found = [entry for entry in self.entries if matches(entry.path, [pattern])]
            if not found:
                raise Invalid(f"nothing in the tree matches {pattern!r}; see `cas ls DIGEST`")
            chosen.update(found)
        return Tree(tuple(entry for entry in self.entries if entry in chosen))

    def _position(self, path: str) -> int:
        return bisect_left(self.entries, path, key=operator.attrgetter("path"))


class Record(Frozen):
    """A ledger record. `holds` names every further object that it depends on."""

    name: str
    digest: Digest
    holds: tuple[Digest, ...]
    detail: msgspec.Raw


class Identity(Frozen):
    format: int
    id: str


class Eviction(Frozen):
    """Detail of the local record that explains why a large object is gone."""

    mirror: str
    size: int


def parse_tree(data: bytes) -> Tree | None:
    """The tree whose canonical encoding is `data`. Any other bytes are a plain file."""
    if not data.startswith(TREE_START) or len(data) > MAX_TREE_BYTES:
        return None
    try:
        tree = msgspec.json.decode(data, type=Tree)
    except (msgspec.DecodeError, UnicodeDecodeError, Invalid):
        return None
    return tree if encode(tree) == data else None


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder above the given paths."""
    folders: set[str] = set()
    while paths := {path.rpartition("/")[0] for path in paths} - folders - {""}:
        folders |= paths
    return folders


def check_paths(paths: Sequence[str]) -> None:
    """Raises Invalid unless every path is UTF-8 and stays below the folder it starts from."""
    # One look at all paths joined settles nearly every tree.
    if _fault("/".join(paths)) or max(map(len, paths), default=0) > MAX_PATH_BYTES // 4:
        for path in paths:
            fault = _fault(path)
            if not fault and len(path.encode()) > MAX_PATH_BYTES:
                fault = f"is longer than {MAX_PATH_BYTES:,} bytes"
            if fault:
                raise Invalid(f"the path {path!r} {fault}, so no tree can list it; rename it")


def _fault(path: str) -> str:
    try:
        enclosed = f"/{path}/".encode()
    except UnicodeEncodeError:
        return "is not UTF-8"
    if any(part in enclosed for part in (b"//", b"/./", b"/../", b"\0")):
        return "has an empty part, '.', '..' or a NUL"
    return ""


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the path or names a folder above it. No patterns take all."""
    return not patterns or any(fnmatchcase(path, each) or within(path, each) for each in patterns)
