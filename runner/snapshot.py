"""Finds the files of a stage's code snapshot by reading its import statements."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from runner.origins import TOOL, is_local
from runner.refs import relative
from schemas.errors import Invalid
from schemas.text import human_bytes

MAX_FILES = 20_000
MAX_BYTES = 256 << 20


class Finder:
    """Follows imports without running them. One finder reads each file once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._imports: dict[str, set[str]] = {}

    def collect(
        self, modules: Iterable[str], listed: Iterable[str]
    ) -> tuple[dict[str, Path], set[str]]:
        """The snapshot's files by path, and the top-level names of installed code that they use."""
        files = self._listed(listed)
        installed: set[str] = set()
        todo = set(modules)
        scripts = [path for path in files if path.endswith(".py")]
        for path in scripts:  # grows: a script imports from its own folder first
            for name in self._imported(files[path], path):
                beside = Path(path).with_name(f"{name.partition('.')[0]}.py").as_posix()
                todo.add(name)
                if beside not in files and (self.folder / beside).is_file():
                    files[beside] = self.folder / beside
                    scripts.append(beside)
        seen: set[str] = set()
        while todo:
            name = todo.pop()
            seen.add(name)
            top = name.partition(".")[0]
            spec = None if top in TOOL else _locate(name)
            if spec and spec.origin and spec.has_location:
                if is_local(name, spec.origin):
                    file = Path(spec.origin)
                    folders = name.split(".")[: None if spec.submodule_search_locations else -1]
                    path = "/".join([*folders, file.name])
                    files[path] = file
                    todo |= self._imported(file, path) - seen
                elif top not in sys.stdlib_module_names:
                    installed.add(top)
            todo |= {name.rpartition(".")[0]} - seen - {""}
        return files, installed

    def _listed(self, names: Iterable[str]) -> dict[str, Path]:
        files: dict[str, Path] = {}
        size = 0
        for name in names:
            start = self.folder if name in (".", "./") else self.folder / relative(name)
            if not start.exists():
                raise Invalid(f"code={name!r} is not in {self.folder}; correct the path")
            for file in _walk(start):
                files[file.relative_to(self.folder).as_posix()] = file
                size += file.stat().st_size
                if len(files) > MAX_FILES or size > MAX_BYTES:
                    raise Invalid(
                        f"code={name!r} takes a snapshot past {MAX_FILES:,} files or "
                        f"{human_bytes(MAX_BYTES)}; list less, and pin data with `cas put`"
                    )
        return files

    def _imported(self, file: Path, path: str) -> set[str]:
        """Every name that `file`, lying at `path` in the snapshot, may import as a module."""
        if path not in self._imports:
            names = self._imports[path] = set()
            package = ".".join(path.split("/")[:-1])
            for node in ast.walk(parse(file.read_bytes() if path.endswith(".py") else b"")):
                if isinstance(node, ast.Import):
                    names.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.level <= path.count("/"):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    names.update(f"{base}.{alias.name}" for alias in node.names)
        return self._imports[path]


def leading_imports(source: bytes, function: str) -> Iterator[str]:
    """The top-level names that a function imports before it does anything else."""
    for found in parse(source).body:
        if isinstance(found, ast.FunctionDef) and found.name == function:
            for node in found.body[bool(ast.get_docstring(found)) :]:
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module.partition(".")[0]
                else:
                    break


def parse(source: bytes) -> ast.Module:
    """A file that this Python cannot parse is still code: another interpreter may run it."""
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _locate(name: str) -> ModuleSpec | None:
    parent, _, last = name.rpartition(".")
    if not parent:
        return None if name == "__main__" else find_spec(name)
    above = _locate(parent)
    folders = list(above.submodule_search_locations or ()) if above else []
    return PathFinder.find_spec(last, folders) if folders else None


def _walk(start: Path) -> Iterator[Path]:
    """A listed file, or a listed folder's files without caches, lock files and hidden ones."""
    if not start.is_dir():
        yield start
    for folder, inner, names in os.walk(start, followlinks=True):
        inner[:] = [name for name in inner if name[0] != "." and name != "__pycache__"]
        yield from (
            Path(folder, name)
            for name in names
            if name[0] != "." and not (name.endswith(".lock") and f"{name[:-5]}.py" in names)
        )
