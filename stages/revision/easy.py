"""Generated banks that a model of 135M parameters can partly solve, for trying a graph out."""

import json
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import permutations, product

from schemas.canonical import sha256
from stages.banks import Domain, Split, identity_of, split_of
from stages.banks.files import Row
from stages.common.template import SMOLLM2

_KINDS = {
    "an animal": ("dog", "horse", "rabbit", "tiger", "sheep", "mouse"),
    "a fruit": ("apple", "banana", "pear", "cherry", "lemon", "grape"),
    "a color": ("red", "blue", "green", "yellow", "purple", "brown"),
    "a country": ("France", "Japan", "Brazil", "Canada", "Egypt", "India"),
}
_OPERATIONS = {"plus": "+", "minus": "-", "times": "*"}

# SmolLM2 on a CPU, without a protocol's private pair bank and the counts of its banks.
_SMALL = {
    **SMOLLM2,
    "host.loader": "LlamaForCausalLM",
    "host.dtype": "float32",
    "host.system": "",
    **dict.fromkeys(["data.pairs", "data.pairs.digest", "data.expect"]),
    **{f"data.expect.{n}": None for n in ("train", "development", "holdout", "presentations")},
    **{f"compute.{job}.gpus": 0 for job in ("fit", "shard")},
    **{f"compute.{job}.mem": "2G" for job in ("fit", "shard", "grading")},
}


def small_inputs(seed: int, rows: Mapping[Split, int]) -> tuple[dict[str, str], dict[str, object]]:
    """For `init --small`: the banks as files, and the settings that pin them and the model."""
    files = {}
    values: dict[str, object] = {**_SMALL}
    for number, (domain, bank) in enumerate(easy_banks(seed, rows).items()):
        files[path := f"banks/{domain}.jsonl"] = bank
        values[f"data.banks.{number}.digest"] = sha256(bank.encode())
        values[f"data.banks.{number}.source"] = path
    return files, values


def easy_banks(seed: int, rows: Mapping[Split, int]) -> dict[Domain, str]:
    """A JSONL bank for each domain, with `rows` problems in each split under the split `seed`."""
    makers: dict[Domain, Iterator[Row]] = {"math": _math(), "logic": _logic(), "code": _code()}
    banks = {}
    for domain, maker in makers.items():
        candidates = list(maker)
        random.Random(seed).shuffle(candidates)
        room = Counter(rows)
        lines = []
        for row in candidates:
            identity = identity_of(domain, row["problem"])
            if room[split := split_of(seed, identity)]:
                room[split] -= 1
                lines.append(json.dumps({"identity_sha256": identity, **row}) + "\n")
        banks[domain] = "".join(lines)
    return banks


def _apply(sign: str, a: int, b: int) -> int:
    return {"+": a + b, "-": a - b, "*": a * b}[sign]


def _math() -> Iterator[Row]:
    for sign, a, b in product(_OPERATIONS.values(), range(2, 10), range(1, 7)):
        if (value := _apply(sign, a, b)) > 0:
            solution = f"{a} {sign} {b} = {value}\n\\boxed{{{value}}}"
            yield {"problem": f"What is {a} {sign} {b}?", "answer": value, "solution": solution}


def _logic() -> Iterator[Row]:
    for kind, other in permutations(_KINDS, 2):
        for place, (right, wrong) in enumerate(product(_KINDS[kind], _KINDS[other])):
            first, second = (right, wrong) if place % 2 else (wrong, right)
            yield {"problem": f"Which is {kind}: {first} or {second}?", "target": right}


def _code() -> Iterator[Row]:
    for (word, sign), number in product(_OPERATIONS.items(), range(2, 60)):
        yield {
            "problem": f"Return x {word} {number}.",
            "solution": f"def f(x):\n    return x {sign} {number}",
            "tests": [f"assert f({x}) == {_apply(sign, x, number)}" for x in (0, 3, 11)],
        }
