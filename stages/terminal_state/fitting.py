"""The residuals of texts, and the fit and the inference that reader and compiler share."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from runner import Job
from stages.lm.training import deal, shuffled
from stages.r12 import modules
from stages.r12.trunk import LoadedTrunk
from stages.terminal_state.fields import Fields, brier, one_hot
from stages.terminal_state.network import SlotNetwork
from stages.terminal_state.packet import Packet
from stages.terminal_state.settings import Learner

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
