"""Compares what the receipts of finished jobs say with what they should say."""

from collections.abc import Iterator

from schemas.canonical import Frozen, digest_of
from schemas.jobs import Evidence, Receipt


class Link(Frozen, frozen=True):
    """One thing that was compared."""

    kind: str
    subject: str
    expected: str
    found: str


def job_links(evidence: Evidence) -> Iterator[Link]:
    """Each job ended well at its first attempt ("compute"), under one of the experiment's plans
    ("runtime"), and read the very bytes that the jobs before it wrote ("result").
    """
    for digest, receipt in evidence.receipts.items():
        job = job_name(receipt)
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
        if evidence.mode != "frozen":
            continue
        yield Link("compute", f"{job} attempt", "1", str(receipt.claim.attempt))
        plan = receipt.plan if receipt.plan in evidence.plans else evidence.plans[-1]
        yield Link("runtime", job, plan, receipt.plan)
        for read in receipt.claim.inputs:
            if read.receipt:
                maker = evidence.receipts.get(read.receipt)
                subject = f"{job} {read.argument}"
                yield Link("result", subject, str(maker and maker.output), read.digest)


def digests_read(receipt: Receipt | None, argument: str) -> str:
    """The digests that a job got for one argument."""
    reads = receipt.claim.inputs if receipt else ()
    return " ".join(sorted(read.digest for read in reads if read.argument == argument))


def job_name(receipt: Receipt) -> str:
    return f"{receipt.claim.stage}[{receipt.claim.shard}]"
