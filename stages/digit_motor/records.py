"""What the stages write for each other, and for whoever checks them."""

from fractions import Fraction
from typing import Literal, NamedTuple

from msgspec import field

from cas.manifest import line
from runner import Job
from schemas.canonical import Frozen, sha256

ARMS = ("base", "treatment", "shuffled", "dead")
FITTED = ("treatment", "shuffled")

DIGIT = "teacher-forced digit"
FIRST = "first transition"
LOOP = "state loop"
CYCLE_FIRST = "cycle first"
CYCLE = "whole cycle"
STEPS = "autonomous transitions"
FIRINGS = "firings at sites"
ROUTED = "replies routed exactly"
GATED = (DIGIT, FIRST, LOOP, CYCLE_FIRST)
ROLLED = (FIRST, LOOP, STEPS, CYCLE_FIRST, CYCLE)

RECORD = "record.json"  # in the output of every stage that makes weights or features
WEIGHTS = "weights.safetensors"
MANIFEST = "source.sha256"
RESULT, TRIALS = "eval.json", "trials.jsonl"

Kind = Literal["forced", "loop", "cycle"]


class Problem(Frozen, frozen=True):
    regime: str
    problem: str  # as in "472+385"

    @property
    def width(self) -> int:
        return len(self.problem) // 2


class Size(Frozen, frozen=True):
    problems: int
    columns: int


class Summary(Frozen, frozen=True):
    """All that is known of the sealed board before the look."""

    board: str  # its SHA-256
    regimes: dict[str, Size]


class Fitted(Frozen, frozen=True):
    """A motor's provenance. Each text is a SHA-256."""

    source: str  # of the manifest of the code that fitted it
    base: str
    features: str
    initial: str
    weights: str
    hidden: int
    label_counts: tuple[int, ...]
    presentations: int
    training_right: int  # rows whose label, as this arm had it, it ranks first


class Reply(Frozen, frozen=True):
    prompt: str
    tokens: tuple[int, ...]
    text: str
    fired: int  # times that the motor ran for it


class Trial(Frozen, frozen=True):
    """One arm's work on one problem."""

    arm: str
    kind: Kind
    regime: str
    problem: str
    expected: tuple[str, ...]
    replies: tuple[Reply, ...]  # fewer than expected if a loop broke off


class Rate(NamedTuple):
    hits: int
    of: int

    @property
    def share(self) -> Fraction:
        return Fraction(self.hits, self.of or 1)


class Result(Frozen, frozen=True):
    """`eval.json`. An empty one fails the gate."""

    source: str = ""  # the evaluator's own
    training_sources: dict[str, str] = field(default_factory=dict)  # by arm
    loaded: dict[str, str] = field(default_factory=dict)  # the board, the base and each motor
    parameters: dict[str, int] = field(default_factory=dict)
    # By arm, measure and regime.
    rates: dict[str, dict[str, dict[str, Rate]]] = field(default_factory=dict)
    plain: dict[str, list[Reply]] = field(default_factory=dict)  # by arm: the non-DWS prompts

    def by_regime(self, arm: str, measure: str) -> dict[str, Rate]:
        return self.rates.get(arm, {}).get(measure, {})

    def pooled(self, arm: str, measure: str) -> Rate:
        rates = self.by_regime(arm, measure).values()
        return Rate(sum(rate.hits for rate in rates), sum(rate.of for rate in rates))


def bind_source(job: Job) -> str:
    """Write a `sha256sum` manifest of the job's code snapshot, and return the manifest's digest."""
    files = (path for path in job.code.rglob("*") if path.is_file() and path.suffix != ".pyc")
    named = sorted((path.relative_to(job.code).as_posix(), path) for path in files)
    manifest = "".join(
        f"{line(sha256(path.read_bytes()), name)}\n" for name, path in named
    ).encode()
    (job.out / MANIFEST).write_bytes(manifest)
    return sha256(manifest)
