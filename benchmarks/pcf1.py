"""Projects the GPU time of PCF1 at full size from real `cas-run stage` jobs.

    python benchmarks/pcf1.py [--whole] [--json] [--folder DIR] [--tiny]

It needs an 80 GB card, Bubblewrap, 64 GiB of memory and 40 GB of disk. The model has random weights
in the Ministral-3-8B shape. docs/speed.md explains the method and has the results.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from subprocess import CalledProcessError
from typing import NamedTuple

from folders import change, command, create, put, without_gpu
from random_model import words

from cas import Store
from schemas.canonical import sha256
from stages.banks import DOMAINS
from stages.common.rows import write_rows
from stages.common.settings import read_settings
from stages.pcf1.settings import PROTOCOL, Settings
from stages.revision.prompts import fill
from stages.revision.records import ANSWERS, Answer, Candidate, Lesson, Pair, Solution, Source

TRAIN, BOARD = 5824, 1289
DECISIVE = (9655 - TRAIN) / 3 / TRAIN  # the protocol's share of pairs with one correct candidate
FULL, TINY = "ministral-8b", "ministral-tiny"
PROBLEM_TOKENS = {FULL: 210, TINY: 4}  # the template and the system message add 46
PART = 16  # without --whole, each fit and the commit do one part in this many


class Stage(NamedTuple):
    """One or more of PCF1's stages, and the measured job that stands for them."""

    name: str
    job: str
    jobs: int
    size: int  # identities, or updates of a fit


class Measured(NamedTuple):
    size: int
    seconds: float  # of the whole command
    receipt: dict


def stages(whole: bool) -> list[Stage]:
    s = read_settings(PROTOCOL, Settings)
    return [
        Stage("mechanics", "mechanics", 1, 1),
        Stage("draft_fit", "draft_fit", 1, s.draft.fit.updates),
        Stage("draft_collect", "draft_collect", s.draft.shards, TRAIN + BOARD),
        Stage("arm_*", "arm", 3 * s.revision.shards, 3 * BOARD),
        Stage("calibrate_*", "calibrate" if whole else "arm", 2 * s.revision.shards, 2 * TRAIN),
        Stage("revision_fit", "revision_fit", 1, s.revision.fit.updates),
        Stage("commit_fit", "commit_fit", 1, s.commit.fit.updates),
        Stage("commit_apply", "commit_apply", 1, BOARD),
    ]


def write_data(folder: Path, s: Settings, shape: str, part: int) -> None:
    """Every draft, candidate and target is as long as a generation can be, and no two are alike."""
    rng, vocabulary = random.Random(0), words(shape)

    def text(tokens: int = s.revision.decoding.max_new_tokens) -> str:
        return " " + " ".join(rng.choices(vocabulary, k=tokens))

    def answers(sources: list[Source]) -> list[Answer]:
        return [Answer(row.identity, text(), row.identity, 0, 0, True) for row in sources]

    def pair(row: Source) -> Pair:
        first = rng.random() < 0.5
        second = first != (rng.random() < DECISIVE)
        return Pair(row.identity, (Candidate("a", text(), first), Candidate("b", text(), second)))

    problems = [text(PROBLEM_TOKENS[shape]) for _ in range(TRAIN + BOARD)]
    rows = [Source(sha256(problem.encode()), problem) for problem in problems]
    train, board = rows[:TRAIN], rows[TRAIN:]
    taught, committed = train[: TRAIN // part], board[: BOARD // part]
    files = {
        "nonsealed": rows,
        "train": train,
        "board": board,
        "committed": committed,
        "corpus": [Lesson(row.problem, text()) for row in taught],
        "lessons": [Lesson(fill(s.prompts.revise, row.problem, text()), text()) for row in taught],
        "solutions": [Solution(r.identity, rng.choice(DOMAINS), r.problem, "") for r in taught],
        "pairs": map(pair, taught),
        f"drafts/{ANSWERS}": answers(rows),
        f"revision/{ANSWERS}": answers(committed),
        f"unchanged/{ANSWERS}": answers(committed),
    }
    for name, content in files.items():
        write_rows(folder / name, content)


def prepare(folder: Path, shape: str, part: int) -> None:
    create(folder, "pcf1", shape)
    if shape == TINY:
        without_gpu(folder, "draft", "revision")
    s = read_settings(folder / "settings.toml", Settings)
    fits = {"draft": s.draft.fit, "revision": s.revision.fit, "commit": s.commit.fit}
    change(folder, {f"{role}.fit.updates": fit.updates // part for role, fit in fits.items()})
    write_data(folder / "data", s, shape, part)
    (folder / "data.sha256").write_text(put(folder, "data"))
    shutil.copy(Path(__file__).with_name("pcf1_jobs.py"), folder / "experiment.py")
    command(folder, "cas-run", "freeze")


def measure(folder: Path, job: str) -> Measured:
    shard = ["--shard", "0"] if job in ("draft_collect", "arm", "calibrate") else []
    began = time.perf_counter()
    printed = command(folder, "cas-run", "stage", job, *shard, "--json")
    seconds = time.perf_counter() - began
    receipt = json.loads(printed)["receipt"]
    counters, store = receipt["findings"]["counters"], Store.open(folder / ".cas")
    if seconds < receipt["usage"]["wall_seconds"]:
        sys.exit(f"{job} had been run before; give a new folder")

    def output(name: str) -> bytes:
        return store.read(f"{receipt['output']}/{name}")

    if job == "mechanics":
        return Measured(1, seconds, receipt)
    if job.endswith("_fit"):
        size = len(json.loads(output("fit.json"))["curve"]["losses"])
    else:
        size = output(ANSWERS if shard else "selections.jsonl").count(b"\n")
    if shard and counters["cut_off"] != size:
        sys.exit(f"only {counters['cut_off']} of {job}'s {size} answers ran to the limit")
    return Measured(size, seconds, receipt)


def check_seconds(folder: Path) -> float:
    """What every job's preflight spends on hashing the model."""
    objects = Store.open(folder / ".cas").objects
    tree = objects.tree(read_settings(folder / "settings.toml", Settings).model.digest)
    began = time.perf_counter()
    objects.check(tree.entries)
    return time.perf_counter() - began


def project(stage: Stage, job: Measured) -> dict[str, object]:
    counters = job.receipt["findings"]["counters"]
    work = counters.get("work_seconds", 0)  # mechanics does not tell its parts apart
    start_up = job.seconds - work
    return {
        "stage": stage.name,
        "measured": f"{job.size} in {stage.job}",
        "command_s": round(job.seconds, 1),
        "receipt_s": round(job.receipt["usage"]["wall_seconds"], 1),
        "load_s": counters.get("load_seconds"),
        "work_s": counters.get("work_seconds"),
        "peak_gib": round(job.receipt["usage"]["peak_gpu_memory"] / 2**30, 1),
        "jobs": stage.jobs,
        "size": stage.size,
        "projected_s": round(stage.jobs * start_up + work * stage.size / job.size),
    }


def run(folder: Path, whole: bool) -> dict[str, object]:
    """Prints each stage as it is measured. A stage that fails leaves the total open."""
    checking = round(check_seconds(folder), 2)
    print(f"checking the model takes {checking} s of each command", flush=True)
    print("projected_s = jobs * (command_s - work_s) + work_s * size / measured", flush=True)
    jobs: dict[str, Measured] = {}
    rows, failed = [], []
    for stage in stages(whole):
        try:
            jobs[stage.job] = jobs.get(stage.job) or measure(folder, stage.job)
        except CalledProcessError:
            failed.append(stage.name)
            continue
        rows.append(project(stage, jobs[stage.job]))
        print("  ".join(f"{name}: {value}" for name, value in rows[-1].items()), flush=True)
    if failed:
        sys.exit(f"no total, since {', '.join(failed)} failed; see `cas-run logs` with --folder")
    hours = round(sum(row["projected_s"] for row in rows) / 3600, 3)
    device = jobs["mechanics"].receipt["usage"]["device"]
    print(f"projected: {hours} hours on {device}")
    return {
        "device": device,
        "confined": all(job.receipt["confined"] for job in jobs.values()),
        "check_s": checking,
        "stages": rows,
        "counters": {name: job.receipt["findings"]["counters"] for name, job in jobs.items()},
        "projected_gpu_hours": hours,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--whole", action="store_true", help="whole fits and commit, and a calibration shard")
    add("--folder", type=Path, help="keep the experiment here, or use the one prepared here")
    add("--prepare", action="store_true", help="stop after the freeze; for use with --folder")
    add("--tiny", action="store_true", help="try the benchmark itself, on the CPU")
    add("--json", action="store_true", help="end with one line of JSON")
    options = parser.parse_args()
    if not options.tiny and not shutil.which("nvidia-smi"):
        parser.error("there is no GPU; --tiny tries the benchmark without one")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        if not (folder / "experiment.lock").exists():
            prepare(folder, TINY if options.tiny else FULL, 1 if options.whole else PART)
        if not options.prepare:
            results = run(folder, options.whole)
            if options.json:
                print(json.dumps(results))


if __name__ == "__main__":
    main()
