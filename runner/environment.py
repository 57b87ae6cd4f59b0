"""Records what a stage's code runs on, and refuses to run it on anything else."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

import sandbox
from schemas.errors import Refused
from schemas.plan import Environment, Stage

# Runs in a command's own interpreter, which may be any Python from 3.8 on.
_LIST_PACKAGES = """
import json, sys
from importlib.metadata import distributions
found = {str(d.metadata["Name"]): str(d.version) for d in reversed(list(distributions()))}
print(json.dumps([sys.version.split()[0], found]))
"""


def record(
    stage: Stage,
    folder: Path,
    *,
    imports: Iterable[str],
    packages: Iterable[str],
    files: Iterable[str],
    sandboxed: bool,
) -> Environment:
    """The environment of `stage` as it is now."""
    named = {*files, *(["bwrap"] if sandboxed else [])}
    if program := outside_program(stage):
        named.add(program)
    probe = _planned_probe() if sandboxed else None
    digests = {name: _hash(name, folder) for name in sorted(named)}
    wanted = {_normal(name) for name in packages}
    if interpreter := _interpreter(stage, folder):
        python, versions = _ask(interpreter, folder)
        return Environment(python, dict.fromkeys(wanted) | versions, digests, probe)
    for top in imports:
        wanted.update(*(_with_requirements(_normal(name)) for name in _owners().get(top, ())))
    used = {name: _version(name) for name in sorted({"cas-run", *wanted})}
    return Environment(sys.version.split()[0], used, digests, probe)


def check(stage: Stage, folder: Path) -> None:
    """Raise Refused, naming each difference, unless the environment is the plan's."""
    planned = stage.environment
    found: Mapping[str, str | None]
    if interpreter := _interpreter(stage, folder):
        python, found = _ask(interpreter, folder)
    else:
        python, found = sys.version.split()[0], {name: _version(name) for name in planned.packages}
    pairs = [("python", planned.python, python)]
    pairs += [(k, v or "absent", found.get(k) or "absent") for k, v in planned.packages.items()]
    pairs += [(name, digest, _hash(name, folder)) for name, digest in planned.files.items()]
    if planned.probe:
        pairs.append(("sandbox probe", planned.probe, sandbox.probe()))
    if changes := [f"{name}: {old} -> {new}" for name, old, new in pairs if old != new]:
        raise Refused(
            f"the environment of stage {stage.name} is not the plan's ({'; '.join(changes)}); "
            "put it back, or disclose the change with `cas-run amend`"
        )


def outside_program(stage: Stage) -> str | None:
    """A command's program, unless that comes from its snapshot or an input."""
    if stage.kind != "command" or "{" in stage.target[0] or stage.target[0].startswith("./"):
        return None
    return stage.target[0]


def locate(name: str, folder: Path) -> Path:
    """A program on PATH, or a file named relative to the experiment's folder."""
    found = sandbox.bwrap_path() if name == "bwrap" else "/" not in name and shutil.which(name)
    path = Path(found).absolute() if found else folder / os.path.expanduser(name)
    if not path.is_file():
        raise Refused(f"{name} is neither on PATH nor a file in {folder}; install it, or fix PATH")
    return path


def _hash(name: str, folder: Path) -> str:
    with locate(name, folder).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _interpreter(stage: Stage, folder: Path) -> str | None:
    """The Python that a command is, or starts: by its first line, or else as a shell would."""
    if stage.kind != "command":
        return None
    words = [program] if (program := outside_program(stage)) else ["sh"]
    if program:
        with locate(program, folder).open("rb") as file:
            first = os.fsdecode(file.readline(512))
        words += first[2:].split() if first.startswith("#!") else []
    names = {word: os.path.basename(word) for word in words}
    for word in (word for word in words if re.fullmatch(r"python[\d.]*", names[word])):
        return word
    shell = not {"sh", "bash", "dash", "zsh"}.isdisjoint(names.values())
    return next(filter(shutil.which, ("python", "python3")), None) if shell else None


def _ask(interpreter: str, folder: Path) -> tuple[str, dict[str, str]]:
    words = [str(locate(interpreter, folder)), "-c", _LIST_PACKAGES]
    answer = subprocess.run(words, capture_output=True, cwd="/", stdin=subprocess.DEVNULL)
    if answer.returncode:
        raise Refused(
            f"{interpreter} cannot list its packages: {answer.stderr.decode(errors='replace')}"
            "use Python 3.8 or later, or start an older one from a script"
        )
    python, found = msgspec.json.decode(
        answer.stdout.splitlines()[-1], type=tuple[str, dict[str, str]]
    )
    return python, {_normal(name): version for name, version in found.items()}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _version(name: str) -> str | None:
    changed = tuple(os.stat(entry).st_mtime_ns for entry in sys.path if os.path.isdir(entry))
    return _version_since(name, changed)


@cache
def _version_since(name: str, changed: tuple[int, ...]) -> str | None:
    """Installing anything changes a folder on the path, and so the key of this cache."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


@cache
def _with_requirements(start: str) -> frozenset[str]:
    """A distribution and the installed ones that it needs, extras aside."""
    found, todo = set(), [start]
    while todo:
        name = todo.pop()
        if name not in found and _version(name):
            found.add(name)
            needs = [line for line in metadata.requires(name) or () if "extra ==" not in line]
            todo += [_normal(re.split(r"[^\w.-]", line, maxsplit=1)[0]) for line in needs]
    return frozenset(found)


@cache
def _owners() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


@cache
def _planned_probe() -> str:
    return sandbox.probe()
