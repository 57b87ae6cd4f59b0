"""The report's tables and chart of the marks."""

from collections.abc import Iterator, Mapping, Sequence

from runner import Bar, Bars, Table
from stages.terminal_state.marking import Tallies, Tally
from stages.terminal_state.records import PAIRS, Fitted

_FIELDS = ("active", "root", "type", "value", "edge", "committed", "halted", "packet")
_BASELINE = (
    "A pair is strict if both of its rows are answered right. The baseline is the higher of what "
    "the unedited initial packet gets, and what the fit's own four answers get on average when "
    "dealt to their set's rows at random. A run is named architecture seed/data seed."
)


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


def of(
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
