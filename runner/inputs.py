"""Resolves a stage's edges to the stored files that its job may see."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cas import Store
from schemas.canonical import digest_of
from schemas.errors import Refused
from schemas.jobs import Read
from schemas.plan import Input, Plan, Stage
from schemas.store import Entry, matches
from schemas.text import within

if TYPE_CHECKING:
    from runner.runs import Run


@dataclass(frozen=True)
class View:
    """What one edge gives of one object. A lone file is the one entry, with an empty path."""

    edge: Input
    read: Read
    entries: tuple[Entry, ...]


def reads(run: "Run", edge: Input) -> Iterator[Read]:
    """The objects behind a pin or a finished stage, in shard order."""
    if edge.pin:
        yield Read(edge.argument, edge.pin, edge.path)
    for attempt in run.results(edge.stage) if edge.stage else ():
        yield Read(edge.argument, str(attempt.output), edge.path, attempt.receipt)


def views(run: "Run", stage: Stage, evidence: dict[Input, str]) -> list[View]:
    """Every input of a ready stage. `evidence` has the digest for each `x.receipts` edge."""
    return [
        View(edge, read, visible(run.store, run.plan, edge, read.digest))
        for edge in stage.inputs
        for read in ([Read(edge.argument, evidence[edge])] if edge.receipts else reads(run, edge))
    ]


def known(run: "Run", stage: Stage) -> Iterator[Entry]:
    """The files that a stage needs and that should exist by now: code, pins, finished outputs."""
    yield from files(run.store, stage.code)
    for edge in stage.inputs:
        for read in reads(run, edge):
            yield from visible(run.store, run.plan, edge, read.digest)


def contents(run: "Run", stage: Stage) -> list[tuple[str, int | str | None, list[str]]]:
    """For each edge, digests that change exactly when what the job would see changes."""
    found = []
    for edge in stage.inputs:
        hiding = run.stages[edge.stage].seal if edge.stage else run.plan.sealed_pins
        digests = [str(attempt.receipt) for name in edge.receipts for attempt in run.results(name)]
        digests += _foreign_openings(run) if edge.receipts else []
        for read in reads(run, edge):
            part = edge.path or edge.only or hiding
            digests.append(
                digest_of(_select(run.store, run.plan, edge, read.digest)) if part else read.digest
            )
        found.append((edge.argument, edge.key, digests))
    return found


def visible(store: Store, plan: Plan, edge: Input, digest: str) -> tuple[Entry, ...]:
    """The files that `edge` selects of the object `digest`, with paths relative to it."""
    entries = _select(store, plan, edge, digest)
    if not entries and (edge.path or edge.only):
        what = " or ".join(edge.only) or "such file or folder"
        raise Refused(f"input {edge.label} has no {what}; see what there is with `cas ls {digest}`")
    return entries


def files(store: Store, digest: str) -> tuple[Entry, ...]:
    """All of an object, sealed or not: a tree's entries, or a lone file's one."""
    tree = store.objects.tree(digest)
    return (store.objects.entry(digest),) if tree is None else tree.entries


def under(store: Store, pin: str) -> tuple[str, ...]:
    """What a seal on this pin covers."""
    tree = store.objects.tree(pin)
    return (pin,) if tree is None else digests(tree.entries)


def below(entries: Iterable[Entry], path: str) -> tuple[Entry, ...]:
    """The entries at or under `path`, relative to it."""
    cut = len(path) + 1 if path else 0
    return tuple(replace(e, path=e.path[cut:]) for e in entries if within(e.path, path))


def digests(entries: Iterable[Entry], but: Iterable[str] = ()) -> tuple[str, ...]:
    """What a seal on these entries covers. Everyone knows the empty file already."""
    return tuple(sorted({entry.sha256 for entry in entries if entry.size}.difference(but)))


def _foreign_openings(run: "Run") -> list[str]:
    """What others have done to this plan's sealed pins, apart from splitting them alike."""
    return [
        name
        for pin in run.plan.sealed_pins
        for name, opening in run.store.seals.openings(pin)
        if opening.experiment != run.plan.name and (opening.kind != "custodian" or opening.reason)
    ]


def _select(store: Store, plan: Plan, edge: Input, digest: str) -> tuple[Entry, ...]:
    entries: Iterable[Entry] = files(store, digest)
    if not edge.opening and not edge.receipts:
        paths = _sealed_paths(store, plan, edge, digest)
        hidden = {d for pin in plan.sealed_pins for d in under(store, pin)} if edge.pin else ()
        entries = [
            entry
            for entry in entries
            if entry.sha256 not in hidden and not any(within(entry.path, path) for path in paths)
        ]
    return tuple(entry for entry in below(entries, edge.path) if matches(entry.path, edge.only))


def _sealed_paths(store: Store, plan: Plan, edge: Input, tree: str) -> Iterable[str]:
    if edge.pin:
        return [seal.path for seal in store.seals.all() if seal.tree == tree]
    return next(stage.seal for stage in plan.stages if stage.name == edge.stage)
