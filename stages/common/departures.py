"""Lists the settings that depart from a protocol, for the report."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from runner import Job, Table, stage
from stages.common.rows import write_rows
from stages.common.settings import read_settings

Departure = tuple[str, str, str]  # the setting, the protocol's value, the value here

_ABSENT = "(none)"


def departures(protocol: object, here: object, *, ignore: Collection[str] = ()) -> list[Departure]:
    """Compare two settings structs. `ignore` names keys that bear on no result, at any depth."""
    theirs, ours = (dict(_leaves(msgspec.to_builtins(x), "", ignore)) for x in (protocol, here))
    sides = ((name, theirs.get(name, _ABSENT), ours.get(name, _ABSENT)) for name in theirs | ours)
    return [(name, str(before), str(after)) for name, before, after in sides if before != after]


def departures_from(
    protocol: Path, here: object, *, ignore: Collection[str] = ()
) -> list[Departure]:
    """Compare an experiment's settings with the file that holds its protocol's."""
    theirs = read_settings(protocol, type(here))
    return departures(theirs, here, ignore=("name", "source", "fetch", "compute", *ignore))


def _leaves(value: Any, name: str, ignore: Collection[str]) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in ignore:
                yield from _leaves(inner, f"{name}.{key}".lstrip("."), ignore)
    elif value not in (None, ""):
        yield name, value


@stage
def disclose(job: Job, *, changed: list[Departure]) -> None:
    """A stage of its own, so that a changed setting makes no unrelated working job run again."""
    write_rows(job.out / "departures.jsonl", changed)
    job.count("departures", len(changed))
    if changed:  # beside the verdict, so that nobody takes that for the protocol's own
        counted = ("departures", "listed"), ((str(len(changed)), "in the report's details"),)
        job.show(Table("Not the protocol as written", *counted, headline=True))
    job.show(Table("Departures from the protocol", ("setting", "protocol", "here"), tuple(changed)))
