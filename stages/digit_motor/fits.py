"""The stages before the look: teach the base, extract its features, fit a motor."""

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from runner import Job, stage
from schemas.canonical import sha256
from stages.common.rows import load_record, load_rows, write_record
from stages.digit_motor.grammar import DIGITS, Transition, transitions
from stages.digit_motor.records import RECORD, WEIGHTS, Fitted, Problem, bind_source
from stages.digit_motor.settings import CEILING, MAX_WIDTH, MotorFit, Teaching
from stages.r12.certificate import issue
from stages.r12.settings import Trunk

if TYPE_CHECKING:
    from torch import Tensor

FEATURES = "features.safetensors"
_BATCH = 256  # rows of a pass that needs no gradient


@stage
def certify(job: Job, model: Path, *, trunk: Trunk, hidden: int) -> None:
    """Refuse a model that cannot spell or decode the grammar, and a system past the ceiling."""
    from stages.digit_motor.system import Base, System, new_motor

    base = Base(model, trunk)
    [widest, *_] = transitions("+".join(["0" * MAX_WIDTH] * 2))
    issue(
        job,
        base.trunk,
        lambda: {"motor": new_motor(base.trunk.width, hidden)},
        tokens=len(widest.prompt + widest.reply),
        ceiling=CEILING,
        sizes="motor.hidden",
    )
    # Nothing else decodes before the look.
    System(base, None, 1).talk([widest.prompt], 2)


@stage
def teach(job: Job, model: Path, problems: Path, *, trunk: Trunk, how: Teaching) -> None:
    """Fit every layer to write the next line. What this saves is the base, frozen from here on."""
    import torch

    from stages.digit_motor.system import Base, reply_loss
    from stages.lm.training import shuffled
    from stages.r12 import modules

    base = Base(model, trunk)
    order = shuffled(_transitions(problems), random.Random(how.seed))
    rng = torch.Generator().manual_seed(how.seed)

    def losses(_: int) -> Iterator["Tensor"]:
        yield reply_loss(base, list(islice(order, how.batch)), how.rivals, rng)

    base.network.float()  # an update is smaller than bfloat16's rounding
    modules.fit(job, "Teaching the base", base.body, range(how.updates), losses, how)
    base.body.to(getattr(torch, trunk.dtype))
    modules.save(base.body, job.out / WEIGHTS)
    write_record(job.out / RECORD, modules.digest(base.body))
    job.count("presentations", how.updates * how.batch)


@stage
def extract_features(job: Job, model: Path, taught: Path, problems: Path, *, trunk: Trunk) -> None:
    """The base runs once here, for both motors and all their epochs."""
    from safetensors.torch import save_file

    from stages.digit_motor.system import Base, extract
    from stages.r12 import modules

    base = Base(model, trunk, taught)
    features = extract(base, _transitions(problems), _BATCH, job.progress)
    save_file(features._asdict(), job.out / FEATURES)
    write_record(job.out / RECORD, modules.digest(base.body))
    job.count("rows", len(features.labels))
    job.count("base_right", int((features.logits.argmax(dim=1) == features.labels).sum()))


@stage
def fit_motor(job: Job, extracted: Path, *, how: MotorFit, shuffle: bool) -> None:
    """`shuffle` changes which row has which label, and nothing else."""
    import torch
    from safetensors.torch import load
    from torch.nn.functional import cross_entropy

    from stages.digit_motor.system import Features, new_motor, shuffle_labels, steered, whitened
    from stages.lm.training import shuffled
    from stages.r12 import modules

    device = modules.device()
    stored = (extracted / FEATURES).read_bytes()
    given = Features(**{name: tensor.to(device) for name, tensor in load(stored).items()})
    features = shuffle_labels(given, how.seed) if shuffle else given
    motor = modules.seeded(lambda: new_motor(features.residuals.shape[1], how.hidden), how.seed)
    initial, size = modules.digest(motor), len(features.labels)
    order = shuffled(range(size), random.Random(how.seed))

    title = "Motor on shuffled labels" if shuffle else "Motor on true labels"
    with whitened(motor, features) as white:

        def losses(_: int) -> Iterator["Tensor"]:
            rows = torch.tensor(list(islice(order, how.batch)), device=device)
            yield cross_entropy(steered(motor, white, rows), white.labels[rows])

        curve = modules.fit(job, title, motor, range(how.updates), losses, how)
    with torch.no_grad():
        batches = torch.split(torch.arange(size, device=device), _BATCH)
        chosen = torch.cat([steered(motor, features, rows).argmax(dim=1) for rows in batches])
    modules.save(motor, job.out / WEIGHTS)
    fitted = Fitted(
        source=bind_source(job),
        base=load_record(extracted / RECORD, str),
        features=sha256(stored),
        initial=initial,
        weights=modules.digest(motor),
        hidden=how.hidden,
        label_counts=tuple(features.labels.cpu().bincount(minlength=len(DIGITS)).tolist()),
        presentations=len(curve) * how.batch,
        training_right=int((chosen == features.labels).sum()),
    )
    write_record(job.out / RECORD, fitted)


def _transitions(problems: Path) -> list[Transition]:
    return [step for row in load_rows(problems, Problem) for step in transitions(row.problem)]
