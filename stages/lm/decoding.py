"""Greedy decoding of chat prompts, by the engine that the settings name."""

from collections.abc import Sequence

import torch
from torch.nn.attention import sdpa_kernel

from schemas.canonical import Frozen
from stages import engine
from stages.engine import Tokens
from stages.lm import Progress, Span
from stages.lm.model import Model
from stages.lm.packing import KERNELS, masked
from stages.lm.settings import Decoding


class Completion(Frozen, frozen=True):
    """`generated_tokens` counts the stop token, which `text` leaves out."""

    text: str
    prompt_tokens: int
    generated_tokens: int
    cut_off: bool
    hidden_tokens: int = 0  # among the prompt's


def decode(
    model: Model,
    texts: Sequence[str],
    decoding: Decoding,
    progress: Progress | None = None,
    hidden: Sequence[Span] = (),
) -> list[Completion]:
    """Answer each text as one user turn, in order. `progress` counts finished answers.

    `hidden` has, for each text, a part that nothing may attend to.
    """
    spans: Sequence[Span | None] = hidden or [None] * len(texts)
    prompts = [model.chat.hiding(text, span) for text, span in zip(texts, spans, strict=True)]
    completions = []
    for prompt, tokens in zip(prompts, generate(model, prompts, decoding, progress), strict=True):
        cut_off = tokens[-1] not in model.stop
        text = model.chat.text(tokens if cut_off else tokens[:-1])
        completions.append(Completion(text, len(prompt), len(tokens), cut_off, prompt.count(None)))
    return completions


def generate(
    model: Model,
    prompts: Sequence[Tokens],
    decoding: Decoding,
    progress: Progress | None = None,
) -> list[list[int]]:
    """Each prompt's new tokens, with the stop token if one came.

    Raises Invalid, before any work, if a prompt cannot fit or the engine lacks this architecture.
    """
    torch.manual_seed(decoding.seed)
    if decoding.engine == "fast":
        return engine.generate(
            model.network,
            prompts,
            max_new_tokens=decoding.max_new_tokens,
            stop=model.stop,
            progress=progress,
        )
    engine.check_prompts(model.network, prompts, [decoding.max_new_tokens] * len(prompts))
    answers: list[list[int]] = []
    for start in range(0, len(prompts), decoding.batch):
        batch = prompts[start : start + decoding.batch]
        answers += _reference(model, batch, decoding.max_new_tokens)
        if progress:
            progress(len(answers), len(prompts))
    return answers


def _reference(model: Model, prompts: Sequence[Tokens], max_new_tokens: int) -> list[list[int]]:
    width = max(map(len, prompts))
    # A stop token as padding also marks where each finished answer ends.
    pad = model.chat.end_of_turn
    with torch.inference_mode(), sdpa_kernel(KERNELS):
        output = model.network.generate(
            **masked(model.network, prompts, pad),
            do_sample=False,
            use_cache=True,
            max_new_tokens=max_new_tokens,
            eos_token_id=sorted(model.stop),
            pad_token_id=pad,
        )
    answers = []
    for row in output[:, width:].tolist():
        last = next((at for at, token in enumerate(row) if token in model.stop), len(row))
        answers.append(row[: last + 1])
    return answers
