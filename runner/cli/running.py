"""Commands that start and stop jobs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runner.cli.completion import stage_names
from runner.cli.options import (
    again_option,
    chosen_shards,
    experiment_file,
    json_option,
    open_store,
    place_options,
    rehearse_option,
    shard_option,
    stated,
    viewed_run,
)
from schemas.errors import Invalid, Refused
from schemas.text import printable

if TYPE_CHECKING:
    from runner.runs import Run
    from runner.status import Status


@click.command()
@click.option(
    "-j",
    "limit",
    type=click.IntRange(1),
    metavar="N",
    help="At most N jobs at a time; on Slurm, in each array.",
)
@click.option(
    "--on",
    "executor",
    type=click.Choice(["local", "slurm"]),
    default="local",
    help="With slurm: submit every job, and return.",
)
@click.option(
    "--site",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Slurm settings. Default: slurm.toml, else ~/.config/cas-run/slurm.toml.",
)
@click.option(
    "--before",
    metavar="STAGE",
    default="",
    shell_complete=stage_names,
    help="Run only what STAGE needs, as before a look.",
)
@click.option("--dry-run", is_flag=True, help="Say what would run, and start nothing.")
@rehearse_option
@again_option
@place_options
@json_option
def run(
    limit: int | None,
    executor: str,
    site: Path | None,
    before: str,
    dry_run: bool,
    rehearse: bool,
    again: str,
    as_json: bool,
) -> None:
    """Run every job that is not done, and print the verdict."""
    from cas.commands import show
    from runner import lifecycle, preflight

    if site and executor != "slurm":
        raise Invalid("--site names settings for Slurm; add --on slurm, or leave it out")
    found = lifecycle.find(open_store(), experiment_file(), rehearse=rehearse, again=again)
    found.before = before
    if executor == "slurm":
        click.get_current_context().exit(_run_on_slurm(found, site, limit, dry_run, as_json))
    elif dry_run:
        jobs = found.to_do()
        preflight.check_ahead(found, jobs, here=False)
        names = [stage.job_name(shard) for stage, shard in jobs]
        show(as_json, names, names)
        try:
            preflight.check_machine(found, [stage for stage, _ in jobs])
        except Refused as refusal:  # a plan is often made on one machine for another
            click.echo(f"warning: not on this machine: {printable(str(refusal))}", err=True)
    else:
        click.get_current_context().exit(run_locally(found, limit, as_json))


def _run_on_slurm(
    run: "Run", settings: Path | None, limit: int | None, dry_run: bool, as_json: bool
) -> int:
    from cas.commands import show
    from runner import closing, status
    from runner.slurm import site, submit

    place = site.load(settings, run.file.parent, run.stages)
    if dry_run:
        scripts = submit.preview(run, place, limit)
        show(as_json, scripts, [f"# JOB{n}\n{script}\n" for n, script in enumerate(scripts, 1)])
        return 0
    added = {} if closing.read(run) else submit.submit(run, place, limit)
    if not added:
        closing.close_if_over(run)
    now = status.of(run)
    if not added and not any(job.state in ("queued", "running") for job in now.jobs):
        show(as_json, now, [*status.notes(now), *status.result(now)])
        return _exit_code(run, now)
    lines = [*status.columns([(number, script.label) for number, script in added.items()])]
    said = "submitted" if added else "all is in the queue already"
    show(as_json, now, [*lines, f"{said}; you may log out, and look with `cas-run status`"])
    return 0


def run_locally(run: "Run", limit: int | None, as_json: bool) -> int:
    """Run what is left on this machine, print the result, and return the exit code."""
    from cas.commands import show
    from runner import closing, lifecycle, local, status

    if not closing.read(run):
        lifecycle.begin(run)
        try:
            local.finish(run, run.to_do(), limit)
        except Refused:
            if not closing.read(run):  # or else another runner has just done the rest
                raise
        finally:
            closing.close_if_over(run)
    now = status.of(run)
    show(as_json, now, [*status.notes(now), *status.result(now)])
    return _exit_code(run, now)


def _exit_code(run: "Run", now: "Status") -> int:
    paused = run.before and not now.verdict and not run.to_do()
    return 0 if paused else now.exit_code


@click.command()
@click.argument("name", shell_complete=stage_names)
@shard_option
@rehearse_option
@again_option
@click.option("--submitted", metavar="MODE:PLAN", hidden=True)
@place_options
@json_option
def stage(
    name: str, shard: int | None, rehearse: bool, again: str, submitted: str | None, as_json: bool
) -> None:
    """Run one job, and print its receipt. In a Slurm array, the task's index is the shard."""
    from cas.commands import show
    from runner import closing, lifecycle, local, status

    if submitted:
        from runner.slurm import batch

        run = batch.submitted_run(open_store(), experiment_file(), submitted, again)
        click.get_current_context().exit(0 if batch.work(run, run.stage(name), shard or 0) else 1)
    run = lifecycle.find(open_store(), experiment_file(), rehearse=rehearse, again=again)
    chosen = run.stage(name)
    task = os.environ.get("SLURM_ARRAY_TASK_ID", "")
    if shard is None and chosen.shards and task.isdecimal():
        shard = int(task)
    shard, *more = chosen_shards(chosen, shard)
    if more:
        raise Invalid(f"stage {name} has {chosen.shards} shards; choose one with --shard")
    earlier = len(run.attempts(chosen, shard))
    if run.state(chosen, shard) != "done":
        lifecycle.begin(run)
        try:
            local.attempt(run, chosen, shard)
        finally:
            closing.close_if_over(run, patient=True)
    attempts = run.attempts(chosen, shard)
    if not attempts or (len(attempts) == earlier and attempts[-1].state != "done"):
        raise click.Abort
    last = attempts[-1]
    receipt = run.receipt(last)
    lines = [*status.receipt_lines(chosen, str(last.receipt), receipt)]
    if chosen.kind == "gate" and last.state == "done":
        lines += ["", *status.result(status.of(run))]
    show(as_json, {"digest": last.receipt, "receipt": receipt}, lines)
    failed_checks = any(not check.passed for check in receipt.findings.checks)
    click.get_current_context().exit(1 if last.state != "done" else 4 if failed_checks else 0)


@click.command(hidden=True)
@click.option("--submitted", metavar="MODE:PLAN", required=True)
@place_options
def close(submitted: str) -> None:
    """The last job of a submission."""
    from runner.slurm import batch

    batch.close(batch.submitted_run(open_store(), experiment_file(), submitted))


@click.command()
@click.option(
    "--abandon",
    metavar="REASON",
    callback=stated,
    help="Also give up jobs on machines out of reach, and close a frozen experiment for good.",
)
@place_options
@json_option
def cancel(abandon: str, as_json: bool) -> None:
    """Stop the jobs. A claimed job is lost; the others have spent nothing."""
    from cas.commands import show
    from runner import cancel, status

    run = viewed_run(or_last=True)
    stopped = cancel.cancel(run, abandon)
    now = status.of(run)
    show(as_json, now, [f"stopped {stopped} job(s)", *status.notes(now), *status.result(now)])


@click.command()
@click.argument("name", shell_complete=stage_names)
@shard_option
@place_options
@json_option
def replay(name: str, shard: int | None, as_json: bool) -> None:
    """Run a finished job again in scratch space, and compare digests."""
    from cas.commands import show
    from runner import replay

    run = viewed_run()
    chosen = run.stage(name)
    found = [replay.replay(run, chosen, each) for each in chosen_shards(chosen, shard)]
    lines = [
        f"{r.job} differs in {', '.join(r.differing)}"
        if r.differing
        else f"{r.job} same {r.output}"
        for r in found
    ]
    show(as_json, found, lines)
    click.get_current_context().exit(int(any(each.differing for each in found)))


COMMANDS = (run, stage, close, cancel, replay)
