"""Shows how `cas` scales: start-up, a million objects, ten times the files, ten times the calls.

python benchmarks/store_scale.py [start] [files] [calls] [jobs]
"""

import os
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

from store import CAS, timed, write_small

from cas import Store


def start(home: Path) -> None:
    name = Store.init(home / "empty").put_bytes(b"0")
    fill = (
        "from cas import Store\n"
        "store = Store.init('million')\n"
        "for part in range(100):\n"
        "    with store.batch() as batch:\n"
        "        for n in range(10_000): batch.put_bytes(b'%d' % (part * 10_000 + n))"
    )
    timed(shlex.join([sys.executable, "-c", fill]), home)
    commands = ["--help", *(f"cat {name} --store {store}" for store in ("empty", "million"))]
    rounds = [[timed(f"{CAS} {command}", home)[0] for command in commands] for _ in range(15)]
    for command, seconds in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{command.replace(name, 'DIGEST'):<30}{statistics.median(seconds) * 1000:6.0f} ms")


def files(home: Path) -> None:
    for count in (20_000, 200_000):
        folder = home / str(count)
        Store.init(folder / ".cas")
        write_small(folder / "data", count)
        for command in ("put data > digest", "verify", "get $(cut -c1-64 digest) out", "mirror m"):
            timed("sync -f .", folder)
            seconds, memory = timed(f"{CAS} {command}", folder)
            print(f"{count:>7,} files  {command.split()[0]:<8}{seconds:6.2f} s {memory:5.0f} MB")


def calls(home: Path) -> None:
    Store.init(home / ".cas")
    seconds = 0.0
    for call in range(1, 2001):
        (home / "file").write_bytes(os.urandom(4000))
        seconds += timed(f"{CAS} put file", home)[0]
        if call in (200, 2000):
            packs = len(os.listdir(home / ".cas/packs"))
            print(f"{call:>5,} put calls {seconds:6.1f} s, {packs} packs")


def jobs(home: Path) -> None:
    """What the runner asks for each job: a claim, one batch, an outcome."""
    store = Store.init(home / ".cas")
    plan = store.put_bytes(b"plan")
    began = time.perf_counter()
    for job in range(1, 10_001):
        store.ledger.create(f"jobs/{job}.claim", plan)
        with store.batch() as batch:
            receipt, *held = (batch.put_bytes(os.urandom(500)) for _ in range(4))
        store.ledger.create(f"jobs/{job}.outcome", receipt, holds=held)
        if job in (1000, 10_000):
            print(f"{job:>6,} jobs {(time.perf_counter() - began) / job * 1000:5.1f} ms each")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, files, calls, jobs)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[chosen](Path(scratch))
