"""Finds the run that an experiment file stands for, and freezes it."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cas import Store
from runner import inputs, local, openings, pins, preflight
from runner.runs import Run, essence, frozen_run, plan_digests, prefix, read_plan
from runner.units import now
from runner.worker import Setup, Worker
from schemas.canonical import encode, sha256
from schemas.errors import Error, Invalid, Refused
from schemas.jobs import Mode
from schemas.plan import Binding, Lock, Plan, Resources
from schemas.text import printable


def find(store: Store, file: Path, *, rehearse: bool = False, again: str = "") -> Run:
    """The frozen run if there is one; otherwise a working run of the file as it is now."""
    run = _locked(store, file)
    if run is None:
        from runner import planning

        x = planning.load(file)
        if run := frozen_run(store, x.name, file):
            write_lock(run)
        else:
            with preflight.nothing_spent(f"experiment {x.name}"):
                plan = planning.compile_plan(x, file.parent, store)
            mode: Mode = "rehearsal" if rehearse else "working"
            return Run(store, plan, (sha256(encode(plan)),), mode, file, again)
    if rehearse:
        raise Refused(f"experiment {run.plan.name} is frozen; {preflight.ANEW}")
    run.again = again
    return run


def view(store: Store, file: Path, *, or_last: bool = False) -> Run:
    """The same for reading: a working run that has been rehearsed shows its rehearsal.

    With `or_last`, files that do not compile give the store's one working experiment as last run.
    """
    try:
        run = find(store, file)
    except Error as error:
        names = {name.split("/")[1] for name in store.ledger.names("working")}
        if (
            not or_last
            or len(names) != 1
            or file.with_suffix(".lock").exists()
            or not file.exists()
        ):
            raise
        print(f"{printable(str(error))}\nusing the plan that ran last", file=sys.stderr)
        plans = plan_digests(store, names.pop(), frozen=False)[-1:]
        run = Run(store, read_plan(store, plans[0]), plans, "working", file)
    rehearsal = Run(store, run.plan, run.plans, "rehearsal", file)
    return rehearsal if any(rehearsal.attempts(run.stages[name], 0) for name in run.held) else run


def begin(run: Run) -> None:
    """Put a working plan on record, with its seals, before its jobs run."""
    with preflight.nothing_spent(f"experiment {run.plan.name}"):
        if not run.frozen:
            pins.check(run.plan, run.store)
        pins.seal(run.plan, run.store, frozen=run.frozen)
        while not run.frozen:
            earlier = plan_digests(run.store, run.plan.name, frozen=False)
            if earlier[-1:] == run.plans or bind(run.store, run.plan, len(earlier), frozen=False):
                break


def freeze(store: Store, file: Path, again: str = "") -> Run:
    """Bind the experiment's name to its plan. Freezing the same plan again changes nothing."""
    from runner import planning

    locked = _locked(store, file)
    x = planning.load(file)
    with preflight.nothing_spent(f"experiment {x.name}"):
        plan = planning.compile_plan(x, file.parent, store)
        digest = sha256(encode(plan))
        if not plan_digests(store, x.name, frozen=True):
            check_plan(Run(store, plan, (digest,), "frozen", file))
            pins.check(plan, store)
            openings.check_holdouts(store, plan)
            wanted = [name for name, step in x.steps.items() if step.precheck]
            _precheck(Run(store, plan, (digest,), "working", file, again), wanted)
            pins.seal(plan, store, frozen=True)
            bind(store, plan, 0, frozen=True)
    run = frozen_run(store, x.name, file)
    if run is None or run.plans[0] != digest:
        raise Refused(
            f"experiment {x.name} is frozen with another plan, and a name is frozen once; "
            "disclose a patch with `cas-run amend`, or give the new experiment a new name"
        )
    if locked is None or locked.digest != run.digest:
        write_lock(run)
    return run


def failures(run: Run) -> Iterator[str]:
    """Stages of a frozen plan whose very code and parameters failed when last tried unfrozen."""
    working = Run(run.store, run.plan, run.plans, "rehearsal", run.file)
    for stage in run.plan.stages:
        for last in filter(None, (working.latest(stage, shard) for shard in stage.jobs)):
            if last.state == "failed":
                tried = read_plan(run.store, working.claim(last)[0]).stages
                if essence(stage) in map(essence, tried):
                    yield f"{stage.name} failed when last tried ({working.receipt(last).reason})"
                break


def check_plan(run: Run) -> None:
    """Refuse a plan whose pins are damaged, or whose code does not load from its snapshot."""
    pinned = {entry for digest in run.plan.pins for entry in inputs.files(run.store, digest)}
    run.store.objects.check(pinned)
    for stage in {(s.code, s.target[:1]): s for s in run.plan.stages if s.target}.values():
        bare = replace(stage, preload=(), resources=Resources())
        with closing(Worker(run, Setup.of(run, bare, [], ()))) as worker:
            worker.prepare(bare, 0, [])


def bind(store: Store, plan: Plan, index: int, *, frozen: bool) -> bool:
    """Make `plan` the experiment's plan number `index`; False if that number is taken."""
    return store.ledger.create(
        f"{prefix(plan.name, frozen=frozen)}/plan.{index}",
        store.put_bytes(encode(plan)),
        holds=[*plan.pins, *(stage.code for stage in plan.stages)],
        detail=Binding(store.id, now(), printable(str(store.root.resolve()))),
    )


def write_lock(run: Run) -> None:
    """The ledger decides, so a folder that cannot take the file loses only a convenience."""
    lock = run.file.with_suffix(".lock")
    draft = lock.with_name(f".{lock.name}.{os.urandom(4).hex()}")
    with suppress(OSError):
        draft.write_bytes(msgspec.json.format(encode(Lock(run.plan.name, run.digest))) + b"\n")
        draft.replace(lock)


def _precheck(run: Run, names: list[str]) -> None:
    """Run these stages, and those that they need, as working jobs."""
    if not names:
        return
    wanted = run.upstream(names)
    begin(run)
    local.finish(run, [job for job in run.jobs() if job[0].name in wanted])
    for name in names:
        if not run.results(name):
            raise Refused(f"stage {name} must succeed before the freeze; nothing is frozen")


def _locked(store: Store, file: Path) -> Run | None:
    path = file.with_suffix(".lock")
    if not path.exists():
        return None
    try:
        lock = msgspec.json.decode(path.read_text("utf-8-sig"), type=Lock)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(
            f"{path} cannot be read: {error}; delete it to have it written anew"
        ) from None
    run = frozen_run(store, lock.experiment, file)
    if run is None or lock.plan not in run.plans:
        raise Refused(
            f"{path} says that experiment {lock.experiment} is frozen as plan {lock.plan[:12]}, "
            f"which the store {store.root} does not have; name the store it was frozen in with "
            "--store"
        )
    return run
