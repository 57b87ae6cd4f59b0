"""The certificate, each arm's fit, and what it is taught.

A control changes one thing, the same way in every view of a family.
"""

import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from runner import Job, stage
from schemas.canonical import digest_of, sha256
from stages.common.rows import load_record, load_rows, write_record
from stages.er_cst.records import (
    ABLATED,
    CEILING,
    CENSUS,
    DERANGED,
    FITTED,
    RULES,
    TREATMENT,
    VIEWS,
    WEIGHTS,
    Budget,
    Census,
    Fitted,
    Row,
)
from stages.er_cst.score import custody_of, require_unopened
from stages.er_cst.settings import CompilerFit, Fits, Shape
from stages.r12.certificate import issue
from stages.r12.settings import Trunk


@stage
def certify(
    job: Job, model: Path, board: Path, receipts: Path, *, trunk: Trunk, shape: Shape, fits: Fits
) -> None:
    """Raises at the first fault that would keep the run from passing."""
    from stages.er_cst.system import Machine, System
    from stages.r12.modules import seeded
    from stages.r12.trunk import load_trunk

    census = load_record(board / CENSUS, Census)
    require_unopened(custody_of(receipts), census)
    loaded = load_trunk(model, trunk)
    issue(
        job,
        loaded,
        lambda: System(loaded.width, shape).parts(),
        tokens=census.longest + 1,  # a sealed text has at most a token a byte, and one to start
        ceiling=CEILING,
        sizes="the compiler's layers or width",
    )
    # A trial of the settings. The arms start from the seed that is drawn after the freeze.
    seeded(Machine, 0).learn(fits.motor, fits.reader)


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
) -> None:
    from stages.er_cst.system import System, loss, read_words
    from stages.r12 import modules
    from stages.r12.trunk import load_trunk

    loaded = load_trunk(model, trunk)
    system = modules.seeded(lambda: System(loaded.width, shape), seed)
    initial = modules.digest(system)
    system.machine.learn(fits.motor, fits.reader)

    rows = lessons(arm, load_rows(train, Row), seed)
    texts = read_words(loaded, rows, job.progress)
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


def lessons(arm: str, rows: Sequence[Row], seed: int) -> list[Row]:
    if arm == TREATMENT:
        return list(rows)
    return {DERANGED: deranged, ABLATED: ablated}[arm](rows, seed)


def deranged(rows: Sequence[Row], seed: int) -> list[Row]:
    """The card labels move one or two slots along; the source and all other labels stay."""

    def rotate(row: Row) -> Row:
        by = random.Random(f"{seed} rotation {row.family}").randrange(1, RULES)
        return replace(row, cards=row.cards[by:] + row.cards[:by])

    return list(map(rotate, rows))


def ablated(rows: Sequence[Row], seed: int) -> list[Row]:
    """Each witness symbol gives way to an independent draw of its byte width; all labels stay.

    Draws come from the symbols of `rows`, so they look alike and bring in no scored name.
    """
    symbols: dict[int, set[str]] = defaultdict(set)
    for row in rows:
        words = row.program.split()
        for at in sum(row.witnesses, ()):
            symbols[len(words[at].encode())].add(words[at])
    pools = {width: sorted(found) for width, found in symbols.items()}
    return [_ablate(row, pools, random.Random(f"{seed} symbols {row.family}")) for row in rows]


def _ablate(row: Row, pools: Mapping[int, Sequence[str]], rng: random.Random) -> Row:
    pieces = re.split(r"(\S+)", row.program)  # the words are at the odd places
    for at in sum(row.witnesses, ()):
        pieces[2 * at + 1] = rng.choice(pools[len(pieces[2 * at + 1].encode())])
    return replace(row, program="".join(pieces))
