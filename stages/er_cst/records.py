"""The files that ER-CST's stages leave, from which its gate can be counted again."""

from schemas.canonical import Digest, Frozen
from schemas.seals import Opening
from stages.er_cst.task import Cells

TREATMENT, DERANGED, ABLATED = ARMS = ("treatment", "family_deranged", "equality_ablated")
CEILING = 200_000_000

TRAIN, DEVELOPMENT, CONFIRMATION = "train.jsonl", "development.jsonl", "confirmation.jsonl"
CENSUS, CERTIFICATE, FITTED = "census.json", "certificate.json", "fitted.json"
WEIGHTS, BINDING = "weights.safetensors", "binding.json"
TARGETS, SCORED = "targets.jsonl", "scored.json"
CUSTODY, METRICS, CHECKS = "custody.json", "metrics.json", "checks.json"

Metrics = dict[str, tuple[int, int]]  # by "arm: measure": rows right, and rows


class Census(Frozen, frozen=True):
    files: dict[str, Digest]  # by split, as the board stage wrote it
    pins: dict[str, Digest]  # by split, as the user pinned it; empty for a generated board
    targets: Digest  # of the development targets, which the score must write exactly so
    longest: int  # bytes of any text


class Certificate(Frozen, frozen=True):
    parameters: dict[str, int]  # by part
    parent: Digest  # of the trunk's weights


class Budget(Frozen, frozen=True):
    """What must be the same in every arm."""

    initial: Digest  # of compiler, motor and reader before any update
    order: Digest  # of the families of each update
    updates: int
    rows: int  # presented, over all epochs


class Fitted(Frozen, frozen=True):
    budget: Budget
    train: Digest  # of the file that was read
    parent: Digest  # of the trunk's weights after the fit


class Custody(Frozen, frozen=True):
    """The store's own records at one moment."""

    seals: dict[str, Digest]  # by label
    openings: tuple[Opening, ...]


class Binding(Frozen, frozen=True):
    weights: Digest
    arms: dict[str, Fitted]
    custody: Custody


class Scored(Frozen, frozen=True):
    """What the one look read, and what each arm's motor and reader give for every input."""

    weights: Digest
    development: Digest
    parent: Digest
    motors: dict[str, Cells]  # by arm
    readers: dict[str, Cells]
