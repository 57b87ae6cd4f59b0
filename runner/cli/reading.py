"""Commands that say where an experiment stands."""

import io
import sys
import time
from typing import TYPE_CHECKING, BinaryIO

import click

from cas.commands import show
from runner.cli.completion import stage_names
from runner.cli.options import chosen_shards, json_option, place_options, shard_option, viewed_run
from schemas.errors import Error, Refused
from schemas.text import printable

if TYPE_CHECKING:
    from runner.runs import Attempt, Run

_WATCH_INTERVAL = 2
_SLURM_INTERVAL = 10  # a whole site shares the scheduler


@click.command()
@click.option("--watch", is_flag=True, help="Keep the view fresh until the experiment ends.")
@place_options
@json_option
def status(watch: bool, as_json: bool) -> None:
    """Show every stage's jobs, and the verdict so far."""
    from contextlib import suppress

    from runner import closing, status

    run = viewed_run(or_last=True)
    while True:
        with suppress(Error, OSError):  # whoever may only read the store can still look
            closing.reap(run)
        now = status.of(run)
        if watch:
            click.clear()
        show(as_json, now, [*status.overview(now), *status.result(now)])
        if not watch or not any(job.state in ("waiting", "queued", "running") for job in now.jobs):
            return
        sys.stdout.flush()
        time.sleep(_SLURM_INTERVAL if any(job.slurm_job for job in now.jobs) else _WATCH_INTERVAL)


@click.command()
@click.argument("name", shell_complete=stage_names)
@shard_option
@place_options
def logs(name: str, shard: int | None) -> None:
    """Print what a job has written to stdout and stderr."""
    run = viewed_run(or_last=True)
    stage = run.stage(name)
    shards = chosen_shards(stage, shard)
    found = {k: a for k in shards if (a := run.latest(stage, k))}
    if not found:
        raise Error(f"stage {name} has no log, since it has not started; see `cas-run why {name}`")
    for number, attempt in found.items():
        if len(shards) > 1:
            click.echo(f"== {stage.job_name(number)} {attempt.state}")
        with io.TextIOWrapper(_log(run, name, attempt), "utf-8", "replace") as log:
            while text := log.read(1 << 20):
                sys.stdout.write(printable(text))


def _log(run: "Run", name: str, attempt: "Attempt") -> BinaryIO:
    from runner import live, outcomes

    digest = run.receipt(attempt).log if attempt.receipt else None
    if outcomes.log_is_sealed(run, run.stages[name]):
        how = f"`cas cat {digest} --break-seal --reason TEXT`" if digest else "its end"
        raise Refused(
            f"the log of {name} is sealed, since the job read sealed data; it takes {how}"
        )
    objects = run.store.objects
    path = objects.path(objects.entry(digest)) if digest else live.path(run.store, attempt.name)
    if path and path.exists():
        return path.open("rb")
    return io.BytesIO(objects.read(digest) if digest else b"")


@click.command()
@click.argument("name", shell_complete=stage_names)
@shard_option
@place_options
@json_option
def output(name: str, shard: int | None, as_json: bool) -> None:
    """Print the digest of a finished job's output tree."""
    run = viewed_run()
    stage = run.stage(name)
    found = []
    for each in chosen_shards(stage, shard):
        if (state := run.state(stage, each)) != "done":
            left = [a.output for a in run.attempts(stage, each)[-1:] if a.output]
            step = f"what it left is {left[0]}" if left else f"see `cas-run why {name}`"
            raise Error(f"{stage.job_name(each)} has no output, as its state is {state}; {step}")
        digest = str(run.attempts(stage, each)[-1].output)
        found.append({"stage": name, "shard": each if stage.shards else None, "output": digest})
    show(as_json, found, [str(each["output"]) for each in found])


@click.command()
@click.argument("name", shell_complete=stage_names)
@shard_option
@place_options
@json_option
def why(name: str, shard: int | None, as_json: bool) -> None:
    """Say why a job would run, or be refused."""
    from runner import why

    run = viewed_run()
    stage = run.stage(name)
    answers = why.explain(run, stage, chosen_shards(stage, shard))
    lines = [[f"{a.job}: {a.state}", *(f"  {reason}" for reason in a.reasons)] for a in answers]
    if len(lines) > 1 and all(
        (a.state, a.reasons) == (answers[0].state, answers[0].reasons) for a in answers
    ):
        lines = [[f"{name}, all shards: {answers[0].state}", *lines[0][1:]]]
    show(as_json, answers, [line for block in lines for line in block])


COMMANDS = (status, logs, output, why)
