"""Makes a file or folder appear at a user's path whole, and never in place of another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cas.durable import link, sync
from cas.errors import explained
from schemas.errors import Refused


@contextmanager
def staged(dest: Path, *, folder: bool) -> Iterator[Path]:
    """Yields an unused path; what is made there becomes `dest`. A folder may fill an empty one."""
    taken = Refused(f"{dest} exists, and nothing is ever replaced; name a new path")
    with explained(f"write {dest}"):
        fill = folder and dest.is_dir() and not any(dest.iterdir())
        if os.path.lexists(dest) and not fill:
            raise taken
        home = dest if fill else dest.parent
        home.mkdir(parents=True, exist_ok=True)
        draft = home / f".cas-partial-{os.urandom(6).hex()}"
        try:
            yield draft
            # An empty folder is filled, not replaced: it may be a mount, or someone's shell's.
            moves = [(new, dest / new.name) for new in draft.iterdir()] if fill else [(draft, dest)]
            for new, target in moves:
                if new.is_dir() and not os.path.lexists(target):
                    new.rename(target)  # this can replace nothing but an empty folder
                elif new.is_dir() or not link(new, target):
                    raise taken
            sync(home)
        finally:
            if draft.is_dir():
                import shutil  # slow to import, and seldom needed

                shutil.rmtree(draft)
            else:
                draft.unlink(missing_ok=True)
