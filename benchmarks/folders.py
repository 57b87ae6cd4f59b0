"""An experiment's folder with a random model, driven through `cas` and `cas-run` as users do."""

import os
import subprocess
import sys
import tomllib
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


def create(folder: Path, template: str, shape: str) -> None:
    """The protocol's settings, with the fast engine and a random model of this shape."""
    folder.mkdir(parents=True, exist_ok=True)
    command(folder, "cas", "init")
    command(folder, "cas-run", "init", template, ".", "--fast")
    # In a process of its own, which leaves the GPU empty.
    writer = Path(__file__).resolve().with_name("random_model.py")
    command(folder, sys.executable, writer, "model", shape)
    pinned = tomllib.loads((folder / "settings.toml").read_text())["model"]
    change(
        folder, {f"model.{key}": None for key in pinned} | {"model.digest": put(folder, "model")}
    )


def without_gpu(folder: Path, *roles: str) -> None:
    """For trying a benchmark of PCF1 or SCTR1 with a tiny model. These roles get short answers."""
    values: dict[str, object] = {"host.dtype": "float32"}
    values |= {f"compute.{job}.mem": None for job in ("fit", "shard", "grading")}
    for job in ("fit", "shard"):
        values |= {f"compute.{job}.gpus": 0, f"compute.{job}.cpus": 1}
    change(folder, values | {f"{role}.decoding.max_new_tokens": 12 for role in roles})


def change(folder: Path, values: Mapping[str, object]) -> None:
    settings = folder / "settings.toml"
    settings.write_text(with_values(settings.read_text(), values))
