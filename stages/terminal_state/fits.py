"""The stages that run a model. None has a QUERY or a held-out terminal packet among its inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner import Job, stage
from schemas.errors import Invalid
from stages.common.rows import load_rows, write_record, write_rows
from stages.lm.settings import Dtype
from stages.r12.certificate import issue
from stages.r12.settings import Trunk
from stages.terminal_state.records import (
    CEILING,
    FITTED,
    INITIALS,
    LOGITS,
    PARTS,
    TERMINALS,
    Fitted,
    Lesson,
    Ordering,
    Packet,
    Run,
    Shape,
    command_of,
    world_of,
)
from stages.terminal_state.settings import Compiler, Geometry, Reader

if TYPE_CHECKING:
    from stages.terminal_state.system import Fields

RESIDUALS, WEIGHTS = "residuals.safetensors", "weights.safetensors"


@stage
def certify(
    job: Job,
    model: Path,
    lessons: Path,
    texts: list[Path],
    *,
    trunk: Trunk,
    shape: Shape,
    reader: Geometry,
    compiler: Geometry,
) -> None:
    """Raises Invalid unless the trunk loads and takes every text, and the ceiling is kept."""
    from stages.r12.trunk import load_trunk
    from stages.terminal_state.system import SlotNetwork

    loaded = load_trunk(model, trunk)
    every = [lesson.world for lesson in load_rows(lessons, Lesson)]
    every += [text for path in texts for text in load_rows(path, str)]
    lengths = [len(each.ids) for each in loaded.encode(every)]
    if not all(lengths):
        raise Invalid("the model's tokenizer finds no token in a text of the board; correct it")
    issue(
        job,
        loaded,
        lambda: {
            "WORLD reader": SlotNetwork(shape, reader, loaded.width, edits=False),
            "compiler": SlotNetwork(shape, compiler, loaded.width, edits=True),
        },
        tokens=max(lengths),
        ceiling=CEILING,
        sizes="a geometry",
    )


@stage
def read_worlds(
    job: Job, model: Path, lessons: Path, worlds: Path, *, trunk: Trunk, shape: Shape, how: Reader
) -> None:
    """Fit the reader, and write the hard packet that it makes of each of the compiler's WORLDs."""
    from stages.r12 import modules
    from stages.r12.trunk import load_trunk
    from stages.terminal_state import system

    loaded, taught = load_trunk(model, trunk), load_rows(lessons, Lesson)
    texts = [lesson.world for lesson in taught] + load_rows(worlds, str)
    residuals = system.residuals_of(job, loaded, texts)
    reader = modules.seeded(
        lambda: system.SlotNetwork(shape, how.geometry, loaded.width, edits=False), how.seed
    )

    def forward(rows: Sequence[int]) -> "Fields":
        with modules.autocast(trunk.dtype):
            logits: Fields = reader(*system.padded([residuals[row] for row in rows]))
        return logits

    targets = [lesson.initial for lesson in taught]
    system.learn(job, "Loss of the WORLD reader", reader, forward, targets, how, how.seed)
    read = system.infer(forward, range(len(taught), len(texts)), how.batch)
    write_rows(job.out / INITIALS, (packet for z in read for packet in system.harden(z, shape)))
    modules.save(reader, job.out / WEIGHTS)
    parts = {"trunk": modules.count(loaded.network), "WORLD reader": modules.count(reader)}
    write_record(job.out / PARTS, parts)


@stage
def encode_commands(job: Job, model: Path, commands: Path, *, trunk: Trunk) -> None:
    """Once, for all fits."""
    from stages.r12.trunk import load_trunk
    from stages.terminal_state import system

    residuals = system.residuals_of(job, load_trunk(model, trunk), load_rows(commands, str))
    system.save_residuals(residuals, job.out / RESIDUALS)


@stage
def fit_compiler(
    job: Job,
    initials: Path,
    commands: Path,
    targets: Path,
    orderings: Path,
    *,
    shape: Shape,
    how: Compiler,
    dtype: Dtype,
    batch: int,
) -> None:
    """Shard k makes run k: a fit, then one hard packet for each held-out row of its ordering.

    The arms differ in `initials` alone.
    """
    from stages.r12 import modules
    from stages.terminal_state import system

    run: Run = how.runs[job.shard]
    packets, residuals = load_rows(initials, Packet), system.load_residuals(commands / RESIDUALS)
    compiler = modules.seeded(
        lambda: system.SlotNetwork(shape, how.geometry, residuals[0].shape[1], edits=True),
        run.architecture_seed,
    )
    start = modules.digest(compiler)

    def forward(rows: Sequence[int]) -> "Fields":
        initial = system.one_hot([packets[world_of(row)] for row in rows], shape, modules.device())
        command = system.padded([residuals[command_of(row)] for row in rows])
        with modules.autocast(dtype):
            logits: Fields = compiler(*command, initial)
        return logits

    title, terminals = f"Loss of the compiler, run {run}", load_rows(targets, Packet)
    losses = system.learn(
        job, title, compiler, forward, terminals, how, run.data_seed, how.stream_position
    )
    [mine] = (each for each in load_rows(orderings, Ordering) if each.data_seed == run.data_seed)
    batches = list(system.infer(forward, range(mine.start, mine.stop), batch))
    write_rows(job.out / TERMINALS, (packet for z in batches for packet in system.harden(z, shape)))
    system.save_logits(batches, job.out / LOGITS)
    modules.save(compiler, job.out / WEIGHTS)
    write_record(job.out / FITTED, Fitted(run, modules.count(compiler), start, losses))
