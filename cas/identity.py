"""Finds a store's medium, and reads or creates the file that makes it a store."""

import grp
import os
from pathlib import Path

from cas.durable import sync
from cas.errors import explained
from cas.ledger import checked, with_checksum
from cas.media import Archiving, Folder, Medium, publish_bytes
from schemas.errors import Damaged, Invalid, Refused
from schemas.store import Identity

FORMAT = 1
Location = str | os.PathLike[str]

_OURS = {"identity", "objects", "packs", "ledger", "tmp", "damaged", "live", "lock", "lost+found"}


def medium_at(location: Location, archiving: Archiving | None = None) -> Medium:
    text, archiving = os.fspath(location), archiving or Archiving()
    if text.startswith("s3://"):
        try:
            from cas.bucket import Bucket
        except ModuleNotFoundError as error:
            raise Invalid(f"{text} needs {error.name}; run `pip install boto3`") from None
        return Bucket(text, archiving)
    # HOST:PATH, as scp takes it, would make a local folder that passes for a remote one.
    if not text or (isinstance(location, str) and ":" in text.partition("/")[0]):
        raise Invalid(
            f"{text!r} is neither a folder nor an s3:// address; mount another machine's folder "
            "first, or start with ./ if this is a local one"
        )
    if archiving.storage_class or archiving.retain_days:
        raise Invalid(f"{text} is a folder; storage classes and retention need s3://")
    return Folder(Path(os.path.expanduser(text)).absolute())


def create(medium: Medium, *, group: str | None = None, like: Medium | None = None) -> None:
    """Make `medium` a store, unless it is one. One that holds other files is refused.

    A new folder is no more open than the store that it is `like`.
    """
    if group and not isinstance(medium, Folder):
        raise Invalid(f"{medium.location} is on S3, which has no Unix groups; leave out --group")
    with explained(f"create a store at {medium.location}"):
        if medium.size("identity") is not None:
            if group:
                raise Refused(
                    f"{medium.location} is a store already; share it with chgrp and chmod"
                )
            return
        if isinstance(medium, Folder):
            number = _group_number(group) if group else None
            if isinstance(like, Folder) and not medium.root.exists():
                _make_like(medium.root, like.root)
            medium.root.mkdir(parents=True, exist_ok=True)
            _refuse_others(medium, os.listdir(medium.root))
            if number is not None:
                os.chown(medium.root, -1, number)
                medium.root.chmod(medium.root.stat().st_mode & 0o005 | 0o2770)
            sync(medium.root.parent)
        else:
            _refuse_others(medium, [name.partition("/")[0] for name in medium.names("")])
        publish_bytes(medium, "identity", with_checksum(Identity(FORMAT, os.urandom(16).hex())))


def read(medium: Medium) -> Identity:
    what = f"the identity of the store {medium.location}"
    with explained(f"read {what}"):
        try:
            data = medium.read("identity")
        except FileNotFoundError:
            raise Invalid(
                f"there is no store at {medium.location}; check the path, or run `cas init`"
            ) from None
    try:
        version = checked(data, dict[str, object], what).get("format")
    except Damaged:
        raise Damaged(
            f"{what} is damaged; put the file `identity` back from a backup, or move it out and "
            "run `cas init`, which keeps all else but gives the store a new id"
        ) from None
    if version != FORMAT:
        raise Refused(
            f"the store {medium.location} has format {version}, and this release reads format "
            f"{FORMAT}; upgrade cas-run"
        )
    return checked(data, Identity, what)


def _make_like(folder: Path, original: Path) -> None:
    if folder.resolve().is_relative_to(original.resolve()):
        raise Invalid(f"{folder} lies inside the store, and would be lost with it; name another")
    model = original.stat()
    folder.mkdir(model.st_mode & 0o777 | 0o700, parents=True, exist_ok=True)
    made = folder.stat()
    if made.st_gid != model.st_gid:  # to the original, that group's members are just others
        folder.chmod(made.st_mode & (0o7707 | (model.st_mode & 0o007) << 3))


def _refuse_others(medium: Medium, names: list[str]) -> None:
    if others := set(names) - _OURS:
        raise Refused(
            f"{medium.location} is no store and holds other files, such as {min(others)!r}; "
            "name a new or empty folder"
        )


def _group_number(group: str) -> int:
    try:
        is_number = group.isdecimal() and len(group) <= 10 and int(group) < 2**32 - 1
        return int(group) if is_number else grp.getgrnam(group).gr_gid
    except KeyError:
        raise Invalid(f"there is no Unix group {group!r}; `id -Gn` lists yours") from None
