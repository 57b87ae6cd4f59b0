"""Follows the receipts: which bytes each job read, and whether any read was forbidden."""

from collections.abc import Iterator, Sequence

from schemas.jobs import Evidence
from stages.common.receipts import Link, digests_read, job_links, job_name
from stages.pcf1.records import Access
from stages.revision.firewall import WORDS, barred_words, guarded, shows_keys

KINDS = ("model", "data", "runtime", "environment", "sandbox", "checkpoint", "result", "compute")
COUNTERS = (*WORDS, "assessor")

CUSTODIAN = "source_freeze"
# The stage whose checkpoint each of these must have loaded.
ADAPTERS = {
    "draft_collect": "draft_fit",
    "revision_fit": "draft_fit",
    "calibrate_revision": "revision_fit",
    "calibrate_unchanged": "draft_fit",
    "commit_fit": "draft_fit",
    "arm_revision": "revision_fit",
    "arm_unchanged": "draft_fit",
    "arm_self_refine": "draft_fit",
    "commit_apply": "commit_fit",
}


def links(evidence: Evidence, data: Sequence[str]) -> Iterator[Link]:
    """`data` has the digests that the settings give for the custodian's files."""
    done = {r.claim.stage: r for r in evidence.receipts.values() if r.status == "done"}
    admitted = digests_read(done.get("mechanics"), "model")
    yield Link(
        "data", CUSTODIAN, " ".join(sorted(data)), digests_read(done.get(CUSTODIAN), "files")
    )
    for stage in sorted({CUSTODIAN, "mechanics", *ADAPTERS}):
        yield Link("compute", stage, "ran", "ran" if stage in done else "has no receipt")
    yield from job_links(evidence)
    for receipt in evidence.receipts.values():
        stage, job = receipt.claim.stage, job_name(receipt)
        if model := digests_read(receipt, "model"):
            yield Link("model", job, admitted, model)
        if stage in ADAPTERS:
            maker = done.get(ADAPTERS[stage])
            yield Link(
                "checkpoint", job, str(maker and maker.output), digests_read(receipt, "adapter")
            )


def accesses(evidence: Evidence) -> Iterator[Access]:
    """Every read of the holdout or the board's assessors, and every read under a barred name."""
    labels = {digest: label for label, digest in evidence.seals.items()}
    receipts = evidence.receipts.values()
    ours = {receipt.experiment for receipt in receipts}
    for opening in evidence.openings:
        label = labels.get(opening.digest, opening.digest)
        what = f"{label} was opened ({opening.kind}) at {opening.time}"
        # A custodian gives a reason only to split the banks in another way.
        resplit = opening.reason and opening.experiment not in ours
        if label == opening.digest and (opening.kind != "custodian" or resplit):
            yield Access("holdout", what)  # a sealed pin, and the banks hold the holdout
        elif label.startswith(f"{CUSTODIAN}/") and opening.kind == "broken":
            yield Access("assessor", what)
    frozen_sources = {r.output for r in receipts if r.claim.stage == CUSTODIAN}
    for receipt in receipts:
        walled = guarded(read.argument for read in receipt.claim.inputs)
        for read in receipt.claim.inputs:
            what = f"{job_name(receipt)} read {read.argument} at {read.digest}/{read.path}"
            words = set(
                barred_words(receipt.claim.stage, read.argument, read.path) if walled else ()
            )
            if labels.get(read.digest) == read.digest and receipt.claim.stage != CUSTODIAN:
                words.add("holdout")
            if walled and read.digest in frozen_sources and shows_keys(read.path):
                words.add("assessor")
            yield from (Access(word, what) for word in sorted(words))
