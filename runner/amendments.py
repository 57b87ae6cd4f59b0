"""Disclosed patches to a frozen plan."""

import ast
from collections.abc import Iterator

from msgspec.structs import replace

from cas import Store
from runner import changes, inputs, lifecycle, openings, pins, planning, preflight
from runner.runs import Run, read_binding
from runner.snapshot import parse
from schemas.canonical import digest_of
from schemas.errors import Refused
from schemas.plan import Amendment, Plan, Stage

_FREE = ("target", "code", "preload", "parameters", "key_orders", "environment", "resources")


def amend(run: Run, reason: str) -> Run:
    """Bind the experiment file as it is now, for the stages that are still unclaimed."""
    _check_allowed(run)
    preflight.check_binding(run)
    store = run.store
    with preflight.nothing_spent("the amendment"):
        wanted = planning.compile_plan(planning.load(run.file), run.file.parent, store)
    if faults := list(forbidden_changes(store, run.plan, wanted)):
        raise Refused(
            "an amendment changes only code, parameters, environment and resources, but this one "
            f"changes {'; '.join(faults)}. Undo that; {preflight.ANEW}"
        )
    pairs = [
        (old, _amended(run, old, new))
        for old, new in zip(run.plan.stages, wanted.stages, strict=True)
    ]
    listed = [f"{old.name}: {c}" for old, new in pairs for c in changes.between(store, old, new)]
    if not listed:
        raise Refused("no unclaimed stage differs from the frozen plan; there is nothing to amend")
    pins.check_code(wanted, store, [new for old, new in pairs if new.code != old.code])
    patch = "".join(dict.fromkeys(p for pair in pairs for p in changes.patch(store, *pair)))
    stages = tuple(new for _, new in pairs)
    return _bind(run, stages, Amendment(run.digest, reason, tuple(listed), patch))


def adopt(run: Run, reason: str) -> Run:
    """Let the experiment go on, unchanged, in a restored copy of its store."""
    _check_allowed(run)
    home = read_binding(run).store
    if home == run.store.id:
        raise Refused(
            f"experiment {run.plan.name} belongs to this store already; leave out --adopt"
        )
    change = f"store: {home} -> {run.store.id}"
    return _bind(run, run.plan.stages, Amendment(run.digest, reason, (change,), ""))


def forbidden_changes(store: Store, old: Plan, new: Plan) -> Iterator[str]:
    """What differs between two plans that no amendment may touch."""
    for field in ("name", "sealed_pins", "isolation", "amendable", "replayable", "assessor"):
        if getattr(old, field) != getattr(new, field):
            yield f"the experiment's {field}"
    if [stage.name for stage in old.stages] != [stage.name for stage in new.stages]:
        yield "the names or the order of the stages"
        return
    for before, after in zip(old.stages, new.stages, strict=True):
        rest = replace(after, **{field: getattr(before, field) for field in _FREE})
        yield from (f"{before.name}: {each}" for each in changes.between(store, before, rest))


def _check_allowed(run: Run) -> None:
    name = run.plan.name
    if not run.frozen:
        raise Refused(f"experiment {name} is not frozen; just edit it")
    if not run.plan.amendable:
        raise Refused(f"the plan of {name} forbids amendment; {preflight.ANEW}")
    preflight.check_open(run)
    for opening in openings.openings_of(run.store, openings.own_seals(run)).values():
        if opening.kind != "custodian":
            raise Refused(
                f"sealed data of {name} was opened by {openings.describe(opening)}, and no "
                "amendment follows a look; let the plan stand"
            )


def _amended(run: Run, old: Stage, new: Stage) -> Stage:
    """A claimed stage stays as it was, though a module that it shares with others may change."""
    if not any(run.attempts(old, shard) for shard in old.jobs):
        return new
    faults = changes.between(
        run.store, old, replace(new, code=old.code, environment=old.environment)
    )
    if _own_code(run.store, old) != _own_code(run.store, new):
        faults.append("its own code")
    if faults:
        raise Refused(
            f"stage {old.name} has been claimed and cannot be amended, but the file changes "
            f"{'; '.join(faults)}. Undo that"
        )
    return old


def _own_code(store: Store, stage: Stage) -> list[str]:
    """The stage's function; for a command, the files that it names."""
    files = {entry.path: entry.sha256 for entry in inputs.files(store, stage.code)}
    if stage.kind in ("command", "seed"):
        return [files[word] for word in stage.target if word in files]
    module, function = stage.target
    stem = module.replace(".", "/")
    return [
        ast.dump(node)
        for path in files.keys() & {f"{stem}.py", f"{stem}/__init__.py"}
        for node in parse(store.objects.read(files[path])).body
        if isinstance(node, ast.FunctionDef) and node.name == function
    ]


def _bind(run: Run, stages: tuple[Stage, ...], amendment: Amendment) -> Run:
    plan = replace(run.plan, stages=stages, amendment=amendment)
    amended = Run(run.store, plan, (*run.plans, digest_of(plan)), "frozen", run.file)
    with preflight.nothing_spent("the amendment"):
        lifecycle.check_plan(amended)
    # Loading the code took a while, in which a job may have been claimed or a seal opened.
    _check_allowed(run)
    for old, new in zip(run.plan.stages, stages, strict=True):
        if _amended(run, old, new) != new:
            raise Refused(f"stage {old.name} has just been claimed; give the command again")
    if not lifecycle.bind(run.store, plan, len(run.plans), frozen=True):
        raise Refused(f"experiment {plan.name} has just been amended; give the command again")
    lifecycle.write_lock(amended)
    return amended
