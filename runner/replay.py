"""Runs a finished job again in scratch space and compares the digests. Nothing is stored."""

import hashlib
import stat
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from runner import environment, inputs, machine, preflight
from runner.runs import Run
from runner.worker import Setup, Worker
from schemas.errors import Error, Refused
from schemas.plan import Stage


class Replay(msgspec.Struct):
    job: str
    output: str
    differing: list[str]  # paths; none if the replay gave the same tree


def replay(run: Run, stage: Stage, shard: int) -> Replay:
    name = stage.job_name(shard)
    if not run.plan.replayable:
        raise Refused(f"the plan of {run.plan.name} forbids replay; `cas-run audit` checks it")
    if stage.opens or stage.kind == "seed":
        what = "opens a seal" if stage.opens else "draws a seed"
        raise Refused(f"{name} {what}, so it never runs twice; `cas-run audit` checks it")
    if run.state(stage, shard) != "done":
        raise Refused(f"{name} is not done; only a finished job can be replayed")
    done = run.attempts(stage, shard)[-1]
    with preflight.nothing_spent(f"the replay of {name}"):
        machine.check(stage)
        environment.check(stage, run.file.parent)
        given = {read.argument: read.digest for read in run.claim(done)[1].inputs}
        views = inputs.views(run, stage, {e: given[e.argument] for e in stage.inputs if e.receipts})
    gpus = machine.gpus()[: stage.resources.gpus] if stage.resources.gpus else ()
    worker = Worker(run, Setup.of(run, stage, views, gpus))
    with closing(worker), TemporaryFile(buffering=0) as log:
        with preflight.nothing_spent(f"the replay of {name}"):
            worker.prepare(stage, shard, views)
        print(f"replaying {name}", file=sys.stderr)
        report, _ = worker.execute(log)
        if report.status != "done":
            raise Error(f"the replay of {name} {report.status}: {report.reason}")
        found = _fingerprints(worker.out)
    stored = {e.path: (e.sha256, e.executable) for e in inputs.files(run.store, str(done.output))}
    differing = [path for path in sorted(stored | found) if stored.get(path) != found.get(path)]
    return Replay(name, str(done.output), differing)


def _fingerprints(folder: Path) -> dict[str, tuple[str, bool]]:
    found = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        found[str(path.relative_to(folder))] = (digest, bool(path.stat().st_mode & stat.S_IXUSR))
    return found
