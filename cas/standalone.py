"""Verifies a store in a folder, from docs/format.md alone: python standalone.py STORE

It needs Python 3.11 and the zstandard package, and imports nothing of cas-run, so that a
stranger can read it, copy it and trust it. It prints one line per finding, and exits with 1 if
anything is damaged or missing.
"""

import hashlib
import json
import re
import struct
import sys
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zstandard

HEX = re.compile("[0-9a-f]{64}")
RECORD_NAME = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*){0,15}", re.ASCII)
DRAFT = re.compile(r"tmp/[0-9a-f]{12}\.[0-9]+\.[0-9a-f]{16}")
TREE_START = b'{"cas":"tree","entries":['
BROKEN = (ValueError, LookupError, TypeError, RecursionError, struct.error, zstandard.ZstdError)


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checked_json(path: Path) -> Any:
    line, checksum, rest = path.read_bytes().split(b"\n")
    require(hashlib.sha256(line).hexdigest().encode() == checksum and not rest, "bad checksum")
    return json.loads(line)


def packed_objects(path: Path) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as file:

        def read(start: int, length: int) -> bytes:
            require(start >= 0, "index out of bounds")
            file.seek(start)
            return file.read(length)

        end = path.stat().st_size - 20
        _, count, magic = struct.unpack(">8sI8s", read(end, 20))
        require(magic == b"CASPACK1", "no footer")
        buckets = count // 16 + 1
        rows = read(end - 12 * buckets - 52 * count, 52 * count)
        index = list(struct.iter_unpack(">32sQIII", rows))
        homes = [int.from_bytes(row[0][:4]) * buckets >> 32 for row in index]
        require(index == sorted(index), "the index is out of order")
        table = struct.iter_unpack(">III", read(end - 12 * buckets, 12 * buckets))
        for bucket, listed in enumerate(table):
            first, last = bisect_left(homes, bucket), bisect_left(homes, bucket + 1)
            crc = zlib.crc32(rows[52 * first : 52 * last])
            require(listed == (first, last - first, crc), "bad bucket")
        inflated, block = None, b""
        for digest, offset, length, start, size in sorted(index, key=lambda row: row[1:]):
            if inflated != (offset, length):
                require(length <= 2 << 20, "block too long")
                frame = read(offset, length)
                require(0 <= zstandard.frame_content_size(frame) <= 2 << 20, "block too large")
                inflated, block = (offset, length), zstandard.decompress(frame)
            yield digest.hex(), block[start : start + size]


def files_of_tree(data: bytes) -> list[str]:
    """The SHA-256 of each file that `data` lists; none unless it is a valid, canonical tree."""
    if not data.startswith(TREE_START):
        return []
    try:
        entries = [
            {
                "blake3": e["blake3"],
                "executable": bool(e["executable"]),
                "path": e["path"],
                "sha256": e["sha256"],
                "size": abs(int(e["size"])),
            }
            for e in json.loads(data)["entries"]
        ]
        tree = {"cas": "tree", "entries": entries}
        require(json.dumps(tree, ensure_ascii=False, separators=(",", ":")).encode() == data, "")
        require(all(HEX.fullmatch(e[key]) for e in entries for key in ("sha256", "blake3")), "")
        paths = [entry["path"] for entry in entries]
        distinct = set(paths)
        require(paths == sorted(distinct), "")
        for path in paths:
            parts = str.split(path, "/")
            require(not {"", ".", ".."} & set(parts) and "\0" not in path, "")
            require(len(path.encode()) <= 4095, "")
            require(distinct.isdisjoint("/".join(parts[:n]) for n in range(len(parts))), "")
    except (*BROKEN, OverflowError):
        return []
    return [entry["sha256"] for entry in entries]


def verify(root: Path) -> Iterator[tuple[str, str]]:
    """Each finding's kind and item."""
    sound: set[str] = set()
    needed: set[str] = set()
    excuses: dict[str, str] = {}
    for path in sorted(path for path in root.rglob("*") if not path.is_dir()):
        name = path.relative_to(root).as_posix()
        folder, _, rest = name.partition("/")
        try:
            if name == "identity":
                require(checked_json(path)["format"] == 1, "unknown format")
            elif folder == "objects" and HEX.fullmatch(rest):
                require(file_digest(path) == rest, "wrong SHA-256")
                sound.add(rest)
                with path.open("rb") as file:
                    if file.read(len(TREE_START)) == TREE_START and path.stat().st_size <= 1 << 29:
                        needed.update(files_of_tree(path.read_bytes()))
            elif folder == "packs" and re.fullmatch(r"[0-9a-f]{64}\.pack", rest):
                require(f"{file_digest(path)}.pack" == rest, "wrong SHA-256")
                for digest, data in packed_objects(path):
                    require(hashlib.sha256(data).hexdigest() == digest, f"wrong bytes: {digest}")
                    sound.add(digest)
                    needed.update(files_of_tree(data))
            elif folder == "ledger" and RECORD_NAME.fullmatch(rest):
                record = checked_json(path)
                require(record["name"] == rest, "the record has another name")
                if rest.startswith("local/evicted/"):
                    needed.add(record["digest"])
                    excuses[record["digest"]] = "evicted"
                elif rest.startswith("local/withheld/"):
                    excuses.update(dict.fromkeys(record["holds"], "withheld"))
                elif not rest.startswith(("seals/", "openings/")):
                    needed.update([record["digest"], *record["holds"]])
            elif name != "lock" and folder != "live" and not DRAFT.fullmatch(name):
                yield "stray", ascii(name)
        except (*BROKEN, OSError) as error:
            yield "damaged", f"{name}: {error!a}"
    for digest in sorted(needed - sound):
        yield excuses.get(digest, "missing"), ascii(digest)[1:-1]


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1], "identity").is_file():
        print("usage: python standalone.py STORE, a folder with a file `identity`", file=sys.stderr)
        return 2
    failed = False
    for kind, item in verify(Path(sys.argv[1])):
        print(kind, item)
        failed |= kind in ("damaged", "missing")
    print("FAILED" if failed else "ok")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
