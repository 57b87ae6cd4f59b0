"""What decode.py compares the engine with: transformers' `generate`, and the hardware's limit.

A workload is a list of (prompt, length of its answer). transformers gets it sorted by prompt
length, so that padding is least, and runs each batch until its longest answer ends.
"""

import statistics
import sys
import time
from itertools import pairwise

import torch
import transformers

SAMPLED_STEPS = 12


class Clock(transformers.StoppingCriteria):
    """Notes when each token is ready, and stops after `tokens` of them."""

    def __init__(self, tokens):
        self.tokens = tokens
        self.times = [time.perf_counter()]

    def __call__(self, ids, scores, **_):
        ids[0, -1].item()  # waits for the device
        self.times.append(time.perf_counter())
        return ids.new_full((len(ids),), len(self.times) > self.tokens, dtype=torch.bool)


def token_times(model, lengths, tokens, **options):
    """Seconds for each token of one `generate` on left-padded prompts; the first is the prefill."""
    width = max(lengths)
    ids = torch.randint(100, 1000, (len(lengths), width), device=model.device)
    mask = torch.arange(width) >= width - torch.tensor(lengths)[:, None]
    options = {"max_new_tokens": tokens, "eos_token_id": [], "pad_token_id": 0} | options
    clock = Clock(tokens)
    model.generate(
        input_ids=ids,
        attention_mask=mask.to(ids),
        do_sample=False,
        stopping_criteria=[clock],
        **options,
    )
    return [later - earlier for earlier, later in pairwise(clock.times)]


def step_seconds(model, lengths, tokens=SAMPLED_STEPS):
    """One decoding step at these lengths, over a cache filled with noise instead of a prefill."""
    config, cache = model.config.get_text_config(), transformers.DynamicCache()
    shape = (len(lengths), config.num_key_value_heads, max(lengths) - 1, config.head_dim)
    noise = torch.randn(shape, dtype=model.dtype, device=model.device)
    for layer in range(config.num_hidden_layers):
        cache.update(noise, noise, layer)
    del noise
    return statistics.median(token_times(model, lengths, tokens, past_key_values=cache)[1:])


def compiled_step_seconds(shallow, layers, size, cache_length):
    """One step with a static cache and torch.compile, which costs the same at every position.

    Compiling all layers takes minutes, so the line through one layer and three is extended.
    """
    seconds = []
    for depth in (1, 3):
        torch.compiler.reset()
        times = token_times(
            shallow(depth),
            [8] * size,
            2 * SAMPLED_STEPS,
            max_new_tokens=cache_length - 8,
            cache_implementation="static",
        )
        seconds.append(statistics.median(times[SAMPLED_STEPS:]))
    return seconds[0] + (seconds[1] - seconds[0]) / 2 * (layers - 1)


def batches(work, size):
    """For each batch, its prompts' lengths and its number of steps."""
    work = sorted(work, key=lambda pair: len(pair[0]))
    parts = [work[at : at + size] for at in range(0, len(work), size)]
    return [([len(prompt) for prompt, _ in part], max(n for _, n in part)) for part in parts]


def sampled(model, work, size):
    """Seconds of prefill, seconds a step, and steps, from one batch of the mean shape.

    A step's cost is convex in the cache's length, so its cost at the mean length favours
    transformers.
    """
    todo = batches(work, size)
    lengths, steps = todo[-1]
    step_seconds(model, [n + steps - 2 for n in lengths], 2)  # raises if the last does not fit
    total = sum(steps for _, steps in todo) - len(todo)
    width = round(statistics.mean(max(lengths) for lengths, _ in todo))
    context = round(sum((max(lengths) + n / 2) * (n - 1) for lengths, n in todo) / total)
    padding = [max(todo[0][0]) - n for n in todo[0][0]]
    (prefill,) = token_times(model, [width - n for n in padding], 1)
    step = step_seconds(model, [context - SAMPLED_STEPS // 2 - n for n in padding])
    return prefill * len(work) / size, step, total


def growing_segments(on):
    """A cache that is copied to a larger place at every step would fragment the card's memory."""
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{on}")


def baselines(model, work, sizes, full, shallow):
    """Seconds for the workload by configuration; None where the memory does not suffice."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length: half the speed
    token_times(model, [8, 9], 4)
    growing_segments(True)
    seconds, parts = {}, {}
    for size in sizes:
        torch.cuda.empty_cache()
        try:
            prefill, step, steps = parts[size] = sampled(model, work, size)
            seconds[f"batch {size}"] = prefill + step * steps
        except torch.OutOfMemoryError:
            seconds[f"batch {size}"] = None
    size = min(parts, key=lambda size: seconds[f"batch {size}"])
    if full:
        torch.cuda.empty_cache()
        whole = sum(sum(token_times(model, *batch)) for batch in batches(work, size))
        note = f"batch {size}: {seconds[f'batch {size}']:.1f} s sampled, {whole:.1f} s in full"
        print(note, file=sys.stderr)
        seconds[f"batch {size}"] = whole
    growing_segments(False)
    if shallow:
        prefill, _, steps = parts[size]
        length = round(statistics.mean(max(lengths) + n for lengths, n in batches(work, size)))
        layers = model.config.get_text_config().num_hidden_layers
        step = compiled_step_seconds(shallow, layers, size, length)
        seconds[f"batch {size}, static cache, compiled"] = prefill + step * steps
    return seconds


def gpu_seconds(function):
    times = []
    for _ in range(7):
        torch.cuda.synchronize()
        began = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


@torch.inference_mode()
def limit_seconds(model, work):
    """The weight products and the reads of the cache alone, for answers of one length."""
    config, head = model.config.get_text_config(), model.get_output_embeddings().weight
    body = [
        weight
        for name, weight in model.get_decoder().layers.named_parameters()
        if weight.ndim == 2 and "lora" not in name
    ]

    def products(weights, rows):
        inputs = {n: head.new_empty(rows, n).normal_() for n in {w.shape[1] for w in weights}}
        return gpu_seconds(lambda: all((inputs[w.shape[1]] @ w.T).ndim for w in weights))

    source = head.new_empty(2**31).normal_()
    target = torch.empty_like(source)
    bandwidth = 2 * source.nbytes / gpu_seconds(lambda: target.copy_(source))
    cell = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    cells = sum((len(prompt) + n / 2) * (n - 1) for prompt, n in work)
    rows = -(-len(work) // 8) * 8  # a few more can get a faster kernel
    return (
        min(products([*body, head], rows + more) for more in (0, 8, 16)) * (work[0][1] - 1)
        + cells * cell * head.itemsize / bandwidth
        + products(body, 8192) / 8192 * sum(len(prompt) for prompt, _ in work)
    )
