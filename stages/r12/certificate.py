"""The certificate: before the freeze, the trunk runs, takes the texts and keeps the ceiling."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from runner import Check, Job, Table
from schemas.canonical import Digest, Frozen
from schemas.errors import Invalid
from stages.common.rows import write_record

if TYPE_CHECKING:
    from torch import nn

    from stages.r12.trunk import LoadedTrunk

CERTIFICATE = "certificate.json"


class Certificate(Frozen, frozen=True):
    parameters: dict[str, int]  # by part
    parent: Digest  # of the trunk's weights


def under_ceiling(parts: Mapping[str, int], ceiling: int, group: str) -> Check:
    return Check("parameters of the system", sum(parts.values()), "<", ceiling, group=group)


def issue(
    job: Job,
    trunk: "LoadedTrunk",
    build: Callable[[], Mapping[str, "nn.Module"]],
    *,
    tokens: int,
    ceiling: int,
    sizes: str,
) -> None:
    """Write and show the certificate, or raise Invalid.

    `build` makes the parts on the trunk, and `sizes` names their settings. No text of the board
    has more than `tokens` tokens.
    """
    import torch

    from stages.r12.modules import count, digest

    if tokens > trunk.context:
        raise Invalid(
            f"a text of the board may have {tokens} tokens, and the trunk takes {trunk.context}; "
            "shorten it, or pin another model"
        )
    trunk.residuals([[0, 0]])
    with torch.device("meta"):  # so that parts far past the ceiling take no memory
        parts = {name: count(part) for name, part in {"trunk": trunk.network, **build()}.items()}
    total = sum(parts.values())
    if not under_ceiling(parts, ceiling, "").passed:
        raise Invalid(
            f"the system has {total:,} parameters, {parts['trunk']:,} of them in the trunk, and "
            f"must stay below {ceiling:,}; lower trunk.layers or {sizes}"
        )
    write_record(job.out / CERTIFICATE, Certificate(parts, digest(trunk.network)))
    rows = parts | {"complete system": total, f"room below {ceiling:,}": ceiling - total}
    shown = tuple((name, f"{n:,}") for name, n in rows.items())
    job.show(Table("Parameters", ("part", "parameters"), shown))
