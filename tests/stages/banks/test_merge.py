import pytest

from schemas.errors import Invalid
from stages.banks import load_bank, merge_banks

SUM = {"problem": "Two and two?", "answer": "4"}
CODE = {"problem": "Double it.", "solution": "def f(n):\n  return 2*n", "tests": ["assert f(2)==4"]}
OWN = {"identity_sha256": "a" * 64}


def test_one_problem_keeps_one_identity_whatever_its_bank(bank):
    first = bank(SUM, SUM | {"problem": "Three and one?"})
    respaced = bank(SUM | {"problem": " Two  and\r\ntwo?", "answer": 4}, domain="logic")
    assert merge_banks([first, respaced, first]) == first


def test_a_given_identity_wins_and_a_canary_sticks(bank):
    (problem,) = merge_banks([bank(SUM | {"canary": "x"}), bank(SUM | OWN)])
    assert (problem.identity, problem.trainable) == ("a" * 64, False)


def test_one_answer_in_two_spellings_is_no_conflict(bank):
    assert len(merge_banks([bank(SUM | {"answer": "1,000"}, SUM | {"answer": 1000})])) == 1


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (SUM, SUM | {"answer": "5"}, "different answer"),
        (SUM | OWN, SUM | {"answer": "5"}, "different answer"),
        (SUM | OWN, {"problem": "Other?", "answer": "5"} | OWN, "different answer"),
        (SUM | OWN, {"problem": "Other?", "answer": "4"} | OWN, "different problem"),
        (CODE, CODE | {"tests": ["assert f(2) == 5"]}, "different answer"),
    ],
)
def test_rows_that_disagree_are_both_named(bank, first, second, cause):
    with pytest.raises(Invalid, match=f"^two, line 2: .*one, line 1.*{cause}"):
        merge_banks([bank(first, name="one"), bank(b"\n", second, name="two")])


def test_task_numbers_join_nothing_within_a_bank(bank):
    rows = [CODE | {"task_id": 1, "problem": f"Task {number}."} for number in range(3)]
    assert len(merge_banks([bank(*rows)])) == 3


def test_sanitized_mbpp_adds_no_problem_to_mbpp(shared):
    full, sanitized = (
        load_bank(shared / "data" / n) for n in ("mbpp.jsonl", "sanitized-mbpp.json")
    )
    assert len(merge_banks([full])) == 972
    assert set(merge_banks([full, sanitized])) <= set(full)
