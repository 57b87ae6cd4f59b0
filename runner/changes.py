"""Says how two versions of a stage differ, field by field."""

import difflib
from collections.abc import Iterator
from typing import Any

import msgspec

from cas import Store
from runner import inputs
from schemas.canonical import encode
from schemas.plan import Stage

_ABSENT = object()


def between(store: Store, old: Stage, new: Stage) -> list[str]:
    """Lines such as `lora.rank: 8 -> 16`. Parameters go by their own names."""
    before, after = msgspec.json.decode(encode([old, new]))
    found = list(_fields("", before.pop("parameters"), after.pop("parameters")))
    if not found and old.key_orders != new.key_orders:
        found.append("the order of a parameter's keys")
    del before["code"], after["code"], before["key_orders"], after["key_orders"]
    found += _fields("", before, after)
    return found + [
        f"code {path}: {_verb(*pair)}" for path, pair in _files(store, old, new).items()
    ]


def patch(store: Store, old: Stage, new: Stage) -> Iterator[str]:
    """A unified diff for each file of the snapshot that differs."""
    for path, pair in _files(store, old, new).items():
        a, b = (
            store.objects.read(digest).decode(errors="replace").splitlines() if digest else []
            for digest in pair
        )
        yield "\n".join(difflib.unified_diff(a, b, f"a/{path}", f"b/{path}", lineterm="")) + "\n"


def _files(store: Store, old: Stage, new: Stage) -> dict[str, tuple[str | None, str | None]]:
    a, b = ({e.path: e.sha256 for e in inputs.files(store, stage.code)} for stage in (old, new))
    return {
        path: (a.get(path), b.get(path)) for path in sorted(a | b) if a.get(path) != b.get(path)
    }


def _verb(old: str | None, new: str | None) -> str:
    return "edited" if old and new else "added" if new else "removed"


def _fields(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{name}.{key}" if name else str(key)
            yield from _fields(inner, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif _text(old) != _text(new):
        yield f"{name}: {_text(old)} -> {_text(new)}"


def _text(value: object) -> str:
    return "absent" if value is _ABSENT else encode(value).decode()
