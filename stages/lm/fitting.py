"""Supervised LoRA fits: a prompt and the answer that the model should give to it."""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch.nn.functional import cross_entropy

from schemas.canonical import Frozen
from schemas.errors import Invalid
from stages.engine import Tokens
from stages.lm import Progress, Span, adapters, packing
from stages.lm.model import Model
from stages.lm.settings import Lora, Recipe
from stages.lm.training import Curve, deal, shuffled, train

T = TypeVar("T")


class Presentation(NamedTuple):
    prompt: str
    target: str
    hidden: Span | None = None  # a part of the prompt that nothing may attend to


class Row(NamedTuple):
    """A presentation as tokens."""

    prompt: Tokens
    target: list[int]
    truncated: bool = False


class Fit(Frozen, frozen=True):
    """What a fit did. Its counts are over all updates, so a repeat counts each time."""

    curve: Curve
    modules: list[str]
    trainables: int
    presentations: int
    truncated: int
    tokens: int
    target_tokens: int
    hidden_tokens: int  # among `tokens`


def fit_lora(
    model: Model,
    presentations: Sequence[Presentation],
    lora: Lora,
    recipe: Recipe,
    out: Path,
    progress: Progress | None = None,
) -> Fit:
    """Fit the adapter that `model` has (a warm start), else a new one, and save it in `out`.

    `model` keeps the fitted adapter. `progress` counts updates.
    """
    if not presentations:
        raise Invalid("the fit has no presentations; check its corpus and the training split")
    context = min(recipe.context, model.context)
    rows = (
        shorten(model.chat.hiding(prompt, hidden), model.chat.answer(target), context)
        for prompt, target, hidden in shuffled(presentations, random.Random(recipe.data_seed))
    )
    updates = deal(rows, recipe.updates, recipe.accumulation)

    torch.manual_seed(recipe.model_seed)
    model.network = adapters.prepare(model.network, lora)
    weights = adapters.parameters(model.network)
    losses = partial(target_losses, model.network)
    curve = train([(weights, recipe.learning_rate)], updates, losses, progress)
    adapters.save(model.network, out)

    seen = [row for update in updates for row in update]
    return Fit(
        curve=curve,
        modules=adapters.adapted(model.network),
        trainables=sum(weight.numel() for weight in weights),
        presentations=len(seen),
        truncated=sum(row.truncated for row in seen),
        tokens=sum(len(row.prompt) + len(row.target) for row in seen),
        target_tokens=sum(len(row.target) for row in seen),
        hidden_tokens=sum(row.prompt.count(None) for row in seen),
    )


def shorten(prompt: Tokens, target: list[int], context: int) -> Row:
    """Make a presentation fit `context` tokens.

    The prompt loses its middle first, down to half of the context. Then the target loses its end,
    stop token included, so the model is never taught to stop in mid-answer.
    """
    kept = without_middle(prompt, max(context - len(target), context // 2))
    return Row(kept, target[: context - len(kept)], len(prompt) + len(target) > context)


def without_middle(tokens: Sequence[T], most: int) -> list[T]:
    """At most `most` tokens: the first and the last, where the template and conclusions are."""
    if len(tokens) <= most:
        return list(tokens)
    return [*tokens[: most // 2], *tokens[most // 2 - most :]]


def target_losses(network: Any, rows: Sequence[Row]) -> Iterator[torch.Tensor]:
    """A term for each pass; they sum to the mean over rows of each row's mean target loss."""
    # The last token predicts nothing, so it is not fed.
    fed = [[*row.prompt, *row.target[:-1]] for row in rows]
    for part in packing.passes(network, [len(tokens) for tokens in fed]):
        targets = [row.target for row in rows[part]]
        labels = packing.send([token for target in targets for token in target], network)
        shares = packing.send([1 / (len(t) * len(rows)) for t in targets for _ in t], network)
        logits = packing.logits(network, fed[part], [len(target) for target in targets])
        term = (cross_entropy(logits.float(), labels, reduction="none") * shares).sum()
        del logits
        yield term
