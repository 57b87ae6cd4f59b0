"""`mirror` and `restore`: what to copy to, and back from, a second store."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from cas import identity
from cas.errors import HEAL, UNREADABLE, Missing, explained
from cas.identity import Location
from cas.ledger import DIGEST, EVICTED, WITHHELD
from cas.media import Archiving, Folder, local
from cas.merge import is_sound, retire
from cas.objects import object_name
from cas.reach import reach
from cas.store import Store
from cas.transfer import Copied, Transfer
from schemas.canonical import decode, digest_of
from schemas.errors import Invalid, Refused
from schemas.seals import Seal
from schemas.store import Record


def mirror(
    store: Store,
    dest: Location,
    *,
    experiment: str | None = None,
    release: Sequence[str] = (),
    storage_class: str | None = None,
    retain_days: int | None = None,
    lock_mode: str = "governance",
) -> Copied:
    """Copy what `dest` lacks, making it a store if it is new. Look at the result's `faults`.

    With `experiment`, copy only that frozen experiment, and no sealed bytes but those whose
    labels are in `release`. The last three options are for S3.
    """
    if release and not experiment:
        raise Invalid("--release goes with --experiment; a whole mirror withholds nothing")
    # Records are listed before the objects that they name, and seals after the bytes they cover.
    names = store.ledger.names(f"experiments/{experiment}" if experiment else "")
    if experiment and not names:
        raise Invalid(f"the store has no frozen experiment {experiment!r}; `cas du` lists them")
    medium = identity.medium_at(dest, Archiving(storage_class, retain_days, lock_mode))
    with explained(f"mirror to {medium.location}"):
        mode = store.root.stat().st_mode if isinstance(store.medium, Folder) else 0o777
        identity.create(medium, mode=mode & 0o777 | 0o700)  # no more open than the original
        transfer = Transfer(store, Store(medium))
        if transfer.dest.id == store.id:
            raise Refused(f"{dest} is this store, or a plain copy of it; name another place")
        if experiment:
            return _publish(transfer, names, experiment, release)
        wanted = _everything(transfer) | store.objects.evicted().keys()
        return _copy_all(transfer, names, wanted)


def restore(store: Store, source: Location, refs: Sequence[str] = ()) -> Copied:
    """Bring in what the store lacks or has damaged: all of `source`, or what `refs` name."""
    folder = local(store.medium)
    transfer = Transfer(open_to_read(source, store), store, heal=True)
    other = transfer.source
    with explained(f"restore from {other.medium.location}"):
        folder.check_writable()
        _retire_packs(transfer, unreadable=False)
        if refs:
            wanted = {digest for ref in refs for digest in _named_by(ref, other, store)}
            report = store.verify(sorted(wanted))
        else:
            report = store.verify()
        damaged = {f.item for f in report.damaged if DIGEST.fullmatch(f.item)}
        if refs:
            seals = _seals(transfer)
            transfer.run([r for r, seal in seals if wanted & set(seal.files)], wanted, damaged)
        else:
            names = other.ledger.names()
            wanted = _everything(transfer) | damaged | {f.item for f in report.missing}
            wanted |= other.objects.evicted().keys()
            _copy_all(transfer, names, wanted, damaged)
            transfer.result.faults += (
                finding.fault
                for finding in report.damaged
                if finding.item.startswith("ledger/")
                and finding.item not in transfer.result.set_aside
            )
        _retire_packs(transfer, unreadable=not refs)
        for digest in store.objects.evicted():
            if folder.size(object_name(digest)) is not None:
                folder.remove(f"ledger/{EVICTED}/{digest}")
    return transfer.result


def open_to_read(location: Location, store: Store) -> Store:
    """A mirror of `store`, whose archived files are asked for when a read meets them."""
    other = Store(identity.medium_at(location, Archiving(thaw=True)))
    other.objects.progress = store.objects.progress
    return other


def _everything(transfer: Transfer) -> set[str]:
    """Every object that the source lists. A pack that cannot list its own is a fault."""
    objects = transfer.source.objects
    wanted = objects.large_sizes().keys() | objects.packs.sizes().keys()
    for pack in objects.packs.known:
        if not pack.has_index():
            transfer.result.faults.append(f"{pack.name} has no readable index; {HEAL}")
    return wanted


def _copy_all(
    transfer: Transfer, names: list[str], wanted: set[str], damaged: Iterable[str] = ()
) -> Copied:
    source, dest = transfer.source, transfer.dest
    records = transfer.read(dict.fromkeys(names + source.ledger.names("seals")))
    # A copy of a publication lacks the same bytes, for the same reason.
    for note in source.ledger.records(WITHHELD):
        if not all(digest in wanted or dest.objects.has(digest) for digest in note.holds):
            records.append(note)
    return transfer.run(records, wanted, damaged)


def _publish(
    transfer: Transfer, names: list[str], experiment: str, release: Sequence[str]
) -> Copied:
    store = transfer.source
    records = transfer.read(names)
    wanted = reach(store.objects, records)
    snapshots = [r for r in transfer.read(store.ledger.names("snapshots")) if r.digest in wanted]
    wanted.update(digest for record in snapshots for digest in record.holds)
    seals = [
        (record, seal)
        for record, seal in _seals(transfer)
        if (seal.experiment == experiment and seal.frozen) or not wanted.isdisjoint(seal.files)
    ]
    labels = {seal.label for _, seal in seals}
    if unknown := set(release) - labels:
        known = ", ".join(sorted(labels)) or "none"
        raise Invalid(f"{experiment} has no seal {min(unknown)!r} to release; its seals: {known}")
    sealed = {seal.digest for _, seal in seals}
    wanted.update(digest for digest in sealed if store.objects.has(digest))

    kept_back = [seal for _, seal in seals if seal.label not in release]
    withheld = wanted.intersection(digest for seal in kept_back for digest in seal.files)
    there = transfer.dest.objects.large_sizes() | transfer.dest.objects.packs.sizes()
    for seal in kept_back:
        if not there.keys().isdisjoint(seal.files):
            raise Refused(
                f"{transfer.dest.medium.location} already holds the sealed bytes of {seal.label}; "
                "publish to a new place, or name the seal with --release"
            )
    if withheld:
        holds = tuple(sorted(withheld))
        name = f"{WITHHELD}/{digest_of(holds)}"
        records.append(Record(name, holds[0], holds, msgspec.Raw(b"null")))
    transfer.result.withheld = sorted({seal.label for seal in kept_back})
    records += (r for r in transfer.read(store.ledger.names("openings")) if r.digest in sealed)
    return transfer.run([*records, *snapshots, *(record for record, _ in seals)], wanted - withheld)


def _seals(transfer: Transfer) -> list[tuple[Record, Seal]]:
    records = transfer.read(transfer.source.ledger.names("seals"))
    return [(record, decode(record.detail, Seal, f"record {record.name}")) for record in records]


def _named_by(ref: str, mirror: Store, store: Store) -> list[str]:
    """The object itself and, for a tree, the files that the reference names in it."""
    digest, path = mirror.resolve(ref)
    if not mirror.objects.has(digest):
        raise Missing(f"{mirror.medium.location} has no object {digest[:12]}; try another mirror")
    for holder in (mirror, store):
        with suppress(*UNREADABLE):
            if holder.objects.tree(digest):
                break
    else:
        return [digest]
    files = [entry.sha256 for entry in holder.select(f"{digest}/{path}").entries]
    return files if path else [digest, *files]


def _retire_packs(transfer: Transfer, *, unreadable: bool) -> None:
    """With `unreadable`, even a pack that cannot say what it held: the mirror's all is here."""
    packs = transfer.dest.objects.packs
    for pack in packs.refresh():
        if is_sound(pack):
            continue
        if unreadable and not pack.has_index():
            local(packs.medium).set_aside(pack.name)
        elif not retire(packs, pack):
            continue
        transfer.result.set_aside.append(pack.name)
