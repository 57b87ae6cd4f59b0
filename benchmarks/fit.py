"""Times LoRA fits, commit scoring and loading, interleaved with plain transformers + peft.

    python benchmarks/fit.py --json                       # a GPU: random weights, Ministral-3-8B
    python benchmarks/fit.py --model FOLDER --loader LlamaForCausalLM --dtype float32

The random model is written to a temporary folder (17 GB) to time its loading.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from stages.lm import adapters, packing
from stages.lm.fitting import Row, target_losses
from stages.lm.model import load_network
from stages.lm.settings import Host, Lora
from stages.lm.training import train

# Tokens a row, and rows an update: PCF1's draft fit, and its revision fit at the full context.
SHAPES = {"cuda": [(300, 16), (4096, 8)], "cpu": [(300, 4)]}
RATE = 2e-5


def write_random(folder: Path) -> None:
    text = transformers.Ministral3Config()
    config = transformers.Mistral3Config(text_config=text, tie_word_embeddings=False)
    with torch.device("cuda"):
        network = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(folder, max_shard_size="5GB")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(tokens: int, rounds: int, **works: Callable[[], object]) -> dict[str, float]:
    """Median tokens a second of each work, in turns, after one round to warm up."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(rounds + 1)]
    rates = {name: tokens / statistics.median(t[name] for t in times[1:]) for name in works}
    figures = {f"{name}_tokens_per_s": round(rate) for name, rate in rates.items()}
    return {**figures, "speedup": round(rates["packed"] / rates["batch_one"], 2)}


def random_rows(length: int, count: int, supervised: float, rng: random.Random) -> list[Row]:
    """Rows of slightly different lengths, none longer than 4,096."""
    rows = []
    for _ in range(count):
        size = min(4096, round(length * rng.uniform(0.9, 1.1)))
        tokens, cut = rng.choices(range(20, 300), k=size), max(1, round(size * (1 - supervised)))
        rows.append(Row(tokens[:cut], tokens[cut:]))
    return rows


def plain_losses(network: Any, rows: list[Row]) -> Iterator[torch.Tensor]:
    for row in rows:
        ids = torch.tensor([row.prompt + row.target], device=network.device)
        labels = ids.clone()
        labels[0, : len(row.prompt)] = -100
        yield network(input_ids=ids, labels=labels, use_cache=False).loss / len(rows)


def plain_fit(network: Any, updates: list[list[Row]]) -> None:
    """The protocol's recipe, without the cost of being deterministic."""
    weights = adapters.parameters(network)
    optimizer = torch.optim.AdamW(weights, lr=RATE)
    for rows in updates:
        for loss in plain_losses(network, rows):
            loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()


def packed_fit(network: Any, updates: list[list[Row]]) -> None:
    train([(adapters.parameters(network), RATE)], updates, partial(target_losses, network))


def repeats(network: Any, updates: list[list[Row]]) -> bool:
    """Whether two fits from the same start end in the same bits."""
    weights = adapters.parameters(network)
    start, ends = [weight.detach().clone() for weight in weights], []
    for _ in range(2):
        for weight, value in zip(weights, start, strict=True):
            weight.data.copy_(value)
        packed_fit(network, updates)
        ends.append(torch.cat([weight.detach().flatten() for weight in weights]))
    return torch.equal(*ends)


def time_fit(network: Any, length: int, count: int, rounds: int) -> dict[str, object]:
    rng = random.Random(length)
    on_gpu = network.device.type == "cuda"
    number = (4 if length < 1000 else 2) if on_gpu else 1
    updates = [random_rows(length, count, 0.5, rng) for _ in range(number)]
    tokens = sum(len(row.prompt) + len(row.target) for rows in updates for row in rows)
    figures: dict[str, object] = {
        "loss": round(sum(term.item() for term in target_losses(network, updates[0])), 4),
        "batch_one_loss": round(sum(term.item() for term in plain_losses(network, updates[0])), 4),
        **compare(
            tokens,
            rounds,
            batch_one=partial(plain_fit, network, updates),
            packed=partial(packed_fit, network, updates),
        ),
        "repeats": repeats(network, updates),
    }
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        packed_fit(network, [random_rows(length, count, 1.0, rng)])
        figures["peak_gib_all_supervised"] = round(torch.cuda.max_memory_allocated() / 2**30, 1)
    return figures


@torch.no_grad()
def time_scoring(network: Any, length: int, count: int, rounds: int) -> dict[str, float]:
    rows = [row.prompt for row in random_rows(length, count, 0, random.Random(0))]

    def batch_one() -> None:
        for row in rows:
            ids = torch.tensor([row], device=network.device)
            network.get_decoder()(input_ids=ids, use_cache=False)

    packed = partial(packing.final_states, network, rows)
    return compare(sum(map(len, rows)), rounds, batch_one=batch_one, packed=packed)


def measure(folder: Path, host: Host, rounds: int) -> Iterator[tuple[str, object]]:
    start = time.perf_counter()
    network = load_network(folder, host)
    yield "load_s", round(time.perf_counter() - start, 2)
    kind = network.device.type
    yield "device", torch.cuda.get_device_name() if kind == "cuda" else "cpu"
    yield "threads", torch.get_num_threads()
    network = adapters.prepare(network, Lora(8, 16, 4))
    for length, count in SHAPES[kind]:
        yield f"fit_{count}x{length}", time_fit(network, length, count, rounds)
    length, count = (1000, 32) if kind == "cuda" else (300, 4)
    yield f"score_{count}x{length}", time_scoring(network, length, count, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, help="a model folder; needed without a GPU")
    parser.add_argument("--loader", default="Mistral3ForConditionalGeneration")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float32"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    options = parser.parse_args()
    if not options.model and not torch.cuda.is_available():
        parser.error("there is no GPU; name a small model with --model")
    transformers.logging.disable_progress_bar()
    # cuDNN's attention would slow the baseline, by planning anew for every length.
    torch.backends.cuda.enable_cudnn_sdp(False)

    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        if not options.model:
            write_random(Path(scratch))
            torch.cuda.empty_cache()
        host = Host(options.loader, options.dtype)
        for name, value in measure(options.model or Path(scratch), host, options.rounds):
            print(f"{name}: {value}", file=sys.stderr if options.json else sys.stdout, flush=True)
            results[name] = value
    if options.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
