"""The one look, where alone a QUERY meets a packet, and what the report shows of its marks."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from runner import Bar, Bars, Job, Table, read_evidence, stage
from schemas.canonical import Frozen
from stages.common.rows import load_record, load_rows, write_record, write_rows
from stages.terminal_state.marking import Tallies, Tally, agreement, mark, tallies
from stages.terminal_state.records import (
    FITTED,
    INITIALS,
    LOGITS,
    PAIRS,
    PARTS,
    TERMINALS,
    Fitted,
    Key,
    Mark,
    Packet,
    Shape,
)

MARKS, SUMMARY = "marks.jsonl", "summary.json"


_FIELDS = ("active", "root", "type", "value", "edge", "committed", "halted", "packet")
_BASELINE = (
    "A pair is strict if both of its rows are answered right. The baseline is the most of what "
    "the unedited initial packet gets, what the fit's own four answers get on average when dealt "
    "to their set's rows at random, and what they get when exchanged between its two WORLDs, or "
    "its two COMMANDs. A run is named architecture seed/data seed."
)


class Summary(Frozen, frozen=True):
    parts: dict[str, int]  # their parameters
    fits: dict[str, list[Fitted]]  # by arm, in the order of the runs


@stage
def score(
    job: Job,
    keys: Path,
    reader: Path,
    true_initials: Path,
    autonomous: list[Path],
    oracle: list[Path],
    replica: Path,
    *,
    shape: Shape,
) -> None:
    held_out = load_rows(keys, Key)
    read, true = load_rows(reader / INITIALS, Packet), load_rows(true_initials, Packet)
    arms = {"autonomous": autonomous, "oracle": oracle, "replica": [replica]}
    fits = {arm: [load_record(out / FITTED, Fitted) for out in arms[arm]] for arm in arms}
    marks = [
        each
        for arm in arms
        for out, fit in zip(arms[arm], fits[arm], strict=True)
        for each in _marks(arm, fit, out, held_out, true if arm == "oracle" else read, shape)
    ]
    parts = load_record(reader / PARTS, dict[str, int])
    parts["compiler"] = max(fit.parameters for fit in fits["autonomous"])
    write_rows(job.out / MARKS, marks)
    write_record(job.out / SUMMARY, Summary(parts, fits))

    first = 2 * held_out[0].number
    for exhibit in _exhibits(tallies(marks), fits, agreement(read[first:], true[first:], shape)):
        job.show(exhibit)


def load_score(folder: Path) -> tuple[Tallies, Summary]:
    return tallies(load_rows(folder / MARKS, Mark)), load_record(folder / SUMMARY, Summary)


def _marks(
    arm: str, fit: Fitted, out: Path, keys: Sequence[Key], initials: Sequence[Packet], shape: Shape
) -> Iterator[Mark]:
    from safetensors.numpy import load_file

    packets, logits = load_rows(out / TERMINALS, Packet), load_file(out / LOGITS)
    mine = [key for key in keys if key.data_seed == fit.run.data_seed]
    for key, start in zip(mine, range(0, len(packets), 4), strict=True):
        rows, worlds = slice(start, start + 4), slice(2 * key.number, 2 * key.number + 2)
        scores = {name: z[rows] for name, z in logits.items()}
        yield mark(arm, fit.run, key, initials[worlds], packets[rows], scores, shape)


@stage
def compare_devices(job: Job, receipts: Path, score: Path) -> None:
    """It takes no part in the verdict, as the protocol's replication takes none in its rules."""
    devices = {
        receipt.claim.stage: receipt.usage.device
        for receipt in read_evidence(receipts).receipts.values()
        if receipt.status == "done" and receipt.claim.shard == 0
    }
    tallies, summary = load_score(score)
    columns = []
    for arm in ("autonomous", "replica"):
        fit = summary.fits[arm][0]
        tally = tallies[arm, fit.run]
        facts = {"device": devices[arm], "initial weights": fit.start[:12]}
        improved = {"improves": " and ".join(tally.improved) or "neither factor"}
        columns.append(facts | headline(tally) | margins(tally, fit) | improved)
    first, second = columns
    said = finding(first["device"], second["device"], first["improves"] == second["improves"])
    rows = tuple((name, first[name], second[name]) for name in first)
    job.show(Table(f"Run {fit.run} again: {said}", ("", "first", "replica"), rows, headline=True))


def finding(first: str, second: str, agree: bool) -> str:
    # A receipt names the model of each GPU that the job had, or else that of the processor.
    one, other = (set(device.split(", ")) for device in (first, second))
    if (one | other) & {"", "unknown GPU"}:
        return "a device is not known, so no replication"
    if one & other:
        return "same kind of device, so no replication"
    return f"{'the same' if agree else 'another'} outcome on a second kind of device"


def headline(tally: Tally) -> dict[str, str]:
    cells = {}
    for factor in PAIRS:
        cells[f"strict {factor}"] = f"{tally.strict(factor)}/{tally.pairs}"
        cells[f"{factor} baseline"] = f"{float(tally.baseline(factor)):.1f}"
    cells["factual top-1"] = f"{tally.factual}/{tally.rows}"
    return cells | {"exact packets": f"{tally.field('packet')[0]}/{tally.rows}"}


def margins(tally: Tally, fit: Fitted) -> dict[str, str]:
    cells = {"final loss": f"{fit.losses[-1]:.4f}"}
    for factor in PAIRS:
        cells[f"{factor} margin-1"] = f"{tally.margin(factor)}/{tally.pairs}"
        cells[f"{factor} reversed"] = f"{tally.margin(factor, -1)}/{tally.pairs}"
        cells[f"{factor} DID"] = f"{tally.difference(factor):.3g}"
    return cells


def _exhibits(
    tallies: Tallies, fits: Mapping[str, Sequence[Fitted]], reader: Mapping[str, tuple[int, int]]
) -> Iterator[Table | Bars]:
    named = {f"{arm} {f.run}": (tallies[arm, f.run], f) for arm in fits for f in fits[arm]}
    rows = {name: headline(tally) for name, (tally, _) in named.items()}
    yield _table("Strict pairs, by arm and run", "fit", rows, first=True)
    yield _chart(tallies)
    rows = {name: margins(*both) for name, both in named.items()}
    yield _table("Diagnostics: margin-1 and difference in differences", "fit", rows)
    rows = {"WORLD reader, initial packets": {field: _share(*reader[field]) for field in _FIELDS}}
    for name, (tally, _) in named.items():
        rows[name] = {field: _share(*tally.field(field)) for field in _FIELDS}
    yield _table("Diagnostics: held-out coordinates that are right", "fit", rows)
    marks = [m for (arm, _), tally in tallies.items() if arm == "autonomous" for m in tally.marks]
    families = sorted({each.family for each in marks})
    rows = {name: headline(Tally([m for m in marks if m.family == name])) for name in families}
    yield _table("The autonomous arm by family, over all runs", "family", rows)


def _table(
    title: str, kind: str, rows: Mapping[str, Mapping[str, str]], *, first: bool = False
) -> Table:
    body = tuple((name, *cells.values()) for name, cells in rows.items())
    return Table(title, (kind, *next(iter(rows.values()))), body, headline=first)


def _chart(tallies: Tallies) -> Bars:
    bars = tuple(
        Bar(str(run), series, float(100 * count / tally.pairs))
        for (arm, run), tally in tallies.items()
        if arm == "autonomous"
        for factor in PAIRS
        for series, count in (
            (f"strict {factor}", tally.strict(factor)),
            (f"{factor} baseline", tally.baseline(factor)),
        )
    )
    return Bars("The autonomous arm against its baselines", "% of pairs", bars, _BASELINE)


def _share(right: int, compared: int) -> str:
    return f"{right / compared:.2%}" if compared else "none"
