"""Stores what a job left: seals, then objects, then the outcome record."""

import os
from pathlib import Path

from msgspec.structs import replace

from cas.batch import Batch
from runner import inputs, live
from runner.runs import Run, read_plan
from runner.units import now
from schemas.canonical import encode
from schemas.errors import Error, Invalid
from schemas.jobs import Account, Claim, Outcome, Receipt, Status
from schemas.plan import Stage
from schemas.seals import Seal
from schemas.store import Entry, Tree


def ended(run: Run, claim: Claim, status: Status, reason: str) -> Receipt:
    """A receipt under the run's plan, still without output, log and usage."""
    return Receipt(run.plan.name, run.digest, claim, status, reason, now(), None, None)


def lost(run: Run, plan: str, claim: Claim, reason: str, account: Account | None = None) -> Receipt:
    """The receipt of a job about which only its claim is known."""
    return replace(ended(run, claim, "lost", reason), plan=plan, account=account)


def finish(run: Run, name: str, receipt: Receipt, out: Path | None) -> None:
    """End the attempt `name`, unless another process has: the first outcome wins."""
    try:
        _publish(run, name, receipt, out)
    except (Error, OSError) as error:
        if out is None:
            raise
        if receipt.status == "done":
            reason = f"its output could not be stored: {error}"
            status = "failed" if isinstance(error, Invalid) else "lost"
            receipt = replace(receipt, status=status, reason=reason)
        _publish(run, name, receipt, None)
    live.path(run.store, name).unlink(missing_ok=True)


def log_is_sealed(run: Run, stage: Stage) -> bool:
    return run.frozen and stage.opens


def _publish(run: Run, name: str, receipt: Receipt, out: Path | None) -> None:
    plan = run.plan if receipt.plan == run.digest else read_plan(run.store, receipt.plan)
    stage = next(stage for stage in plan.stages if stage.name == receipt.claim.stage)
    with run.store.batch() as batch:
        log = _put_log(run, name, batch)
        if log and log_is_sealed(run, stage):
            run.store.seals.add(Seal(run.plan.name, True, f"the log of {stage.name}", log, (log,)))
        receipt = replace(receipt, log=log)
        if out:
            tree = batch.put_folder(out)
            receipt = _judge(stage, tree, replace(receipt, output=batch.put_tree(tree)))
            for path in _sealed_paths(stage, receipt):
                _seal(run, stage, receipt, path, inputs.below(tree.entries, path), batch)
        digest = batch.put_bytes(encode(receipt))
    holds = filter(None, (receipt.output, receipt.log))
    detail = Outcome(receipt.status, receipt.output)
    run.store.ledger.create(f"{name}.outcome", digest, holds=holds, detail=detail)


def _put_log(run: Run, name: str, batch: Batch) -> str | None:
    path = live.path(run.store, name)
    try:
        return batch.put_file(path).sha256
    except Error:  # it was never made, is another user's, or a stray process still writes to it
        return batch.put_bytes(path.read_bytes()) if os.access(path, os.R_OK) else None


def _judge(stage: Stage, tree: Tree, receipt: Receipt) -> Receipt:
    """Fail a job that ended well but did not write what the plan says."""
    if receipt.status != "done":
        return receipt
    for path in stage.seal:
        if not inputs.below(tree.entries, path):
            return replace(receipt, status="failed", reason=f"it did not write the sealed {path}")
    if stage.expect and receipt.output != (expected := stage.expect[receipt.claim.shard]):
        reason = f"its output is {receipt.output}, but the plan expects {expected}"
        return replace(receipt, status="failed", reason=reason)
    return receipt


def _sealed_paths(stage: Stage, receipt: Receipt) -> tuple[str, ...]:
    """A job that handled sealed data and broke off may have left it under any name."""
    broke_off = receipt.status != "done" and (stage.seal or stage.opens)
    return ("",) if broke_off else stage.seal


def _seal(
    run: Run, stage: Stage, receipt: Receipt, path: str, entries: tuple[Entry, ...], batch: Batch
) -> None:
    if not entries:
        return
    digest = batch.put_tree(Tree(entries)) if entries[0].path else entries[0].sha256
    label = f"{stage.name}/{path}" if path else f"what {stage.name} left unfinished"
    # A copy of an input or of the code is sealed already, or must stay readable.
    given = [] if path else [stage.code, *(read.digest for read in receipt.claim.inputs)]
    copies = [entry.sha256 for each in given for entry in inputs.files(run.store, each)]
    files = inputs.digests(entries, but=copies)
    run.store.seals.add(Seal(run.plan.name, run.frozen, label, digest, files, receipt.output, path))
