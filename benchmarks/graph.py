"""Freezes, runs and audits a template's full setting on a GPU, and prints what receipts say.

    python benchmarks/graph.py TEMPLATE FOLDER [--workers N] [--tiny]

The model has random weights, in the shape that the template pins; PCF1's is smaller, since pcf1.py
covers its size. PCF1 and SCTR1 get generated banks, few shards and four updates a fit. The other
templates run as they are written.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from folders import change, command, create, put, without_gpu

from cas import Store
from schemas.canonical import decode
from schemas.jobs import Receipt
from stages.banks import DOMAINS
from stages.common.rows import write_rows
from stages.common.settings import read_settings
from stages.pcf1.settings import PROTOCOL, Settings
from stages.revision.easy import easy_banks

ROWS = {"train": 32, "development": 8, "holdout": 4}  # of each domain
SHAPES = {"pcf1": "ministral-small", "sctr1": "olmo-7b"}
SHAPES |= dict.fromkeys(["er-cst", "digit-motor", "terminal-state"], "smollm-135m")
TINY = {"pcf1": ("ministral-tiny", "draft", "revision"), "sctr1": ("olmo-tiny", "draft", "arms")}
REDUCED = {
    "pcf1": {
        "revision.shards": 1,
        **{f"{role}.fit.updates": 4 for role in ("draft", "revision", "commit")},
        **dict.fromkeys(["data.corpus", "data.corpus.digest"]),
    },
    "sctr1": {"arms.shards": 1, "fit.updates": 4},
}


def write_banks(folder: Path) -> dict[str, object]:
    """Generated banks, and a pair bank in which no candidate is correct. Returns their settings."""
    banks = easy_banks(read_settings(PROTOCOL, Settings).data.split_seed, ROWS)
    values: dict[str, object] = {"draft.shards": 2, "data.expect": None}
    values |= {f"data.expect.{name}": None for name in (*ROWS, "presentations")}
    for number, domain in enumerate(DOMAINS):
        (folder / domain).write_text(banks[domain])
        values[f"data.banks.{number}.digest"] = put(folder, domain)
    wrong = [{"lineage": name, "completion": "?", "correct": False} for name in "ab"]
    rows = (json.loads(line) for bank in banks.values() for line in bank.splitlines())
    pairs = ({"identity": row["identity_sha256"], "candidates": wrong} for row in rows)
    write_rows(folder / "pairs", pairs)
    return values | {"data.pairs.digest": put(folder, "pairs")}


def prepare(folder: Path, template: str, tiny: bool) -> None:
    if tiny:
        shape, *roles = TINY[template]
        create(folder, template, shape)
        without_gpu(folder, *roles)
    else:
        create(folder, template, SHAPES[template])
    if template in REDUCED:
        change(folder, REDUCED[template] | write_banks(folder))
    command(folder, "cas-run", "freeze")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("template", choices=SHAPES)
    add("folder", type=Path, help="a new folder for the experiment")
    add("--workers", type=int, default=1, help="`cas-run run` processes that share the GPU")
    add("--tiny", action="store_true", help="try the benchmark itself, on the CPU")
    options = parser.parse_args()
    if options.tiny and options.template not in TINY:
        parser.error(f"--tiny is for {' and '.join(TINY)}")
    folder = options.folder.resolve()
    prepare(folder, options.template, options.tiny)

    def run(_: int) -> str:
        return command(folder, "cas-run", "run", "--json", codes=(0, 4))

    with ThreadPoolExecutor(options.workers) as pool:
        [printed, *_] = pool.map(run, range(options.workers))
    status = json.loads(printed)

    store = Store.open(folder / ".cas")
    print(f"{'job':24}{'wall s':>8}{'GPU s':>8}{'GPU MiB':>9}{'host MiB':>10}  confined  device")
    for job in status["jobs"]:
        receipt = decode(store.objects.read(job["receipt"]), Receipt, "a receipt")
        name, used = f"{job['stage']}[{receipt.claim.shard}]", receipt.usage
        print(
            f"{name:24}{used.wall_seconds:8.1f}{used.gpu_seconds:8.1f}"
            f"{used.peak_gpu_memory >> 20:9}{used.peak_memory >> 20:10}  "
            f"{receipt.confined!s:8}  {used.device}"
        )
    failed = sorted({check["group"] for check in status["checks"] if not check["passed"]})
    print(f"{status['verdict']}; not holding: {', '.join(failed) or 'none'}", flush=True)
    print(command(folder, "cas-run", "audit"))


if __name__ == "__main__":
    main()
