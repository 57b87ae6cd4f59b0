"""What the jobs did: the graph with the compute spent, and the attempts that went wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from runner.report import graph
from runner.report.markup import Content, Html, first, number, table, tag
from runner.runs import Attempt, Run
from runner.slurm import records
from runner.units import show_time
from schemas.errors import Error
from schemas.jobs import Receipt, SlurmJob
from schemas.plan import Stage
from schemas.text import human_bytes

Receipts = Mapping[str, Sequence[Receipt]]  # by stage: every attempt that has ended

_MOST_STAGES = 300
_MOST_FAILURES = 20
_TAIL_BYTES, _TAIL_LINES = 4000, 30
_WORST_FIRST = ("failed", "lost", "running", "waiting", "done")


def totals(run: Run, receipts: Sequence[Receipt]) -> dict[str, str]:
    if not receipts:
        return {}
    start, end = _span(receipts)
    gpu_seconds = sum(each.usage.gpu_seconds for each in receipts)
    charged: Counter[SlurmJob] = Counter()  # jobs that share an allocation share its charge
    for claim in (each.claim for each in receipts if each.claim.slurm):
        name = run.attempt_name(run.stages[claim.stage], claim.shard, claim.attempt)
        if account := records.account(run, Attempt(name)):
            charged[account.job] = max(charged[account.job], account.gpu_seconds)
    return {
        "Start to finish": show_time(end - start),
        "CPU time": show_time(sum(each.usage.cpu_seconds for each in receipts)),
        **({"GPU time": show_time(gpu_seconds)} if gpu_seconds else {}),
        **({"GPU time charged": show_time(charged.total())} if charged.total() else {}),
    }


def stages(run: Run, receipts: Receipts, *, closed: bool) -> Content:
    shown, more = first(run.plan.stages, _MOST_STAGES, "stages")
    counts = {s.name: Counter[str](run.state(s, shard) for shard in s.jobs) for s in shown}
    states = {name: min(found, key=_WORST_FIRST.index) for name, found in counts.items()}
    for found in counts.values() if closed else ():
        found["never ran"] = found.pop("waiting", 0)
    every = [receipt for found in receipts.values() for receipt in found]
    whole = _span(every) if every else (0.0, 0.0)
    lanes = tag("td.lanes", graph.draw(shown, states), rowspan=len(shown))
    rows = (
        (
            None if row else lanes,
            _stage(stage, +counts[stage.name]),
            _spent(receipts[stage.name], whole, states[stage.name]),
        )
        for row, stage in enumerate(shown)
    )
    headings = ("", "Stage", "Jobs", "Job time", "CPU", "GPU", "Peak memory", "When")
    devices = sorted({receipt.usage.device for receipt in every} - {""})[:8]
    note = "Times are summed over every attempt. " + "".join(f"Ran on {d}. " for d in devices)
    return tag("div.card.stages", table(headings, rows, range(3, 7)), tag("p.note", note), more)


def counters(receipts: Receipts) -> Content:
    sums: dict[tuple[str, str], float] = {}
    for name, found in receipts.items():
        for counted in (each.findings.counters for each in found if each.status == "done"):
            for key, value in counted.items():
                sums[name, key] = sums.get((name, key), 0) + value
    shown, more = first(list(sums.items()), 1000, "counters")
    rows = ([*(tag("td", k) for k in key), tag("td.number", number(sum_))] for key, sum_ in shown)
    body = table(("Stage", "Counter", "Sum over shards"), rows, [2])
    return tag("details.card", tag("summary", "The stages' counters"), body, more) if sums else None


def failures(run: Run, receipts: Receipts) -> Content:
    ended_badly = [each for found in receipts.values() for each in found if each.status != "done"]
    shown, more = first(ended_badly, _MOST_FAILURES, "attempts that failed or were lost")
    return [_failure(run, receipt) for receipt in shown] + ([more] if more else [])


def _failure(run: Run, receipt: Receipt) -> Html:
    claim = receipt.claim
    stage = run.stages[claim.stage]
    heading = tag("h3", stage.job_name(claim.shard), " ", tag("span.pill.bad", receipt.status))
    caption = tag("figcaption", heading, tag("span.source", f"attempt {claim.attempt}"))
    # Log and error may quote the data, whether or not they are sealed themselves.
    secret = stage.opens or stage.seal
    safe = not secret or (run.frozen and receipt.status == "lost")
    reason = tag("p", receipt.reason) if safe else None
    if secret:
        did = "read sealed data" if stage.opens else "was to write sealed data"
        log = tag("p.note", f"This job {did}, so its log is not shown.")
    else:
        log = _log(run, receipt.log) if receipt.log else tag("p.note", "It left no log.")
    return tag("figure.card", caption, reason, log)


def _log(run: Run, digest: str) -> Html:
    tail = bytearray()

    def keep(chunk: bytes | memoryview) -> None:
        tail.extend(chunk[-_TAIL_BYTES:])
        del tail[:-_TAIL_BYTES]

    try:
        run.store.cat(digest, keep)
    except Error as error:
        return tag("p.note", f"Its log is not shown: {error}")
    lines = tail.decode(errors="replace").splitlines()[-_TAIL_LINES:]
    return tag("pre", "\n".join(lines)) if lines else tag("p.note", "Its log is empty.")


def _stage(stage: Stage, states: Counter[str]) -> Iterator[Html]:
    roles = {"gate": stage.kind == "gate", "seals": stage.seal, "opens": stage.opens}
    yield tag("td.name", stage.name, (tag("span.pill", role) for role, has in roles.items() if has))
    counted = (f"{n:,} {state}" if stage.shards else state for state, n in states.items())
    yield tag("td.bad" if states["failed"] or states["lost"] else "td.quiet", ", ".join(counted))


def _spent(receipts: Sequence[Receipt], whole: tuple[float, float], state: str) -> Iterator[Html]:
    used = [each.usage for each in receipts]
    for seconds in (
        sum(each.wall_seconds for each in used),
        sum(each.cpu_seconds for each in used),
        sum(each.gpu_seconds for each in used),
    ):
        yield tag("td.number", show_time(seconds) if seconds else None)
    peak = max((each.peak_memory for each in used), default=0)
    yield tag("td.number", human_bytes(peak) if peak else None)
    bar = None
    if receipts:
        start, end = (100 * (t - whole[0]) / (whole[1] - whole[0] or 1) for t in _span(receipts))
        bar = tag(f"i.{state}", style=f"left:{start:.1f}%;width:{max(0, end - start):.1f}%")
    yield tag("td.when", tag("div", bar))


def _span(receipts: Sequence[Receipt]) -> tuple[float, float]:
    times = min(each.claim.time for each in receipts), max(each.finished for each in receipts)
    start, end = (datetime.fromisoformat(time).timestamp() for time in times)
    return start, end
