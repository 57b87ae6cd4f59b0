"""What `cas-run init sctr1` writes."""

from pathlib import Path

import click

from cas import Store
from schemas.text import printable
from stages.common.settings import read_settings
from stages.common.template import template_files, write_files
from stages.revision.easy import small_inputs
from stages.sctr1.settings import HOST, PROTOCOL, REVISION, Settings

_FAST = {"draft.decoding.engine": "fast", "arms.decoding.engine": "fast"}

# Sized for minutes on two cores. The shards, seeds, prompts and thresholds stay the protocol's.
_SMALL = {
    "draft.decoding.max_new_tokens": 32,
    "arms.decoding.max_new_tokens": 32,
    "fit.updates": 20,
    "fit.accumulation": 2,
    "fit.learning_rate": 1e-2,
    "compute.fit.cpus": 1,
    "compute.shard.cpus": 1,
    "compute.grading.cpus": 2,
}


def write(folder: Path, store: Store, *, small: bool, fast: bool) -> None:
    files: dict[str, str] = {}
    values: dict[str, object] = {"model.digest": "", **(_FAST if fast or small else {})}
    if small:
        seed = read_settings(PROTOCOL, Settings).data.split_seed
        files, pinned = small_inputs(seed, {"train": 10, "development": 6, "holdout": 4})
        values |= pinned | _SMALL
    write_files(folder, files | template_files(PROTOCOL, values))
    if not small:
        click.echo(
            f"{printable(str(folder / 'settings.toml'))} needs the model's digest, which the "
            f"protocol does not give.\nDownload {HOST} at {REVISION},\n"
            "`cas put` its folder, and paste what that prints as `digest` under [model].\n"
            "The banks that it pins are the protocol's own.\n"
            "For yours: `cas put` each, paste the digests, and remove [data.pairs] and\n"
            "[data.expect] unless you have your own. Then `cas-run freeze` and `cas-run run`.",
            err=True,
        )
