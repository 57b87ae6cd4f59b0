"""A plan in a store, and the state of its jobs as the ledger has it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from cas import Store
from runner import inputs
from schemas.canonical import decode, digest_of
from schemas.errors import Damaged, Invalid
from schemas.jobs import Claim, Mode, Outcome, Receipt, Status
from schemas.plan import Binding, Plan, Resources, Stage

State = Status | Literal["running", "waiting"]


@dataclass(frozen=True)
class Attempt:
    """A claim and, once it has ended, its outcome."""

    name: str  # of both records, without `.claim` or `.outcome`
    outcome: Outcome | None = None
    receipt: str | None = None

    @property
    def state(self) -> State:
        return self.outcome.status if self.outcome else "running"

    @property
    def output(self) -> str | None:
        return self.outcome.output if self.outcome else None


@dataclass
class Run:
    """Reads only. What has ended is cached, since it cannot change."""

    store: Store
    plan: Plan
    plans: tuple[str, ...]  # digests: the freeze and its amendments, or the one working plan
    mode: Mode
    file: Path = Path("experiment.py")
    again: str = ""  # the reason given for a further look
    before: str = ""  # a stage, if only what it needs is to run
    submitted: bool = False  # whether this process is a script of `run --on slurm`
    _ended: dict[str, Attempt] = field(default_factory=dict)
    _results: dict[str, list[Attempt]] = field(default_factory=dict)
    _keys: dict[str, str] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return self.plans[-1]

    @property
    def frozen(self) -> bool:
        return self.mode == "frozen"

    @property
    def prefix(self) -> str:
        return prefix(self.plan.name, frozen=self.frozen)

    @cached_property
    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.plan.stages}

    @cached_property
    def gate(self) -> Stage | None:
        return next((stage for stage in self.plan.stages if stage.kind == "gate"), None)

    @cached_property
    def held(self) -> set[str]:
        """Stages that a working run stops short of: the looks, and all that follows them."""
        held: set[str] = set()
        for stage in self.plan.stages if self.mode == "working" else ():
            if stage.looks or held.intersection(stage.needs):
                held.add(stage.name)
        return held

    def jobs(self) -> Iterator[tuple[Stage, int]]:
        """Every job that this run is to do, each after those that it needs."""
        stages = [stage for stage in self.plan.stages if stage.name not in self.held]
        return ((stage, shard) for stage in stages for shard in stage.jobs)

    def to_do(self) -> list[tuple[Stage, int]]:
        """The jobs that were asked for and are not done."""
        wanted = self.upstream(self.stage(self.before).needs) if self.before else self.stages
        return [job for job in self.jobs() if job[0].name in wanted and self.state(*job) != "done"]

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These stages, and all that they need."""
        found = set(names)
        for stage in reversed(self.plan.stages):
            found.update(stage.needs if stage.name in found else ())
        return found

    def stage(self, name: str) -> Stage:
        if name not in self.stages:
            raise Invalid(f"there is no stage {name}; the plan has {', '.join(self.stages)}")
        return self.stages[name]

    def attempt_name(self, stage: Stage, shard: int, number: int) -> str:
        """A frozen job is claimed by its place; a working one by all that decides its result."""
        key = "" if self.frozen else f"-{self._key(stage)}"
        return f"{self.prefix}/jobs/{stage.name}.{shard}{key}.{number}"

    def attempts(self, stage: Stage, shard: int) -> list[Attempt]:
        found: list[Attempt] = []
        if self.frozen or (stage.name not in self.held and self.ready(stage)):
            while attempt := self.attempt(self.attempt_name(stage, shard, len(found) + 1)):
                found.append(attempt)
                if attempt.state in ("done", "running"):
                    break
        return found

    def attempt(self, name: str) -> Attempt | None:
        if name not in self._ended:
            record = self.store.ledger.get(f"{name}.outcome")
            if record is None:
                return Attempt(name) if self.store.ledger.get(f"{name}.claim") else None
            outcome = decode(record.detail, Outcome, f"record {record.name}")
            self._ended[name] = Attempt(name, outcome, record.digest)
        return self._ended[name]

    def latest(self, stage: Stage, shard: int) -> Attempt | None:
        """The job's last attempt; failing that, the last under any earlier working plan."""
        found = self.attempts(stage, shard)
        if not found and not self.frozen:
            names = self._claimed.get(f"{self.prefix}/jobs/{stage.name}.{shard}", [])
            found = sorted(
                filter(None, map(self.attempt, names)), key=lambda a: self.claim(a)[1].time
            )
        return found[-1] if found else None

    def unfinished(self) -> list[Attempt]:
        """Every claim without an outcome, under this plan or an earlier one."""
        names = set(self.store.ledger.names(f"{self.prefix}/jobs"))
        claimed = {name.removesuffix(".claim") for name in names if name.endswith(".claim")}
        return [Attempt(name) for name in sorted(claimed) if f"{name}.outcome" not in names]

    def state(self, stage: Stage, shard: int) -> State:
        attempts = self.attempts(stage, shard)
        return attempts[-1].state if attempts else "waiting"

    def spent(self, stage: Stage, shard: int) -> bool:
        """Whether a frozen job has used all its attempts without success."""
        attempts = self.attempts(stage, shard)
        used = self.frozen and len(attempts) >= stage.attempts
        return used and attempts[-1].state in ("failed", "lost")

    def results(self, name: str) -> list[Attempt]:
        """The successful attempt of each shard; empty until there is one for all."""
        if name not in self._results:
            stage, found = self.stages[name], []
            for shard in reversed(stage.jobs):  # the last shard is the likeliest to be unfinished
                attempts = self.attempts(stage, shard)
                if not attempts or attempts[-1].state != "done":
                    return []
                found.append(attempts[-1])
            self._results[name] = found[::-1]
        return self._results[name]

    def ready(self, stage: Stage) -> bool:
        return all(self.results(name) for name in reversed(stage.needs))

    def claim(self, attempt: Attempt) -> tuple[str, Claim]:
        """The digest of the plan that an attempt ran under, and its claim."""
        record = self.store.ledger.get(f"{attempt.name}.claim")
        if record is None:
            raise Damaged(f"record {attempt.name}.claim is gone; restore it from a mirror")
        return record.digest, decode(record.detail, Claim, f"record {record.name}")

    def receipt(self, attempt: Attempt) -> Receipt:
        digest = str(attempt.receipt)
        return decode(self.store.objects.read(digest), Receipt, f"receipt {digest}")

    @cached_property
    def _claimed(self) -> dict[str, list[str]]:
        """The names of a working run's attempts, by job."""
        found: dict[str, list[str]] = {}
        for name in self.store.ledger.names(f"{self.prefix}/jobs"):
            if name.endswith(".claim"):
                found.setdefault(name.rpartition("-")[0], []).append(name.removesuffix(".claim"))
        return found

    def _key(self, stage: Stage) -> str:
        if stage.name not in self._keys:
            self._keys[stage.name] = digest_of([essence(stage), inputs.contents(self, stage)])[:24]
        return self._keys[stage.name]


def essence(stage: Stage) -> Stage:
    """A stage without what cannot change its result: limits, order, and where inputs come from."""
    resources = Resources(stage.resources.cpus, stage.resources.gpus)
    return replace(stage, resources=resources, attempts=1, after=(), inputs=())


def prefix(name: str, *, frozen: bool) -> str:
    """The folder of an experiment's ledger records."""
    return f"{'experiments' if frozen else 'working'}/{name}"


def plan_digests(store: Store, name: str, *, frozen: bool) -> tuple[str, ...]:
    digests: list[str] = []
    while record := store.ledger.get(f"{prefix(name, frozen=frozen)}/plan.{len(digests)}"):
        digests.append(record.digest)
    return tuple(digests)


def read_plan(store: Store, digest: str) -> Plan:
    return decode(store.objects.read(digest), Plan, f"plan {digest}")


def frozen_run(store: Store, name: str, file: Path = Path("experiment.py")) -> Run | None:
    """The experiment frozen under `name`, from the store alone."""
    plans = plan_digests(store, name, frozen=True)
    return Run(store, read_plan(store, plans[-1]), plans, "frozen", file) if plans else None


def read_binding(run: Run, index: int | None = None) -> Binding:
    """That of plan number `index`, by default of the latest."""
    name = f"{run.prefix}/plan.{len(run.plans) - 1 if index is None else index}"
    record = run.store.ledger.get(name)
    return decode(record.detail if record else b"", Binding, f"record {name}")
