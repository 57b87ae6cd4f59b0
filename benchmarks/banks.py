"""Times loading banks at two sizes, and grading against math-verify used alone.

    python benchmarks/banks.py ../shared/data [--rows 100000]

The folder holds the published files gsm8k_test.jsonl, math500_test.json, mmlu_stem_test.jsonl
and mbpp.jsonl. Times are CPU seconds, those of child processes included.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import math_verify

from stages.banks import Value, load_bank, merge_banks
from stages.banks.files import read_rows
from stages.grading import grade

QUESTION_FIELDS = {
    "gsm8k_test.jsonl": "question",
    "mmlu_stem_test.jsonl": "question",
    "mbpp.jsonl": "text",
}
SOLUTION_FIELDS = {"gsm8k_test.jsonl": "answer", "math500_test.json": "solution"}


def timed(work: Callable[[], int]) -> tuple[float, int]:
    start = sum(os.times()[:4])
    count = work()
    return sum(os.times()[:4]) - start, count


def loading(source: Path, field: str, size: int) -> float:
    """Seconds to load and merge `size` distinct rows made from a published bank."""
    rows = islice(cycle(row for _, row in read_rows(source)), size)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bank.jsonl")
        with path.open("w") as file:
            for number, row in enumerate(rows):
                print(json.dumps(row | {field: f"{number}. {row[field]}"}), file=file)
        return timed(lambda: len(merge_banks([load_bank(path)])))[0]


def ours(pairs: list[tuple[Value, str]]) -> int:
    return sum(result.correct for result in grade(pairs))


def peer(pairs: list[tuple[Value, str]]) -> int:
    return sum(
        math_verify.verify(math_verify.parse(f"${gold.answer}$"), math_verify.parse(text))
        for gold, text in pairs
    )


def grading(source: Path, field: str) -> None:
    golds = [row.assessor for row in load_bank(source) if isinstance(row.assessor, Value)]
    texts = [row[field] for _, row in read_rows(source)]
    for label, shift in (("own solution", 0), ("next row's solution", 1)):
        pairs = list(zip(golds, texts[shift:] + texts[:shift], strict=True))
        runs = [[timed(partial(grader, pairs)) for grader in (ours, peer)] for _ in range(2)]
        (mine, accepted), (theirs, they_accepted) = (min(each) for each in zip(*runs, strict=True))
        print(
            f"grade {source.name}, {label}: {mine:.2f} s, {accepted} of {len(pairs)} accepted; "
            f"math-verify {theirs:.2f} s, {they_accepted} accepted; {theirs / mine:.1f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    arguments = parser.parse_args()
    for name, field in SOLUTION_FIELDS.items():
        grading(arguments.data / name, field)
    for name, field in QUESTION_FIELDS.items():
        for size in (arguments.rows // 10, arguments.rows):
            print(
                f"load {name}, {size:,} rows: {loading(arguments.data / name, field, size):.2f} s"
            )


if __name__ == "__main__":
    main()
