"""What `cas-run init pcf1` writes."""

from pathlib import Path

import click

from cas import Store
from schemas.text import printable
from stages.common.settings import read_settings
from stages.common.template import template_files, write_files
from stages.pcf1.settings import PROTOCOL, Settings
from stages.revision.easy import small_inputs

_FAST = {"draft.decoding.engine": "fast", "revision.decoding.engine": "fast"}

# Sized for minutes on two cores. The seeds, prompts and thresholds stay the protocol's.
_SMALL = {
    **dict.fromkeys(["model.manifest", "data.corpus", "data.corpus.digest"]),
    "draft.fit.updates": 20,
    "draft.fit.accumulation": 4,
    "draft.fit.learning_rate": 5e-3,
    "draft.decoding.max_new_tokens": 24,
    "revision.fit.updates": 10,
    "revision.fit.accumulation": 4,
    "revision.fit.learning_rate": 1e-3,
    "revision.decoding.max_new_tokens": 24,
    "commit.fit.updates": 6,
    "commit.fit.accumulation": 4,
    "compute.fit.cpus": 2,
    "compute.shard.cpus": 1,
    "compute.grading.cpus": 2,
}


def write(folder: Path, store: Store, *, small: bool, fast: bool) -> None:
    files: dict[str, str] = {}
    values: dict[str, object] = {**_FAST} if fast or small else {}
    if small:
        seed = read_settings(PROTOCOL, Settings).data.split_seed
        files, pinned = small_inputs(seed, {"train": 10, "development": 8, "holdout": 4})
        values |= pinned | _SMALL
    write_files(folder, files | template_files(PROTOCOL, values))
    if not small:
        click.echo(
            f"{printable(str(folder / 'settings.toml'))} pins the protocol's own model and banks.\n"
            "For yours: `cas put` each, paste the digests, set the loader, and remove\n"
            "[data.pairs], [data.corpus] and [data.expect] unless you have your own.\n"
            "Then `cas-run freeze` and `cas-run run`.",
            err=True,
        )
