"""What `cas-run init pcf1` writes."""

from pathlib import Path

import click

from cas import Store
from schemas.canonical import sha256
from schemas.text import printable
from stages.banks import DOMAINS
from stages.common.settings import read_settings
from stages.common.template import SMOLLM2, template_files, write_files
from stages.pcf1.settings import PROTOCOL, Settings
from stages.revision.easy import easy_banks

_FAST = {"draft.decoding.engine": "fast", "revision.decoding.engine": "fast"}

# The protocol's private inputs, and the counts that belong to them.
_OWN_DATA = dict.fromkeys(
    [
        *("data.pairs", "data.pairs.digest", "data.corpus", "data.corpus.digest", "data.expect"),
        *(f"data.expect.{name}" for name in ("train", "development", "holdout", "presentations")),
    ]
)

# Sized for minutes on two cores. The seeds, prompts and thresholds stay the protocol's.
_SMALL = {
    "model.manifest": None,
    **SMOLLM2,
    "host.loader": "LlamaForCausalLM",
    "host.dtype": "float32",
    "host.system": "",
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
    **{f"compute.{job}.gpus": 0 for job in ("fit", "shard")},
    **{f"compute.{job}.mem": "2G" for job in ("fit", "shard", "grading")},
    "compute.fit.cpus": 2,
    "compute.shard.cpus": 1,
    "compute.grading.cpus": 2,
}


def write(folder: Path, store: Store, *, small: bool, fast: bool) -> None:
    files = {}
    values: dict[str, object] = {**_FAST} if fast or small else {}
    if small:
        values |= _SMALL | _OWN_DATA
        seed = read_settings(PROTOCOL, Settings).data.split_seed
        banks = easy_banks(seed, {"train": 10, "development": 8, "holdout": 4})
        for number, domain in enumerate(DOMAINS):
            path = f"banks/{domain}.jsonl"
            files[path] = banks[domain]
            values[f"data.banks.{number}.digest"] = sha256(banks[domain].encode())
            values[f"data.banks.{number}.source"] = path
    write_files(folder, files | template_files(PROTOCOL, values))
    if not small:
        click.echo(
            f"{printable(str(folder / 'settings.toml'))} pins the protocol's own model and banks.\n"
            "For yours: `cas put` each, paste the digests, set the loader, and remove\n"
            "[data.pairs], [data.corpus] and [data.expect] unless you have your own.\n"
            "Then `cas-run freeze` and `cas-run run`.",
            err=True,
        )
