"""What the base and the motors learn from, and their losses."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import cross_entropy, linear, pad
from torch.nn.utils.rnn import pad_sequence

from stages.digit_motor.grammar import ALPHABET, Transition
from stages.digit_motor.system import Base
from stages.lm import Progress
from stages.lm.packing import KERNELS
from stages.r12 import modules

_DAMPING = 0.01  # of the mean variance: keeps whitening from magnifying rounding noise


class Features(NamedTuple):
    """What the frozen base gives at each site, and the right digit."""

    residuals: Tensor  # [rows, width]
    logits: Tensor  # [rows, 11]: the ten digits, then the log-sum-exp of every other token
    labels: Tensor  # [rows]


def reply_loss(
    base: Base, steps: Sequence[Transition], rivals: int, rng: torch.Generator
) -> Tensor:
    """Mean cross-entropy of the replies' tokens.

    Under a few layers the head costs most, so with `rivals` a fresh sample of the tokens outside
    the grammar stands for all of them.
    """
    device = base.trunk.device
    rows = [torch.tensor(base.spell(step.prompt + step.reply[:-1])) for step in steps]
    ids = pad_sequence(rows, batch_first=True)  # [steps, longest]
    read = [
        n * ids.shape[1] + at
        for n, step in enumerate(steps)
        for at in range(len(step.line), len(rows[n]))
    ]
    labels = torch.tensor([ALPHABET.index(c) for step in steps for c in step.reply], device=device)

    own = base.spell(ALPHABET)
    outside = torch.ones(len(base.head.weight), dtype=torch.bool)
    outside[own] = False
    others = outside.nonzero().flatten()
    drawn = others[torch.randperm(len(others), generator=rng)[: rivals or None]]
    tokens = torch.cat([torch.tensor(own), drawn]).to(device)
    weights = torch.full((len(tokens),), math.log(len(others) / len(drawn)), device=device)
    weights[: len(own)] = 0
    with modules.autocast(base.dtype), sdpa_kernel(KERNELS):
        states = base.decoder(input_ids=ids.to(device), use_cache=False).last_hidden_state
        residuals = states.flatten(0, 1).index_select(0, torch.tensor(read, device=device))
        logits = linear(residuals, base.head.weight[tokens])  # [reply tokens, tokens]
    return cross_entropy(logits.float() + weights, labels)


@torch.no_grad()
def extract(base: Base, steps: Sequence[Transition], batch: int, progress: Progress) -> Features:
    """A row for each transition, with the right reply forced up to the site."""
    ordered = sorted(steps, key=lambda step: len(step.line))
    kept, scores = [], []
    for start in range(0, len(ordered), batch):
        leads = [base.spell(step.lead) for step in ordered[start : start + batch]]
        with sdpa_kernel(KERNELS):
            states, real = base.trunk.residuals(leads)
        kept.append(states[torch.arange(len(leads), device=states.device), real.sum(dim=1) - 1])
        logits = base.head(kept[-1]).float()  # [rows, vocabulary]
        rest = logits.index_fill(1, base.digits, -math.inf).logsumexp(dim=1, keepdim=True)
        scores.append(torch.cat([logits[:, base.digits], rest], dim=1))
        progress(start + len(leads), len(ordered))
    labels = torch.tensor([int(step.digit) for step in ordered], device=base.trunk.device)
    return Features(torch.cat(kept), torch.cat(scores), labels)


def shuffle_labels(features: Features, seed: int) -> Features:
    """The same rows and the same labels, paired at random."""
    order = torch.randperm(len(features.labels), generator=torch.Generator().manual_seed(seed))
    return features._replace(labels=features.labels[order.to(features.labels.device)])


def steered(motor: nn.Module, features: Features, rows: Tensor) -> Tensor:
    """Logits [rows, 11] with the motor's addition. Their loss is that of the whole vocabulary."""
    return features.logits[rows] + pad(motor(features.residuals[rows].float()), (0, 1))


@contextmanager
def whitened(motor: nn.Sequential, features: Features) -> Iterator[Features]:
    """Features to fit `motor` on. Afterwards it gives the same outputs on the plain ones.

    The residuals at a site are nearly one vector, and a motor learns slowly from their small
    differences. The whitening is folded into its first layer, so it adds no parameter.
    """
    residuals = features.residuals.cpu().float()
    mean = residuals.mean(dim=0)
    centred = residuals - mean
    variances, axes = torch.linalg.eigh((centred.T @ centred / len(centred)).double())
    floor = _DAMPING * variances.mean() + 1e-12
    projection = (axes / (variances + floor).sqrt()).float()  # [width, width]
    device = features.residuals.device
    yield features._replace(residuals=(centred @ projection).to(device))
    weight, bias = motor[0].parameters()
    with torch.no_grad():
        weight.copy_(weight @ projection.T.to(device))
        bias.sub_(weight @ mean.to(device))
