"""What `freeze` tries first, so that no attempt goes on a run that cannot pass."""

from pathlib import Path

from runner import Job, stage
from schemas.errors import Invalid
from stages.common.rows import load_record, write_record
from stages.er_cst.custody import custody_of, require_unopened
from stages.er_cst.records import CEILING, CENSUS, CERTIFICATE, Census, Certificate
from stages.er_cst.settings import Fits, Shape
from stages.r12.certificate import certificate, under_ceiling
from stages.r12.settings import Trunk


@stage
def certify(
    job: Job, model: Path, board: Path, receipts: Path, *, trunk: Trunk, shape: Shape, fits: Fits
) -> None:
    """Write the parameter certificate and the parent's digest, or raise at the first fault."""
    import torch

    from stages.er_cst.machine import Machine
    from stages.er_cst.system import System
    from stages.r12.modules import count, digest, seeded
    from stages.r12.trunk import load_trunk

    census = load_record(board / CENSUS, Census)
    require_unopened(custody_of(receipts), census)
    loaded = load_trunk(model, trunk)
    # A sealed text cannot be tokenized here, but it has at most a token a byte, and one to start.
    context = loaded.network.config.get_text_config().max_position_embeddings
    if census.longest >= context:
        raise Invalid(
            f"the board has a text of {census.longest} bytes, which may exceed the trunk's "
            f"{context} tokens; shorten it, or pin another trunk"
        )
    with torch.device("meta"):
        parts = {"trunk": count(loaded.network), **System(loaded.width, shape).parts()}
    if not under_ceiling(parts, CEILING, "").passed:
        raise Invalid(
            f"the system has {sum(parts.values()):,} parameters and must stay below {CEILING:,}; "
            "lower trunk.layers, compiler.layers or compiler.width"
        )
    # A trial of the settings. The arms start from the seed that is drawn after the freeze.
    seeded(Machine, 0).learn(fits.motor, fits.reader)
    write_record(job.out / CERTIFICATE, Certificate(parts, digest(loaded.network)))
    job.show(certificate(parts, CEILING))
