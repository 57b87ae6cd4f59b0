"""The parts of a report that let a reader trust it: openings, amendments and digests."""

from collections.abc import Iterator

from runner import closing, openings
from runner.report.markup import Content, Html, first, table, tag
from runner.runs import Run, read_plan
from schemas.seals import Opening

_MOST_ROWS = 300
_MOST_PATCH_LINES = 2000
_PATCH_LINES = {"+": "ins", "-": "del", "@": "small"}


def seals(run: Run) -> Content:
    closed, own = closing.read(run), sorted(openings.own_seals(run), key=lambda seal: seal.label)
    shown, more = first(own, _MOST_ROWS, "seals")
    files = {seal.digest: seal.files for seal in run.store.seals.all()}
    reads = [
        (opening.digest, _opening(opening, late=bool(closed and name not in closed[1].records)))
        for name, opening in openings.openings_of(run.store, shown).items()
    ]
    rows = []
    for seal in shown:
        mine = set(seal.files)
        found = [r for d, r in reads if d == seal.digest or not mine.isdisjoint(files.get(d, ()))]
        label = f"pin {seal.label[:12]}" if seal.label == seal.digest else seal.label
        opened = tag("td", found) if found else tag("td.quiet", "never opened")
        rows.append((tag("td", label), tag("td", tag("code", seal.digest[:12])), opened))
    return tag("div.card", table(("Sealed", "Digest", "Openings"), rows), more) if rows else None


def amendments(run: Run) -> Content:
    return [_amendment(run, index) for index in range(1, len(run.plans))]


def digests(run: Run, closed: str | None) -> Content:
    shown, more = first(list(_digests(run, closed)), _MOST_ROWS, "digests")
    rows = ((tag("td", what), tag("td", tag("code", digest))) for what, digest in shown)
    return tag("div.card.digests", table(("Object", "SHA-256"), rows), more)


def _opening(opening: Opening, *, late: bool) -> Html:
    look = opening.kind != "custodian"
    kind = tag("span.pill.warn", "look") if look else tag("span.pill", "no look")
    return tag("div", kind, f" by {openings.describe(opening)}", ", after the closing" * late)


def _amendment(run: Run, index: int) -> Html | None:
    made = read_plan(run.store, run.plans[index]).amendment
    if made is None:
        return None
    source = tag("span.source", f"plan {made.parent[:12]} → {run.plans[index][:12]}")
    changes, more_changes = first(made.changes, _MOST_ROWS, "changes")
    lines, more_lines = first(made.patch.splitlines(), _MOST_PATCH_LINES, "lines")
    patch = (tag(_PATCH_LINES.get(line[:1], "span"), f"{line}\n") for line in lines)
    return tag(
        "figure.card",
        tag("figcaption", tag("h3", f"{index}. {made.reason}"), source),
        tag("ul", (tag("li", tag("code", change)) for change in changes)),
        more_changes,
        tag("pre.patch", patch) if lines else None,
        more_lines,
    )


def _digests(run: Run, closed: str | None) -> Iterator[tuple[str, str]]:
    if closed:
        yield "Closing", closed
    yield "Plan", run.plans[0]
    yield from ((f"Plan, amendment {n}", digest) for n, digest in enumerate(run.plans[1:], 1))
    readers = {e.pin: f" {e.argument}" for s in reversed(run.plan.stages) for e in s.inputs}
    yield from ((f"Pin{readers.get(pin, '')}", pin) for pin in run.plan.pins)
    for stage in run.plan.stages:
        for attempt in () if stage.shards else run.results(stage.name):
            yield f"Output of {stage.name}", str(attempt.output)
