"""The fast engine against transformers' `generate`, on the device that is found.

    python benchmarks/decode.py [--json] [--full] [--no-baselines] [--gib N] [WORKLOAD ...]

A GPU gets random bf16 weights in the Ministral-3-8B shape, and needs 80 GB for the default
workloads. A CPU gets SmolLM2-135M-Instruct in float32. Both have a rank-8 adapter on the attention
of the last four layers. docs/speed.md explains the method and has the results.
"""

import argparse
import json
import random
import sys
import time

import peft
import torch
import transformers
from decode_baselines import baselines, limit_seconds

from stages import engine
from stages.engine.decode import executor_for, steps
from stages.engine.schedule import Request, Scheduler

# name: prompts, range of their lengths, range of the answers' lengths, transformers' batch sizes
WORKLOADS = {
    "drafts": (445, (256, 256), (768, 768), (2, 223, 445)),
    "revisions": (322, (600, 2000), (50, 768), (2, 33, 65, 108, 161)),
    "arm": (322, (1000, 1200), (768, 768), (2, 65, 108, 161)),
    "calibration": (1456, (1000, 1200), (768, 768), (2, 65, 108, 161)),
    "mixed": (48, (20, 160), (16, 128), (2, 16, 24, 48)),
    "few": (6, (30, 80), (8, 48), (2, 6)),
}


def ministral(layers=34):
    text = transformers.Ministral3Config(num_hidden_layers=layers)
    config = transformers.Mistral3Config(text_config=text, tie_word_embeddings=False)
    with torch.device("cuda"):
        return transformers.Mistral3ForConditionalGeneration._from_config(
            config, dtype=torch.bfloat16
        ).eval()


def smollm2():
    return transformers.LlamaForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )


def adapted(model):
    layers = model.get_decoder().layers[-4:]
    chosen = {module for layer in layers for module in layer.self_attn.children()}
    names = [name for name, module in model.named_modules() if module in chosen]
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=names, init_lora_weights=False)
    return peft.get_peft_model(model, lora).eval()


def draw(name, vocabulary):
    """Pairs of a prompt and the length of its answer."""
    count, prompt, answer, _ = WORKLOADS[name]
    dice = random.Random(name)
    return [
        (dice.choices(range(100, vocabulary), k=dice.randint(*prompt)), dice.randint(*answer))
        for _ in range(count)
    ]


def decode(model, work):
    """`engine.generate`, with each answer ending unforeseen, as at a stop token."""
    longest = max(length for _, length in work)
    lengths = {Request(prompt, longest): length for prompt, length in work}
    executor = executor_for(model)
    scheduler = Scheduler(list(lengths), (), executor.capacity, executor.free_pages())
    scheduler.ended = lambda request: len(request.output) == lengths[request]
    for _ in steps(executor, scheduler):
        pass
    return [request.output for request in lengths]


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - began


def invariant(model, work, answers):
    """Whether a shuffled ninth of the prompts, and one alone, give the same tokens again."""
    ninth = random.Random(0).sample(range(len(work)), len(work) // 9 + 1)
    for shard, most in [(ninth, None), (ninth[:1], 64)]:
        expected = [answers[n][:most] for n in shard]
        again = engine.generate(
            model, [work[n][0] for n in shard], max_new_tokens=list(map(len, expected)), stop=()
        )
        if again != expected:
            return False
    return True


def measure(model, name, options, ballast):
    gpu = model.device.type == "cuda"
    work = draw(name, model.config.get_text_config().vocab_size)
    tokens = sum(length for _, length in work)
    # First, while the card is cool and its clock is high.
    limit = limit_seconds(model, work) if gpu and name == "drafts" else None
    if gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    answers, seconds = timed(decode, model, work)
    row = {"workload": name, "seconds": seconds, "tokens_per_second": tokens / seconds}
    if gpu:
        row["peak_gib"] = (torch.cuda.max_memory_reserved() - ballast) / 2**30
    if limit:
        row |= {"limit_tokens_per_second": tokens / limit, "share_of_limit": limit / seconds}
    print(f"{name}: the engine took {seconds:.1f} s", file=sys.stderr)
    row["invariant"] = invariant(model, work, answers)
    if options.baselines:
        times = baselines(
            model, work, WORKLOADS[name][-1], options.full, ministral if gpu else None
        )
        row["transformers"] = {key: time and tokens / time for key, time in times.items()}
        row["speedup_over_batch_two"] = times["batch 2"] / seconds
        row["speedup_over_best"] = min(filter(None, times.values())) / seconds
    return row


def show(row, as_json):
    row = json.loads(json.dumps(row), parse_float=lambda text: round(float(text), 3))
    text = "  ".join(f"{key}: {value}" for key, value in row.items())
    print(json.dumps(row) if as_json else text, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--json", action="store_true", help="one JSON object a line")
    parser.add_argument("--full", action="store_true", help="also run the best baseline to its end")
    parser.add_argument("--no-baselines", dest="baselines", action="store_false")
    parser.add_argument("--gib", type=float, help="use only this much of a larger card")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {min(unknown)}; choose from {', '.join(WORKLOADS)}")

    torch.manual_seed(0)
    gpu = torch.cuda.is_available()
    spare = torch.cuda.mem_get_info()[1] - options.gib * 2**30 if gpu and options.gib else 0
    ballast = torch.empty(max(int(spare), 0), dtype=torch.uint8, device="cuda" if gpu else "cpu")
    model = adapted(ministral() if gpu else smollm2())
    _, first_call = timed(decode, model, [([100] * 8, 4)])
    rows = []
    for name in options.workloads or (["drafts", "revisions"] if gpu else ["mixed"]):
        rows.append(measure(model, name, options, ballast.nbytes))
        show(rows[-1], options.json)
    summary = {
        "device": torch.cuda.get_device_name()
        if gpu
        else f"CPU, {torch.get_num_threads()} threads",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "first_call_seconds": first_call,
        "speedup_over_best": min(row["speedup_over_best"] for row in rows)
        if options.baselines
        else None,
        "invariant": all(row["invariant"] for row in rows),
    }
    show(summary, options.json)


if __name__ == "__main__":
    main()
