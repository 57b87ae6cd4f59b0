"""Turns a stage into what `sbatch` is given."""

import math
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from runner.runs import Run
from runner.slurm import queued, records, scheduler
from runner.slurm.site import Site
from runner.units import parse_time
from schemas.plan import Stage

_CLOSING_MINUTES = 15


@dataclass(frozen=True)
class Script:
    """Options go on the command line, where they outrank variables and stay single words."""

    label: str
    options: list[str]
    text: str

    def __str__(self) -> str:
        return f"sbatch {shlex.join(self.options)} <<'END'\n{self.text}END"


def for_stage(
    run: Run, site: Site, stage: Stage, shards: Sequence[int], limit: int | None, most: int
) -> list[Script]:
    """Arrays of at `most` so many tasks. Each counts from 0, since the limit is on the index."""
    wanted = stage.resources
    declared = [f"--cpus-per-task={wanted.cpus}"]
    if wanted.mem:
        declared.append(f"--mem={math.ceil(wanted.mem / 2**20)}M")
    if wanted.seconds:
        seconds = (wanted.seconds + parse_time(site.margin, "margin")) * stage.attempts
        declared.append(f"--time={math.ceil(seconds / 60)}")
    options = site.options_for(stage.name, wanted.gpus, declared)
    size = most if stage.shards else 0
    parts: dict[int, list[int]] = {}
    for shard in shards:
        parts.setdefault(shard - shard % (size or 1), []).append(shard)
    scripts = []
    for offset, part in parts.items():
        array, shard_text = [], str(offset)
        if size:
            tasks = scheduler.ranges(shard - offset for shard in part)
            array = [f"--array={tasks}%{limit}" if limit else f"--array={tasks}"]
            shard_text = f"$(({offset} + SLURM_ARRAY_TASK_ID))"
        scripts.append(
            Script(
                f"{stage.name}[{scheduler.ranges(part)}]" if stage.shards else stage.name,
                [*options, *array, *_fixed(run, stage.name, offset)],
                _text(run, stage.name, f"stage {stage.name} --shard {shard_text}"),
            )
        )
    return scripts


def for_closing(run: Run, site: Site) -> Script:
    options = site.options_for("", 0, ["--cpus-per-task=1", f"--time={_CLOSING_MINUTES}"])
    return Script("(closing)", [*options, *_fixed(run, "", 0)], _text(run, "", "close"))


def _fixed(run: Run, stage: str, offset: int) -> list[str]:
    """Output is redirected in the script, because Slurm rewrites % and \\ in a path."""
    return [
        f"--job-name={stage or 'closing'}@{run.plan.name}",
        f"--comment={queued.comment(run, stage, offset)}",
        *("--nodes=1", "--ntasks=1", "--chdir=/", "--output=/dev/null"),
        *("--no-requeue", "--kill-on-invalid-dep=yes", "--parsable"),
    ]


def _text(run: Run, stage: str, command: str) -> str:
    words = [f"--store={run.store.root.absolute()}", f"--file={run.file}"]
    words.append(f"--submitted={run.mode}:{run.digest}")
    if run.again and stage:
        words.append(f"--again={run.again}")
    return (
        "#!/bin/sh\n"
        f"exec >>{shlex.quote(str(records.messages(run, stage).absolute()))} 2>&1\n"
        f"cd {shlex.quote(os.getcwd())}\n"
        f"exec {shlex.quote(sys.executable)} -Pm runner.cli {command} {shlex.join(words)}\n"
    )
