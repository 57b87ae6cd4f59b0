"""What a stage function is given."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from schemas.canonical import decode
from schemas.errors import Invalid
from schemas.exhibits import Exhibit
from schemas.jobs import Evidence, Findings

T = TypeVar("T")

PROGRESS = "[progress]"


class Job:
    """One shard of one stage. Tests can make their own: `Job(tmp_path)`."""

    def __init__(
        self,
        out: Path,
        *,
        shard: int = 0,
        shards: int = 1,
        cpus: int = 1,
        scratch: Path = Path(),
        code: Path = Path(),
        probe: str | None = None,
    ) -> None:
        self.out = out  # becomes the output tree
        self.shard, self.shards, self.cpus = shard, shards, cpus
        self.scratch = scratch  # the working folder, removed afterwards
        self.code = code  # the snapshot, with the files listed in `code=`
        self.probe = probe  # the plan's escape-probe digest, if the stage has `sandbox=True`
        self._counters: dict[str, int | float] = {}
        self._exhibits: list[Exhibit] = []
        self._reported = -math.inf

    def share(self, items: Sequence[T], *, align: int = 1) -> Sequence[T]:
        """This shard's contiguous part, starting at a multiple of `align`."""
        return items[slice(*share_bounds(len(items), self.shard, self.shards, align))]

    def count(self, name: str, amount: int | float = 1) -> None:
        """Add to a counter in the receipt."""
        value = float(amount) if amount % 1 else int(amount)
        if not math.isfinite(value):
            raise Invalid(f"counter {name}: {amount} is not finite")
        self._counters[str(name)] = self._counters.get(str(name), 0) + value

    def show(self, exhibit: Exhibit) -> None:
        """Offer a table or a chart to the report."""
        try:  # a value that is not finite encodes as null, and so fails here
            self._exhibits.append(
                msgspec.json.decode(msgspec.json.encode(exhibit), type=type(exhibit))
            )
        except (TypeError, msgspec.ValidationError) as error:
            raise Invalid(f"{exhibit.title}: give text and finite numbers only: {error}") from None

    def progress(self, done: int, total: int) -> None:
        """Tell the person waiting how far this job is. Cheap to call in a loop."""
        if done == total or time.monotonic() - self._reported >= 2:
            self._reported = time.monotonic()
            print(f"{PROGRESS} {done}/{total}", flush=True)

    @property
    def findings(self) -> Findings:
        return Findings(dict(self._counters), tuple(self._exhibits))


def share_bounds(length: int, shard: int, shards: int, align: int = 1) -> tuple[int, int]:
    """Where a shard's part starts and stops. Parts differ by at most one block of `align`."""
    blocks = -(-length // align)
    start, stop = (min(length, blocks * k // shards * align) for k in (shard, shard + 1))
    return start, stop


def read_evidence(path: Path) -> Evidence:
    """Read the input that `x.receipts(...)` made."""
    return decode(path.read_bytes(), Evidence, "the receipts input")
