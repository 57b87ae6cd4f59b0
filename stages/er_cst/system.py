"""One arm's compiler, motor and reader: their loss, and their way from text to an answer."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from stages.er_cst.compiler import Compiler, Logits
from stages.er_cst.features import Words, stack
from stages.er_cst.machine import Machine
from stages.er_cst.settings import Shape
from stages.er_cst.task import IGNORED, PACKET, VIEWS, Fields, Row, supervision
from stages.r12.modules import autocast, count, device


class System(nn.Module):
    def __init__(self, trunk_width: int, shape: Shape) -> None:
        super().__init__()
        self.compiler = Compiler(trunk_width, shape)
        self.machine = Machine()

    def parts(self) -> dict[str, int]:
        parts = {"compiler": self.compiler, **dict(self.machine.named_children())}
        return {name: count(part) for name, part in parts.items()}

    def logits(self, rows: Sequence[Row], texts: Mapping[str, Words], dtype: str) -> Logits:
        programs, queries = [texts[r.program] for r in rows], [texts[r.query] for r in rows]
        with autocast(dtype):
            return dict(self.compiler(stack(programs), stack(queries)))

    @torch.no_grad()
    def predict(self, rows: Sequence[Row], texts: Mapping[str, Words], dtype: str) -> list[Fields]:
        chosen = {name: x.argmax(-1) for name, x in self.logits(rows, texts, dtype).items()}
        # The source is deleted here: only the packet's integers go on.
        chosen |= self.machine({name: chosen[name] for name in PACKET})
        columns = (column.tolist() for column in chosen.values())
        return [dict(zip(chosen, row, strict=True)) for row in zip(*columns, strict=True)]


def loss(logits: Logits, rows: Sequence[Row], consistency: float) -> Tensor:
    """Summed over fields: the cross-entropy, and in the packet the disagreement among views.

    `rows` are whole families, each with its views together.
    """
    told, terms = list(map(supervision, rows)), []
    for name, scores in logits.items():
        wanted = torch.tensor([fields[name] for fields in told]).to(device(), non_blocking=True)
        logs, counted = scores.log_softmax(-1), wanted != IGNORED  # [rows, slots]
        chosen = wanted[..., None] == torch.arange(logs.shape[-1], device=logs.device)
        each = -(logs * chosen).sum(-1)
        if name in PACKET:
            each = each + consistency * disagreement(logs)
        terms.append((each * counted).sum() / counted.sum())
    return torch.stack(terms).sum()


def disagreement(logs: Tensor) -> Tensor:
    """Each view's divergence from its family's mean, [rows, slots]: Jensen-Shannon on average."""
    views = logs.reshape(-1, VIEWS, *logs.shape[1:])  # [families, VIEWS, slots, categories]
    mean = views.logsumexp(1, keepdim=True) - math.log(VIEWS)
    return (views.exp() * (views - mean)).sum(-1).flatten(0, 1)
