"""The trials of the hidden draft. Each says whether one mechanism works on a loaded model."""

from collections.abc import Iterable
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from stages.lm import packing
from stages.lm.decoding import generate
from stages.lm.model import Model
from stages.lm.settings import Decoding, Lora
from stages.revision.prompts import draft_span, fill
from stages.revision.trials import DRAFT, PROBLEM
from stages.sctr1.records import Size

_NEW_TOKENS = 8


def hides(model: Model, prompt: str) -> bool:
    """Whether drafts that start and end in different ways leave the same tokens in view."""
    hidden = (_tokens(model, prompt, draft)[1] for draft in (DRAFT, "7", "It is.", "(a)\n", ""))
    seen = {tuple(token for token in tokens if token is not None) for tokens in hidden}
    # The problem's last mark may share a token with the white space before the draft.
    return len(seen) == 1 and PROBLEM[1:-1] in model.chat.text(seen.pop())


@torch.no_grad()
def fits_as_masked(model: Model, prompt: str) -> bool:
    whole, hidden = _tokens(model, prompt, DRAFT)
    expected = _under_mask(model, whole, hidden, [])
    found = packing.logits(model.network, [hidden], [1]).float()
    return bool((found - expected).norm() <= _rounding(model) * expected.norm())


@torch.no_grad()
def decodes_as_masked(model: Model, prompt: str, decoding: Decoding) -> bool:
    """Whether each generated token is the likeliest under the mask, to within rounding."""
    whole, hidden = _tokens(model, prompt, DRAFT)
    brief = replace(decoding, max_new_tokens=min(decoding.max_new_tokens, _NEW_TOKENS))
    [made] = generate(model, [hidden], brief)
    logits = _under_mask(model, whole, hidden, made[:-1])
    behind = logits.amax(-1) - logits[range(len(made)), made]
    return bool((behind <= _rounding(model) * logits.abs().amax(-1)).all())


def size_of(model: Model, lora: Lora) -> Size:
    def weights(modules: Iterable[Any]) -> int:
        named = (each for module in modules for each in module.named_parameters())
        return sum(w.numel() for name, w in named if w.ndim > 1 and "lora_" not in name)

    layers, head = model.network.get_decoder().layers, model.network.get_output_embeddings()
    return Size(weights(layers), weights(layers[-lora.layers :]), weights([head]))


def _tokens(model: Model, prompt: str, draft: str) -> tuple[list[int], list[int | None]]:
    """A prompt in full, and with its draft hidden."""
    text = fill(prompt, PROBLEM, draft)
    return model.chat.prompt(text), model.chat.hiding(text, draft_span(prompt, PROBLEM, text))


def _under_mask(
    model: Model, whole: list[int], hidden: list[int | None], more: list[int]
) -> Tensor:
    """The protocol's mechanism to the letter: true ids and positions, and zeros in the mask.

    Gives the logits after the prompt and after each token of `more`: [1 + more, vocabulary].
    """
    ids = [*whole, *more]
    mask = [int(token is not None) for token in (*hidden, *more)]
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": list(range(len(ids)))}
    sent = {name: packing.send([values], model.network) for name, values in inputs.items()}
    logits: Tensor = model.network(**sent, use_cache=False).logits
    return logits[0, len(whole) - 1 :].float()


def _rounding(model: Model) -> float:
    return 1e-3 if model.network.dtype == torch.float32 else 0.1
