"""Times the runner against Snakemake on trivial shards and a merge, taking turns.

    python benchmarks/jobs.py --peer PATH_OF_SNAKEMAKE
    python benchmarks/jobs.py --scale 1000 10000

Every figure is a whole command. On both sides each job is a Python process of its own.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent

STEPS = """
from runner import stage

@stage
def shard(job, rows):
    (job.out / "n").write_text(f"{job.shard + len(rows.read_text())}")

@stage
def merge(job, parts):
    (job.out / "sum").write_text(str(sum(int((part / "n").read_text()) for part in parts)))
"""
EXPERIMENT = """
from runner import Experiment, pin
from steps import merge, shard

x = Experiment("trivial")
parts = x.add("shard", shard(pin("{rows}")), shards={shards})
x.add("merge", merge(parts), seal={seal})
"""
SHARD = "import sys; _, k, i, o = sys.argv; open(o, 'w').write(str(int(k) + len(open(i).read())))"
MERGE = (
    "import sys; _, o, *i = sys.argv; open(o, 'w').write(str(sum(int(open(p).read()) for p in i)))"
)
SNAKEFILE = """
rule merge:
    input: expand("n/{{k}}", k=range({shards}))
    output: "sum"
    shell: "{python} merge.py {{output}} {{input}}"

rule shard:
    input: "rows"
    output: "n/{{k}}"
    shell: "{python} shard.py {{wildcards.k}} {{input}} {{output}}"
"""


def timed(folder: Path, *words: object) -> float:
    start = time.perf_counter()
    subprocess.run([*map(str, words)], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def new_project(root: Path, shards: int, *, confined: bool = False) -> Path:
    """A folder that both runners can run. A seal makes cas-run confine every job."""
    folder = Path(tempfile.mkdtemp(dir=root))
    (folder / "rows").write_text("some rows")
    timed(folder, BIN / "cas", "init")
    rows = subprocess.check_output([BIN / "cas", "put", "rows"], cwd=folder, text=True)[:64]
    files = {
        "steps.py": STEPS,
        "experiment.py": EXPERIMENT.format(rows=rows, shards=shards, seal=["sum"] * confined),
        "shard.py": SHARD,
        "merge.py": MERGE,
        "Snakefile": SNAKEFILE.format(shards=shards, python=sys.executable),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def one_round(root: Path, peer: Path, shards: int) -> dict[str, tuple[float, float]]:
    ours, theirs = BIN / "cas-run", (peer, "--cores", 2, "--scheduler", "greedy", "--quiet", "all")
    plain, confined, other = (new_project(root, shards, confined=k == 1) for k in range(3))
    cold = timed(plain, ours, "run", "-j", 2), timed(plain, *theirs)
    return {
        "cold": cold,
        "cold, every job confined": (timed(confined, ours, "run", "-j", 2), cold[1]),
        "nothing to do": (timed(plain, ours, "run"), timed(plain, *theirs)),
        "one shard": (
            timed(other, ours, "stage", "shard", "--shard", 7),
            timed(other, peer, "n/7", *theirs[1:]),
        ),
        "--help": (timed(root, ours, "--help"), timed(root, peer, "--help")),
    }


def scale(root: Path, shards: int) -> None:
    folder = new_project(root, shards)
    timed(folder, BIN / "cas-run", "freeze")
    seconds = [timed(folder, BIN / "cas-run", word) for word in ("run", "status", "audit")]
    inodes = sum(1 for _ in (folder / ".cas").rglob("*"))
    each = ", ".join(f"{1000 * s / shards:.2f}" for s in seconds)
    print(
        f"{shards:>6} jobs: ms a job for run, status, audit: {each}; inodes {inodes / shards:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--shards", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=int, nargs="*", default=[], metavar="SHARDS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for shards in options.scale:
            scale(Path(root), shards)
        if not options.peer:
            return
        rounds = [
            one_round(Path(root), options.peer, options.shards) for _ in range(options.rounds)
        ]
    print(f"{'median seconds':26}{'cas-run':>9}{'Snakemake':>11}{'ratio':>7}")
    for work in rounds[0]:
        ours, theirs = (statistics.median(each[work][side] for each in rounds) for side in (0, 1))
        print(f"{work:26}{ours:9.3f}{theirs:11.3f}{theirs / ours:7.1f}")


if __name__ == "__main__":
    main()
