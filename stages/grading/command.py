"""`cas-run grade`. Its imports wait until it runs, because `cas-run --help` loads this module."""

import os
from pathlib import Path

import click

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("bank", type=_FILE)
@click.argument("answers", type=_FILE)
@click.option("-j", "--jobs", type=click.IntRange(1), help="Workers; by default one a core.")
@click.option("--json", is_flag=True, expose_value=False, help="The output is JSON either way.")
def grade(bank: Path, answers: Path, jobs: int | None) -> None:
    """Grade ANSWERS against BANK, as a score stage would.

    ANSWERS is JSONL with one {"completion": "..."} for each row of BANK, in order. Prints one
    JSON line a row, and a summary on stderr. Exits 0 however many answers are wrong.
    """
    from stages.grading.trial import grade_files

    grade_files(bank, answers, jobs or os.cpu_count() or 1)
