"""Compiles an experiment file to a plan."""

import importlib.util
import os
import sys
import traceback
from contextlib import chdir, redirect_stdout
from pathlib import Path

from msgspec.structs import replace

from cas import Store
from runner import environment, pins
from runner.experiment import Experiment
from runner.origins import TOOL
from runner.snapshot import Finder, leading_imports
from schemas.errors import Error, Invalid
from schemas.plan import Plan, Stage
from schemas.store import Entry, Tree


def load(file: Path) -> Experiment:
    """Execute an experiment file and return the one Experiment that it makes."""
    if not file.is_file():
        raise Invalid(
            f"{file} does not exist; change to the experiment's folder, name its file with -f, "
            "or start one with `cas-run init`"
        )
    _refuse_shadows(file.parent)
    sys.path.insert(0, str(file.parent))
    sys.dont_write_bytecode = True  # a cached module would hide an edit that keeps size and time
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if spec is None or "." in file.stem or file.stem in sys.stdlib_module_names:
        raise Invalid(f"{file.name} cannot be an experiment file; name it like experiment.py")
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    try:
        with chdir(file.parent), redirect_stdout(sys.stderr):
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
            sys.path[:] = [os.path.abspath(entry) for entry in sys.path]
    except (Exception, SystemExit) as error:
        raise _placed(error, file) from None
    made = {value for value in vars(module).values() if isinstance(value, Experiment)}
    if len(made) != 1:
        raise Invalid(
            f'{file.name} makes {len(made)} experiments; write one x = Experiment("name")'
        )
    return made.pop()


def compile_plan(x: Experiment, folder: Path, store: Store) -> Plan:
    """Store the code snapshots, fetch missing pins, and return the plan."""
    if not x.steps:
        raise Invalid(f"experiment {x.name} has no stages; add one with x.add(...)")
    x.check_seals()
    pinned = pins.resolve(x.pins, folder, store)
    finder = Finder(folder)
    entries: dict[Path, Entry] = {}
    stages: list[Stage] = []
    with store.batch() as batch:
        for step in x.steps.values():
            stage, options = step.stage, step.options
            modules = stage.target[:1] if stage.kind in ("function", "gate") else ()
            files, imports = finder.collect([*modules, *stage.preload], x.listed_code(step))
            if stage.kind == "command":
                _refuse_unlisted(stage, files, x.files, folder)
            elif modules:
                _refuse_absent_imports(stage, files)
            entries |= {file: batch.put_file(file) for file in set(files.values()) - entries.keys()}
            tree = Tree(tuple(replace(entries[files[path]], path=path) for path in sorted(files)))
            found = environment.record(
                stage,
                folder,
                imports=imports,
                packages=x.packages,
                files=x.files,
                sandboxed=options.get("sandbox", False),
            )
            edges = tuple(replace(edge, pin=pinned.get(edge.pin or "")) for edge in stage.inputs)
            code = batch.put_tree(tree)
            stages.append(replace(stage, code=code, environment=found, inputs=edges))
    sealed = tuple(sorted(pinned[name] for name in x.sealed_pins))
    return Plan(x.name, tuple(stages), sealed, x.isolation, x.amend, x.replay, x.assessor)


def _refuse_shadows(folder: Path) -> None:
    if folder == Path(__file__).parent.parent:
        return
    for name in (*TOOL, "stages"):
        if (folder / f"{name}.py").exists() or any((folder / name).glob("*.py")):
            raise Invalid(
                f"your module {name} in {folder} shadows the package {name} of cas-run; "
                f"rename yours, for example to my_{name}"
            )


def _refuse_unlisted(stage: Stage, files: dict[str, Path], named: list[str], folder: Path) -> None:
    """A file that a command names must be in its snapshot, or be bound as an outside file."""
    words = [*stage.target[1 if environment.outside_program(stage) else 0 :]]
    for word in words + [value for value in stage.parameters.values() if isinstance(value, str)]:
        path = os.path.normpath(word.rpartition("=")[2])
        if os.path.isfile(folder / path) and path not in (named if os.path.isabs(path) else files):
            raise Invalid(
                f"stage {stage.name}: the command names {path}, which the plan would not bind; "
                "pin it as an input, or give its relative path and list that in code=[...]"
            )


def _refuse_absent_imports(stage: Stage, files: dict[str, Path]) -> None:
    """The imports that open a stage function run only after the claim, so look for them now."""
    module, function = stage.target
    file = files.get(f"{module.replace('.', '/')}.py")
    for name in leading_imports(file.read_bytes(), function) if file else ():
        if importlib.util.find_spec(name) is None:
            raise Invalid(f"stage {stage.name} imports {name}, which is not installed; install it")


def _placed(error: BaseException, file: Path) -> Error:
    """The error as one message, at the innermost line of the user's own files."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if Path(f.filename).parent == file.parent]
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else file.name
    if isinstance(error, Error):
        failure = Invalid(f"{place}: {error}")
        failure.exit_code = error.exit_code
        return failure
    return Invalid(f"{place}: {type(error).__name__}: {error}")
