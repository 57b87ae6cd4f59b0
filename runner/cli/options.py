"""Options and look-ups that several commands share."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from schemas.errors import Invalid
from schemas.text import printable

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from cas import Store
    from runner.runs import Run
    from schemas.plan import Stage

F = TypeVar("F", bound=Callable[..., Any])


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[str(option.name)] = value


def stated(_: click.Context, option: click.Parameter, reason: str | None) -> str:
    """A reason goes on record, so it must say something."""
    if reason is not None and not reason.strip():
        raise click.BadParameter("it is empty; say why, in a few words", param=option)
    return printable(" ".join((reason or "").split()))


store_option = click.option(
    "--store",
    metavar="PATH",
    type=click.Path(readable=False),
    callback=_remember,
    expose_value=False,
    help="Default: $CAS_STORE, else the nearest .cas/.",
)
_file_option = click.option(
    "-f",
    "--file",
    type=click.Path(),
    callback=_remember,
    expose_value=False,
    help="The experiment file. Default: experiment.py.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
shard_option = click.option("--shard", type=click.IntRange(0), metavar="K", help="Counts from 0.")
rehearse_option = click.option(
    "--rehearse", is_flag=True, help="Go through the gate without a freeze, on stand-in data."
)
again_option = click.option(
    "--again",
    metavar="REASON",
    callback=stated,
    help="Look at data that was opened before. The reason is printed beside the verdict.",
)


def place_options(command: F) -> F:
    """--store and -f, which may stand before or after the subcommand."""
    return store_option(_file_option(command))


def experiment_file() -> Path:
    path = Path(click.get_current_context().meta.get("file", "experiment.py")).absolute()
    return path / "experiment.py" if path.is_dir() else path


def named_store() -> str | None:
    return click.get_current_context().meta.get("store") or os.environ.get("CAS_STORE")


def open_store() -> "Store":
    """The named store, else the nearest above the experiment file, else above here."""
    from cas import Store

    above = (folder / ".cas" for folder in experiment_file().resolve().parents)
    return Store.open(named_store() or next(filter(Path.is_dir, above), None))


def viewed_run(*, or_last: bool = False) -> "Run":
    """The run, for commands that start nothing."""
    from runner import lifecycle

    return lifecycle.view(open_store(), experiment_file(), or_last=or_last)


def chosen_shards(stage: "Stage", shard: int | None) -> list[int]:
    """The one shard asked for, or else all."""
    if shard is not None and shard not in stage.jobs:
        has = f"shards 0 to {stage.shards - 1}" if stage.shards else "no shards"
        raise Invalid(f"stage {stage.name} has {has}, so there is no shard {shard}")
    return list(stage.jobs) if shard is None else [shard]


@cache
def plugins(group: str) -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=group)}
