"""Sets the replica beside the first run, with the devices that their receipts name."""

from pathlib import Path

from runner import Job, Table, read_evidence, stage
from stages.terminal_state.exhibits import headline, margins
from stages.terminal_state.score import load_score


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
