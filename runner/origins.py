"""Tells installed code, which a version pins, from local code, which a snapshot must hold."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

TOOL = ("schemas", "cas", "sandbox", "runner")  # pinned by the version of cas-run


def is_local(name: str, origin: str) -> bool:
    """Whether the module at `origin` can change without any version changing."""
    top = name.partition(".")[0]
    return top == "stages" or (top not in TOOL and not origin.startswith(_installed()))


@cache
def _installed() -> tuple[str, ...]:
    # Cluster modules put installed distributions on PYTHONPATH, under any folder name.
    folders = [os.path.dirname(os.__file__)]
    folders += [
        entry
        for entry in sys.path
        if os.path.basename(entry) in ("site-packages", "dist-packages", "lib-dynload")
        or any(Path(entry).glob("*.dist-info"))
    ]
    return tuple(os.path.join(folder, "") for folder in folders)


class SnapshotGuard:
    """An import hook that refuses local code from outside `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = os.path.join(folder, "")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = [finder for finder in sys.meta_path if finder is not self]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        origin = spec.origin if spec and spec.has_location else None
        if origin and not origin.startswith(self.folder) and is_local(name, origin):
            raise ImportError(
                f"module {name} ({origin}) is outside this job's code snapshot; import it with an "
                "import statement, or list its file in code=[...]",
                name=name,
            )
        return spec
