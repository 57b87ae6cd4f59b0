"""The one look: every arm compiles the development rows, and its own machine runs the packets."""

from pathlib import Path

from runner import Job, stage
from schemas.canonical import sha256
from stages.common.rows import load_rows, write_record, write_rows
from stages.er_cst.records import ARMS, SCORED, TARGETS, WEIGHTS, Scored
from stages.er_cst.settings import Shape
from stages.er_cst.task import ScoredRow, target
from stages.r12.settings import Trunk

_BATCH = 128


@stage
def score(
    job: Job, model: Path, checkpoint: Path, development: Path, *, trunk: Trunk, shape: Shape
) -> None:
    """Leaves categories only, a line for each row. No text of the board comes out."""
    from torch import nn

    from stages.er_cst import features
    from stages.er_cst.system import System
    from stages.r12.modules import digest, restore
    from stages.r12.trunk import load_trunk

    loaded = load_trunk(model, trunk)
    systems = {arm: System(loaded.width, shape) for arm in ARMS}
    restore(nn.ModuleDict(systems), checkpoint / WEIGHTS).eval()
    rows = load_rows(development, ScoredRow)
    texts = features.read(loaded, rows, job.progress)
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
