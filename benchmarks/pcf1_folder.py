"""An experiment's folder with a random model, driven through `cas` and `cas-run` as users do."""

import os
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from stages.common.template import with_values


def command(folder: Path, *words: str | Path, codes: Collection[int] = (0,)) -> str:
    """What the command prints. Triton's cache starts empty in each folder."""
    variables = os.environ | {
        "CAS_STORE": str(folder / ".cas"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }
    done = subprocess.run(words, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True)
    if done.returncode not in codes:
        print(done.stdout, file=sys.stderr)
        done.check_returncode()
    return done.stdout


def put(folder: Path, name: str) -> str:
    return command(folder, "cas", "put", name).split()[0]


def create(folder: Path, shape: str) -> None:
    """The protocol's settings with the fast engine. The tiny model runs on the CPU."""
    folder.mkdir(parents=True, exist_ok=True)
    command(folder, "cas", "init")
    command(folder, "cas-run", "init", "pcf1", ".", "--fast")
    # In a process of its own, which leaves the GPU empty.
    command(
        folder, sys.executable, Path(__file__).resolve().with_name("pcf1_model.py"), "model", shape
    )
    values: dict[str, object] = {"model.manifest": None, "model.digest": put(folder, "model")}
    values |= {f"compute.{job}.mem": None for job in ("fit", "shard", "grading")}
    if shape == "tiny":
        values["host.dtype"] = "float32"
        for job in ("fit", "shard"):
            values |= {f"compute.{job}.gpus": 0, f"compute.{job}.cpus": 1}
        values |= {f"{role}.decoding.max_new_tokens": 12 for role in ("draft", "revision")}
    change(folder, values)


def change(folder: Path, values: Mapping[str, object]) -> None:
    settings = folder / "settings.toml"
    settings.write_text(with_values(settings.read_text(), values))
