"""The little threading that the store needs; concurrent.futures takes too long to import."""

import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# The cap bounds memory: each worker holds a few buffers.
WORKERS = min(len(os.sched_getaffinity(0)), 16)


class Worker(Generic[T]):
    """Does `work` on another thread, in order, at most `depth` items behind the sender."""

    def __init__(self, work: Callable[[T], object], depth: int) -> None:
        self._work = work
        self._items: SimpleQueue[T | None] = SimpleQueue()
        self._room: SimpleQueue[None] = SimpleQueue()
        for _ in range(depth):
            self._room.put(None)
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, item: T) -> None:
        self._room.get()
        if self._error:
            raise self._error
        self._items.put(item)

    def finish(self) -> None:
        """Wait for all that was sent, and raise what the work raised."""
        self.stop()
        if self._error:
            raise self._error

    def stop(self) -> None:
        self._items.put(None)
        self._thread.join()

    def _run(self) -> None:
        while (item := self._items.get()) is not None:
            try:
                if not self._error:
                    self._work(item)
            except BaseException as error:
                self._error = error
            self._room.put(None)


def in_parallel(work: Callable[[T], R], items: Sequence[T], workers: int = WORKERS) -> list[R]:
    """`work` on every item. After an error no further item starts, and that error is raised."""
    pending = enumerate(items)
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def drain() -> None:
        try:
            for index, item in pending:
                if errors:
                    return
                results[index] = work(item)
        except BaseException as error:
            errors.append(error)

    count = min(workers, len(items)) - 1
    helpers = [threading.Thread(target=drain, daemon=True) for _ in range(count)]
    for helper in helpers:
        helper.start()
    drain()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
