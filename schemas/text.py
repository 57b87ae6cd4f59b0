"""Text for terminals, and paths as text. Cheap to import."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out escape sequences, direction overrides and stray bytes; keep tabs and newlines."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def human_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. The folder "" holds every path."""
    return not folder or f"{path}/".startswith(f"{folder.rstrip('/')}/")
