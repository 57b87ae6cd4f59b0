"""What this machine can give to jobs."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from schemas.errors import Refused
from schemas.plan import Stage
from schemas.text import human_bytes


@cache
def cpus() -> int:
    return len(os.sched_getaffinity(0))


@cache
def memory() -> int:
    """Physical memory, or less where a control group says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        folder = Path("/sys/fs/cgroup", controller, group.lstrip("/"))
        files = [above / name for above in (folder, *folder.parents) if (above / name).is_file()]
        limits += [int(text) for file in files if (text := file.read_text().strip()).isdigit()]
    return min(limits)


@cache
def gpus() -> tuple[str, ...]:
    """The GPUs that this process may hand out, as CUDA_VISIBLE_DEVICES names them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = _ask_driver("uuid") if visible is None else visible.replace(" ", "").split(",")
    return tuple(name for name in names if name not in ("", "-1", "NoDevFiles"))


@cache
def device(given: tuple[str, ...]) -> str:
    """The model of the given GPUs, or else of the processor."""
    if given:
        return ", ".join(_ask_driver("name", f"--id={','.join(given)}")) or "unknown GPU"
    with open("/proc/cpuinfo") as lines:
        models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        return next(models, os.uname().machine)


def check(stage: Stage) -> None:
    """Refuse a stage that cannot fit. One that wants more CPUs than there are gets them all."""
    wanted = stage.resources
    if wanted.gpus and wanted.gpus > len(gpus()):
        lack = f"{wanted.gpus} GPU(s), and this machine offers {len(gpus())}"
    elif wanted.mem and wanted.mem > memory():
        lack = f"{human_bytes(wanted.mem)} of memory, and this machine has {human_bytes(memory())}"
    else:
        return
    raise Refused(f"stage {stage.name} needs {lack}; run it elsewhere, as with `--on slurm`")


def _ask_driver(field: str, *options: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    words = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader", *options]
    answer = subprocess.run(words, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.splitlines()
