"""Names for the shell to complete. The experiment file is never executed, and nothing fails."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import click

from runner.cli.options import experiment_file, open_store
from schemas.errors import Error

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"  # a shell would expand anything else
_ADDED = re.compile(rf"""\.(?:add|gate|seed)\(\s*["']({_NAME})["']""")

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(names: Callable[[click.Context], Iterator[str]]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        found: list[str] = []
        with context.scope(cleanup=False), suppress(Error, OSError, ValueError):
            found += names(context)
        return sorted({n for n in found if n.startswith(start) and re.fullmatch(_NAME, n)})

    return complete


@_completer
def experiment_names(_: click.Context) -> Iterator[str]:
    from runner import history

    store = open_store()
    yield from history.names(store, frozen=True) + history.names(store, frozen=False)


@_completer
def stage_names(context: click.Context) -> Iterator[str]:
    """Those of the named or locked plan; else those that the file spells out, or that have run."""
    import json

    from runner import history

    file = experiment_file()
    # While an option lacks its value, click leaves the arguments before it unparsed.
    lock, given = file.with_suffix(".lock"), next(iter(context.args), None)
    if not given and lock.exists():
        given = str(dict(json.loads(lock.read_bytes())).get("experiment"))
    if not given and file.exists() and (added := _ADDED.findall(file.read_text(errors="replace"))):
        yield from added
        return
    store = open_store()
    yield from history.load(store, history.choose(store, given)).stages
