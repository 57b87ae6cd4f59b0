"""The pack format: zstd blocks of small objects, then an index that finds one in a single read."""

import hashlib
import struct
from bisect import bisect_left
from collections.abc import Container, Iterator
from contextlib import closing
from itertools import chain
from zlib import crc32

import zstandard

from cas.media import Draft, Medium
from cas.streams import pump
from cas.threads import Worker
from schemas.errors import Damaged

LARGE = 1 << 20  # an object of this size or more lies raw
MAX_BLOCK = 2 << 20
_BLOCK = 128 << 10
_ROWS_PER_BUCKET = 16
_MAGIC = b"CASPACK1"

_ROW = struct.Struct(">32sQIII")  # digest; block's offset and length; start and size within it
_BUCKET = struct.Struct(">III")  # first row, number of rows, CRC-32 of those rows
_FOOTER = struct.Struct(">8sI8s")  # salt, number of rows, magic

Row = tuple[bytes, int, int, int, int]


def _bucket_count(rows: int) -> int:
    return rows // _ROWS_PER_BUCKET + 1


def _bucket_of(key: bytes, buckets: int) -> int:
    return int.from_bytes(key[:4]) * buckets >> 32


class Pack:
    """Reads one pack. It holds no file open, so any read may raise FileNotFoundError.

    Damaged messages here state the fault alone; callers add the object and the next step.
    """

    def __init__(self, medium: Medium, name: str, size: int) -> None:
        self.medium, self.name, self.size = medium, name, size
        self._layout: tuple[int, int, bytes] | None = None
        self._rows: bytes | None = None
        self._lookups = 0

    def find(self, key: bytes) -> Row | None:
        """A miss is certain: damage to the part of the index that would list `key` is raised."""
        start, count, table = self._layout or self._read_layout()
        bucket = _bucket_of(key, len(table) // _BUCKET.size)
        first, length, checksum = _BUCKET.unpack_from(table, bucket * _BUCKET.size)
        if first + length > count:
            raise self._damaged("has a damaged index")
        self._lookups += 1
        # One more read costs as much as 500 rows more in a long one.
        if self._rows is not None or self._lookups * 500 > count:
            rows = self._all_rows()[first * _ROW.size : (first + length) * _ROW.size]
        else:
            rows = self.medium.read(self.name, start + first * _ROW.size, length * _ROW.size)
        # Zeros pass for an empty bucket, whose CRC is 0.
        if crc32(rows) != checksum or not (length or self.index_is_whole()):
            raise self._damaged("has a damaged index")
        at = rows.find(key)
        while at > 0 and at % _ROW.size:
            at = rows.find(key, at + 1)
        return None if at < 0 else _ROW.unpack_from(rows, at)

    def index_is_whole(self) -> bool:
        try:
            return sum(map(len, self._sound_buckets())) == len(self._all_rows())
        except Damaged:
            return False

    def has_footer(self) -> bool:
        try:
            self._read_layout()
        except Damaged:
            return False
        return True

    def rows(self) -> Iterator[Row]:
        """The rows that a lookup finds: those of a damaged bucket may be any bytes."""
        return chain.from_iterable(map(_ROW.iter_unpack, self._sound_buckets()))

    def starting_with(self, prefix: str) -> list[str]:
        rows = self._all_rows()
        places = range(0, len(rows), _ROW.size)

        def digest(place: int) -> str:
            return rows[place : place + 32].hex()

        first, end = (bisect_left(places, text, key=digest) for text in (prefix, prefix + "g"))
        return [name for name in map(digest, places[first:end]) if name.startswith(prefix)]

    def block(self, offset: int, length: int) -> bytes:
        """Never allocates more than MAX_BLOCK, whatever the pack claims."""
        if length > MAX_BLOCK or offset + length > self.size:
            raise self._damaged("has a damaged index")
        frame = self.medium.read(self.name, offset, length)
        try:
            if not 0 <= zstandard.frame_content_size(frame) <= MAX_BLOCK:
                raise self._damaged("has a block that states no size, or too large a one")
            return zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
        except zstandard.ZstdError:
            raise self._damaged("has a block that does not inflate to its stated size") from None

    def objects(
        self, only: Container[bytes] | None = None, *, salvage: bool = False
    ) -> Iterator[tuple[bytes, bytes | None]]:
        """Every key in stored order, with its unchecked bytes, or None if its block is broken.

        With `salvage`, the rows of damaged buckets are tried too.
        """
        rows = _ROW.iter_unpack(self._all_rows()) if salvage else self.rows()
        blocks: dict[tuple[int, int], list[tuple[int, int, bytes]]] = {}
        for key, offset, length, start, size in rows:
            if only is None or key in only:
                blocks.setdefault((offset, length), []).append((start, size, key))
        for place, members in sorted(blocks.items()):
            try:
                block = self.block(*place)
            except Damaged:
                block = None
            for start, size, key in sorted(members):
                yield key, None if block is None else block[start : start + size]

    def check(self) -> None:
        """Hash the file against its name, and see that lookups will find every row."""
        digest = hashlib.sha256()
        with closing(self.medium.open(self.name)) as source:
            pump(source, [], digest.update)
        if self.name != pack_name(digest.hexdigest()):
            raise self._damaged(f"hashes to {digest.hexdigest()[:12]}")
        rows = self._all_rows()
        if self._read_layout()[2] != _bucket_table(rows):
            raise self._damaged("has a damaged index")

    def _read_layout(self) -> tuple[int, int, bytes]:
        """Where the rows start, their number, and the bucket table."""
        end = self.size - _FOOTER.size
        footer = self.medium.read(self.name, end, _FOOTER.size) if end >= 0 else b""
        if len(footer) == _FOOTER.size and footer.endswith(_MAGIC):
            count = _FOOTER.unpack(footer)[1]
            length = _bucket_count(count) * _BUCKET.size
            start = end - length - count * _ROW.size
            table = self.medium.read(self.name, end - length, length) if start >= 0 else b""
            if len(table) == length and sum(_BUCKET.unpack(table[-_BUCKET.size :])[:2]) == count:
                self._layout = start, count, table
                return self._layout
        raise self._damaged("has no readable index")

    def _sound_buckets(self) -> list[memoryview]:
        table = (self._layout or self._read_layout())[2]
        rows, sound, end = memoryview(self._all_rows()), [], 0
        for first, length, checksum in _BUCKET.iter_unpack(table):
            bucket = rows[first * _ROW.size : (first + length) * _ROW.size]
            if first >= end and crc32(bucket) == checksum:
                sound.append(bucket)
                end = first + length
        return sound

    def _all_rows(self) -> bytes:
        if self._rows is None:
            start, count, _ = self._layout or self._read_layout()
            rows = self.medium.read(self.name, start, count * _ROW.size)
            if len(rows) != count * _ROW.size:
                raise self._damaged("is cut short")
            self._rows = rows
        return self._rows

    def _damaged(self, fault: str) -> Damaged:
        return Damaged(f"pack {self.name.removeprefix('packs/')[:12]} {fault}")


class PackWriter:
    """Fills a draft with objects. Past the first block, another thread compresses and writes."""

    def __init__(self, draft: Draft, salt: bytes = bytes(8)) -> None:
        self.draft = draft
        self.size = 0  # of the objects so far, uncompressed
        self._salt = salt
        self._hash = hashlib.sha256()
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._worker: Worker[bytes] | None = None
        self._block: list[bytes] = []
        self._block_size = self._blocks_sent = 0
        self._members: dict[bytes, tuple[int, int, int]] = {}  # key: block number, start, size
        self._places: list[tuple[int, int]] = []  # of each block: offset, length

    def __len__(self) -> int:
        return len(self._members)

    def add(self, key: bytes, data: bytes) -> None:
        if key in self._members:
            return
        if self._block_size + len(data) > _BLOCK and self._block_size:
            self._worker = self._worker or Worker(self._write_block, depth=16)
            self._worker.send(b"".join(self._block))
            self._block, self._block_size = [], 0
            self._blocks_sent += 1
        self._members[key] = self._blocks_sent, self._block_size, len(data)
        self._block.append(data)
        self._block_size += len(data)
        self.size += len(data)

    def finish(self) -> str:
        """Write the index, and return the pack's name."""
        if self._worker:
            self._worker.finish()
        self._write_block(b"".join(self._block))
        rows = b"".join(
            sorted(
                _ROW.pack(key, *self._places[block], start, size)
                for key, (block, start, size) in self._members.items()
            )
        )
        self._write(rows)
        self._write(_bucket_table(rows) + _FOOTER.pack(self._salt, len(self._members), _MAGIC))
        return pack_name(self._hash.hexdigest())

    def discard(self) -> None:
        if self._worker:
            self._worker.stop()
        self.draft.discard()

    def _write_block(self, block: bytes) -> None:
        frame = self._compressor.compress(block)
        self._places.append((self.draft.size, len(frame)))
        self._write(frame)

    def _write(self, data: bytes) -> None:
        self._hash.update(data)
        self.draft.write(data)


def pack_name(digest: str) -> str:
    return f"packs/{digest}.pack"


def _bucket_table(rows: bytes) -> bytes:
    starts = [prefix for (prefix,) in struct.iter_unpack(f">I{_ROW.size - 4}x", rows)]
    if starts != sorted(starts):
        return b""
    buckets = _bucket_count(len(starts))
    table = []
    first = 0
    for bucket in range(1, buckets + 1):
        end = bisect_left(starts, -(-(bucket << 32) // buckets), first)
        checksum = crc32(rows[first * _ROW.size : end * _ROW.size])
        table.append(_BUCKET.pack(first, end - first, checksum))
        first = end
    return b"".join(table)
