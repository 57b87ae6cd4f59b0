"""Commands that need only a store or a mirror, and show an experiment to other people."""

from pathlib import Path

import click

from runner.cli.completion import experiment_names, stage_names
from runner.cli.options import chosen_shards, json_option, open_store, place_options, shard_option
from schemas.errors import Error, Invalid, Refused

_experiment_argument = click.argument("experiment", required=False, shell_complete=experiment_names)


@click.command()
@_experiment_argument
@place_options
@json_option
def audit(experiment: str | None, as_json: bool) -> None:
    """Check a closed experiment's whole record, from the store alone.

    EXPERIMENT is a name or, better, the published closing digest. The exit code is 0 for a sound
    record, whatever its verdict, and 1 for any fault.
    """
    from cas.commands import show
    from cas.progress import Progress
    from runner import audit, history

    store = open_store()
    digest = published = history.whole_digest(experiment)
    if digest and not store.objects.has(digest):
        raise Error(
            f"audit FAILED: the store {store.medium.location} has no closing {digest}. Either it "
            "was removed or replaced, or this is the wrong digest or store; see `cas-run history`"
        )
    if not digest:
        name = history.choose(store, experiment)
        if not (digest := history.closing_digest(store, name)):
            raise Error(
                f"experiment {name} has no closing record, so it cannot pass an audit: it is not "
                "frozen, has not ended, or the record was removed; see `cas-run history`"
            )
    with Progress("audit", unit="B") as progress:
        store.objects.progress = progress.advance
        found = audit.audit(store, digest, anchored=bool(published))
    if not published and found.experiment != name:
        raise Error(f"audit FAILED: the closing record of {name} is that of {found.experiment}")
    show(as_json, found, audit.lines(found))
    click.get_current_context().exit(0 if found.sound else 1)


@click.command()
@click.argument("dest", metavar="FILE.html", type=click.Path(dir_okay=False, path_type=Path))
@_experiment_argument
@click.option("--force", is_flag=True, help="Replace FILE.html if it exists.")
@place_options
@json_option
def report(dest: Path, experiment: str | None, force: bool, as_json: bool) -> None:
    """Write an experiment's results as one self-contained page.

    EXPERIMENT is a name or a closing digest, needed only if the store has several.
    """
    from cas.commands import show
    from cas.staging import staged
    from runner import history, report

    if dest.suffix.lower() not in (".html", ".htm"):
        raise Invalid(
            f"{dest} does not end in .html; write `cas-run report FILE.html [EXPERIMENT]`"
        )
    if dest.exists() and not force:
        raise Refused(f"{dest} exists; name a new file, or replace it with --force")
    store = open_store()
    run = history.load(store, history.choose(store, experiment))
    page = report.page(run)
    if force:
        dest.unlink(missing_ok=True)
    with staged(dest, folder=False) as draft:
        draft.write_text(page, "utf-8")
    show(as_json, {"experiment": run.plan.name, "file": str(dest)}, [str(dest)])


@click.command()
@_experiment_argument
@click.option("--stage", metavar="NAME", shell_complete=stage_names, help="Only this stage's jobs.")
@shard_option
@place_options
@json_option
def provenance(experiment: str | None, stage: str | None, shard: int | None, as_json: bool) -> None:
    """Print finished jobs' receipts as in-toto Statements with SLSA provenance.

    There is one Statement a line or, with --json, one array of them.
    """
    import json

    import msgspec

    from runner import history, provenance

    if shard is not None and not stage:
        raise Invalid("--shard picks a job of one stage; name that with --stage")
    store = open_store()
    run = history.load(store, history.choose(store, experiment))
    stages = [run.stage(stage)] if stage else run.plan.stages
    jobs = [(each, number) for each in stages for number in chosen_shards(each, shard)]
    found = msgspec.to_builtins(list(provenance.statements(run, jobs)))
    if not found:
        raise Error(f"no job of {stage or run.plan.name} is done; see `cas-run status`")
    for value in [found] if as_json else found:
        click.echo(json.dumps(value))


@click.command()
@click.option("--markdown", is_flag=True, help="Print a Markdown table.")
@place_options
@json_option
def history(markdown: bool, as_json: bool) -> None:
    """List every experiment in the store, with its result."""
    from cas.commands import show
    from runner import history

    if markdown and as_json:
        raise Invalid("--markdown and --json are two formats; choose one")
    found = history.summaries(open_store())
    show(as_json, found, history.markdown(found) if markdown else history.text(found))
    click.get_current_context().exit(int(any(each.error for each in found)))


COMMANDS = (audit, report, provenance, history)
