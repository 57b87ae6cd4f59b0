"""What a job leaves behind: its claim, its receipt and its outcome. Times are UTC, ISO 8601."""

from typing import Literal

from msgspec import field

from schemas.canonical import Digest, Frozen
from schemas.exhibits import Exhibit
from schemas.seals import Opening

Status = Literal["done", "failed", "lost"]
Mode = Literal["working", "rehearsal", "frozen"]
Relation = Literal["==", "!=", ">=", ">", "<=", "<"]


class Process(Frozen):
    """Enough to tell this process from any other that has had its id."""

    host: str
    boot: str
    namespace: str
    pid: int
    started: int  # clock ticks after boot


class SlurmJob(Frozen):
    cluster: str
    id: str  # SLURM_JOB_ID: each task of an array has its own
    restarts: int = 0


class Account(Frozen):
    """The scheduler's own record of a job."""

    job: SlurmJob
    state: str
    exit_code: str
    elapsed_seconds: int
    gpu_seconds: int  # charged
    nodes: str


class Read(Frozen):
    """An input as a job got it: `path` inside the object `digest`."""

    argument: str
    digest: Digest
    path: str = ""
    receipt: Digest | None = None  # of the job that made it


class Claim(Frozen):
    """Detail of the record that spends an attempt. The record's digest is the plan's."""

    stage: str
    shard: int
    attempt: int  # from 1
    mode: Mode
    time: str
    process: Process
    inputs: tuple[Read, ...]
    slurm: SlurmJob | None = None
    submitted: bool = False  # by `run --on slurm`, so that the Slurm job is this job's alone


class Comparison(Frozen):
    """A check as stored: both sides as an integer or as `numerator/denominator`."""

    name: str
    group: str
    left: str
    relation: Relation
    right: str
    passed: bool


class Findings(Frozen):
    """What the stage's own code reported."""

    counters: dict[str, int | float] = field(default_factory=dict)
    exhibits: tuple[Exhibit, ...] = ()
    checks: tuple[Comparison, ...] = ()


class Usage(Frozen):
    device: str = ""
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    gpu_seconds: float = 0.0
    peak_memory: int = 0  # bytes
    peak_gpu_memory: int = 0


class Receipt(Frozen):
    experiment: str
    plan: Digest
    claim: Claim
    status: Status
    reason: str  # empty if done
    finished: str
    output: Digest | None  # a tree; evidence only, unless done
    log: Digest | None
    confined: bool = False
    usage: Usage = Usage()
    findings: Findings = field(default_factory=Findings)
    account: Account | None = None  # where the scheduler gave the proof of death


class Outcome(Frozen):
    """Detail of a job's last record. The record's digest is the receipt's."""

    status: Status
    output: Digest | None


class Evidence(Frozen):
    """The file that `x.receipts(...)` hands to a stage."""

    mode: Mode
    plans: tuple[Digest, ...]
    receipts: dict[Digest, Receipt]  # every attempt of the named stages
    accounts: dict[Digest, Account]  # by receipt, for each job that ran under Slurm
    seals: dict[str, Digest]  # by label: this experiment's seals so far
    openings: tuple[Opening, ...]  # of those seals, by anyone


class Closing(Frozen):
    """How a frozen experiment ended. Its digest is the one to publish."""

    experiment: str
    store: str
    time: str
    verdict: Literal["PASS", "FAIL", "NO VERDICT", "DONE"]  # DONE: the plan has no gate
    plans: tuple[Digest, ...]  # the freeze, then each amendment
    records: dict[str, Digest]  # by name: digest of each ledger record, seals and openings too
    gate: Digest | None  # the gate's receipt
    disclosures: tuple[str, ...]  # printed beside the verdict
    format: Literal[1] = 1
