"""Fits one arm: motor and reader on their tables, then the compiler on the training split."""

import random
from pathlib import Path

from runner import Job, stage
from schemas.canonical import digest_of, sha256
from schemas.errors import Refused
from stages.common.rows import load_rows, write_record
from stages.er_cst.controls import lessons
from stages.er_cst.records import FITTED, WEIGHTS, Budget, Fitted
from stages.er_cst.settings import CompilerFit, Fits, Shape
from stages.er_cst.task import VIEWS, Row
from stages.r12.settings import Trunk


def minibatches(rows: list[Row], seed: int, how: CompilerFit) -> list[list[Row]]:
    """Whole families, each once an epoch. The order depends on the seed and the count alone."""
    rng, batches = random.Random(f"{seed} order"), []
    families = [rows[start : start + VIEWS] for start in range(0, len(rows), VIEWS)]
    for _ in range(how.epochs):
        order = rng.sample(families, len(families))
        for start in range(0, len(order), how.families):
            batches.append(
                [row for family in order[start : start + how.families] for row in family]
            )
    return batches


@stage
def fit_arm(
    job: Job,
    model: Path,
    train: Path,
    seed: int,
    *,
    arm: str,
    trunk: Trunk,
    shape: Shape,
    fits: Fits,
    cuda: bool,
) -> None:
    from stages.er_cst import features
    from stages.er_cst.system import System, loss
    from stages.r12 import modules
    from stages.r12.trunk import load_trunk

    if cuda and modules.device().type != "cuda":
        raise Refused("the job was given a GPU that torch cannot use; install a CUDA build")
    loaded = load_trunk(model, trunk)
    system = modules.seeded(lambda: System(loaded.width, shape), seed)
    initial = modules.digest(system)
    system.machine.learn(fits.motor, fits.reader)

    rows = lessons(arm, load_rows(train, Row), seed)
    texts = features.read(loaded, rows, job.progress)
    how = fits.compiler
    batches = minibatches(rows, seed, how)
    modules.fit(
        job,
        f"Loss of {arm}",
        system.compiler,
        batches,
        lambda batch: [loss(system.logits(batch, texts, trunk.dtype), batch, how.consistency)],
        how,
    )

    modules.save(system, job.out / WEIGHTS)
    order = digest_of([[row.family for row in batch] for batch in batches])
    budget = Budget(initial, order, updates=len(batches), rows=sum(map(len, batches)))
    fitted = Fitted(budget, sha256(train.read_bytes()), modules.digest(loaded.network))
    write_record(job.out / FITTED, fitted)
