"""Writes the files of a template into the user's folder."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from schemas.errors import Refused

# The small open model that every template can run on, as values for a `[model]` table.
SMOLLM2 = {
    "model.digest": "ad2821fb770ee9be793ce963f105b3398fc52c2647ac5674961d4910834e29c6",
    "model.source": "hf://HuggingFaceTB/SmolLM2-135M-Instruct@"
    "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "model.fetch": [
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer*.json",
    ],
}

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


def template_files(protocol: Path, values: Mapping[str, object]) -> dict[str, str]:
    """The graph that lies beside a protocol's settings, and those settings with `values`."""
    return {
        "experiment.py": protocol.with_name("experiment.py.txt").read_text(encoding="utf-8"),
        "settings.toml": with_values(protocol.read_text(encoding="utf-8"), values),
    }


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of them, or none if one is there already."""
    for name in files:
        if (folder / name).exists():
            raise Refused(f"{folder / name} exists already; choose a new folder")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
