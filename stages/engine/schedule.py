"""Which tokens go through the model at each step, and which pages of the cache hold them.

Nothing here touches a tensor or a device.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.errors import Invalid

PAGE = 64  # tokens in one page of the cache


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Capacity(NamedTuple):
    """What one step can take. `rows` is at least `slots + span`, so a prompt always advances."""

    rows: int  # tokens in a step
    slots: int  # requests running at once
    span: int  # prompts are cut at multiples of this, wherever the steps happen to end


@dataclass(slots=True, eq=False)
class Request:
    """One prompt and what has been generated for it."""

    prompt: Sequence[int]
    limit: int
    places: Sequence[int] = ()  # each prompt token's position id, if hidden ones were left out
    output: list[int] = field(default_factory=list)
    cached: int = 0
    slot: int = -1
    pages: list[int] = field(default_factory=list)

    @property
    def longest(self) -> int:
        """The most tokens it can have in the cache: its last one is never fed back."""
        return len(self.prompt) + self.limit - 1

    def place(self, position: int) -> int:
        """The position id of the token at this position of its cache."""
        if not self.places:
            return position
        known = min(position, len(self.places) - 1)
        return self.places[known] + position - known


@dataclass(slots=True)
class Step:
    """One pass of the model. A row is one token; a span is consecutive rows of one request."""

    tokens: list[int] = field(default_factory=list)  # by row; ~n is the last step's pick n
    positions: list[int] = field(default_factory=list)  # by row: in its request's cache
    places: list[int] = field(default_factory=list)  # by row: the position id that the model gets
    slots: list[int] = field(default_factory=list)  # by row
    pages: list[int] = field(default_factory=list)  # by row: the page that holds its position
    starts: list[int] = field(default_factory=list)  # by span: its first row
    counts: list[int] = field(default_factory=list)  # by span: its number of rows
    picks: list[int] = field(default_factory=list)  # the rows that give a next token
    requests: list[Request] = field(default_factory=list)  # by pick


class Scheduler:
    """Continuous batching: every step extends each running request and fills up with prompts.

    Pages are taken as tokens arrive. A request starts only if the pages suffice at every future
    step even when no request stops early, so none is ever evicted or computed twice.

    A step may be planned before the last one is recorded, so that a GPU never waits for the host.
    A request that turns out to have stopped then wastes one row.
    """

    def __init__(
        self, requests: Sequence[Request], stop: Collection[int], capacity: Capacity, pages: int
    ) -> None:
        for number, request in enumerate(requests):
            if pages_for(request.longest) > pages:
                raise Invalid(
                    f"prompt {number} needs a cache of {request.longest:,} tokens, but the free "
                    f"memory holds {pages * PAGE:,}; shorten it or use a device with more memory"
                )
        self.stop = frozenset(stop)
        self.capacity = capacity
        # The longest go first, so that a shard does not end on a few stragglers.
        self.waiting = deque(sorted(requests, key=lambda r: (-r.limit, -len(r.prompt))))
        # For each, the time of its first step and the pages promised to it from then on.
        self.running: dict[Request, tuple[int, NDArray[np.int64]]] = {}
        self.reading: Request | None = None  # the one whose prompt is only partly in the cache
        self.last = Step()
        self.clock = 0

        needs = sorted((pages_for(request.longest) for request in requests), reverse=True)
        self.slots = min(capacity.slots, len(requests))
        self.pages = min(pages, sum(needs[: self.slots]))
        self.width = max(needs, default=0)  # the most pages of one request
        self.free_slots = list(reversed(range(self.slots)))
        self.free_pages = list(reversed(range(self.pages)))
        # Pages promised for this step, the next, and so on.
        self.booked = np.zeros(max(map(self._lifetime, requests), default=0), np.int64)

    def plan(self) -> Step | None:
        """The next step, or None if nothing can run until the last one is recorded, or ever."""
        step = Step()
        for pick, request in enumerate(self.last.requests):
            if request in self.running and request.cached < request.longest:
                self._feed(step, request, [~pick])
        rows, _, span = self.capacity
        while len(step.tokens) + span <= rows and (reading := self.reading or self._admit()):
            self._feed(step, reading, reading.prompt[reading.cached : reading.cached + span])
            self.reading = reading if reading.cached < len(reading.prompt) else None
        self.last = step
        self.clock += 1
        self.booked = np.append(self.booked[1:], 0)
        return step if step.tokens else None

    def record(self, step: Step, tokens: Sequence[int]) -> None:
        """Take the token of each pick."""
        for request, token in zip(step.requests, tokens, strict=True):
            if request in self.running:
                request.output.append(token)
                if self.ended(request):
                    self._release(request)

    @property
    def unfinished(self) -> int:
        return len(self.waiting) + len(self.running)

    def ended(self, request: Request) -> bool:
        return request.output[-1] in self.stop or len(request.output) == request.limit

    def _feed(self, step: Step, request: Request, tokens: Sequence[int]) -> None:
        step.starts.append(len(step.tokens))
        step.counts.append(len(tokens))
        for position, token in enumerate(tokens, request.cached):
            if position % PAGE == 0:
                request.pages.append(self.free_pages.pop())
            step.tokens.append(token)
            step.positions.append(position)
            step.places.append(request.place(position))
            step.slots.append(request.slot)
            step.pages.append(request.pages[-1])
        request.cached += len(tokens)
        if request.cached >= len(request.prompt):
            step.picks.append(len(step.tokens) - 1)
            step.requests.append(request)

    def _lifetime(self, request: Request) -> int:
        """The most steps for which it holds pages: its prompt gets the rows that others leave."""
        rows, slots, span = self.capacity
        return -(-len(request.prompt) // ((rows - slots) // span * span)) + request.limit + 1

    def _admit(self) -> Request | None:
        if not (self.waiting and self.free_slots):
            return None
        request = self.waiting[0]
        lengths = len(request.prompt) + np.arange(self._lifetime(request))
        booking = -(-lengths.clip(max=request.longest) // PAGE)
        booked = self.booked[: len(booking)]
        if (booked + booking).max() > self.pages:
            return None
        booked += booking
        request.slot = self.free_slots.pop()
        self.running[request] = self.clock, booking
        return self.waiting.popleft()

    def _release(self, request: Request) -> None:
        began, booking = self.running.pop(request)
        unused = booking[self.clock - began :]
        self.booked[: len(unused)] -= unused
        self.free_slots.append(request.slot)
        self.free_pages += request.pages
