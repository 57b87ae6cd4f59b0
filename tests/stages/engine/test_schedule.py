import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import Invalid
from stages.engine.schedule import PAGE, Capacity, Request, Scheduler, pages_for

STOP = -1


def play(scheduler, stops_at=None):
    """Run against a cache of plain tuples, checking that each request sees only its own past."""
    cache, table, steps = {}, {}, []
    while step := scheduler.plan():
        steps.append(step)
        assert len(step.tokens) <= scheduler.capacity.rows
        for token, position, slot, page in zip(
            step.tokens, step.positions, step.slots, step.pages, strict=True
        ):
            assert 0 <= page < scheduler.pages and 0 <= slot < scheduler.slots
            table[slot, position // PAGE] = page
            cache[page, position % PAGE] = token
        tokens = []
        for row, request in zip(step.picks, step.requests, strict=True):
            past = range(step.positions[row] + 1)
            seen = [cache[table[step.slots[row], p // PAGE], p % PAGE] for p in past]
            assert seen == [*request.prompt, *request.output]
            stops = stops_at and stops_at[request] == len(request.output)
            tokens.append(STOP if stops else hash((request.prompt[0], len(seen))) % 1000)
        scheduler.record(step, tokens)
    return steps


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
)
def test_every_request_ends_with_its_own_cache_and_neighbour_free_spans(
    work, slots, span, extra_rows, extra_pages
):
    todo = requests(*((length, limit) for length, limit, _ in work))
    stops_at = {request: stop for request, (_, _, stop) in zip(todo, work, strict=True)}
    pages = max((pages_for(request.longest) for request in todo), default=0) + extra_pages
    scheduler = Scheduler(todo, {STOP}, Capacity(slots + span + extra_rows, slots, span), pages)
    steps = play(scheduler, stops_at)

    for request in todo:
        assert len(request.output) == min(request.limit, stops_at[request] + 1)
    spans = [
        (step.positions[start], count)
        for step in steps
        for start, count in zip(step.starts, step.counts, strict=True)
    ]
    expected = []
    for request in todo:
        length = len(request.prompt)
        expected += [(at, min(span, length - at)) for at in range(0, length, span)]
        expected += [(length + n, 1) for n in range(len(request.output) - 1)]
    assert sorted(spans) == sorted(expected)
    assert sorted(scheduler.free_pages) == list(range(scheduler.pages))
    assert not scheduler.booked.any()


def test_a_freed_slot_is_filled_at_the_next_step():
    todo = requests((4, 30), (4, 10), (4, 10), (4, 10))
    assert len(play(Scheduler(todo, (), Capacity(64, 2, 16), 100))) == 30


def test_short_requests_borrow_the_pages_that_a_long_one_needs_only_later():
    todo = requests((1, 4 * PAGE), (PAGE, 20), (1, 20))
    first, *_ = play(Scheduler(todo, (), Capacity(256, 8, 16), 4))
    assert first.requests == todo


def test_the_cache_is_no_larger_than_the_running_requests_can_fill():
    todo = requests((PAGE, 1), (PAGE, 2), (1, 1))
    assert Scheduler(todo, (), Capacity(64, 2, 16), 10**6).pages == 3


def test_a_request_larger_than_the_cache_is_refused():
    Scheduler(requests((PAGE, PAGE + 1)), (), Capacity(64, 2, 16), 2)
    with pytest.raises(Invalid, match=r"prompt 1 needs a cache of 129 tokens.* holds 128"):
        Scheduler(requests((1, 1), (PAGE, PAGE + 2)), (), Capacity(64, 2, 16), 2)
