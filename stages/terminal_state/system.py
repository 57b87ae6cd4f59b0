"""The slot network that reader and compiler share: its objective, its fit, and hard inference.

Fields, of B packets with N slots and R relations, whether as logits or as targets:

    active [B, N]    root [B, N + 1], the last for none    type [B, N, types]
    value [B, N, values]    edge [B, R, N, N]    committed [B]    halted [B]
"""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from runner import Job
from stages.lm.training import deal, shuffled
from stages.r12 import modules
from stages.r12.trunk import LoadedTrunk
from stages.terminal_state.records import Packet, Shape
from stages.terminal_state.settings import Geometry, Learner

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


_WINDOW = 5  # tokens, about one sentence


class SlotNetwork(nn.Module):
    """N slot vectors and one for the whole packet attend to each other and to a text.

    With `edits` it takes an initial packet and is the compiler; without, it is the WORLD reader.
    """

    def __init__(self, shape: Shape, geometry: Geometry, trunk_width: int, *, edits: bool) -> None:
        super().__init__()
        self.shape, width = shape, geometry.width
        self.project = nn.Sequential(nn.LayerNorm(trunk_width), nn.Linear(trunk_width, width))
        self.window = nn.Conv1d(width, width, _WINDOW)
        self.text_norm = nn.LayerNorm(width)
        self.identities = nn.Parameter(torch.randn(shape.slots + 1, width))
        if edits:
            facts = 2 + shape.types + shape.values + 2 * shape.relations * shape.slots
            self.slot_in, self.whole_in = nn.Linear(facts, width), nn.Linear(3, width)
            # The inputs are one-hot, so these are embeddings, and as loud as the identities.
            for layer in self.slot_in, self.whole_in:
                nn.init.normal_(layer.weight, std=0.5)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, geometry.heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(geometry.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.slot_out = nn.Linear(width, 2 + shape.types + shape.values)
        self.whole_out = nn.Linear(width, 3)
        self.ends = nn.Linear(width, 2 * shape.relations * geometry.rank)

    def forward(self, residuals: Tensor, real: Tensor, initial: Fields | None = None) -> Fields:
        """Logits, from residuals [B, tokens, trunk width] and which are real [B, tokens]."""
        text = self._text(residuals)
        state = self.identities.expand(len(text), -1, -1)  # [B, N + 1, width]
        if initial is not None:
            state = state + self._embed(initial)
        for layer in self.layers:
            state = layer(state, text, memory_key_padding_mask=~real)
        return {name: z.float() for name, z in self._heads(self.norm(state)).items()}

    def _text(self, residuals: Tensor) -> Tensor:
        text = self.project(residuals.float())  # [B, tokens, width]
        # The window looks back only, so the padding after a text changes nothing in it.
        before = nn.functional.pad(text.mT, (_WINDOW - 1, 0))
        text = text + nn.functional.gelu(self.window(before).mT)
        places, steps = (torch.arange(n, device=text.device) for n in text.shape[1:])
        angles = places[:, None] * 1000.0 ** (-steps[::2] / len(steps))  # [tokens, width / 2]
        normed: Tensor = self.text_norm(text + torch.cat([angles.sin(), angles.cos()], -1) / 4)
        return normed

    def _embed(self, packet: Fields) -> Tensor:
        facts = [packet["active"][..., None], packet["root"][:, :-1, None]]
        facts += [packet["type"], packet["value"]]
        facts += [x.transpose(1, 2).flatten(2) for x in (packet["edge"], packet["edge"].mT)]
        whole = torch.stack([packet["root"][:, -1], packet["committed"], packet["halted"]], -1)
        return torch.cat([self.slot_in(torch.cat(facts, -1)), self.whole_in(whole)[:, None]], 1)

    def _heads(self, state: Tensor) -> Fields:
        slots, shape = state[:, :-1], self.shape
        active, root, type_, value = self.slot_out(slots).split(
            [1, 1, shape.types, shape.values], -1
        )
        no_root, committed, halted = self.whole_out(state[:, -1]).unbind(-1)
        ends = self.ends(slots).unflatten(-1, (2, shape.relations, -1))
        start, end = ends.permute(2, 0, 3, 1, 4)  # each [B, R, N, rank]
        return {
            "active": active[..., 0],
            "root": torch.cat([root[..., 0], no_root[:, None]], -1),
            "type": type_,
            "value": value,
            "edge": start @ end.mT / start.shape[-1] ** 0.5,
            "committed": committed,
            "halted": halted,
        }


Forward = Callable[[Sequence[int]], Fields]  # the logits of the rows with these numbers

_TEXTS_AT_ONCE = 64


def residuals_of(job: Job, trunk: LoadedTrunk, texts: Sequence[str]) -> list[Tensor]:
    """[tokens, trunk width] for each text. Equal texts are computed once, and share a tensor."""
    unique = list(dict.fromkeys(texts))
    ids = {text: each.ids for text, each in zip(unique, trunk.encode(unique), strict=True)}
    unique.sort(key=lambda text: len(ids[text]))
    found: dict[str, Tensor] = {}
    for start in range(0, len(unique), _TEXTS_AT_ONCE):
        some = unique[start : start + _TEXTS_AT_ONCE]
        states, _ = trunk.residuals([ids[text] for text in some])
        found |= {text: row[: len(ids[text])] for text, row in zip(some, states, strict=True)}
        job.progress(len(found), len(unique))
    return [found[text] for text in texts]


def save_residuals(rows: Sequence[Tensor], path: Path) -> None:
    lengths = torch.tensor([len(row) for row in rows])
    save_file({"tokens": torch.cat([*rows]).cpu(), "lengths": lengths}, path)


def load_residuals(path: Path) -> Sequence[Tensor]:
    saved = load_file(path)
    return torch.split(saved["tokens"].to(modules.device()), saved["lengths"].tolist())


def padded(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Residuals [rows, longest, trunk width], and which are real [rows, longest]."""
    states = pad_sequence([*rows], batch_first=True)
    real = torch.arange(states.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
    return states, real.to(states.device, non_blocking=True)


def learn(
    job: Job,
    title: str,
    network: SlotNetwork,
    forward: Forward,
    targets: Sequence[Packet],
    how: Learner,
    seed: int,
    skip: int = 0,
) -> list[float]:
    """Fit the rows that have a target, in the order that `seed` gives. Returns the losses."""

    def losses(rows: Sequence[int]) -> list[Tensor]:
        target = one_hot([targets[row] for row in rows], network.shape, modules.device())
        return [torch.stack([*brier(forward(rows), target).values()]).mean()]

    stream = islice(shuffled(range(len(targets)), random.Random(seed)), skip, None)
    updates = deal(stream, how.fit.updates, how.batch)
    job.count("rows presented", how.fit.updates * how.batch)
    return modules.fit(job, title, network, updates, losses, how.fit)


@torch.no_grad()
def infer(forward: Forward, rows: range, batch: int) -> Iterator[Fields]:
    for start in range(0, len(rows), batch):
        yield forward(rows[start : start + batch])


def save_logits(batches: Sequence[Fields], path: Path) -> None:
    save_file({name: torch.cat([z[name] for z in batches]).cpu() for name in batches[0]}, path)
