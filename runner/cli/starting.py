"""Commands that make an experiment and fix its plan."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cas.commands import show
from runner.cli.options import (
    again_option,
    experiment_file,
    json_option,
    named_store,
    open_store,
    place_options,
    plugins,
    stated,
    store_option,
)
from runner.cli.running import run_locally
from schemas.errors import Invalid
from schemas.text import printable

if TYPE_CHECKING:
    from cas import Store

_TEMPLATES = "cas_run.templates"
_FOLDER = click.Path(file_okay=False, path_type=Path)


class _Init(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        formatter.write_text(f"Templates: {', '.join(_templates())}.")


@click.command(cls=_Init)
@click.argument("template", shell_complete=lambda _, __, start: _templates(start))
@click.argument("folder", metavar="DIR", type=_FOLDER)
@click.option("--small", is_flag=True, help="Settings that end in minutes on two cores.")
@click.option("--fast", is_flag=True, help="Decode with the fast engine, not as preregistered.")
@store_option
def init(template: str, folder: Path, small: bool, fast: bool) -> None:
    """Write a ready experiment, with its settings, into DIR."""
    _write(template, folder, small=small, fast=fast)


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@store_option
@json_option
def demo(folder: Path, as_json: bool) -> None:
    """Freeze and run a small PCF1 on a real model, in DIR."""
    from runner import lifecycle

    store = _write("pcf1", folder, small=True, fast=False)
    run = lifecycle.freeze(store, folder.absolute() / "experiment.py")
    code = run_locally(run, None, as_json)
    click.get_current_context().exit(0 if code == 4 else code)


@click.command()
@again_option
@place_options
@json_option
def freeze(again: str, as_json: bool) -> None:
    """Bind the experiment's name to its plan, once."""
    from runner import closing, lifecycle

    run = lifecycle.freeze(open_store(), experiment_file(), again)
    for failure in lifecycle.failures(run):
        advice = "mend it and amend or rename the experiment, before a run spends the attempt"
        click.echo(printable(f"warning: {failure} and is unchanged; {advice}"), err=True)
    for remark in closing.disclosures(run):
        click.echo(printable(f"the verdict will say: {remark}"), err=True)
    lock = run.file.with_suffix(".lock").name
    click.echo(f"{run.plan.name} is frozen; commit {lock}, then `cas-run run`", err=True)
    show(as_json, {"experiment": run.plan.name, "plan": run.digest}, [run.digest])


@click.command()
@click.option("--reason", required=True, callback=stated, help="Printed beside the verdict.")
@click.option("--adopt", is_flag=True, help="Go on in this restored store; change nothing else.")
@place_options
@json_option
def amend(reason: str, adopt: bool, as_json: bool) -> None:
    """Patch the unclaimed stages of a frozen plan, on record."""
    from runner import amendments, lifecycle

    frozen = lifecycle.find(open_store(), experiment_file())
    run = amendments.adopt(frozen, reason) if adopt else amendments.amend(frozen, reason)
    made = run.plan.amendment
    lines = [*(made.changes if made else ()), f"amended plan: {run.digest}"]
    show(as_json, {"experiment": run.plan.name, "plan": run.digest, "amendment": made}, lines)


def _templates(start: str = "") -> list[str]:
    return sorted(name for name in plugins(_TEMPLATES) if name.startswith(start))


def _write(template: str, folder: Path, *, small: bool, fast: bool) -> "Store":
    from cas import Store

    if template not in plugins(_TEMPLATES):
        raise Invalid(f"there is no template {template}; choose from {', '.join(_templates())}")
    if folder.exists() and any(path.name[0] != "." for path in folder.iterdir()):
        raise Invalid(f"{folder} is not empty, and nothing is overwritten; name a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    store = Store.init(named_store() or folder / ".cas")
    plugins(_TEMPLATES)[template].load()(folder, store, small=small, fast=fast)
    return store


COMMANDS = (init, demo, freeze, amend)
