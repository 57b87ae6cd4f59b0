"""Sizes and times, as people write and read them."""

import re
from datetime import UTC, datetime

from schemas.errors import Invalid

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d{1,15}(?:\.\d+)?"


def parse_size(text: object, what: str) -> int:
    """Bytes in "64G". Units are powers of 1,024, as Slurm's are."""
    found = re.fullmatch(rf"({_NUMBER}) *([KMGT])(?:I?B)?", str(text).strip().upper())
    if not found:
        raise Invalid(f'{what}={text!r} is not a size; give a unit, as in "500M" or "64G"')
    return int(float(found[1]) * 1024 ** ("KMGT".index(found[2]) + 1))


def parse_time(text: object, what: str) -> int:
    """Seconds in "90s", "1h30m" or Slurm's "D-HH:MM:SS"."""
    written = str(text).strip().lower()
    clock = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", written)
    if clock:
        written = "{}d{}h{}m{}s".format(*clock.groups("0"))
    part = rf"({_NUMBER}) *([dhms]) *"
    seconds = round(sum(float(n) * _SECONDS[unit] for n, unit in re.findall(part, written)))
    if not re.fullmatch(f"(?:{part})+", written) or not 1 <= seconds <= 366 * 86400:
        raise Invalid(
            f"{what}={text!r} is not a time limit of up to a year; "
            'write "90s", "1h30m" or "02:00:00"'
        )
    return seconds


def show_time(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
