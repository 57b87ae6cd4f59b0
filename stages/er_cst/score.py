"""Custody of the scored splits: one checkpoint while they are unopened, and then the one look."""

from pathlib import Path

from runner import Job, Table, read_evidence, stage
from schemas.canonical import sha256
from schemas.errors import Refused
from stages.common.rows import load_record, load_rows, write_record, write_rows
from stages.er_cst.records import (
    ARMS,
    BINDING,
    CENSUS,
    CONFIRMATION,
    DEVELOPMENT,
    FITTED,
    SCORED,
    TARGETS,
    WEIGHTS,
    Binding,
    Census,
    Custody,
    Fitted,
    Scored,
    ScoredRow,
    target,
)
from stages.er_cst.settings import Shape
from stages.r12.settings import Trunk

_BATCH = 128


def custody_of(receipts: Path) -> Custody:
    evidence = read_evidence(receipts)
    return Custody(evidence.seals, evidence.openings)


def accesses(custody: Custody, census: Census) -> tuple[int, int]:
    """Of development and of confirmation: by anyone, of the board's files or of the pinned ones."""
    development = {custody.seals[f"board/{DEVELOPMENT}"], census.pins.get("development")}
    confirmation = {custody.seals[f"board/{CONFIRMATION}"], census.pins.get("confirmation")}
    logs = set(custody.seals.values()) - development - confirmation
    # A custodian gives a reason only to read a pin in another way than the board stage does.
    opened = [o.digest for o in custody.openings if o.kind != "custodian" or o.reason]
    # What is left is someone's folder with a scored file in it. It counts as the worse of the two.
    worse = sum(digest not in development | logs for digest in opened)
    return sum(digest in development for digest in opened), worse


def require_unopened(custody: Custody, census: Census) -> None:
    if any(found := accesses(custody, census)):
        raise Refused(
            f"custody of development/confirmation is {found[0]}/{found[1]}, and a board that has "
            "been opened is not scored again; change board.seed, or pin another board"
        )


@stage
def checkpoint(job: Job, receipts: Path, board: Path, arms: dict[str, Path]) -> None:
    """Raises Refused, which leaves the development split unspent, if the arms are not matched."""
    from safetensors.numpy import load_file, save_file

    custody = custody_of(receipts)
    require_unopened(custody, load_record(board / CENSUS, Census))
    fitted = {arm: load_record(arms[arm] / FITTED, Fitted) for arm in ARMS}
    if len({each.budget for each in fitted.values()}) > 1:
        raise Refused(
            "the arms differ in initial weights, minibatch order or budget, so nothing is scored; "
            f"compare each {FITTED}, and give all arms the same seed and settings"
        )
    weights = {f"{a}.{k}": x for a in ARMS for k, x in load_file(arms[a] / WEIGHTS).items()}
    save_file(weights, job.out / WEIGHTS)
    digest = sha256((job.out / WEIGHTS).read_bytes())
    write_record(job.out / BINDING, Binding(digest, fitted, custody))
    budgets = ((arm, each.budget) for arm, each in fitted.items())
    rows = tuple((arm, b.initial[:8], b.order[:8], b.updates, b.rows) for arm, b in budgets)
    columns = ("arm", "start", "order", "updates", "rows")
    job.show(Table(f"Checkpoint {digest[:12]}, bound at custody 0/0", columns, rows))


@stage
def score(
    job: Job, model: Path, checkpoint: Path, development: Path, *, trunk: Trunk, shape: Shape
) -> None:
    """Leaves categories only, a line for each row. No text of the board comes out."""
    from torch import nn

    from stages.er_cst.system import System, read_words
    from stages.r12.modules import digest, restore
    from stages.r12.trunk import load_trunk

    loaded = load_trunk(model, trunk)
    systems = {arm: System(loaded.width, shape) for arm in ARMS}
    restore(nn.ModuleDict(systems), checkpoint / WEIGHTS).eval()
    rows = load_rows(development, ScoredRow)
    texts = read_words(loaded, rows, job.progress)
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    for arm, system in systems.items():
        found = (each for batch in batches for each in system.predict(batch, texts, trunk.dtype))
        write_rows(job.out / f"{arm}.jsonl", found)
    write_rows(job.out / TARGETS, map(target, rows))
    scored = Scored(
        weights=sha256((checkpoint / WEIGHTS).read_bytes()),
        development=sha256(development.read_bytes()),
        parent=digest(loaded.network),
        motors={arm: system.machine.motor.table() for arm, system in systems.items()},
        readers={arm: system.machine.reader.table() for arm, system in systems.items()},
    )
    write_record(job.out / SCORED, scored)
