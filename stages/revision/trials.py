"""The trials of a mechanics stage. Each says whether one mechanism works on a loaded model."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from stages.lm import adapters, packing
from stages.lm.decoding import generate
from stages.lm.fitting import Presentation, fit_lora, shorten, target_losses, without_middle
from stages.lm.model import Model
from stages.lm.settings import Decoding, Lora, Recipe
from stages.revision.prompts import fill
from stages.revision.records import Source

# Rounding that depends on the batch changes greedy tokens from about the tenth on.
_NEW_TOKENS = 32
_PROMPT_TOKENS = 1024
PROBLEM = "Is {draft} a set,  or \\frac{1}{2} of one?"
DRAFT = "```python\ndef half(x):\n\treturn x / 2  \n```\n\n \\boxed{1/2} "


def longest_prompt(model: Model, prompts: Sequence[str], sources: Sequence[Source]) -> int:
    """In tokens, before the draft is put in."""
    texts = (fill(prompt, source.problem, "") for prompt in prompts for source in sources)
    return max(len(model.chat.prompt(text)) for text in texts)


def serializes(model: Model, prompt: str) -> bool:
    text = fill(prompt, PROBLEM, DRAFT)
    shown = model.chat.text(model.chat.prompt(text))
    return text in shown and PROBLEM in shown and DRAFT in shown


def ups(model: Model) -> dict[str, torch.Tensor]:
    """Copies of the adapter's B matrices; none if there is no adapter."""
    named = model.network.named_parameters()
    return {name: weight.detach().clone() for name, weight in named if ".lora_B." in name}


def learns(model: Model, before: dict[str, torch.Tensor]) -> bool:
    """Whether a fit moved every B matrix from its `ups` before it, or from a new adapter's zeros.

    Weight decay only shrinks a weight, so growth shows a gradient.
    """
    trained = {id(weight) for weight in model.network.parameters() if weight.requires_grad}
    moved = [
        bool((up.abs() > before[name].abs()).any() if before else up.any())
        for name, up in ups(model).items()
    ]
    return trained == set(map(id, adapters.parameters(model.network))) and any(moved) and all(moved)


@torch.no_grad()
def restores(model: Model, saved: Path, row: Presentation) -> bool:
    """Whether the adapter in `saved` gives the weights and the logits of the one in use."""

    def state() -> list[torch.Tensor]:
        logits = packing.logits(model.network, [_prompt(model, row.prompt)], [1])
        return [logits, *(weight.clone() for weight in adapters.parameters(model.network))]

    before = state()
    model.use(saved)
    after = state()
    return len(before) == len(after) and all(map(torch.equal, before, after))


@torch.no_grad()
def masks(model: Model, rows: Sequence[Presentation], context: int) -> bool:
    """Whether a packed update's loss is transformers' own, row by row with the prompt masked."""
    context = min(context, model.context)
    encoded = [shorten(model.chat.prompt(p), model.chat.answer(t), context) for p, t, _ in rows]
    plain = []
    for prompt, target, _ in encoded:
        tokens = torch.tensor([[*prompt, *target]], device=model.network.device)
        labels = tokens.clone()
        labels[:, : len(prompt)] = -100
        plain.append(float(model.network(input_ids=tokens, labels=labels).loss))
    ours = float(sum(target_losses(model.network, encoded)))
    rounding = 1e-3 if model.network.dtype == torch.float32 else 5e-2
    return math.isclose(ours, sum(plain) / len(plain), rel_tol=rounding, abs_tol=rounding)


def invariant(model: Model, rows: Sequence[Presentation], decoding: Decoding) -> bool:
    """Whether prompts of mixed lengths get the same tokens together, in part, and alone."""
    mixed = sorted((row.prompt for row in rows), key=len)[::4]
    together = _tokens(model, mixed, decoding)
    parts = (slice(None, None, -2), slice(1))
    return all(_tokens(model, mixed[part], decoding) == together[part] for part in parts)


def repeats(model: Model, rows: Sequence[Presentation], decoding: Decoding) -> bool:
    batch = [row.prompt for row in rows[: decoding.batch]]
    return _tokens(model, batch, decoding) == _tokens(model, batch, decoding)


def on_gpu(model: Model) -> bool:
    return bool(model.network.device.type == "cuda")


def bears(model: Model, lora: Lora, recipe: Recipe, answer: int, out: Path) -> bool:
    """Whether memory holds one update of a fit with every row full.

    `answer` is the tokens of a target. The adapter in use is spoiled.
    """
    filler = "7 " * recipe.context
    full = Presentation(filler, model.chat.text(model.chat.answer(filler)[:answer]))
    try:
        fit_lora(model, [full], lora, replace(recipe, updates=1), out)
    except torch.OutOfMemoryError:
        return False
    return True


def _prompt(model: Model, text: str) -> list[int]:
    """A corpus row may have any length, since a fit shortens it."""
    most = min(_PROMPT_TOKENS, model.context - _NEW_TOKENS)
    return without_middle(model.chat.prompt(text), most)


def _tokens(model: Model, texts: Sequence[str], decoding: Decoding) -> list[list[int]]:
    brief = replace(decoding, max_new_tokens=min(decoding.max_new_tokens, _NEW_TOKENS))
    return generate(model, [_prompt(model, text) for text in texts], brief)
