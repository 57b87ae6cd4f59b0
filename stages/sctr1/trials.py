"""The trials of the hidden draft. Each says whether one mechanism works on a loaded model."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from stages.engine import Tokens
from stages.lm import packing
from stages.lm.decoding import generate
from stages.lm.model import Model
from stages.lm.settings import Decoding, Lora
from stages.revision.prompts import draft_span, fill
from stages.revision.trials import DRAFT, PROBLEM
from stages.sctr1.records import Size

_NEW_TOKENS = 8


@torch.no_grad()
def fits_as_masked(model: Model, prompt: str) -> bool:
    """Whether a fit's logits are the mask's, and nearer to those than to a fault's."""
    whole, hidden = _tokens(model, prompt)
    masked, *faults = _readings(model, whole, hidden, [])
    found = packing.logits(model.network, [hidden], [len(masked)]).float()
    error = (found - masked).norm()
    nearest = all(error < (found - fault).norm() for fault in faults)
    return nearest and bool(error <= _rounding(model) * masked.norm())


@torch.no_grad()
def decodes_as_masked(model: Model, prompt: str, decoding: Decoding) -> bool:
    """Whether the engine's tokens are the mask's likeliest, and no fault explains them better.

    An answer may hardly depend on the draft, so the engine also guesses each token that follows it.
    """
    whole, hidden = _tokens(model, prompt)
    starts = [hidden[:end] for end in range(len(hidden) - _after(hidden) + 1, len(hidden))]
    guesses = generate(model, starts, replace(decoding, max_new_tokens=1))
    brief = replace(decoding, max_new_tokens=min(decoding.max_new_tokens, _NEW_TOKENS))
    [made] = generate(model, [hidden], brief)
    chosen = [*chain(*guesses), *made]
    readings = _readings(model, whole, hidden, made[:-1])
    behind, *faults = (each.amax(-1) - each[range(len(chosen)), chosen] for each in readings)
    slack = _rounding(model) * readings[0].abs().amax(-1)
    # Without this allowance one near tie could decide, where a fault changes no token.
    likeliest = all(behind.sum() <= fault.sum() + slack.mean() / 4 for fault in faults)
    return likeliest and bool((behind <= slack).all())


def size_of(model: Model, lora: Lora) -> Size:
    def weights(modules: Iterable[Any]) -> int:
        named = (each for module in modules for each in module.named_parameters())
        return sum(w.numel() for name, w in named if w.ndim > 1 and "lora_" not in name)

    layers, head = model.network.get_decoder().layers, model.network.get_output_embeddings()
    return Size(weights(layers), weights(layers[-lora.layers :]), weights([head]))


def _tokens(model: Model, prompt: str) -> tuple[list[int], list[int | None]]:
    """A prompt in full, and with its draft hidden."""
    text = fill(prompt, PROBLEM, DRAFT)
    return model.chat.prompt(text), model.chat.hiding(text, draft_span(prompt, PROBLEM, text))


def _after(hidden: Tokens) -> int:
    """How many tokens follow the draft."""
    return hidden[::-1].index(None)


def _readings(model: Model, whole: list[int], hidden: Tokens, more: list[int]) -> list[Tensor]:
    """transformers' logits at each token after the draft, then at those of `more`: [tokens, vocab].

    The first follow the protocol to the letter: true ids and positions, and zeros in the mask. The
    others are two faults, which in bf16 move the logits by less than any safe tolerance: a draft in
    view, and positions closed up.
    """
    seen = [token for token in hidden if token is not None]
    readings = []
    for ids, shown in ((whole, hidden), (whole, whole), (seen, seen)):
        inputs = {
            "input_ids": [*ids, *more],
            "attention_mask": [int(token is not None) for token in (*shown, *more)],
            "position_ids": list(range(len(ids) + len(more))),
        }
        sent = {name: packing.send([values], model.network) for name, values in inputs.items()}
        logits = model.network(**sent, use_cache=False).logits
        readings.append(logits[0, len(ids) - _after(hidden) :].float())
    return readings


def _rounding(model: Model) -> float:
    return 1e-3 if model.network.dtype == torch.float32 else 0.1
