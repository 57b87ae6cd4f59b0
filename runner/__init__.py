"""The authoring API. Names load on first use, which keeps `cas-run --help` quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.calls import command, stage
    from runner.checks import Check
    from runner.experiment import Experiment
    from runner.job import Job, read_evidence
    from runner.refs import Ref, pin
    from schemas.exhibits import Bar, Bars, Curve, Table

__all__ = [
    "Bar",
    "Bars",
    "Check",
    "Curve",
    "Experiment",
    "Job",
    "Ref",
    "Table",
    "command",
    "pin",
    "read_evidence",
    "stage",
]

_HOMES = {
    "runner.calls": ("command", "stage"),
    "runner.checks": ("Check",),
    "runner.experiment": ("Experiment",),
    "runner.job": ("Job", "read_evidence"),
    "runner.refs": ("Ref", "pin"),
    "schemas.exhibits": ("Bar", "Bars", "Curve", "Table"),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'runner' has no attribute {name!r}")
