"""The plan: everything that an experiment file says, as one canonical object."""

from typing import Any, Literal

from schemas.canonical import Digest, Frozen
from schemas.text import within


class Input(Frozen):
    """One edge into a stage. Exactly one of `pin`, `stage` and `receipts` is set."""

    argument: str
    key: int | str | None = None  # its place, if the argument is a list or a dict
    pin: Digest | None = None
    stage: str | None = None
    receipts: tuple[str, ...] = ()
    path: str = ""
    only: tuple[str, ...] = ()  # patterns that select part of a folder
    opening: Literal["look", "custodian"] | None = None
    passed: Digest | None = None  # closing digest of the PASS that releases a holdout

    @property
    def label(self) -> str:
        """The name that a seal on the same data has."""
        return "/".join(filter(None, (self.stage or self.pin, self.path)))


class Resources(Frozen):
    """What one job needs. Sizes are in bytes, and 0 is undeclared."""

    cpus: int = 1
    gpus: int = 0
    mem: int = 0
    seconds: int = 0
    disk: int = 0
    inodes: int = 0


class Environment(Frozen):
    python: str
    packages: dict[str, str | None]  # None: must be absent
    files: dict[str, Digest]  # outside files and programs, by the name that the experiment gives
    probe: Digest | None = None  # of the sandbox's escape probe


class Stage(Frozen):
    name: str
    kind: Literal["function", "gate", "command", "seed"]
    target: tuple[str, ...]  # module and function, or the command's words
    code: Digest  # tree of the code snapshot
    environment: Environment
    inputs: tuple[Input, ...]
    parameters: dict[str, Any]
    resources: Resources
    shards: int | None = None
    after: tuple[str, ...] = ()
    seal: tuple[str, ...] = ()
    expect: tuple[Digest, ...] = ()
    attempts: int = 1
    preload: tuple[str, ...] = ()
    key_orders: tuple[tuple[str, ...], ...] = ()  # of `parameters` and each dict in it, depth first

    @property
    def jobs(self) -> range:
        """Its shard numbers; an unsharded stage has the one job 0."""
        return range(self.shards or 1)

    @property
    def needs(self) -> tuple[str, ...]:
        """The stages that must be done before this one starts."""
        named = [name for edge in self.inputs for name in (edge.stage, *edge.receipts) if name]
        return tuple(dict.fromkeys([*named, *self.after]))

    @property
    def opens(self) -> bool:
        return any(edge.opening for edge in self.inputs)

    @property
    def looks(self) -> bool:
        return any(edge.opening == "look" for edge in self.inputs)

    def job_name(self, shard: int) -> str:
        return self.name if self.shards is None else f"{self.name}[{shard}]"


class Amendment(Frozen):
    parent: Digest
    reason: str
    changes: tuple[str, ...]  # "fit: lora.rank: 8 -> 16"
    patch: str  # unified diff of the code


class Plan(Frozen):
    name: str
    stages: tuple[Stage, ...]  # each after the stages that it needs
    sealed_pins: tuple[Digest, ...] = ()
    isolation: Literal["bubblewrap", "none"] = "bubblewrap"
    amendable: bool = True
    replayable: bool = True
    assessor: str | None = None  # entry point that recounts the gate during an audit
    amendment: Amendment | None = None
    format: Literal[1] = 1

    @property
    def pins(self) -> tuple[str, ...]:
        used = {edge.pin for stage in self.stages for edge in stage.inputs if edge.pin}
        return tuple(sorted(used | set(self.sealed_pins)))

    @property
    def seal_labels(self) -> list[str]:
        return [*self.sealed_pins, *(f"{s.name}/{path}" for s in self.stages for path in s.seal)]

    @property
    def has_seals(self) -> bool:
        return bool(self.seal_labels)

    def reads_of(self, label: str) -> set[str]:
        """The kinds of opening that the plan declares for one of its seals."""
        edges = (edge for stage in self.stages for edge in stage.inputs)
        return {edge.opening for edge in edges if edge.opening and within(edge.label, label)}


class Binding(Frozen):
    """Detail of a plan's ledger record: where and when it took effect."""

    store: str
    time: str
    place: str = ""  # the store's folder; a copy of that folder has the same id


class Lock(Frozen):
    """The contents of `experiment.lock`."""

    experiment: str
    plan: Digest
