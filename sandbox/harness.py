"""Runs inside the sandbox: executes one program and reports values as plain data.

The program shares this process and can subvert all of it. That gains it nothing: whatever it could
report, it could have returned. Only built-in modules are imported, as this runs once per program.

A report is a status and then the values, or a status and a detail. Each of these is a tag byte, a
four-byte count, and that many bytes or, after a capital tag, that many further values.
"""

import builtins
import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

REPORT = 3  # its descriptor
READY = b"R"
MAX_DEPTH = 200
TEXT_BYTES = 2000  # room for a status or a detail
COLLECTIONS: "dict[bytes, Any]" = {b"L": list, b"T": tuple, b"S": set, b"Z": frozenset}


class Oversized(Exception):
    pass


def encode(root: object, limit: int = TEXT_BYTES) -> bytes:
    """Reads subclasses through their base's own methods, so that no override has a say."""
    out = bytearray()

    def put(tag: bytes, count: int, payload: bytes = b"") -> None:
        if len(out) + 5 + len(payload) > limit:
            raise Oversized("the values are too large")
        out.extend(tag + count.to_bytes(4) + payload)

    def walk(value: "Any", depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Oversized(f"a value is nested more than {MAX_DEPTH} deep")
        if found := scalar(value):
            put(found[0], len(found[1]), found[1])
            return
        tag, items = parts(value)
        put(tag, len(items))
        for item in items:
            walk(item, depth + 1)

    walk(root, 0)
    return bytes(out)


def scalar(value: "Any") -> tuple[bytes, bytes] | None:
    kind = type(value)  # isinstance would believe a false __class__
    if value is None:
        return b"n", b""
    if kind is bool:
        return b"?", bytes([value])
    if issubclass(kind, int):
        return b"i", int.to_bytes(value, int.bit_length(value) // 8 + 1, signed=True)
    if issubclass(kind, float):
        return b"f", float.__repr__(value).encode()
    if issubclass(kind, complex):
        return b"c", complex.__repr__(value).encode()
    if issubclass(kind, str):
        return b"s", str.encode(value, "utf-8", "surrogatepass")
    if issubclass(kind, bytes):
        return b"b", bytes.__bytes__(value)
    return None


def parts(value: "Any") -> tuple[bytes, list[object]]:
    kind = type(value)
    if issubclass(kind, dict):
        return b"D", [part for pair in dict.items(value) for part in pair]
    for tag, base in COLLECTIONS.items():
        if issubclass(kind, base):
            return tag, list(base.__iter__(value))
    try:
        truth = bool(value)
    except Exception:
        truth = False  # an assert of it would have failed
    return b"O", [kind.__name__, truth]


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:300].removesuffix(": ")
    except Exception:
        return type(error).__name__


def run(program: str, setup: str, expressions: list[str], limit: int) -> bytes:
    """The report. Each value is encoded at once, as a later expression may change it."""
    # Not __main__: a demonstration under `if __name__ == "__main__"` is no part of an answer.
    module = sys.modules["candidate"] = type(sys)("candidate")
    try:
        exec(program, vars(module))
        exec(setup, vars(module))
        values = []
        room = limit
        for expression in expressions:
            values.append(encode(eval(expression, vars(module)), room))
            room -= len(values[-1])
        return encode("ok") + b"".join(values)
    except Oversized as error:
        status, detail = "output", str(error)
    except MemoryError:
        vars(module).clear()  # makes room for the report
        status, detail = "memory", "ran out of memory"
    except SystemExit as error:
        status, detail = "exited", describe(error)
    except BaseException as error:
        status, detail = "error", describe(error)
    return encode(status) + encode(detail)


def main() -> None:
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # site would have added these
    posix.write(REPORT, READY)
    report = run(*marshal.loads(sys.stdin.buffer.read()))
    with open(REPORT, "wb") as file:
        file.write(report)
    posix._exit(0)  # waits for no thread and no exit handler


if __name__ == "__main__":
    main()
