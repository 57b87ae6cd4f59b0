"""Packets as tensors: the one-hot encoding, the objective, and hard inference.

Fields, of B packets with N slots and R relations, whether as logits or as targets:

    active [B, N]    root [B, N + 1], the last for none    type [B, N, types]
    value [B, N, values]    edge [B, R, N, N]    committed [B]    halted [B]
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stages.terminal_state.packet import Packet, Shape

Fields = dict[str, Tensor]


def one_hot(packets: Sequence[Packet], shape: Shape, device: torch.device) -> Fields:
    n = shape.slots
    sizes = {
        "active": (n,),
        "root": (n + 1,),
        "type": (n, shape.types),
        "value": (n, shape.values),
        "edge": (shape.relations, n, n),
        "committed": (),
        "halted": (),
    }
    hot = {name: np.zeros((len(packets), *size), np.float32) for name, size in sizes.items()}
    for row, packet in enumerate(packets):
        for number, slot in enumerate(packet.slots):
            if slot:
                hot["active"][row, number] = 1
                hot["type"][row, number, slot[0]] = hot["value"][row, number, slot[1]] = 1
        for edge in packet.edges:
            hot["edge"][row, *edge] = 1
        hot["root"][row, n if packet.root is None else packet.root] = 1
        hot["committed"][row], hot["halted"][row] = packet.committed, packet.halted
    return {name: torch.from_numpy(x).to(device, non_blocking=True) for name, x in hot.items()}


def relation_mask(active: Tensor) -> Tensor:
    """[B, 1, N, N]: ordered pairs of different active slots, the only places for an edge."""
    apart = ~torch.eye(active.shape[1], dtype=torch.bool, device=active.device)
    return (active[:, :, None] & active[:, None, :] & apart)[:, None]


def brier(logits: Fields, target: Fields) -> Fields:
    """The loss of each field."""
    active = target["active"].bool()
    losses = {
        name: _balanced(logits[name].sigmoid(), target[name])
        for name in ("active", "committed", "halted")
    }
    losses["root"] = _balanced(logits["root"].softmax(-1)[:, :-1], target["root"][:, :-1])
    losses["edge"] = _balanced(logits["edge"].sigmoid(), target["edge"], relation_mask(active))
    for name in ("type", "value"):
        errors = (logits[name].softmax(-1) - target[name]).square().sum(-1)  # [B, N]
        losses[name] = _mean(errors, target["active"])
    return losses


def _balanced(chance: Tensor, target: Tensor, mask: Tensor | int = 1) -> Tensor:
    """Ones and zeros weigh the same, however few of either the batch has."""
    errors, ones, zeros = (chance - target).square(), target * mask, (1 - target) * mask
    classes = ones.amax() + zeros.amax()
    return (_mean(errors, ones) + _mean(errors, zeros)) / classes.clamp(min=1)


def _mean(errors: Tensor, chosen: Tensor) -> Tensor:
    return (errors * chosen).sum() / chosen.sum().clamp(min=1)


def harden(logits: Fields, shape: Shape) -> list[Packet]:
    """One packet a row, which meets every constraint whatever the logits. Ties go to the first."""
    # Every score becomes finite, so a forbidden choice, at minus infinity, is below all others.
    z = {name: scores.cpu().nan_to_num() for name, scores in logits.items()}
    active = z["active"] > 0
    may_be_root = torch.nn.functional.pad(active, (0, 1), value=True)
    roots = z["root"].masked_fill(~may_be_root, -torch.inf).argmax(-1).tolist()
    contents = torch.stack([z["type"].argmax(-1), z["value"].argmax(-1)], -1).tolist()
    allowed = z["edge"].masked_fill(~relation_mask(active), -torch.inf).flatten(1)
    scores, places = (x[:, : shape.edge_cap] for x in allowed.sort(descending=True, stable=True))
    edges = torch.stack(torch.unravel_index(places, z["edge"].shape[1:]), -1).tolist()
    kept, on = (scores > 0).sum(-1).tolist(), active.tolist()
    committed, halted = ((z[name] > 0).tolist() for name in ("committed", "halted"))
    return [
        Packet(
            tuple(tuple(slot) if on[row][n] else None for n, slot in enumerate(contents[row])),
            None if root == shape.slots else root,
            tuple(map(tuple, edges[row][: kept[row]])),
            committed[row],
            halted[row],
        )
        for row, root in enumerate(roots)
    ]
