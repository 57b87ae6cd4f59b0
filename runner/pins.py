"""Brings pinned inputs into the store, and seals them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from cas import Store
from cas.batch import Batch
from cas.errors import Evicted
from runner import inputs
from runner.refs import BY_MANIFEST, Ref
from schemas.errors import Refused
from schemas.plan import Plan, Stage
from schemas.seals import Seal
from schemas.store import Tree, matches


def resolve(wanted: Mapping[str, tuple[Ref, str]], folder: Path, store: Store) -> dict[str, str]:
    """The object that each pin names. `wanted` has each pin with the place that uses it.

    A missing one is stored from its source; raises Refused, naming all that are still missing.
    """
    found, faults = {}, []
    for name, (ref, place) in wanted.items():
        try:
            found[name] = _resolve(ref, folder, store)
        except Refused as fault:
            faults.append(f"{place}: {fault}")
    if faults:
        raise Refused("\n".join(faults))
    return found


def _resolve(ref: Ref, folder: Path, store: Store) -> str:
    digest = str(ref.edge.pin).removeprefix(BY_MANIFEST)
    if digest != ref.edge.pin:
        if tree := store.snapshot(digest):
            return tree
        raise Refused(
            f"no folder in the store has the manifest {digest}; add it with "
            "`cas put --manifest FILE FOLDER`"
        )
    if store.objects.has(digest):
        return digest
    if ref.source is None:
        if isinstance(absence := store.objects.absences([digest])[digest], Evicted):
            raise Refused(str(absence))
        raise Refused(f"{digest} is not in the store; add it with `cas put`, or give its source")
    remote = ref.source.startswith("hf://")
    path = _download(ref.source, ref.fetch) if remote else folder / Path(ref.source).expanduser()
    if not path.exists():
        raise Refused(f"{digest} is neither in the store nor at {path}; put it there")
    with store.batch() as batch:
        if (found := _put(batch, path, ref.fetch)) != digest:
            raise Refused(
                f"{ref.source} hashes to {found}, but the pin says {digest}; find the right "
                "version, or correct the pin"
            )
    return digest


def _put(batch: Batch, path: Path, patterns: tuple[str, ...]) -> str:
    if not path.is_dir():
        return batch.put_file(path).sha256
    if not patterns:
        return batch.put_tree(batch.put_folder(path))
    # A download cache may hold more files than were asked for.
    names = sorted(str(file.relative_to(path)) for file in path.rglob("*") if file.is_file())
    chosen = [name for name in names if matches(name, patterns)]
    return batch.put_tree(Tree(tuple(replace(batch.put_file(path / n), path=n) for n in chosen)))


def check(plan: Plan, store: Store) -> None:
    """Refuse a plan whose pins or code snapshots would hand a job sealed bytes unopened."""
    for edge in {e for stage in plan.stages for e in stage.inputs if e.pin and not e.opening}:
        entries = inputs.visible(store, plan, edge, str(edge.pin))
        files = [(f"{edge.path}/{entry.path}".strip("/"), entry.sha256) for entry in entries]
        # The plan's own job may copy a pin to a sealed path; that does not seal the pin from it.
        for seal in store.seals.covering(edge.pin, files):
            if seal.experiment != plan.name or not seal.tree:
                raise _sealed(f"pin {edge.label}", seal)
    check_code(plan, store, plan.stages)


def check_code(plan: Plan, store: Store, stages: Iterable[Stage]) -> None:
    own = [seal_on(store, plan, digest, frozen=False) for digest in plan.sealed_pins]
    sealed = {digest: seal for seal in (*store.seals.all(), *own) for digest in seal.files}
    for stage in {stage.code: stage for stage in stages}.values():
        for entry in inputs.files(store, stage.code):
            if entry.sha256 in sealed:
                raise _sealed(f"{entry.path} in the code of {stage.name}", sealed[entry.sha256])


def _sealed(what: str, seal: Seal) -> Refused:
    return Refused(
        f"{what} holds data that experiment {seal.experiment} seals as {seal.label}; leave that "
        "out, or read it with x.open(x.seal(pin(...)))"
    )


def seal(plan: Plan, store: Store, *, frozen: bool) -> None:
    for digest in plan.sealed_pins:
        store.seals.add(seal_on(store, plan, digest, frozen=frozen))


def seal_on(store: Store, plan: Plan, digest: str, *, frozen: bool) -> Seal:
    return Seal(plan.name, frozen, digest, digest, inputs.under(store, digest))


def _download(source: str, patterns: tuple[str, ...]) -> Path:
    repo, _, revision = source.removeprefix("hf://").partition("@")
    try:
        from huggingface_hub import snapshot_download

        found = snapshot_download(
            repo, revision=revision or None, allow_patterns=[*patterns] or None
        )
    except Exception as error:  # the hub's errors share no base class
        raise Refused(
            f"{source} cannot be downloaded ({error}); check the name, the network and that "
            "huggingface_hub is installed, or add a copy with `cas put`"
        ) from None
    return Path(found)
