"""What each fit and each arm spent, in tokens and in floating-point operations.

Operations are nominal: two for each matrix weight that a token meets, hidden tokens included.
Attention's scores, the adapter and padding are left out.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from runner import Job, Table, stage
from schemas.canonical import Frozen
from stages.common.rows import load_record, load_rows, write_record
from stages.revision.records import Answer
from stages.sctr1.records import ARMS, ENTRIES, FITTED, SIZE, Entry, Size


class FitCost(Struct):
    """The counts in a fit's record."""

    trainables: int
    presentations: int
    truncated: int
    tokens: int
    target_tokens: int
    hidden_tokens: int
    flops: int = 0


class ArmCost(Frozen, frozen=True):
    """Over the board, with the drafts of an arm that has them."""

    prompt_tokens: int
    hidden_tokens: int
    generated_tokens: int
    cut_off: int  # of its own outputs
    flops: int


def decoding_flops(size: Size, answer: Answer) -> int:
    fed = answer.prompt_tokens + answer.generated_tokens - 1
    return 2 * (size.layers * fed + size.head * answer.generated_tokens)


def fitting_flops(size: Size, fit: FitCost) -> int:
    """The backward pass ends at the first adapted layer, and frozen weights get no gradient."""
    fed = fit.tokens - fit.presentations
    return 2 * ((size.layers + size.adapted) * fed + 2 * size.head * fit.target_tokens)


@stage
def accounting(job: Job, mechanics: Path, fits: dict[str, Path], commit: Path) -> None:
    size, entries = load_record(mechanics / SIZE, Size), load_rows(commit / ENTRIES, Entry)
    fitted = {arm: load_record(fits[arm] / "fit.json", FitCost) for arm in FITTED}
    for cost in fitted.values():
        cost.flops = fitting_flops(size, cost)
    decoded = {arm: _arm_cost(size, entries, arm) for arm in ARMS}
    write_record(job.out / "accounting.json", {"fits": fitted, "arms": decoded})
    job.show(_table("Tokens and FLOPs of each fit", FitCost.__struct_fields__, fitted))
    job.show(
        _table("Tokens and FLOPs of each arm, with drafts", ArmCost.__struct_fields__, decoded)
    )


def _arm_cost(size: Size, entries: Sequence[Entry], arm: str) -> ArmCost:
    own = [entry.answers[arm] for entry in entries]
    passes = own if arm == "long" else [*own, *(entry.draft for entry in entries)]
    return ArmCost(
        prompt_tokens=sum(answer.prompt_tokens for answer in passes),
        hidden_tokens=sum(answer.hidden_tokens for answer in passes),
        generated_tokens=sum(answer.generated_tokens for answer in passes),
        cut_off=sum(answer.cut_off for answer in own),
        flops=sum(decoding_flops(size, answer) for answer in passes),
    )


def _table(
    title: str, fields: Sequence[str], costs: dict[str, FitCost] | dict[str, ArmCost]
) -> Table:
    counts = [name for name in fields if name != "flops"]
    rows = tuple(
        (arm, *(getattr(cost, name) for name in counts), f"{cost.flops:.3e}")
        for arm, cost in costs.items()
    )
    return Table(
        title,
        ("arm", *(name.removesuffix("_tokens").replace("_", " ") for name in counts), "FLOPs"),
        rows,
    )
