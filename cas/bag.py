"""Exports files as a BagIt bag (RFC 8493)."""

from pathlib import Path

from msgspec.structs import replace

from cas.durable import flushed
from cas.identity import Location
from cas.staging import staged
from cas.store import Store
from schemas.canonical import sha256
from schemas.errors import Refused


def export(store: Store, ref: str, dest: Location, *, break_seal: str | None = None) -> None:
    """Write the bag at `dest`, which appears whole or not at all. Seals hold as in `Store.get`."""
    selection = store.select(ref)
    entries = selection.entries
    source = f"{selection.tree or entries[0].sha256}/{selection.path}".rstrip("/")
    if selection.is_file:
        entries = [replace(entries[0], path=source.rpartition("/")[2])]
    for name in (source, *(entry.path for entry in entries)):
        _check_name(name)
    tags = {
        "bagit.txt": "BagIt-Version: 1.0\nTag-File-Character-Encoding: UTF-8\n",
        "bag-info.txt": f"External-Identifier: sha256:{source}\n"
        f"Payload-Oxum: {sum(entry.size for entry in entries)}.{len(entries)}\n",
        "manifest-sha256.txt": "".join(f"{e.sha256}  data/{e.path}\n" for e in entries),
    }
    tags["tagmanifest-sha256.txt"] = "".join(
        f"{sha256(text.encode())}  {name}\n" for name, text in tags.items()
    )
    with staged(Path(dest), folder=True) as bag:
        store.admit(selection, break_seal)
        bag.mkdir()
        store.objects.unpack(entries, bag / "data", durable=True)
        with flushed(bag, tags):
            for name, text in tags.items():
                (bag / name).write_bytes(text.encode())


def _check_name(path: str) -> None:
    """BagIt and `sha256sum` escape these names differently, so no manifest serves both."""
    escapes = any(escape in path.upper() for escape in ("%0A", "%0D", "%25"))
    if escapes or path.splitlines() != [path] or path != path.rstrip():
        raise Refused(
            f"{path!r} cannot be named in a bag's manifest: it has a line break, a percent escape "
            "or trailing white space; copy the files with `cas get` instead"
        )
