"""Times whole `cas` commands, interleaved with DVC, restic, disk-objectstore and `cp`.

python -m venv /tmp/peers && /tmp/peers/bin/pip install dvc disk-objectstore
python benchmarks/store.py large --peers /tmp/peers    # restic must be on PATH
python benchmarks/store.py small --peers /tmp/peers
"""

import argparse
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CAS = shlex.quote(str(Path(sys.executable).with_name("cas")))
QUIET = {"DVC_NO_ANALYTICS": "1", "RESTIC_PASSWORD": "benchmark"}
STEPS = ("put", "put file", "verify", "verify --fast", "get", "mirror")

Samples = dict[tuple[str, str], list[tuple[float, float, float]]]


def tools(peers: Path) -> dict[str, dict[str, str]]:
    """Each tool's shell command for each step, run in a folder of its own beside `../data`."""
    objectstore = f"{peers}/bin/python {Path(__file__).resolve().with_name('store_peer.py')}"
    dvc = f"{peers}/bin/dvc -q"
    restic = "restic -q --no-cache -r"
    return {
        "cas": {
            "prepare": f"{CAS} init && {CAS} init single",
            "put": f"{CAS} put ../data > digest",
            "put file": f"{CAS} put --store single ../data/0",
            "verify": f"{CAS} verify",
            "verify --fast": f"{CAS} verify --fast",
            "get": f"read digest _ < digest; {CAS} get $digest out",
            "mirror": f"{CAS} mirror mirror",
        },
        "cp and sync": {"get": "cp -r ../data out && sync -f out"},
        "SHA-256 alone": {"verify": "openssl dgst -sha256 ../data/0"},
        "disk-objectstore": {
            "put": f"{objectstore} put store ../data",
            "verify": f"{objectstore} verify store",
            "get": f"{objectstore} get store out",
            "mirror": f"{objectstore} mirror store mirror",
        },
        "dvc": {
            "prepare": f"{dvc} init --no-scm && {dvc} config core.check_update false"
            f' && {dvc} config core.site_cache_dir "$PWD/site"'
            f" && {dvc} remote add -d mirror mirror && cp -r ../data data",
            "put": f"{dvc} add data",
            "before get": "rm -r data",
            "get": f"{dvc} checkout",
            "mirror": f"{dvc} push",
        },
        "restic": {
            "prepare": f"{restic} store init && {restic} mirror init",
            "put": f"{restic} store backup ../data",
            "verify": f"{restic} store check --read-data",
            "get": f"{restic} store restore latest --target out",
            "mirror": f"{restic} mirror copy --from-repo store",
        },
    }


def write_large(folder: Path, size: int) -> None:
    folder.mkdir()
    with open(folder / "0", "wb") as file:
        for _ in range(size >> 24):
            file.write(os.urandom(1 << 24))


def write_small(folder: Path, count: int, *, text: bool = False) -> None:
    """Files of 1 to 8 KB: random bytes, or JSON lines that compress as reports do."""
    folder.mkdir()
    chance = random.Random(count)
    rows = "".join(
        json.dumps({"step": n, "loss": round(chance.random(), 4), "arm": chance.choice("abc")})
        + "\n"
        for n in range(200_000 if text else 0)
    ).encode()
    for number in range(count):
        size = chance.randint(1000, 8000)
        start = chance.randrange(len(rows) - size) if text else 0
        data = rows[start : start + size] if text else chance.randbytes(size)
        (folder / str(number)).write_bytes(data)


def timed(command: str, folder: Path) -> tuple[float, float]:
    """Wall seconds and peak memory in MB."""
    environment = os.environ | QUIET | {"RESTIC_FROM_PASSWORD": QUIET["RESTIC_PASSWORD"]}
    environment.pop("CAS_STORE", None)
    start = time.perf_counter()
    process = subprocess.Popen(
        command, shell=True, cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def report(samples: Samples) -> None:
    print(f"{'':<32}median  fastest  with sync  memory")
    for (name, step), runs in sorted(samples.items(), key=lambda item: STEPS.index(item[0][1])):
        seconds, flushed, memory = zip(*runs, strict=True)
        print(
            f"{step:<14}{name:<18}{statistics.median(seconds):6.2f}{min(seconds):9.2f}"
            f"{statistics.median(flushed):11.2f}{max(memory):5.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", choices=["large", "small", "text"])
    parser.add_argument("--peers", type=Path, default=Path(sys.prefix))
    parser.add_argument("--without", action="append", default=[], metavar="TOOL")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="on the file system to measure")
    options = parser.parse_args()
    chosen = {n: c for n, c in tools(options.peers.absolute()).items() if n not in options.without}
    if options.work != "large":
        del chosen["cas"]["put file"], chosen["SHA-256 alone"]

    samples: Samples = {}
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        if options.work == "large":
            write_large(Path(scratch, "data"), 2 << 30)
        else:
            write_small(Path(scratch, "data"), 20_000, text=options.work == "text")
        for turn in range(options.rounds):
            for name, commands in chosen.items():
                folder = Path(scratch, f"{name} {turn}")
                folder.mkdir()
                timed(commands.get("prepare", ":"), folder)
                for step in filter(commands.__contains__, STEPS):
                    timed(f"{commands.get(f'before {step}', ':')} && sync -f .", folder)
                    seconds, memory = timed(commands[step], folder)
                    # Some peers leave their writes in the cache; this shows what that put off.
                    flushed = seconds + timed("sync -f .", folder)[0]
                    samples.setdefault((name, step), []).append((seconds, flushed, memory))
                    print(f"{name}, {step}: {seconds:.2f}, {flushed:.2f}", file=sys.stderr)
                if name == "cas":
                    inodes = 1 + len(list(Path(folder, ".cas").rglob("*")))
            # ext4 is slow to create files just after many were deleted, so small ones stay.
            for name in chosen if options.work == "large" else ():
                shutil.rmtree(Path(scratch, f"{name} {turn}"))
        report(samples)  # now: deleting so many files can take minutes
        print(f"inodes in the store: {inodes}", flush=True)


if __name__ == "__main__":
    main()
