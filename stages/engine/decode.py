"""Checks the prompts, then alternates between the scheduler and the executor."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from schemas.errors import Invalid
from stages.engine.cpu import CpuExecutor
from stages.engine.executor import Executor, Launch
from stages.engine.schedule import Request, Scheduler
from stages.engine.support import obstacle

# None is a hidden token: it keeps its position, and nothing attends to it.
Tokens = Sequence[int | None]


def generate(
    model: Any,
    prompts: Sequence[Tokens],
    *,
    max_new_tokens: int | Sequence[int],
    stop: Collection[int],
    progress: Callable[[int, int], None] | None = None,
) -> list[list[int]]:
    """The greedy continuation of each prompt, with its stop token if it reached one.

    On one kind of device and in one environment, a prompt's tokens do not depend on the other
    prompts. `model` is a transformers model or a PeftModel, and is left unchanged. `progress` gets
    the number of finished prompts and the total. Raises Invalid, before anything is generated, for
    a model that the engine does not support and for a prompt that cannot fit.
    """
    if reason := obstacle(model):
        raise Invalid(f"the fast engine cannot run this model: {reason}; use the reference engine")
    limits = [max_new_tokens] * len(prompts) if isinstance(max_new_tokens, int) else max_new_tokens
    if len(limits) != len(prompts):
        raise Invalid(f"max_new_tokens has {len(limits)} entries for {len(prompts)} prompts")
    check_prompts(model, prompts, limits)
    requests = [request_for(prompt, limit) for prompt, limit in zip(prompts, limits, strict=True)]
    if requests:
        executor = executor_for(model)
        scheduler = Scheduler(requests, stop, executor.capacity, executor.free_pages())
        reported = 0
        for _ in steps(executor, scheduler):
            if progress and (done := len(requests) - scheduler.unfinished) > reported:
                progress(reported := done, len(requests))
    return [request.output for request in requests]


def request_for(prompt: Tokens, limit: int) -> Request:
    """A token that nothing attends to changes no other, so it is left out and costs nothing."""
    seen = [token for token in prompt if token is not None]
    if len(seen) == len(prompt):
        return Request(seen, limit)
    return Request(seen, limit, [at for at, token in enumerate(prompt) if token is not None])


def executor_for(model: Any) -> Executor:
    if model.get_decoder().device.type == "cpu":
        return CpuExecutor(model)
    from stages.engine.cuda import CudaExecutor  # CPU builds of torch come without Triton

    return CudaExecutor(model)


@torch.inference_mode()
def steps(executor: Executor, scheduler: Scheduler) -> Iterator[Launch]:
    """Run every request to its end, yielding each step once it is recorded."""
    executor.allocate(scheduler)
    launched: deque[Launch] = deque()
    while scheduler.unfinished:
        if step := scheduler.plan():
            launched.append(executor.launch(step))
        if not step or len(launched) > executor.ahead:
            oldest = launched.popleft()
            scheduler.record(oldest.step, oldest.tokens())
            yield oldest


def check_prompts(model: Any, prompts: Sequence[Tokens], limits: Sequence[int]) -> None:
    """Raises Invalid unless every prompt can get its limit of new tokens, on any engine."""
    config = model.config.get_text_config()
    for number, (prompt, limit) in enumerate(zip(prompts, limits, strict=True)):
        name, length = f"prompt {number}", len(prompt)
        if not length:
            raise Invalid(f"{name} is empty; give it at least one token")
        if prompt[-1] is None:
            raise Invalid(f"{name} ends in a hidden token; let a visible one follow it")
        if limit < 1:
            raise Invalid(f"max_new_tokens is {limit} for {name}; it must be at least 1")
        if length + limit > config.max_position_embeddings:
            raise Invalid(
                f"{name} has {length:,} tokens and may get {limit:,} more, but the model's context "
                f"is {config.max_position_embeddings:,}; shorten it or lower max_new_tokens"
            )
        seen = [token for token in prompt if token is not None]
        if min(seen) < 0 or max(seen) >= config.vocab_size:
            raise Invalid(
                f"{name} has a token outside the model's vocabulary of {config.vocab_size:,}; "
                "encode it with the model's own tokenizer"
            )
