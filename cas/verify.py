"""Checks every byte, follows every tree and record, and says what is affected. Writes nothing."""

import hashlib
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from cas.errors import HEAL, UNREADABLE, Cold, Evicted, Missing, Withheld, explained
from cas.ledger import EVICTED, RECORD_NAME
from cas.media import DRAFT_NAME, Folder
from cas.objects import OBJECT_NAME
from cas.pack import LARGE, Pack
from cas.packs import PACK_NAME
from cas.reach import job_of, needs
from cas.threads import in_parallel
from schemas.errors import Damaged, Error
from schemas.store import TREE_START, Record, Tree, parse_tree

if TYPE_CHECKING:
    from cas.store import Store

_FEW = 100


class Finding(msgspec.Struct):
    item: str  # an object's digest, or a file's name in the store
    fault: str
    paths: list[str] = []  # TREE/path, wherever a tree lists the object
    affects: list[str] = []  # the jobs, and other records, that depend on it


class Report(msgspec.Struct):
    ok: bool = False  # all that should be here was read, and is sound
    objects: int = 0
    bytes: int = 0
    records: int = 0
    damaged: list[Finding] = []
    missing: list[Finding] = []
    evicted: list[Finding] = []
    withheld: list[Finding] = []
    cold: list[Finding] = []
    stray: list[Finding] = []


def verify(store: "Store", refs: Sequence[str], fast: bool) -> Report:
    audit = _Audit(store, fast)
    if refs:
        audit.check_references(refs)
    else:
        audit.check_store()
    return audit.conclude()


class _Audit:
    def __init__(self, store: "Store", fast: bool) -> None:
        self.store, self.objects, self.medium = store, store.objects, store.medium
        self.fast = fast
        self.report = Report()
        self.sound: dict[str, int] = {}  # digest: size
        self.faults: dict[str, Error] = {}
        self.trees: dict[str, Tree] = {}
        self.records: list[Record] = []

    def check_store(self) -> None:
        # Records first: all that they name was stored before them, so is listed afterwards.
        self.records, damaged = self.store.ledger.read(self.store.ledger.names())
        for name, error in sorted(damaged.items()):
            self.report.damaged.append(Finding(f"ledger/{name}", str(error), [], [job_of(name)]))
        self.report.records = len(self.records)
        self.objects.packs.refresh()
        for packs in self.objects.packs.rounds():
            tasks = [partial(task, pack) for pack in packs for task in (self.scan, self.hash_pack)]
            in_parallel(_call, tasks, self.medium.workers)
        large = self.objects.large_sizes()
        in_parallel(self.try_tree, list(large), self.medium.workers)
        self.check_large(large)
        named = [digest for record in self.records for digest in needs(record)]
        named += (record.digest for record in self.records if record.name.startswith(EVICTED))
        named += (entry.sha256 for tree in self.trees.values() for entry in tree.entries)
        self.check_each(named)
        self.find_strays()

    def check_references(self, refs: Sequence[str]) -> None:
        named = []
        for ref in refs:
            digest, path = self.store.resolve(ref)
            self.try_tree(digest)
            named.append(digest)
            if digest in self.trees or (path and digest not in self.faults):
                named += (entry.sha256 for entry in self.store.select(ref).entries)
        self.check_each(named)
        if self.faults:
            self.records = self.store.ledger.read(self.store.ledger.names())[0]

    def hash_pack(self, pack: Pack) -> None:
        try:
            with explained(f"read {pack.name}"), suppress(FileNotFoundError):
                Pack(self.medium, pack.name, pack.size).check()
        except Damaged as error:
            self.report.damaged.append(Finding(pack.name, f"{error}; {HEAL}"))
        except Cold as error:
            self.report.cold.append(Finding(pack.name, str(error)))

    def scan(self, pack: Pack) -> None:
        try:
            for key, data in Pack(self.medium, pack.name, pack.size).objects():
                digest = key.hex()
                if data is None or hashlib.sha256(data).digest() != key:
                    self.faults[digest] = Damaged(
                        f"object {digest[:12]} is damaged in {pack.name[:18]}; {HEAL}"
                    )
                    continue
                self.sound[digest] = len(data)
                if data.startswith(TREE_START) and (tree := parse_tree(data)):
                    self.trees[digest] = tree
        except (Damaged, Cold, OSError):
            return  # hash_pack reports it
        self.objects.progress(pack.size)

    def try_tree(self, digest: str) -> None:
        try:
            if tree := self.objects.tree(digest):
                self.trees[digest] = tree
                found = self.objects.find(digest)
                self.sound[digest] = found if isinstance(found, int) else len(found)
        except UNREADABLE as error:
            self.faults[digest] = error

    def check_large(self, sizes: dict[str, int]) -> None:
        """With `fast`, by the BLAKE3 that a checked tree lists, where there is one."""
        trees = self.trees.values() if self.fast else ()
        fast = {e.sha256: e.blake3 for tree in trees for e in tree.entries if e.size >= LARGE}

        def check(digest: str) -> None:
            try:
                self.sound[digest] = self.objects.stream(digest, fast=fast.get(digest, ""))
            except UNREADABLE as error:
                self.faults[digest] = error

        pending = [d for d in sizes if d not in self.sound and d not in self.faults]
        in_parallel(check, sorted(pending, key=lambda d: -sizes[d]), self.medium.workers)

    def check_each(self, digests: Iterable[str]) -> None:
        """Look up those that no scan has met: they may have arrived since."""
        pending = set(digests) - self.sound.keys() - self.faults.keys()
        if not pending:
            return
        large = self.objects.large_sizes()
        self.check_large({digest: large[digest] for digest in pending if digest in large})
        reader = self.objects.reader()
        # A miss costs a listing of the packs, so many are settled at one go. A damaged index
        # may hide some, and only a lookup tells those from absent ones.
        listed: Container[str] = pending
        packs = self.objects.packs
        if len(pending) > _FEW and all(packs.visit(Pack.index_is_whole)):
            listed = packs.sizes()
        absent = []
        for digest in pending - large.keys():
            try:
                data = reader.read(digest) if digest in listed else None
            except UNREADABLE as error:
                self.faults[digest] = error
                continue
            if data is None:
                absent.append(digest)
            else:
                self.sound[digest] = len(data)
        if absent:
            self.faults.update(self.objects.absences(absent))

    def find_strays(self) -> None:
        abandoned = set(self.medium.abandoned_drafts()) if isinstance(self.medium, Folder) else ()
        for name in sorted(self.medium.names("")):
            folder, _, rest = name.partition("/")
            if name in abandoned:
                fault = "left by a writer that died; `cas pack` clears it"
            elif folder == "damaged":
                fault = "a damaged copy that was set aside; nothing reads it"
            elif (
                name in ("identity", "lock")
                or folder == "live"
                or DRAFT_NAME.fullmatch(name)
                or OBJECT_NAME.fullmatch(name)
                or PACK_NAME.fullmatch(name)
                or (folder == "ledger" and RECORD_NAME.fullmatch(rest))
            ):
                continue
            else:
                fault = "no part of the store; move it elsewhere"
            self.report.stray.append(Finding(name, f"{name} is {fault}"))

    def conclude(self) -> Report:
        report = self.report
        report.objects, report.bytes = len(self.sound), sum(self.sound.values())
        findings = {
            digest: Finding(digest, str(error))
            for digest, error in sorted(self.faults.items())
            if digest not in self.sound
        }
        if findings:
            self.trace(findings)
        lists = {
            Missing: report.missing,
            Evicted: report.evicted,
            Withheld: report.withheld,
            Cold: report.cold,
        }
        for digest, finding in findings.items():
            lists.get(type(self.faults[digest]), report.damaged).append(finding)
        report.ok = not (report.damaged or report.missing or report.cold)
        return report

    def trace(self, findings: dict[str, Finding]) -> None:
        """Fill in the trees and the jobs that depend on each faulty object."""
        for record in self.records:
            for digest in needs(record):
                if digest not in self.sound and digest not in self.faults:
                    self.try_tree(digest)  # only when checking single references
        below: dict[str, set[str]] = {digest: {digest} for digest in findings}
        for digest, tree in sorted(self.trees.items()):
            for entry in tree.entries:
                if entry.sha256 in findings:
                    findings[entry.sha256].paths.append(f"{digest}/{entry.path}")
                    below.setdefault(digest, set()).add(entry.sha256)
        for record in self.records:
            for faulty in set().union(*(below.get(digest, ()) for digest in needs(record))):
                findings[faulty].affects.append(job_of(record.name))
        for finding in findings.values():
            finding.affects = sorted(set(finding.affects))


def _call(task: Callable[[], None]) -> None:
    task()
