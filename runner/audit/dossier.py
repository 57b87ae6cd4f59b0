"""What a closing lists, read from the ledger and compared with the digests that it gives."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TypeVar

import msgspec

from cas import Store
from cas.ledger import RECORD_NAME
from runner.audit.contents import Contents
from runner.slurm.records import SKEW
from schemas.canonical import decode, digest_of
from schemas.errors import Damaged, Error
from schemas.jobs import Account, Claim, Closing, Outcome, Receipt
from schemas.plan import Binding, Plan, Stage
from schemas.seals import Opening, Seal
from schemas.store import Record

T = TypeVar("T")

_SKEW = timedelta(seconds=SKEW)
_ENDINGS = re.compile(r"\.(claim|outcome|account)\Z")


@dataclass
class Attempt:
    name: str
    plan: str
    claim: Claim
    digest: str = ""  # of the receipt
    receipt: Receipt | None = None
    outcome: Outcome | None = None
    account: Account | None = None

    @property
    def label(self) -> str:
        return f"attempt {self.name.rpartition('/')[2]}"

    @property
    def status(self) -> str:
        return self.receipt.status if self.receipt else "running"

    @property
    def output(self) -> str:
        return (self.receipt and self.receipt.output) or ""


class Dossier:
    """With no `faults` after loading, every listed record is present, unchanged and readable."""

    def __init__(self, store: Store, digest: str) -> None:
        self.store, self.contents = store, Contents(store)
        stored = self.contents.read(digest)
        try:
            self.closing = msgspec.json.decode(stored, type=Closing)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Error(
                f"object {digest[:12]} is no closing record that this release can read; give the "
                "digest that was printed with the verdict, or see `cas-run history`"
            ) from None
        self.name = self.closing.experiment
        self.prefix = f"experiments/{self.name}"
        if not RECORD_NAME.fullmatch(self.prefix):
            raise Damaged(f"the closing {digest[:12]} names no possible experiment")
        self.faults: list[str] = []
        self.checked: list[str] = []
        self.unchecked: list[str] = []
        self.records: dict[str, Record] = {}
        self.plans: list[Plan] = []
        self.bindings: list[Binding] = []
        self.attempts: dict[str, Attempt] = {}
        self.seals: dict[str, Seal] = {}
        self.openings: dict[str, Opening] = {}
        self.later: list[str] = []
        self.later_openings: list[Opening] = []
        self.later_times: dict[str, str] = {}  # of the claims and openings among them
        self._seals_by_file: dict[str, list[Seal]] = {}
        self._compare(digest)
        if not self.faults:
            self._load()
        for record in self.records.values():
            if record.name.startswith(f"{self.prefix}/"):
                for held in (*record.holds, record.digest):
                    self.contents.want(held, f"what {record.name} holds")
        try:
            self._find_later()
        except Damaged as error:
            self.faults.append(str(error))

    @property
    def plan(self) -> Plan:
        return self.plans[-1]

    @cached_property
    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.plan.stages}

    @cached_property
    def jobs(self) -> dict[tuple[str, int], list[Attempt]]:
        """The attempts at each stage and shard, in order."""
        found: dict[tuple[str, int], list[Attempt]] = {}
        for each in sorted(self.attempts.values(), key=lambda each: each.claim.attempt):
            found.setdefault((each.claim.stage, each.claim.shard), []).append(each)
        return found

    @cached_property
    def results(self) -> dict[str, list[Attempt]]:
        """For each stage whose jobs are all done, their last attempts in shard order."""
        done: dict[str, list[Attempt]] = {}
        for (name, _), attempts in sorted(self.jobs.items()):
            if attempts[-1].status == "done":
                done.setdefault(name, []).append(attempts[-1])
        return {
            name: found for name, found in done.items() if len(found) == len(self.stages[name].jobs)
        }

    def sharing(self, seal: Seal) -> set[Seal]:
        """The seals, of any experiment, that cover some of the same bytes."""
        return {other for digest in seal.files for other in self._seals_by_file.get(digest, ())}

    def _compare(self, digest: str) -> None:
        own = f"{self.prefix}/closing"
        names = [own, *filter(RECORD_NAME.fullmatch, self.closing.records)]
        records, damaged = self.store.ledger.read(names)
        found = {record.name: record for record in records}
        for name in (own, *self.closing.records):
            if name in damaged:
                self.faults.append(str(damaged[name]))
            elif name not in found:
                self.faults.append(f"record {name} was removed")
            elif name == own:
                if (found[own].digest, found[own].holds) != (digest, ()):
                    self.faults.append(f"record {own} was replaced; it names {found[own].digest}")
            elif digest_of(found[name]) != self.closing.records[name]:
                self.faults.append(f"record {name} was replaced")
            else:
                self.records[name] = found[name]

    def _load(self) -> None:
        expected = [f"{self.prefix}/plan.{index}" for index in range(len(self.closing.plans))]
        listed = {n: r.digest for n, r in self.records.items() if n.startswith(f"{self.prefix}/p")}
        if not expected or listed != dict(zip(expected, self.closing.plans, strict=True)):
            self.faults.append("the closing's plans are not those of its plan records")
            return
        # A claim comes before the records that follow it, and near them, which keeps reads local.
        rest = sorted(self.records.keys() - expected, key=lambda n: n.replace(".claim", "."))
        for name in (*expected, *rest):
            try:
                (self._take_plan if name in listed else self._take)(self.records[name])
            except Damaged as error:
                self.faults.append(str(error))

    def _take(self, record: Record) -> None:
        if record.name.startswith("seals/"):
            self.seals[record.name] = _detail(record, Seal)
        elif record.name.startswith("openings/"):
            self.openings[record.name] = _detail(record, Opening)
        elif record.name.startswith(f"{self.prefix}/jobs/") and _ENDINGS.search(record.name):
            self._take_job(record)
        else:
            raise Damaged(f"record {record.name} is of no kind that an experiment has")

    def _take_plan(self, record: Record) -> None:
        self.bindings.append(_detail(record, Binding))
        self.plans.append(self.contents.load(record.digest, Plan, f"the plan of {record.name}"))
        for stage in self.plan.stages:
            self.contents.want(stage.code, f"the code of {stage.name}")
        for pin in self.plan.pins:
            self.contents.want(pin, f"pin {pin[:12]}")

    def _take_job(self, record: Record) -> None:
        name, _, ending = record.name.rpartition(".")
        if ending == "claim":
            self.attempts[name] = Attempt(name, record.digest, _detail(record, Claim))
        elif not (attempt := self.attempts.get(name)):
            raise Damaged(f"record {record.name} follows no claim")
        elif ending == "account":
            attempt.account = _detail(record, Account)
        else:
            attempt.digest, attempt.outcome = record.digest, _detail(record, Outcome)
            receipt = self.contents.load(record.digest, Receipt, f"the receipt of {attempt.label}")
            attempt.receipt = receipt
            for digest, what in ((receipt.output, "output"), (receipt.log, "log")):
                if digest:
                    self.contents.want(digest, f"the {what} of {attempt.label}")

    def _find_later(self) -> None:
        ledger, seals = self.store.ledger, self.store.seals.all()
        for seal in seals:
            for digest in seal.files:
                self._seals_by_file.setdefault(digest, []).append(seal)
        own = [seal for seal in seals if (seal.experiment, seal.frozen) == (self.name, True)]
        sealed = {other.digest for seal in own for other in (seal, *self.sharing(seal))}
        openings = {n: o for n, o in self.store.seals.openings() if o.digest in sealed}
        names = [*ledger.names(self.prefix), *(f"seals/{digest_of(s)}" for s in own), *openings]
        known = {f"{self.prefix}/closing", *self.closing.records}
        self.later = [name for name in names if name not in known]
        self.later_openings = [openings[name] for name in self.later if name in openings]
        records, damaged = ledger.read(self.later)
        self.faults += map(str, damaged.values())
        self.later_times = {name: openings[name].time for name in self.later if name in openings}
        for record in (each for each in records if each.name.endswith(".claim")):
            with suppress(Damaged):
                self.later_times[record.name] = _detail(record, Claim).time


def moment(time: str) -> datetime:
    """A stored time. One that cannot be read counts as the earliest."""
    try:
        return datetime.fromisoformat(time).astimezone(UTC)
    except (ValueError, OverflowError):
        return datetime.min.replace(tzinfo=UTC)


def clearly_before(first: str, second: str) -> bool:
    """For events that no digest puts in order."""
    return moment(second) - moment(first) > _SKEW


def _detail(record: Record, kind: type[T]) -> T:
    return decode(record.detail, kind, f"record {record.name}")
