"""Calls Slurm's commands and reads their answers."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from schemas.errors import Refused

# Other variables of these families filter answers, undo options or describe an enclosing job.
_FAMILIES = ("SBATCH_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_", "SLURM_")
_KEPT = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"} | {
    f"SBATCH_{name}" for name in ("ACCOUNT", "CONSTRAINT", "PARTITION", "QOS", "RESERVATION")
}
_PATIENCE = 120  # seconds for one command
_IDS_AT_ONCE = 2000  # one argument holds 128 KiB
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "REQUEUED", "REVOKED", "TIMEOUT"),
}
_QUEUE_FIELDS = (
    "JobID:|,ArrayJobID:|,ArrayTaskID:|,State:|,RestartCnt:|,BatchFlag:|,Reason:|,Comment:"
)
_QUEUE_ROW = re.compile(r"^(\d+)\|(\d+)\|([^|\n]*)\|(\w+)\|(\d+)\|(\d+)\|([^|\n]*)\|(.*)$", re.M)
_USAGE_FIELDS = "JobIDRaw,State,ExitCode,ElapsedRaw,AllocTRES,NodeList,Start"
_USAGE_ROW = re.compile(r"^(\d+)\|(\w+)[^|]*\|([\d:]+)\|(\d+)\|([^|]*)\|([^|]*)\|(\d+)$", re.M)


class SlurmError(Refused):
    """Slurm refused, or did not answer. That proves nothing about any job."""


@dataclass(frozen=True)
class Entry:
    """A line of the controller's queue: a job, or the tasks of an array that have yet to start."""

    id: str
    array: str  # the same as `id` outside an array
    tasks: tuple[int, ...]
    state: str
    restarts: int
    batch: bool
    reason: str
    comment: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def names(self) -> list[str]:
        """As `scancel` takes them: an array's last task has the id of the whole array."""
        return [f"{self.array}_{task}" for task in self.tasks] or [self.id]


@dataclass(frozen=True)
class Usage:
    """A line of accounting: one run of a job that has started."""

    id: str
    state: str
    exit_code: str
    elapsed: int
    gpus: int
    nodes: str
    start: int

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def call(*words: str, script: str = "") -> str:
    if not shutil.which(words[0]):
        raise SlurmError(f"{words[0]} is not on PATH; give the command on a Slurm login node")
    variables = {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith(_FAMILIES)}
    variables |= {"SLURM_BITSTR_LEN": "0", "SLURM_TIME_FORMAT": "%s"}
    try:
        done = subprocess.run(
            words, input=os.fsencode(script), capture_output=True, env=variables, timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{words[0]} got no answer in {_PATIENCE} s; try again later") from None
    if done.returncode:
        said = re.sub(f"{words[0]}: (error|fatal): ", "", done.stderr.decode(errors="replace"))
        raise SlurmError(f"{words[0]} failed: {'; '.join(said.splitlines()).rstrip('.')}")
    return done.stdout.decode(errors="replace")


def submit(options: Iterable[str], script: str) -> str:
    """Returns the new job's id. A site may print a banner around it."""
    answer = call("sbatch", *options, script=script)
    if not (found := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.M)):
        raise SlurmError(f"sbatch gave no job id, but {answer.strip()[:200]!r}")
    return str(found[-1])


@cache
def settings() -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= (.*)$", call("scontrol", "show", "config"), re.M))


def has_accounting() -> bool:
    return settings().get("AccountingStorageType", "").endswith("slurmdbd")


def array_limit() -> int:
    """The most tasks in an array that counts from 0; 0 where arrays are turned off."""
    lower = re.findall(r"max_array_tasks=(\d+)", settings().get("SchedulerParameters", ""))
    return min(map(int, [settings()["MaxArraySize"], *lower]))


def is_stopping(job: str) -> bool:
    """Whether the controller is ending a job. Asks at most once a second, for many short stages."""
    return _is_stopping(job, int(time.monotonic()))


@lru_cache(maxsize=1)
def _is_stopping(job: str, _second: int) -> bool:
    try:
        entries = queue(f"--jobs={job}")
    except SlurmError:
        return False
    return any((entry.id, entry.state) == (job, "COMPLETING") for entry in entries)


def queue(*options: str) -> list[Entry]:
    """Every job that the controller shows, with those that ended in the last few minutes."""
    words = ("squeue", "--all", "--states=all", "--noheader", f"--Format={_QUEUE_FIELDS}")
    answer = call(*words, *options)
    rows = _QUEUE_ROW.findall(answer)
    if not rows and re.search(r"^ *\d", answer, re.M):  # taken as empty, it would prove every death
        raise SlurmError(
            f"squeue lists jobs in a form that cannot be read ({answer.strip()[:80]!r}); "
            "put Slurm's own squeue, of release 22.05 or later, first on PATH"
        )
    return [
        Entry(id, array, tuple(indices(tasks)), state, int(restarts), batch != "0", why, comment)
        for id, array, tasks, state, restarts, batch, why, comment in rows
    ]


def accounting(ids: Iterable[str]) -> list[Usage]:
    """Every run of these jobs. Without --jobs and --duplicates, `sacct` leaves some out."""
    words = ("sacct", "--allocations", "--duplicates", "--noheader", "--parsable2")
    rows = "".join(
        call(*words, f"--format={_USAGE_FIELDS}", f"--jobs={','.join(some)}")
        for some in _portions(ids)
    )
    return [
        Usage(id, state, code, int(elapsed), _gpus(resources), nodes, int(start))
        for id, state, code, elapsed, resources, nodes, start in _USAGE_ROW.findall(rows)
    ]


def cancel(names: Iterable[str], *options: str) -> None:
    for some in _portions(names):
        call("scancel", "--quiet", *options, *some)


def indices(text: str) -> Iterator[int]:
    """The tasks in "0,2-8:2%4"; none in "N/A"."""
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text.partition("%")[0]):
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def ranges(tasks: Iterable[int]) -> str:
    """The reverse of `indices`."""
    spans: list[list[int]] = []
    for task in sorted(tasks):
        if spans and spans[-1][-1] == task - 1:
            spans[-1][1:] = [task]
        else:
            spans.append([task])
    return ",".join("-".join(map(str, span)) for span in spans)


def _gpus(resources: str) -> int:
    """A site counts GPUs in total, by type, or both."""
    found = re.findall(r"gres/gpu(:[^=,]+)?=(\d+)", resources)
    return sum(map(int, [n for kind, n in found if not kind] or [n for _, n in found]))


def _portions(ids: Iterable[str]) -> Iterator[list[str]]:
    distinct = list(dict.fromkeys(ids))
    return (distinct[at : at + _IDS_AT_ONCE] for at in range(0, len(distinct), _IDS_AT_ONCE))
