"""Freezes, runs and audits all of PCF1 on a GPU at reduced size, and prints what receipts say.

    python benchmarks/pcf1_graph.py FOLDER [--shape {small,8b,tiny}]

The model is random, so the verdict is FAIL. The tiny one runs on the CPU.
"""

import argparse
import json
from pathlib import Path

from pcf1_folder import change, command, create, put
from pcf1_model import SHAPES

from cas import Store
from schemas.canonical import decode
from schemas.jobs import Receipt
from stages.banks import DOMAINS
from stages.common.rows import write_rows
from stages.common.settings import read_settings
from stages.pcf1.settings import PROTOCOL, Settings
from stages.revision.easy import easy_banks

ROWS = {"train": 32, "development": 8, "holdout": 4}  # of each domain
REDUCED = {
    "draft.shards": 2,
    "revision.shards": 1,
    **{f"{role}.fit.updates": 4 for role in ("draft", "revision", "commit")},
    **dict.fromkeys(["data.corpus", "data.corpus.digest", "data.expect"]),
    **{f"data.expect.{name}": None for name in (*ROWS, "presentations")},
}


def write_banks(folder: Path) -> dict[str, object]:
    """Generated banks, and a pair bank in which no candidate is correct. Returns their settings."""
    banks = easy_banks(read_settings(PROTOCOL, Settings).data.split_seed, ROWS)
    values: dict[str, object] = {}
    for number, domain in enumerate(DOMAINS):
        (folder / domain).write_text(banks[domain])
        values[f"data.banks.{number}.digest"] = put(folder, domain)
    wrong = [{"lineage": name, "completion": "?", "correct": False} for name in "ab"]
    rows = (json.loads(line) for bank in banks.values() for line in bank.splitlines())
    pairs = ({"identity": row["identity_sha256"], "candidates": wrong} for row in rows)
    write_rows(folder / "pairs", pairs)
    return values | {"data.pairs.digest": put(folder, "pairs")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder for the experiment")
    parser.add_argument("--shape", choices=SHAPES, default="small")
    options = parser.parse_args()
    folder = options.folder.resolve()
    create(folder, options.shape)
    change(folder, REDUCED | write_banks(folder))
    command(folder, "cas-run", "freeze")
    status = json.loads(command(folder, "cas-run", "run", "--json", codes=(0, 4)))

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
    print(f"{status['verdict']}; these do not hold: {', '.join(failed)}", flush=True)
    print(command(folder, "cas-run", "audit"))


if __name__ == "__main__":
    main()
