"""`mirror` and `restore`: what to copy to, and back from, a second store."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from cas import identity
from cas.errors import HEAL, UNREADABLE, Evicted, Missing, Withheld, explained
from cas.identity import Location
from cas.ledger import DIGEST, EVICTED, WITHHELD
from cas.media import Archiving, local
from cas.merge import is_sound, retire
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
    if lock_mode != "governance" and not retain_days:
        raise Invalid("--lock-mode alone locks nothing; give --retain-days too")
    if experiment is not None:
        frozen = {name.split("/")[1] for name in store.ledger.names("experiments")}
        if experiment not in frozen:
            known = ", ".join(sorted(frozen)) or "none"
            raise Invalid(f"the store has no frozen experiment {experiment!r}; it has: {known}")
    medium = identity.medium_at(dest, Archiving(storage_class, retain_days, lock_mode))
    with explained(f"mirror to {medium.location}"):
        identity.create(medium, like=store.medium)
        transfer = Transfer(store, Store(medium))
        if transfer.dest.id == store.id:
            raise Refused(f"{dest} is this store, or a plain copy of it; name another place")
        if experiment:
            return _publish(transfer, experiment, release)
        _refuse_publication(transfer)
        return _copy_all(transfer)


def restore(store: Store, source: Location, refs: Sequence[str] = ()) -> Copied:
    """Bring in what the store lacks or has damaged: all of `source`, or what `refs` name."""
    folder = local(store.medium)
    folder.check_writable()
    transfer = Transfer(open_to_read(source, store), store, heal=True)
    with explained(f"restore from {transfer.source.medium.location}"):
        _retire_packs(transfer, give_up=False)
        if refs:
            _restore_some(transfer, refs)
        else:
            _restore_all(transfer)
        _retire_packs(transfer, give_up=not refs)
        for name in store.ledger.names(EVICTED):
            if folder.size(f"objects/{name[-64:]}") is not None:
                folder.remove(f"ledger/{name}")
    return transfer.result


def open_to_read(location: Location, store: Store) -> Store:
    """A mirror of `store`, whose archived files are asked for when a read meets them."""
    other = Store(identity.medium_at(location, Archiving(thaw=True)))
    other.objects.progress = store.objects.progress
    return other


def _refuse_publication(transfer: Transfer) -> None:
    """Sealed bytes lie raw in a whole mirror, and what has been published cannot be taken back."""
    source, dest = transfer.source, transfer.dest
    for note in dest.ledger.read(dest.ledger.names(WITHHELD))[0]:
        if not source.ledger.get(note.name) and not all(map(dest.objects.has, note.holds)):
            raise Refused(
                f"{dest.medium.location} is a publication that withholds sealed bytes, and a whole "
                "mirror withholds nothing; give --experiment NAME, or name another place"
            )


def _restore_some(transfer: Transfer, refs: Sequence[str]) -> None:
    source, store = transfer.source, transfer.dest
    wanted = {digest for ref in refs for digest in _named_by(ref, source, store)}
    here = sorted(wanted & store.objects.sizes().keys())
    damaged = [finding.item for finding in store.verify(here).damaged] if here else []
    records = [record for record, seal in _seals(transfer) if not wanted.isdisjoint(seal.files)]
    # A tree from a publication lacks the same bytes here, for the same reason.
    withheld: set[str] = set()
    for note in source.ledger.records(WITHHELD):
        lacking = wanted.intersection(note.holds).difference(here)
        if gaps := {digest for digest in lacking if not source.objects.has(digest)}:
            records.append(note)
            withheld |= gaps
    transfer.run(records, wanted - withheld or wanted, damaged)


def _restore_all(transfer: Transfer) -> None:
    report = transfer.dest.verify()
    damaged = {finding.item for finding in report.damaged if DIGEST.fullmatch(finding.item)}
    _copy_all(transfer, damaged | {finding.item for finding in report.missing}, damaged)
    for finding in report.damaged:
        if finding.item.startswith("ledger/local/"):
            transfer.set_aside(finding.item)
        elif finding.item.startswith("ledger/") and finding.item not in transfer.result.set_aside:
            transfer.result.faults.append(f"{finding.item} is damaged, and no copy of it was found")


def _copy_all(transfer: Transfer, also: Iterable[str] = (), damaged: Iterable[str] = ()) -> Copied:
    source, dest = transfer.source, transfer.dest
    # Records are listed before the objects that they name, and seals after the bytes they cover.
    names = source.ledger.names()
    wanted = {*source.objects.sizes(), *source.objects.evicted(), *also}
    records = transfer.read(dict.fromkeys(names + source.ledger.names("seals")))
    for pack in source.objects.packs.known:
        with suppress(FileNotFoundError):  # merged away meanwhile
            if not pack.index_is_whole():
                transfer.result.faults.append(f"{pack.name} has a damaged index; {HEAL}")
    # A copy of a publication lacks the same bytes, for the same reason.
    for note in source.ledger.records(WITHHELD):
        if not all(digest in wanted or dest.objects.has(digest) for digest in note.holds):
            records.append(note)
    return transfer.run(records, wanted, damaged)


def _publish(transfer: Transfer, experiment: str, release: Sequence[str]) -> Copied:
    store = transfer.source
    records = transfer.read(store.ledger.names(f"experiments/{experiment}"))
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
    own = (seal.digest for _, seal in seals if seal.experiment == experiment and seal.frozen)
    wanted.update(filter(store.objects.has, own))

    kept_back = [seal for _, seal in seals if seal.label not in release]
    withheld = wanted.intersection(digest for seal in kept_back for digest in seal.files)
    there = transfer.dest.objects.sizes()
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
        if isinstance(reason := mirror.objects.absences([digest])[digest], Evicted | Withheld):
            raise reason
        raise Missing(f"{mirror.medium.location} has no object {digest[:12]}; try another mirror")
    for holder in (mirror, store):
        with suppress(*UNREADABLE):
            if holder.objects.tree(digest):
                break
    else:
        return [digest]
    files = [entry.sha256 for entry in holder.select(f"{digest}/{path}").entries]
    return files if path else [digest, *files]


def _retire_packs(transfer: Transfer, *, give_up: bool) -> None:
    """With `give_up`, even a pack that cannot say what it held: the mirror's all is here."""
    packs = transfer.dest.objects.packs
    for pack in packs.refresh():
        if not is_sound(pack) and retire(packs, pack, give_up=give_up):
            transfer.result.set_aside.append(pack.name)
