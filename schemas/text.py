"""Keeps other people's text from acting on a terminal."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out escape sequences, direction overrides and stray bytes; keep tabs and newlines."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
