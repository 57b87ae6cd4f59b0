"""The one training loop. It knows parameters and losses, and nothing about language models."""

import math
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch

from schemas.canonical import Frozen
from schemas.errors import Error
from stages.lm import Progress
from stages.lm.settings import Optimizer

T = TypeVar("T")

_USUAL = Optimizer()


class Curve(Frozen, frozen=True):
    """For each update, the loss before it and the norm of its gradient before clipping."""

    losses: list[float]
    gradient_norms: list[float]


def train(
    groups: Sequence[tuple[Sequence[torch.nn.Parameter], float]],
    updates: Sequence[T],
    losses: Callable[[T], Iterable[torch.Tensor]],
    progress: Progress | None = None,
    how: Optimizer = _USUAL,
) -> Curve:
    """Fit each group of parameters at its peak rate, by default with cosine decay and clipping.

    `losses(update)` yields terms that sum to the update's loss; each term's graph is freed before
    the next is built. On one device the result is the same bit for bit. Raises Error if a loss or
    a gradient is not finite.
    """
    parameters = [weight.requires_grad_() for weights, _ in groups for weight in weights]
    rates = [{"params": weights, "lr": rate} for weights, rate in groups]
    optimizer = torch.optim.AdamW(rates, betas=how.betas, weight_decay=how.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(_rate, how, len(updates)))
    # Read only at the end, so that the next update is prepared while a GPU works on this one.
    figures = parameters[0].new_zeros(2, len(updates), dtype=torch.float32)
    with _deterministic():
        for done, update in enumerate(updates):
            for term in losses(update):
                term.backward()  # type: ignore[no-untyped-call]
                figures[0, done] += term.detach()
            figures[1, done] = torch.nn.utils.clip_grad_norm_(parameters, how.clip or math.inf)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if progress:
                progress(done + 1, len(updates))
    if not (finite := figures.isfinite().all(dim=0)).all():
        raise Error(
            f"the fit diverged at update {finite.tolist().index(False) + 1}: its loss or gradient "
            "is not finite; check the weights and lower the learning rate"
        )
    return Curve(*figures.tolist())


def _rate(how: Optimizer, updates: int, done: int) -> float:
    """The next update's share of the peak rate."""
    if done < how.warmup:
        return (done + 1) / how.warmup
    if how.decay == "none":
        return 1.0
    return (1 + math.cos(math.pi * (done - how.warmup) / max(1, updates - how.warmup))) / 2


def shuffled(items: Sequence[T], rng: random.Random) -> Iterator[T]:
    """Every item once in a random order, then again in another, without end."""
    while items:
        yield from rng.sample(items, len(items))


def deal(items: Iterator[T], updates: int, each: int) -> list[list[T]]:
    """The next `each` items for every update."""
    return [[next(items) for _ in range(each)] for _ in range(updates)]


@contextmanager
def _deterministic() -> Iterator[None]:
    """On a GPU, attention's backward pass otherwise adds in an order that changes between runs."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    settings = torch.utils.deterministic
    enabled, fill = torch.are_deterministic_algorithms_enabled(), settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True)
    # Filling would write every new tensor twice.
    settings.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled)
        settings.fill_uninitialized_memory = fill  # type: ignore[attr-defined]
