"""Manifests in the style of `sha256sum`: reading, writing, and checking a tree against one."""

import re
from pathlib import Path

from cas.errors import explained
from schemas.canonical import sha256
from schemas.errors import Invalid, Refused
from schemas.store import MAX_TREE_BYTES, Tree

_DIGEST = "(?P<digest>[0-9a-fA-F]{64})"
_FORMS = [
    re.compile(rf"\s*(?P<escaped>\\?)(?:sha256:)?{_DIGEST}(?: [ *]|[ \t])(?P<path>.+)"),
    re.compile(rf"\s*(?P<escaped>\\?)SHA2?-?256 ?\((?P<path>.+)\) ?= {_DIGEST}\s*"),
]
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}


def line(digest: str, path: str) -> str:
    """What `sha256sum` prints for a file, without the newline."""
    escaped = path.translate(str.maketrans(_ESCAPES))
    return f"{digest}  {path}" if escaped == path else f"\\{digest}  {escaped}"


def load(path: Path) -> bytes:
    """Reads it once, as it may be a pipe, and parses it: a mistake should not wait for 35 GB."""
    with explained("read the manifest"), open(path, "rb") as file:
        manifest = file.read(MAX_TREE_BYTES + 1)
    if len(manifest) > MAX_TREE_BYTES:
        raise Invalid(f"{path} is too large to be a manifest; name the output of `sha256sum`")
    parse(manifest, str(path))
    return manifest


def parse(manifest: bytes, name: str) -> dict[str, str]:
    """Each listed path's digest. `name` is for messages."""
    try:
        text = manifest.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = manifest.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{name}, line {number}: not UTF-8; save the manifest as UTF-8") from None
    listed: dict[str, str] = {}
    for number, row in enumerate(re.split("\r\n|\r|\n", text), 1):
        if not row.strip() or row.lstrip().startswith("#"):
            continue
        found = _FORMS[0].fullmatch(row) or _FORMS[1].fullmatch(row)
        if not found:
            raise Invalid(
                f"{name}, line {number}: expected 64 hex digits, two spaces and a path, as "
                f"`sha256sum` writes them, but found {row[:100]!r}"
            )
        path, digest = found["path"].removeprefix("./"), found["digest"].lower()
        if found["escaped"]:
            path = re.sub(r"\\[\\nr]", lambda escape: _UNESCAPES[escape[0]], path)
        if listed.setdefault(path, digest) != digest:
            raise Invalid(f"{name}, line {number}: {path!r} was listed before with another digest")
    if not listed:
        raise Invalid(f"{name} lists no files; make it with `sha256sum`")
    return listed


def check(tree: Tree, manifest_bytes: bytes, name: str) -> None:
    """Raises Refused unless the tree has exactly the listed files, and perhaps the manifest."""
    # White space at a line's end is an editor's, unless a file really has that name.
    listed = {
        path if tree.file(path) else path.rstrip(): digest
        for path, digest in parse(manifest_bytes, name).items()
    }
    itself = sha256(manifest_bytes)
    present = {
        entry.path: entry.sha256
        for entry in tree.entries
        if entry.path in listed or entry.sha256 != itself
    }
    faults = []
    for path in sorted(listed.keys() | present.keys()):
        if path not in present:
            faults.append(f"{path!r} is listed but absent")
        elif path not in listed:
            faults.append(f"{path!r} is present but not listed")
        elif listed[path] != present[path]:
            faults.append(f"{path!r} hashes to {present[path][:12]}, not {listed[path][:12]}")
    if faults:
        more = [f"and {len(faults) - 5:,} more"] if len(faults) > 5 else []
        raise Refused(
            f"the files do not match the manifest {name}: {'; '.join(faults[:5] + more)}; "
            "fetch the listed files again, and move the others out of the folder"
        )
