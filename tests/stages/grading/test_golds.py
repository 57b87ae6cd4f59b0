"""The published banks against themselves, and properties that hold for any text."""

import sys
from fractions import Fraction
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import Refused
from stages.banks import Choice, Value, load_bank
from stages.banks.files import read_rows
from stages.grading import grade, symbolic
from stages.grading.answers import grade_answer
from stages.grading.extraction import program_in


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("gsm8k_test.jsonl", "answer"),
        ("gsm8k_train.jsonl", "answer"),
        ("math500_test.json", "solution"),
    ],
)
def test_golds_are_right_against_themselves_and_wrong_against_others(shared, name, field):
    path = shared / "data" / name
    golds = [problem.assessor for problem in load_bank(path)]
    solutions = [row[field] for _, row in read_rows(path)]
    assert all(result.correct for result in grade(list(zip(golds, solutions, strict=True))))
    others = [
        (other, solution)
        for gold, other, solution in zip(golds, golds[1:] + golds[:1], solutions, strict=True)
        if gold.answer.removeprefix("x=") != other.answer.removeprefix("x=")
    ]
    assert {result.reason for result in grade(others, workers=2)} == {"different"}


@pytest.mark.parametrize(
    "name",
    [
        "gsm8k_test.jsonl",
        "math500_test.json",
        "mmlu_stem_test.jsonl",
        "aqua_test.json",
        "bbh_logical_deduction_three_objects.json",
    ],
)
def test_training_targets_grade_correct(shared, name):
    problems = load_bank(shared / "data" / name)
    assert all(result.correct for result in grade([(p.assessor, p.solution) for p in problems]))


def test_a_comparison_that_runs_out_of_time_is_recorded_and_ends_nothing(monkeypatch):
    monkeypatch.setattr(symbolic, "CPU_SECONDS", 1.5)
    answers = [r"\sqrt{49}", "9^{9^{9^9}}", r"\sqrt{49}", r"\sqrt{48}"]
    grades = grade([(Value("7"), f"\\boxed{{{answer}}}") for answer in answers], workers=2)
    assert [result.reason for result in grades] == ["correct", "timeout", "correct", "different"]


def test_math_verify_is_needed_only_for_formulas(monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    grades = grade([(Value("1/2"), "#### 0.5"), (Value("(1,2)"), "#### (2,1)")])
    assert [result.correct for result in grades] == [True, False]
    with pytest.raises(Refused, match="pip install"):
        grade([(Value("2"), r"\boxed{\sqrt{4}}")])


@given(st.fractions(), st.fractions(), st.sampled_from([r"\boxed{%s}", "#### %s", "A: %s"]))
def test_fractions_compare_exactly(gold: Fraction, other: Fraction, form):
    assessor = Value(rf"\frac{{{gold.numerator}}}{{{gold.denominator}}}")
    grades = grade([(assessor, form % gold), (assessor, form % other)])
    assert [result.correct for result in grades] == [True, gold == other]


PIECES = [
    *[r"\boxed{", r"\frac", r"\text{", r"\\", r"\(", r"\pm", r"\cup", r"\approx", r"\overline{"],
    *[r"\begin{pmatrix}", r"\end{pmatrix}"],
    *"{}()[]$*,.=_^/%#:&-10ACx\n\0\ud800²½",
    *["The answer is ", "#### ", "A: ", " or ", " is correct", "```", "def f():", " ", "So "],
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), min_size=20))
def test_any_text_gets_a_grade_and_a_later_box_decides(texts):
    def never(gold, answer):
        return False

    for gold, text in pairwise(texts):
        for assessor in (Value(gold), Choice("A", (gold, "x", "1"))):
            result = grade_answer(assessor, text, never)
            assert result.correct == (result.reason == "correct")
        assert program_in(text, ["g"]) is None
        if r"\boxed" not in text:
            assert grade_answer(Value("7"), text + r" Thus \boxed{7}", never).correct


@pytest.mark.parametrize("piece", ["\\boxed{", "\\boxed{1}, ", "answer is ", "$", "1", " ", "```"])
def test_a_long_hostile_text_is_no_answer(piece):
    """With a quadratic pattern this would not end."""
    text = f"x{piece * (300_000 // len(piece))}x"
    grades = grade([(Value("7"), text), (Choice("B", ("1", "2")), text)])
    assert not any(result.correct for result in grades)
    assert program_in(text, ["f"]) is None
