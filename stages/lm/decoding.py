"""Greedy decoding of chat prompts, by the engine that the settings name."""

from collections.abc import Sequence

import torch
from torch.nn.attention import sdpa_kernel

from schemas.canonical import Frozen
from schemas.errors import Invalid
from stages import engine
from stages.lm import Progress
from stages.lm.model import Model
from stages.lm.packing import KERNELS
from stages.lm.settings import Decoding


class Completion(Frozen, frozen=True):
    """`generated_tokens` counts the stop token, which `text` leaves out."""

    text: str
    prompt_tokens: int
    generated_tokens: int
    cut_off: bool


def decode(
    model: Model, texts: Sequence[str], decoding: Decoding, progress: Progress | None = None
) -> list[Completion]:
    """Answer each text as one user turn, in order. `progress` counts finished answers."""
    prompts = [model.chat.prompt(text) for text in texts]
    completions = []
    for prompt, tokens in zip(prompts, generate(model, prompts, decoding, progress), strict=True):
        cut_off = tokens[-1] not in model.stop
        text = model.chat.text(tokens if cut_off else tokens[:-1])
        completions.append(Completion(text, len(prompt), len(tokens), cut_off))
    return completions


def generate(
    model: Model,
    prompts: Sequence[Sequence[int]],
    decoding: Decoding,
    progress: Progress | None = None,
) -> list[list[int]]:
    """Each prompt's new tokens, with the stop token if one came.

    Raises Invalid, before any work, if a prompt cannot fit or the engine lacks this architecture.
    """
    for index, prompt in enumerate(prompts):
        if len(prompt) + decoding.max_new_tokens > model.context:
            raise Invalid(
                f"prompt {index} has {len(prompt)} tokens, which with {decoding.max_new_tokens} "
                f"new ones exceed the model's {model.context}; shorten it or lower `max_new_tokens`"
            )
    torch.manual_seed(decoding.seed)
    if decoding.engine == "fast":
        return engine.generate(
            model.network,
            prompts,
            max_new_tokens=decoding.max_new_tokens,
            stop=model.stop,
            progress=progress,
        )
    answers: list[list[int]] = []
    for start in range(0, len(prompts), decoding.batch):
        batch = prompts[start : start + decoding.batch]
        answers += _reference(model, batch, decoding.max_new_tokens)
        if progress:
            progress(len(answers), len(prompts))
    return answers


def _reference(
    model: Model, prompts: Sequence[Sequence[int]], max_new_tokens: int
) -> list[list[int]]:
    width = max(map(len, prompts))
    # A stop token as padding also marks where each finished answer ends.
    pad = model.chat.end_of_turn
    ids = [[pad] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    with torch.inference_mode(), sdpa_kernel(KERNELS):
        output = model.network.generate(
            input_ids=torch.tensor(ids, device=model.network.device),
            attention_mask=torch.tensor(mask, device=model.network.device),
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
