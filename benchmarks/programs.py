"""Times MBPP's reference solutions in the sandbox and in human-eval's unisolated executor.

    python benchmarks/programs.py mbpp.jsonl --peer PYTHON_THAT_HAS_HUMAN_EVAL

Each side is a fresh process, timed from start to exit, and the sides take turns. Ours includes
staging, the escape probe, extraction and comparison.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def ours(bank: Path, workers: int) -> int:
    from stages.banks import load_bank
    from stages.grading import grade

    pairs = [(problem.assessor, problem.solution) for problem in load_bank(bank)]
    return sum(result.correct for result in grade(pairs, workers=workers))


def human_eval(bank: Path, workers: int) -> int:
    from human_eval.execution import check_correctness

    def passes(line: str) -> bool:
        row = json.loads(line)
        test = "\n".join([row["test_setup_code"], *row["test_list"], "def check(_): pass"])
        problem = {"task_id": row["task_id"], "prompt": "", "test": test, "entry_point": "None"}
        return bool(check_correctness(problem, row["code"], timeout=10)["passed"])

    with ThreadPoolExecutor(workers) as pool:
        return sum(pool.map(passes, bank.read_text().splitlines()))


SIDES = {"cas-run": ours, "human-eval": human_eval}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", type=Path)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=SIDES, help="run one side once, and print its passes")
    options = parser.parse_args()
    if options.side:
        print(SIDES[options.side](options.bank, options.workers))
        return

    seconds: dict[str, list[float]] = {side: [] for side in SIDES}
    for _ in range(options.rounds):
        for side, python in zip(SIDES, (sys.executable, options.peer), strict=True):
            command = [python, __file__, options.bank, f"--workers={options.workers}"]
            start = time.perf_counter()
            passed = int(subprocess.check_output([*command, "--side", side]))
            seconds[side].append(time.perf_counter() - start)
            print(f"{side:<11}{seconds[side][-1]:6.2f} s  {passed} passed", flush=True)
    mine, peer = map(statistics.median, seconds.values())
    print(f"medians: {mine:.2f} s against {peer:.2f} s, {peer / mine:.2f} times as fast")


if __name__ == "__main__":
    main()
