"""The state of a run, as data and as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import zip_longest
from typing import Literal

import msgspec

from runner import closing, live
from runner.runs import Run, State
from runner.slurm import records
from runner.units import show_time
from schemas.exhibits import Table
from schemas.jobs import Comparison, Mode, Receipt
from schemas.plan import Stage
from schemas.text import human_bytes

_MOST_NOTES = 20
_LONGEST_FRACTION = 16  # characters


class JobStatus(msgspec.Struct):
    stage: str
    shard: int | None
    state: State | Literal["blocked", "held", "queued"]
    attempts: int = 0
    receipt: str | None = None
    output: str | None = None
    note: str = ""  # why it ended, or where and how far it is
    slurm_job: str | None = None
    slurm_state: str | None = None


class Status(msgspec.Struct):
    experiment: str
    mode: Mode
    plan: str
    store: str
    verdict: closing.Verdict | None
    closing: str | None
    disclosures: Sequence[str]
    checks: tuple[Comparison, ...]
    tables: list[Table]
    jobs: list[JobStatus]

    @property
    def exit_code(self) -> int:
        if self.verdict == "FAIL":
            return 4
        return 0 if all(job.state in ("done", "held") for job in self.jobs) else 1


def of(run: Run) -> Status:
    closed = closing.read(run)
    jobs: list[JobStatus] = []
    broken: set[str] = set()
    slurm = records.folder(run).is_dir()
    for stage in run.plan.stages:
        blocked = bool(closed or broken.intersection(stage.needs))
        found = [_job(run, stage, shard, blocked, slurm) for shard in stage.jobs]
        if any(job.state in ("failed", "lost", "blocked") for job in found):
            broken.add(stage.name)
        jobs += found
    if slurm and not closed:
        from runner.slurm.view import annotate

        annotate(run, jobs)
    verdict, checks = closing.verdict(run), closing.checks(run)
    return Status(
        experiment=run.plan.name,
        mode=run.mode,
        plan=run.digest,
        store=str(run.store.medium.location),
        verdict=verdict,
        closing=closed[0] if closed else None,
        disclosures=closed[1].disclosures if closed else closing.disclosures(run),
        checks=checks,
        tables=list(_headlines(run)) if verdict else [],
        jobs=jobs,
    )


def overview(status: Status) -> Iterator[str]:
    """Each stage's jobs by state, then a line for each job that needs a word."""
    yield f"{status.experiment}: {status.mode}, plan {status.plan[:12]}, store {status.store}"
    counts: dict[str, Counter[str]] = {}
    for job in status.jobs:
        counts.setdefault(job.stage, Counter())[_state(job)] += 1
    rows = [
        (
            name,
            ", ".join(f"{n} {state}" if found.total() > 1 else state for state, n in found.items()),
        )
        for name, found in counts.items()
    ]
    yield from ("", *columns(rows), "")
    yield from notes(status)


def notes(status: Status) -> Iterator[str]:
    noted = [job for job in status.jobs if job.note]
    for job in noted[:_MOST_NOTES]:
        shard = "" if job.shard is None else f"[{job.shard}]"
        yield f"{job.stage}{shard} {_state(job, numbered=True)}: {job.note}"
    if len(noted) > _MOST_NOTES:
        yield f"and {len(noted) - _MOST_NOTES:,} more; `cas-run status --json` lists all"
    for job in [job for job in noted if job.state in ("failed", "lost")][:1]:
        shard = "" if job.shard is None else f" --shard {job.shard}"
        yield f"see the log with `cas-run logs {job.stage}{shard}`"


def result(status: Status) -> Iterator[str]:
    """The headline tables, the gate's table and the verdict; without one, what comes next."""
    for table in status.tables:
        yield from (table.title, *columns([table.columns, *table.rows]), "")
    if status.checks:
        rows = [
            (
                c.group,
                c.name,
                _side(c.left),
                c.relation,
                _side(c.right),
                "ok" if c.passed else "FAIL",
            )
            for c in status.checks
        ]
        yield from ("Gate", *columns(rows), "")
    done = sum(job.state == "done" for job in status.jobs)
    said = "".join(f" ({each})" for each in status.disclosures)
    if status.verdict in (None, "DONE"):
        yield f"{status.experiment}: {done:,} of {len(status.jobs):,} jobs done{said}"
    else:
        yield f"{status.experiment}: {status.verdict}{said}"
    if status.closing:
        yield f"closing digest, to publish: {status.closing}"
    elif status.verdict and status.mode == "frozen":
        yield "not closed yet; `cas-run run` writes the closing record"
    elif not status.exit_code and any(job.state == "held" for job in status.jobs):
        yield "stops short of sealed data; next, `cas-run freeze` (or --rehearse on stand-in data)"


def receipt_lines(stage: Stage, digest: str, receipt: Receipt) -> Iterator[str]:
    claim, usage = receipt.claim, receipt.usage
    used = f"{show_time(usage.wall_seconds)}, {human_bytes(usage.peak_memory)} peak"
    if usage.gpu_seconds:
        used += (
            f", {usage.gpu_seconds:g} GPU-seconds, {human_bytes(usage.peak_gpu_memory)} on the GPU"
        )
    rows = [
        ("reason", receipt.reason),
        ("receipt", digest),
        ("plan", receipt.plan),
        ("output", receipt.output),
        ("log", receipt.log),
        ("ran on", f"{claim.process.host} {usage.device}, from {claim.time[:19]}Z"),
        ("used", usage.device and used),
        *((name, str(count)) for name, count in receipt.findings.counters.items()),
    ]
    yield f"{stage.job_name(claim.shard)} {receipt.status}, attempt {claim.attempt}"
    yield from columns([row for row in rows if row[1]])


def columns(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Rows as indented, aligned text, without the columns that are empty throughout."""
    cells = [[f"{c:.6g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    for row in cells:
        padded = (cell.ljust(width) for cell, width in zip(row, widths, strict=False) if width)
        yield f"  {'  '.join(padded)}".rstrip()


def _side(stored: str) -> str:
    if "/" not in stored:
        return stored
    exact = Fraction(stored)
    rounded = f"{Decimal(exact.numerator) / exact.denominator:.6g}"
    return f"{stored} ({rounded})" if len(stored) <= _LONGEST_FRACTION else f"~{rounded}"


def _state(job: JobStatus, *, numbered: bool = False) -> str:
    number = f" job {job.slurm_job}" * numbered
    return f"{job.state} (Slurm{number}: {job.slurm_state})" if job.slurm_state else job.state


def _job(run: Run, stage: Stage, shard: int, blocked: bool, slurm: bool) -> JobStatus:
    attempts = run.attempts(stage, shard)
    job = JobStatus(stage.name, shard if stage.shards else None, "waiting", len(attempts))
    if not attempts:
        job.state = "held" if stage.name in run.held else "blocked" if blocked else "waiting"
        return job
    last = attempts[-1]
    job.state, job.receipt, job.output = last.state, last.receipt, last.output
    if slurm and (account := records.account(run, last)):
        job.slurm_job, job.slurm_state = account.job.id, account.state
    if last.state == "running":
        claim, progress = run.claim(last)[1], live.progress(run.store, last.name)
        job.note = f"process {claim.process.pid} on {claim.process.host} since {claim.time[:19]}Z"
        job.slurm_job = claim.slurm.id if claim.slurm else None
        job.note += f", in Slurm job {job.slurm_job}" if job.slurm_job else ""
        job.note += ", at {}/{}".format(*progress) if progress else ""
    elif last.state != "done":
        job.note = run.receipt(last).reason
    return job


def _headlines(run: Run) -> Iterator[Table]:
    for stage in run.plan.stages:
        for attempt in run.results(stage.name)[:1]:
            for exhibit in run.receipt(attempt).findings.exhibits:
                if isinstance(exhibit, Table) and exhibit.headline:
                    yield exhibit
