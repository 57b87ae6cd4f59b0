"""A job's life: preflight, claim, run, outcome. Every executor comes through here."""

from msgspec.structs import replace

from runner import (
    environment,
    evidence,
    inputs,
    live,
    openings,
    outcomes,
    preflight,
    processes,
    space,
)
from runner.runs import Run
from runner.slurm import records
from runner.units import now
from runner.worker import Setup, Worker
from schemas.errors import Error, Refused
from schemas.jobs import Claim, Receipt, SlurmJob
from schemas.plan import Stage

_KEPT_WORKERS = 3


class Slot:
    """Runs jobs one after another in one thread, and keeps the workers that are slow to start."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._workers: list[Worker] = []  # the one used last comes last
        self._stopped = ""

    def attempt(self, stage: Stage, shard: int, gpus: tuple[str, ...]) -> None:
        """Make the job's next attempt and record its outcome. Raises Refused before the claim."""
        run = self.run
        try:
            with preflight.nothing_spent(stage.job_name(shard)):
                number = preflight.next_attempt(run, stage, shard)
                name = run.attempt_name(stage, shard, number)
                worker = self._prepare(stage, shard, gpus, name)
                claim = self._claim(worker, shard, number, name)
        except BaseException:
            self.close()
            raise
        receipt = self._execute(worker, claim, name)
        outcomes.finish(run, name, receipt, worker.out)
        if receipt.status != "done":
            self.close()

    def stop(self, reason: str) -> None:
        """From any thread: claim nothing more, and kill the running job."""
        self._stopped = reason
        for worker in self._workers[-1:]:
            worker.kill(reason)

    def close(self) -> None:
        self._keep([])

    def _keep(self, workers: list[Worker]) -> None:
        before, self._workers = self._workers, workers
        for worker in set(before) - set(workers):
            worker.close()

    def _prepare(self, stage: Stage, shard: int, gpus: tuple[str, ...], name: str) -> Worker:
        run = self.run
        environment.check(stage, run.file.parent)
        space.check_store(run.store.root, [stage])
        if self._workers and self._workers[-1].stage is stage:
            views = self._workers[-1].views
        else:
            views = inputs.views(run, stage, evidence.gather(run, stage))
        openings.check(run, views, f"{name}.claim")
        setup = Setup.of(run, stage, views, gpus)
        worker = next((w for w in self._workers if w.setup == setup), None) or Worker(run, setup)
        warm = [other for other in self._workers if other.setup.preload and other is not worker]
        self._keep([*warm, worker][-_KEPT_WORKERS:])
        worker.prepare(stage, shard, views)
        return worker

    def _claim(self, worker: Worker, shard: int, number: int, name: str) -> Claim:
        run, stage = self.run, worker.stage
        if self._stopped:
            raise Refused(f"{stage.job_name(shard)} did not start: {self._stopped}")
        if run.frozen:  # again, because checking large inputs takes a while
            preflight.check_binding(run)
        openings.record(run, worker.views, f"{name}.claim")
        reads = tuple(view.read for view in worker.views)
        if job := records.current():
            live.make_folder(records.folder(run))
        claim = Claim(
            stage.name,
            shard,
            number,
            run.mode,
            now(),
            processes.current(),
            reads,
            job,
            run.submitted,
        )
        passed = filter(None, (edge.passed for edge in stage.inputs))
        holds = [stage.code, *passed, *(read.digest for read in reads)]
        if not run.store.ledger.create(f"{name}.claim", run.digest, holds=holds, detail=claim):
            raise preflight.Taken(f"{stage.job_name(shard)} was just claimed by another process")
        return claim

    def _cut_short(self, job: SlurmJob) -> bool:
        """Slurm signals the stage too, and may do so first; it can then exit 0 half done."""
        from runner.slurm import scheduler

        if not self._stopped and scheduler.is_stopping(job.id):
            self._stopped = "its Slurm job is ending"
        return bool(self._stopped)

    def _execute(self, worker: Worker, claim: Claim, name: str) -> Receipt:
        run = self.run
        sealed = outcomes.log_is_sealed(run, worker.stage)
        try:
            with live.create(run.store, name, sealed=sealed) as log:
                report, usage = worker.execute(log)
        except (Error, OSError) as error:
            worker.kill("")
            return outcomes.ended(run, claim, "lost", f"its runner failed: {error}")
        if claim.slurm and self._cut_short(claim.slurm):
            report = replace(report, status="lost", reason="a signal stopped its Slurm job")
        return replace(
            outcomes.ended(run, claim, report.status, report.reason),
            confined=worker.setup.confined,
            usage=usage,
            findings=report.findings,
        )
