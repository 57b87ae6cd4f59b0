"""Site settings: where on a cluster jobs go. They are no part of a plan."""

import os
import re
import tomllib
from pathlib import Path

import msgspec

from runner.units import parse_time
from schemas.canonical import Frozen
from schemas.errors import Invalid

FILE = "slurm.toml"
MAX_BYTES = 1 << 16
_OURS = (
    *("array", "chdir", "clusters", "comment", "dependency", "error", "job-name", "nodes"),
    *("kill-on-invalid-dep", "ntasks", "output", "quiet", "requeue", "test-only", "wait", "wrap"),
)


class Place(Frozen):
    partition: str = ""
    account: str = ""
    options: tuple[str, ...] = ()


class GpuPlace(Place):
    type: str = ""


class Site(Place):
    margin: str = "10m"  # added to a time limit, for checking inputs and storing outputs
    gpu: GpuPlace = GpuPlace()

    def options_for(self, gpus: int) -> list[str]:
        """Later options override earlier ones, so the GPU table's come last."""
        words: list[str] = []
        for place in (self, self.gpu) if gpus else (self,):
            named = {"partition": place.partition.strip(), "account": place.account.strip()}
            words += [f"--{name}={value}" for name, value in named.items() if value]
            words += place.options
        if gpus:
            words.append(":".join(filter(None, ("--gres=gpu", self.gpu.type.strip(), str(gpus)))))
        return words


def load(named: Path | None, folder: Path) -> Site:
    """The named file, else the experiment folder's, else the user's, else Slurm's defaults."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    path = named or next(filter(Path.exists, (folder / FILE, home / "cas-run" / FILE)), None)
    if path is None:
        return Site()
    if path.stat().st_size > MAX_BYTES:
        raise Invalid(f"{path} is over {MAX_BYTES:,} bytes; name the file of site settings")
    try:
        site = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Site)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise Invalid(
            f"{path} cannot be read: {error}. It is TOML in UTF-8, with partition, account, "
            "options and margin, and a [gpu] table with partition, account, options and type"
        ) from None
    parse_time(site.margin, f"{path}: margin")
    for option in site.options_for(1):
        _check(option, path)
    return site


def _check(option: str, path: Path) -> None:
    found = re.fullmatch(r"--([a-z][a-z0-9_-]*)(=.*)?", option)
    if not found or not option.isprintable():
        raise Invalid(f'{path}: {option!r} is not one long option; write each as "--qos=high"')
    if any(ours.startswith(found[1]) for ours in _OURS):  # sbatch takes abbreviations
        raise Invalid(f"{path}: {option} would undo how cas-run submits its jobs; remove it")
