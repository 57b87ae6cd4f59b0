"""Writes the files of a template into the user's folder."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from schemas.errors import Refused

_TABLE = re.compile(r"\[\[?([\w.]+)\]")
_SETTING = re.compile(r"(?:# )?(\w+) = ")


def with_values(text: str, values: Mapping[str, object]) -> str:
    """TOML `text` with other values for some one-line settings; layout and comments stay.

    A key is "table.setting", or "table.N.setting" in an array of tables. A setting that is
    commented out comes to life. None comments out a setting or a table's header.
    """
    left = dict(values)
    seen: list[str] = []
    table, lines = "", []
    for line in text.splitlines():
        key = None
        if header := _TABLE.match(line):
            seen.append(header[1])
            key = f"{header[1]}.{seen.count(header[1]) - 1}" if line[1] == "[" else header[1]
            table = f"{key}."
        elif setting := _SETTING.match(line):
            key = table + setting[1]
        if key in left:
            value = left.pop(key)
            written = f"{key.rpartition('.')[2]} = {json.dumps(value, ensure_ascii=False)}"
            line = f"# {line}" if value is None else written
        lines.append(line + "\n")
    if left:
        raise KeyError(f"the template has no setting {min(left)}")
    return "".join(lines)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of them, or none if one is there already."""
    for name in files:
        if (folder / name).exists():
            raise Refused(f"{folder / name} exists already; choose a new folder")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
