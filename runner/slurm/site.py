"""Site settings: where on a cluster jobs go. They are no part of a plan."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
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
_SAME_THING = {
    **dict.fromkeys(("--mem-per-cpu", "--mem-per-gpu"), "--mem"),
    **dict.fromkeys(("--gpus", "--gpus-per-node", "--gpus-per-task"), "--gres=gpu"),
    "--cpus-per-gpu": "--cpus-per-task",
}


class Place(Frozen):
    partition: str = ""
    account: str = ""
    options: tuple[str, ...] = ()

    @property
    def words(self) -> list[str]:
        named = {"partition": self.partition.strip(), "account": self.account.strip()}
        return [*(f"--{name}={value}" for name, value in named.items() if value), *self.options]


class GpuPlace(Place):
    type: str | None = None  # empty for any


class Site(Place):
    margin: str = "10m"  # added to a time limit, for checking inputs and storing outputs
    gpu: GpuPlace = GpuPlace()
    stage: dict[str, GpuPlace] = msgspec.field(default_factory=dict)

    def options_for(self, stage: str, gpus: int, declared: Sequence[str] = ()) -> list[str]:
        """The top level, then [gpu], then the stage's table, then what the stage declares."""
        places = [self.gpu if gpus else GpuPlace(), self.stage.get(stage, GpuPlace())]
        words = [word for place in (self, *places) for word in place.words]
        if gpus:
            kind = next((p.type.strip() for p in reversed(places) if p.type is not None), "")
            words.append(":".join(filter(None, ("--gres=gpu", kind, str(gpus)))))
        return _overridden([*words, *declared])


def load(named: Path | None, folder: Path, stages: Collection[str]) -> Site:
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
            "options and margin, and [gpu] and [stage.NAME] tables with partition, account, "
            "options and type"
        ) from None
    parse_time(site.margin, f"{path}: margin")
    tables = (site.gpu, *site.stage.values())
    types = [f"--gres={table.type}" for table in tables if table.type]
    for option in (*(word for place in (site, *tables) for word in place.words), *types):
        _check(option, path)
    if path.parent.samefile(folder):  # a file elsewhere may serve other experiments too
        for name in (name for name in site.stage if name not in stages):
            close = get_close_matches(name, list(stages), 1)
            advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(stages)}"
            raise Invalid(f"{path}: [stage.{name}] names no stage of the plan; {advice}")
    return site


def _overridden(options: Iterable[str]) -> list[str]:
    """The last word on each thing. `sbatch` refuses two ways to say one, and keeps one --gres."""
    last: dict[str, str] = {}
    for option in options:
        name, _, value = option.partition("=")
        if name == "--gres":
            last |= {f"--gres={e.partition(':')[0]}": f"--gres={e}" for e in value.split(",")}
        else:
            last[_SAME_THING.get(name, name)] = option
    gres = [each for each in last.values() if each.startswith("--gres=")]
    joined = ",".join(each.removeprefix("--gres=") for each in gres)
    return [each for each in last.values() if each not in gres] + [f"--gres={joined}"] * bool(gres)


def _check(option: str, path: Path) -> None:
    found = re.fullmatch(r"--([a-z][a-z0-9_-]*)(=.*)?", option)
    if not found or not option.isprintable():
        raise Invalid(f'{path}: {option!r} is not one long option; write each as "--qos=high"')
    if any(ours.startswith(found[1]) for ours in _OURS):  # sbatch takes abbreviations
        raise Invalid(f"{path}: {option} would undo how cas-run submits its jobs; remove it")
