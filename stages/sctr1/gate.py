"""The six conditions of the development gate. All are about the selective arm."""

from decimal import Decimal
from pathlib import Path

from runner import Check, Job, Table, stage
from stages.common.rows import load_rows
from stages.revision.records import RESULTS, Result
from stages.revision.tally import Tally, at_least
from stages.sctr1.records import ARMS, ENTRIES, NONTRAINED, Entry
from stages.sctr1.settings import Thresholds


def points(gain: int, board: int) -> str:
    """For display only: checks compare whole identities."""
    return f"{Decimal(100 * gain) / board:+.4f}"


@stage
def gate(job: Job, commit: Path, score: Path, *, thresholds: Thresholds) -> list[Check]:
    entries, results = load_rows(commit / ENTRIES, Entry), load_rows(score / RESULTS, Result)
    tally = Tally(results, ARMS)
    strongest = max(NONTRAINED, key=lambda arm: len(tally.solved[arm]))
    leads = {
        "over_unchanged": tally.margin("selective", "unchanged", thresholds.over_unchanged),
        "over_always_revise": tally.margin(
            "selective", "always_revise", thresholds.over_always_revise
        ),
        "over_nontrained": tally.margin("selective", strongest, thresholds.over_nontrained),
        "over_shuffled": tally.margin("selective", "shuffled", thresholds.over_shuffled),
        "no_domain_loss": tally.no_loss("selective", "unchanged"),
    }
    board = {entry.identity for entry in entries}
    covered = {arm: board & {row.identity for row in results if arm in row.grades} for arm in ARMS}
    malformed = sum(entry.commands["selective"] == "malformed" for entry in entries)
    complete = [
        Check("identities scored", len(results), "==", len(board), group="complete"),
        *(Check(f"{a} covers", len(covered[a]), "==", len(board), group="complete") for a in ARMS),
        Check("malformed commitments", malformed, "==", 0, group="complete"),
    ]

    gains = {arm: tally.gain("selective", arm, board) for arm in ARMS if arm != "selective"}
    rows = tuple((arm, f"{gain:+}", points(gain, len(board))) for arm, gain in gains.items())
    job.show(Table("Selective's lead", ("over", "identities", "points"), rows, headline=True))
    return at_least(leads) + complete
