"""Follows the receipts: which bytes each job read, and whether any read was forbidden."""

from collections.abc import Iterator, Sequence

from schemas.canonical import digest_of
from schemas.jobs import Evidence, Receipt
from stages.pcf1.records import Access, Link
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
    admitted = _read(done.get("mechanics"), "model")
    yield Link("data", CUSTODIAN, " ".join(sorted(data)), _read(done.get(CUSTODIAN), "files"))
    for stage in sorted({CUSTODIAN, "mechanics", *ADAPTERS}):
        yield Link("compute", stage, "ran", "ran" if stage in done else "has no receipt")
    for digest, receipt in evidence.receipts.items():
        stage = receipt.claim.stage
        job = _name(receipt)
        yield Link("compute", f"{job} receipt", digest, digest_of(receipt))
        yield Link("compute", f"{job} outcome", "done", receipt.status)
        if slurm := receipt.claim.slurm:
            account = evidence.accounts.get(digest)
            yield Link("compute", f"{job} account", str(slurm), str(account and account.job))
            # A shared allocation may well time out or be cancelled after this job was done.
            if account and receipt.claim.submitted and account.state != "RUNNING":
                ending = f"{account.state} {account.exit_code}"
                yield Link("compute", f"{job} scheduler", "COMPLETED 0:0", ending)
        # Preflight holds each job to its plan's code and environment. Working jobs outlive plans.
        if evidence.mode == "frozen":
            yield Link("compute", f"{job} attempt", "1", str(receipt.claim.attempt))
            yield Link("runtime", job, evidence.plans[0], receipt.plan)
        if model := _read(receipt, "model"):
            yield Link("model", job, admitted, model)
        if stage in ADAPTERS:
            maker = done.get(ADAPTERS[stage])
            yield Link("checkpoint", job, str(maker and maker.output), _read(receipt, "adapter"))
        for read in receipt.claim.inputs:
            if read.receipt and evidence.mode == "frozen":
                maker = evidence.receipts.get(read.receipt)
                subject = f"{job} {read.argument}"
                yield Link("result", subject, str(maker and maker.output), read.digest)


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
            what = f"{_name(receipt)} read {read.argument} at {read.digest}/{read.path}"
            words = set(
                barred_words(receipt.claim.stage, read.argument, read.path) if walled else ()
            )
            if labels.get(read.digest) == read.digest and receipt.claim.stage != CUSTODIAN:
                words.add("holdout")
            if walled and read.digest in frozen_sources and shows_keys(read.path):
                words.add("assessor")
            yield from (Access(word, what) for word in sorted(words))


def _read(receipt: Receipt | None, argument: str) -> str:
    """The digests that a job got for one argument."""
    reads = receipt.claim.inputs if receipt else ()
    return " ".join(sorted(read.digest for read in reads if read.argument == argument))


def _name(receipt: Receipt) -> str:
    return f"{receipt.claim.stage}[{receipt.claim.shard}]"
