from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stages.digit_motor.evaluator import OPPORTUNITY
from stages.digit_motor.grammar import ALPHABET, SITE, START, columns_left, route, transitions

operands = st.integers(0, 10**9 - 1)


def sites(text):
    """After how many characters the router is at the site."""
    return [n for n, place in enumerate(accumulate(text, route, initial=START)) if place == SITE]


@pytest.mark.parametrize(
    ("problem", "lines"),
    [
        ("472+385", "=|437825+0 =7|4378+0 =57|43+1 =857|+0"),
        ("999+001", "=|909091+0 =0|9090+1 =00|90+1 =000|+1"),
        ("100-001", "=|100001-0 =9|1000-1 =99|10-1 =099|-0"),
    ],
)
def test_worked_examples(problem, lines):
    steps = transitions(problem)
    assert [steps[0].line, *(step.following for step in steps)] == lines.split()


@given(operands, operands)
def test_the_last_line_holds_the_sum_or_the_difference(a, b):
    b, a = sorted((a, b))
    total = f"{a + b:010}"
    assert transitions(f"{a:09}+{b:09}")[-1].following == f"={total[1:]}|+{total[0]}"
    steps = transitions(f"{a:09}-{b:09}")
    assert steps[-1].following == f"={a - b:09}|-0"
    assert "".join(step.digit for step in reversed(steps)) == f"{a - b:09}"
    assert [columns_left(step.line) for step in steps] == list(range(9, 0, -1))


@given(operands, st.sampled_from("+-"), operands)
def test_a_transition_has_one_site_and_its_digit_follows(a, sign, b):
    for step in transitions(f"{a:09}{sign}{b:09}"):
        text = step.prompt + step.reply
        assert sites(text) == [len(step.lead)]
        assert text.startswith(step.lead + step.digit)
        assert len(step.reply) == len(step.line)


@given(st.lists(st.tuples(st.integers(0, 20), st.text(ALPHABET + " x\n٣", max_size=2)), max_size=3))
def test_the_router_and_the_independent_count_agree_on_damaged_text(edits):
    text = list("=7|4378+0>=57|43+1;=57|43+1>=8")
    for at, replacement in edits:
        text[at] = replacement
    text = "".join(text)
    assert len(sites(text)) == bool(OPPORTUNITY.match(text))


@pytest.mark.parametrize("text", ["", "=857|+0", "=7|437+0", "=7|43+2", "=7|43+0\n", "=٣|43+0"])
def test_no_work_is_left_in(text):
    assert columns_left(text) == 0
