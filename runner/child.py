"""The job's own process: it loads the stage's code, waits for the claim, and runs it."""

import errno
import os
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runner import parameters
from runner.calls import PLACEHOLDER, StageFunction
from runner.checks import Check, comparisons
from runner.job import Job
from schemas.canonical import Frozen, encode
from schemas.errors import Error, Invalid, Refused
from schemas.jobs import Findings, Status
from schemas.plan import Stage
from schemas.text import printable

MAX_REASON = 2000  # characters in a receipt; the log has the rest


class Argument(Frozen):
    name: str
    key: int | str | None
    paths: tuple[str, ...]
    sharded: bool
    seed: bool


class Order(Frozen):
    """What the supervisor asks of one job."""

    stage: Stage
    shard: int
    cpus: int
    arguments: tuple[Argument, ...]
    program: str  # a command's, as checked against the plan
    search: tuple[str, ...]  # its PYTHONPATH, after the snapshot
    sealed: bool  # whether the log is


class Report(Frozen):
    """What a stage function's process says before it exits."""

    status: Status
    reason: str = ""
    findings: Findings = msgspec.field(default_factory=Findings)
    peak_gpu_memory: int = 0


def prepare(order: Order, folder: Path) -> Callable[[], Report]:
    """Do all that can be done before the claim, and return the rest. `folder` is the worker's."""
    stage = order.stage
    job = Job(
        folder / "job" / "out",
        shard=order.shard,
        shards=len(stage.jobs),
        cpus=order.cpus,
        scratch=folder / "tmp",
        code=folder / "code",
        probe=stage.environment.probe,
    )
    os.chdir(job.code)  # a module may read a listed file as it did during planning
    if stage.kind == "command":
        if stage.target[0].startswith("./") and not os.access(stage.target[0], os.X_OK):
            raise Invalid(f"{stage.target[0]} is no executable file of the snapshot; use chmod +x")
        return lambda: _become(order, job)
    if stage.kind == "seed":
        return lambda: _call(_draw_seed, order, job, {})
    module, name = stage.target
    found = getattr(import_module(module), name)
    function = found.function if isinstance(found, StageFunction) else found
    values = {k: parameters.typed(function, k, data) for k, data in parameters.of(stage).items()}
    os.chdir(job.scratch)
    return lambda: _call(function, order, job, values)


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        text += "; install it or, if it is your own, list its file in code=[...]"
    return printable(text[:MAX_REASON])


def _inputs(order: Order) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for argument in order.arguments:
        paths = [Path(path) for path in argument.paths]
        value = paths if argument.sharded else paths[0]
        given = int((paths[0] / "seed.txt").read_text()) if argument.seed else value
        if argument.key is None:
            inputs[argument.name] = given
        elif isinstance(argument.key, int):
            inputs.setdefault(argument.name, []).append(given)
        else:
            inputs.setdefault(argument.name, {})[argument.key] = given
    return inputs


def _call(
    function: Callable[..., object], order: Order, job: Job, values: dict[str, Any]
) -> Report:
    report = Report("done")
    checks = Findings().checks
    try:
        try:
            returned = function(job, **_inputs(order), **values)
        except SystemExit as leaving:
            if leaving.code:
                raise
            returned = None
        if order.stage.kind == "gate":
            checks = comparisons(returned)
            (job.out / "checks.json").write_bytes(encode(checks))
        else:
            _refuse_unused(returned)
    except BaseException as error:
        report = _failure(error)
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    used = range(cuda.device_count()) if cuda and cuda.is_initialized() else ()
    peak = sum(cuda.max_memory_allocated(index) for index in used) if cuda else 0
    if order.sealed and report.status != "done":  # an error's text may quote the data
        return Report(report.status, "its reason is in the sealed log", peak_gpu_memory=peak)
    return replace(report, findings=replace(job.findings, checks=checks), peak_gpu_memory=peak)


def _refuse_unused(returned: object) -> None:
    if isinstance(returned, Coroutine | Generator | AsyncGenerator):
        raise Invalid("the stage is a generator or async, so its body never ran; use a plain def")
    if any(
        isinstance(item, Check) for item in (returned if type(returned) is list else [returned])
    ):
        raise Invalid("the stage returned checks, which only a gate's count; add it with x.gate")


def _failure(error: BaseException) -> Report:
    """A full disk, or a part such as the sandbox that would not start, is not the stage's fault."""
    import traceback

    if isinstance(error, Error):
        print(error, file=sys.stderr)
    else:
        below = error.__traceback__ and error.__traceback__.tb_next  # the top frame is ours
        traceback.print_exception(type(error), error, below)
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO)
    return Report("lost" if full or isinstance(error, Refused) else "failed", describe(error))


def _draw_seed(job: Job) -> None:
    (job.out / "seed.txt").write_text(f"{int.from_bytes(os.urandom(4))}\n")


def _become(order: Order, job: Job) -> Report:
    """Replace this process with the command, in a copy of its snapshot."""
    import shutil
    import signal

    values = {"out": job.out, "scratch": job.scratch, "shard": job.shard, "shards": job.shards}
    values |= parameters.of(order.stage) | _inputs(order)
    words = [each for word in order.stage.target for each in _fill(word, values)]
    os.chdir(shutil.copytree(job.code, job.out.with_name("cwd"), copy_function=shutil.copy))
    os.environ["PYTHONPATH"] = ":".join([os.getcwd(), *order.search])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        program = order.program or words[0]
        os.execv(program, [program, *words[1:]])
    except OSError as error:
        return _failure(Error(f"{words[0]} cannot be started: {error.strerror}"))


def _fill(word: str, values: dict[str, Any]) -> list[str]:
    """A placeholder that is a whole word and stands for a list gives one word for each item."""
    alone = PLACEHOLDER.fullmatch(word)
    if alone and alone[1]:
        return _words(values[alone[1]])
    return [PLACEHOLDER.sub(lambda m: ",".join(_words(values[m[1]])) if m[1] else m[0][0], word)]


def _words(value: object) -> list[str]:
    if isinstance(value, list):
        return [word for item in value for word in _words(item)]
    if isinstance(value, str | Path):
        return [str(value)]
    return [msgspec.json.encode(value, enc_hook=str).decode()]
