"""One self-contained page about an experiment: no script, no outside request, no sealed byte."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from runner import closing, history
from runner.checks import Check
from runner.report import charts, gate, record, work
from runner.report.markup import Content, Html, first, tag
from runner.runs import Run
from schemas.exhibits import Bars, Exhibit, Table

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_OF_SHARDS = 24  # exhibits of one sharded stage, so that it crowds out no other
_MOST_EXHIBITS = 60
_TONES = {"PASS": "good", "FAIL": "bad", "NO VERDICT": "warn"}


def page(run: Run) -> str:
    now = history.summary(run)
    checks = [Check.of(each) for each in closing.checks(run)]
    receipts = {
        stage.name: [
            run.receipt(a) for shard in stage.jobs for a in run.attempts(stage, shard) if a.receipt
        ]
        for stage in run.plan.stages
    }
    offered = list(_exhibits(run, receipts))
    failures = work.failures(run, receipts)
    sections = {
        "Failures": None if checks else failures,
        "Results": _figures([each for each in offered if _is_result(each[0])]),
        "Checks": gate.checks(checks) if checks else None,
        "Details": _figures([each for each in offered if not _is_result(each[0])]),
        "Graph and compute": (
            work.stages(run, receipts, closed=bool(now.closing)),
            work.counters(receipts),
        ),
        "Failures that did not stop the gate": failures if checks else None,
        "Seals and openings": record.seals(run),
        "Amendments": record.amendments(run),
        "Digests": record.digests(run, now.closing),
    }
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{now.experiment}: {', '.join(_verdict(run, now))}"),
        tag("style", Html(files(__name__).joinpath("style.css").read_text("utf-8"))),
    )
    main = tag(
        "main",
        _header(run, now, checks, receipts),
        (tag("section", tag("h2", title), body) for title, body in sections.items() if body),
    )
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', main), lang='en')}\n"


def _verdict(run: Run, now: history.Summary) -> list[str]:
    """The verdict, then the words that must go with it."""
    marks = ["amended"] * (len(run.plans) > 1) + [now.mode] * (not run.frozen)
    return [now.verdict or "OPEN", *marks]


def _header(
    run: Run, now: history.Summary, checks: Sequence[Check], receipts: work.Receipts
) -> Html:
    facts = {
        **({"Checks met": f"{now.checks_passed:,} of {now.checks:,}"} if checks else {}),
        "Jobs done": f"{now.jobs_done:,} of {now.jobs:,}",
        **work.totals(run, [receipt for found in receipts.values() for receipt in found]),
        "Frozen" if run.frozen else "First run": now.began[:10],
    }
    verdict, *marks = _verdict(run, now)
    said = now.disclosures
    audit = tag("code", f"cas-run audit {now.closing}")
    return tag(
        f"header.card.{_TONES.get(verdict, 'plain')}",
        tag(
            "div.title",
            tag("div", tag("h1", now.experiment), tag("p", _meaning(now, checks))),
            tag("div.verdict", verdict, (tag("small", mark) for mark in marks)),
        ),
        tag("ul.disclosures", (tag("li", each) for each in said)) if said else None,
        tag("dl", (tag("div", tag("dt", name), tag("dd", fact)) for name, fact in facts.items())),
        tag("p.audit", "Check this record from a mirror: ", audit) if now.closing else None,
    )


def _meaning(now: history.Summary, checks: Sequence[Check]) -> str:
    missed = list(dict.fromkeys(check.group or check.name for check in checks if not check.passed))
    more = f" and {len(missed) - 6:,} more" if len(missed) > 6 else ""
    meaning = {
        "PASS": "Every check of the gate was met.",
        "FAIL": f"Not met: {', '.join(missed[:6])}{more}.",
        "NO VERDICT": "It ended before its gate, which says nothing for or against its claim.",
        "DONE": "Every job is done. The plan has no gate.",
        None: "It has not reached a verdict yet.",
    }[now.verdict]
    return meaning + " It is not closed." * (now.mode == "frozen" and not now.closing)


def _exhibits(run: Run, receipts: work.Receipts) -> Iterator[tuple[Exhibit, str]]:
    for stage in run.plan.stages:
        offering = [r for r in receipts[stage.name] if r.status == "done" and r.findings.exhibits]
        most = max(1, _MOST_OF_SHARDS // len(offering[0].findings.exhibits)) if offering else 0
        some = f", one of {len(offering):,}" if len(offering) > most else ""
        for receipt in offering[:most]:
            source = stage.job_name(receipt.claim.shard) + some
            yield from ((exhibit, source) for exhibit in receipt.findings.exhibits)


def _is_result(exhibit: Exhibit) -> bool:
    return isinstance(exhibit, Bars) or (isinstance(exhibit, Table) and exhibit.headline)


def _figures(offered: Sequence[tuple[Exhibit, str]]) -> Content:
    shown, more = first(offered, _MOST_EXHIBITS, "tables and charts")
    return (tag("div.figures", charts.figures(shown)), more) if shown else None
