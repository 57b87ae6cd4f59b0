"""Makes what a job wrote storable, since a tree holds regular files only."""

import os
from collections.abc import Iterator
from pathlib import Path


def adopt_new_files(cwd: Path, snapshot: Path, out: Path) -> None:
    """Keep what a command wrote where it started, if it wrote nothing to its output folder."""
    if not out.is_dir() or any(out.iterdir()):
        return
    for path in list(_leaves(cwd)):
        inner = path.relative_to(cwd)
        if "__pycache__" not in inner.parts and not (snapshot / inner).exists():
            (out / inner).parent.mkdir(parents=True, exist_ok=True)
            path.rename(out / inner)


def flatten(out: Path, scratch: Path) -> Iterator[tuple[str, bool]]:
    """Expand links to folders within `scratch`, and take out whatever else is no file.

    Yields a note for each thing taken out, and whether data may have gone with it.
    """
    for path in list(_leaves(out)):
        if path.is_file():
            continue
        name, target = path.relative_to(out), Path(os.path.realpath(path))
        path.unlink()
        if not target.is_dir() or path.is_relative_to(target):
            yield f"{name} is left out of the output, as it holds no bytes", False
        elif target.is_relative_to(scratch):
            for file in filter(Path.is_file, _leaves(target)):
                link = path / file.relative_to(target)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)
        else:
            yield f"{name} links to a folder outside the job, {target}; copy its files", True


def _leaves(folder: Path) -> Iterator[Path]:
    """Everything below `folder` but real folders."""
    for path in folder.iterdir() if folder.is_dir() else ():
        yield from _leaves(path) if path.is_dir() and not path.is_symlink() else [path]
