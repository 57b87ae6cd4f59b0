"""Progress on stderr: one redrawn line on a terminal, an occasional line in a log."""

import sys
import threading
import time
from typing import Self

from schemas.text import human_bytes, printable


class Progress:
    """Counts work from any thread. Quick work prints nothing. The unit "B" is scaled."""

    def __init__(self, label: str, total: int | None = None, unit: str = "") -> None:
        self.label, self.total, self.unit = label, total, unit
        self.done = 0
        self._terminal = sys.stderr.isatty()
        self._interval = 0.25 if self._terminal else 30.0
        self._started = self._shown = time.monotonic()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def advance(self, count: int = 1) -> None:
        with self._lock:
            self.done += count
            now = time.monotonic()
            if now - self._shown >= self._interval:
                self._shown = now
                line = self._line(now - self._started)
                sys.stderr.write(f"\r{line}\x1b[K" if self._terminal else f"{line}\n")
                sys.stderr.flush()

    def clear(self) -> None:
        """Free the line, before other output."""
        if self._terminal and self._shown > self._started:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()

    def _line(self, seconds: float) -> str:
        amounts = [self.done, self.total] if self.total else [self.done]
        if self.unit == "B":
            count = " of ".join(map(human_bytes, amounts))
            count += f", {human_bytes(self.done / seconds)}/s"
        else:
            count = f"{' of '.join(f'{amount:,}' for amount in amounts)} {self.unit}".rstrip()
        return f"{printable(self.label)}: {count}, {seconds:.0f} s"
