"""The checks that come before a claim. Each raises Refused, and none spends anything."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from cas import Store
from runner import environment, inputs, machine, openings, space
from runner.runs import Run, read_binding
from runner.slurm import records
from runner.worker import must_confine
from schemas.canonical import encode
from schemas.errors import Error, Invalid, Refused
from schemas.plan import Stage

ANEW = "a new experiment needs a new name, in a folder without this one's lock file"


class Taken(Refused):
    """Another process has the job, or has done it."""


class Early(Refused):
    """The job's turn has not come."""


def next_attempt(run: Run, stage: Stage, shard: int) -> int:
    """The number of the attempt that this job may make now."""
    job = stage.job_name(shard)
    if stage.name in run.held:
        raise Refused(
            f"{job} needs a look at sealed data, which a working run never takes; "
            "`cas-run freeze` first, or use --rehearse on stand-in data"
        )
    attempts = run.attempts(stage, shard)
    if attempts and attempts[-1].state in ("running", "done"):
        raise Taken(f"{job} is {attempts[-1].state} already; see `cas-run status`")
    if run.spent(stage, shard):
        raise Refused(
            f"{job} is {attempts[-1].state} and has used the {stage.attempts} attempt(s) that the "
            "frozen plan gives it; `cas-run status` says how it ended"
        )
    if not run.ready(stage):
        waited = next(name for name in stage.needs if not run.results(name))
        raise Early(f"stage {stage.name} waits until every job of {waited} is done")
    if run.frozen:
        check_binding(run)
    if run.frozen and stage.looks and any(run.spent(*each) for each in run.jobs()):
        raise Refused(f"{job} would spend a look on an experiment that can reach no verdict")
    return len(attempts) + 1


def check_open(run: Run) -> None:
    if run.store.ledger.get(f"{run.prefix}/closing"):
        raise Refused(f"experiment {run.plan.name} has ended; {ANEW}")
    if run.store.ledger.get(f"{run.prefix}/plan.{len(run.plans)}"):
        raise Refused(f"experiment {run.plan.name} has just been amended; give the command again")


def check_binding(run: Run) -> None:
    """A frozen plan runs only while it is the latest, is open, and is in its own store."""
    check_open(run)
    name, binding, here = run.plan.name, read_binding(run), run.store.root
    if binding.store != run.store.id:
        raise Refused(
            f"experiment {name} was frozen in store {binding.store}, and {here} is another, which "
            "may lack attempts; use that store or, if it is lost, `cas-run amend --adopt`"
        )
    with suppress(Invalid, OSError):  # a store that was moved leaves no original behind
        if not here.samefile(binding.place) and Store.open(binding.place).id == binding.store:
            raise Refused(
                f"{here} is a copy of {binding.place}, where experiment {name} was frozen, and "
                "each would forget the other's attempts; run it there, or move the store whole"
            )


def check_ahead(run: Run, jobs: Sequence[tuple[Stage, int]], *, here: bool = True) -> None:
    """Check all that can be known of these jobs now, so that none starts if a later one cannot.

    `here` says that they will run on this machine.
    """
    stages = {stage.name: stage for stage, _ in jobs}.values()
    if not stages:
        return
    if run.frozen:
        check_binding(run)
    space.check_store(run.store.root, (stage for stage, _ in jobs))
    for stage in {encode(stage.environment): stage for stage in stages}.values():
        environment.check(stage, run.file.parent)
    if here:
        check_machine(run, stages)
    with nothing_spent("the run"):
        entries = {entry for stage in stages for entry in inputs.known(run, stage)}
        run.store.objects.check(entries)
    for stage in stages:
        openings.check_pins(run, stage)


def check_machine(run: Run, stages: Collection[Stage]) -> None:
    must_confine(run.plan)
    for stage in stages:
        machine.check(stage)
    if records.current():
        from runner.slurm import accounts

        accounts.check_kept(stages)


@contextmanager
def nothing_spent(what: str) -> Iterator[None]:
    """Report any failure inside as a refusal, since no claim has been made."""
    try:
        yield
    except (Refused, Invalid):
        raise
    except (Error, OSError) as error:
        raise Refused(f"{what} cannot start: {error}") from None
