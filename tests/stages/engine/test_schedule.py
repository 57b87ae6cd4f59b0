from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import Invalid
from stages.engine.decode import steps
from stages.engine.executor import Launch
from stages.engine.schedule import PAGE, Capacity, Request, Scheduler, pages_for

STOP = 10**6


class Checker:
    """An executor with a cache of plain numbers, where a request must find its own past."""

    def __init__(self, ahead, stops_at):
        self.ahead, self.stops_at = ahead, stops_at
        self.cache, self.table, self.outputs = {}, {}, defaultdict(list)
        self.picked, self.steps = [], []

    def allocate(self, scheduler):
        self.scheduler = scheduler

    def launch(self, step):
        self.steps.append(step)
        assert len(step.tokens) <= self.scheduler.capacity.rows
        rows = zip(step.tokens, step.positions, step.slots, step.pages, strict=True)
        for token, position, slot, page in rows:
            assert 0 <= page < self.scheduler.pages and 0 <= slot < self.scheduler.slots
            self.table[slot, position // PAGE] = page
            self.cache[page, position % PAGE] = token if token >= 0 else self.picked[~token]
        for row, request in zip(step.picks, step.requests, strict=True):
            past, output = range(step.positions[row] + 1), self.outputs[request]
            seen = [self.cache[self.table[step.slots[row], p // PAGE], p % PAGE] for p in past]
            assert seen == [*request.prompt, *output]
            stops = self.stops_at.get(request) == len(output)
            output.append(STOP if stops else request.prompt[0] + len(seen))
        self.picked = [self.outputs[request][-1] for request in step.requests]
        return Launch(step, None, self.picked.copy)


def play(scheduler, ahead=0, stops_at=None):
    checker = Checker(ahead, stops_at or {})
    for _ in steps(checker, scheduler):
        pass
    return checker


def requests(*shapes):
    return [
        Request(range(n * 1000, n * 1000 + length), limit)
        for n, (length, limit) in enumerate(shapes)
    ]


@given(
    work=st.lists(
        st.tuples(st.integers(1, 300), st.integers(1, 140), st.integers(0, 200)), max_size=12
    ),
    slots=st.integers(1, 8),
    span=st.sampled_from([5, 16, 64]),
    extra_rows=st.integers(0, 100),
    extra_pages=st.integers(0, 20),
    ahead=st.integers(0, 1),
)
def test_every_request_ends_with_its_own_cache_and_neighbour_free_spans(
    work, slots, span, extra_rows, extra_pages, ahead
):
    todo = requests(*((length, limit) for length, limit, _ in work))
    stops_at = {request: stop for request, (_, _, stop) in zip(todo, work, strict=True)}
    pages = max((pages_for(request.longest) for request in todo), default=0) + extra_pages
    scheduler = Scheduler(todo, {STOP}, Capacity(slots + span + extra_rows, slots, span), pages)
    checker = play(scheduler, ahead, stops_at)

    for request in todo:
        length = min(request.limit, stops_at[request] + 1)
        assert request.output == checker.outputs[request][:length]
        assert len(checker.outputs[request]) == min(request.limit, length + ahead)
    spans = [
        (step.positions[start], count)
        for step in checker.steps
        for start, count in zip(step.starts, step.counts, strict=True)
    ]
    expected = []
    for request in todo:
        length = len(request.prompt)
        expected += [(at, min(span, length - at)) for at in range(0, length, span)]
        expected += [(length + n, 1) for n in range(len(checker.outputs[request]) - 1)]
    assert sorted(spans) == sorted(expected)
    assert sorted(scheduler.free_pages) == list(range(scheduler.pages))
    assert not scheduler.booked.any()


def test_a_freed_slot_is_filled_at_the_next_step():
    todo = requests((4, 30), (4, 10), (4, 10), (4, 10))
    assert len(play(Scheduler(todo, (), Capacity(64, 2, 16), 100)).steps) == 30


def test_short_requests_borrow_the_pages_that_a_long_one_needs_only_later():
    todo = requests((1, 4 * PAGE), (PAGE, 20), (1, 20))
    first, *_ = play(Scheduler(todo, (), Capacity(256, 8, 16), 4)).steps
    assert first.requests == todo


def test_the_cache_is_no_larger_than_the_running_requests_can_fill():
    todo = requests((PAGE, 1), (PAGE, 2), (1, 1))
    assert Scheduler(todo, (), Capacity(64, 2, 16), 10**6).pages == 3


def test_a_request_larger_than_the_cache_is_refused():
    Scheduler(requests((PAGE, PAGE + 1)), (), Capacity(64, 2, 16), 2)
    with pytest.raises(Invalid, match=r"prompt 1 needs a cache of 129 tokens.* holds 128"):
        Scheduler(requests((1, 1), (PAGE, PAGE + 2)), (), Capacity(64, 2, 16), 2)
