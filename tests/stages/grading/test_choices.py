"""Model-labelled completions that choose an option, or fail to."""

import pytest

from stages.banks import Choice
from stages.grading import grade

GASES = Choice("C", ("iron", "water", "neon", "salt"))
CHOSEN = [
    "The answer is (C).",
    "The answer is C",
    "The answer is c.",
    "the answer is (c) neon",
    "The answer is: C) neon",
    "The answer is C. Neon is inert, unlike (A).",
    "The answer is option C.",
    "The answer is [C].",
    "The correct answer is **C. neon**",
    "The correct option is C.",
    "The best answer is C because A is a metal.",
    "The answer is (C), not (A).",
    "The answer is C, and I am sure.",
    "**Answer:** C",
    "答案选 C。",
    "ANSWER: $C$",
    "Answer : C",
    "Correct answer - C",
    "A: C",
    "#### C",
    "The correct answer is:\n\n**C) neon**",
    "\\boxed{C}",
    "\\boxed{\\text{(C)}}",
    "\\boxed{\\textbf{(C) } \\text{neon}}",
    "\\boxed{\\text{neon}}",
    "The answer is neon.",
    "The answer is Neon, a noble gas.",
    "The answer is neon (C).",
    "The answer is neon (option C).",
    "Answer: The noble gas is (C).",
    "So (C) is the correct answer.",
    "Option A is a metal. Option C is correct.",
    "C",
    "(C)",
    "C. neon",
    "Answer: C\nOf the others, (A) is correct as a fact but off the point.",
    "The answer is (C), and (D) is a solid.",
    "**C. the gas neon** (it is inert)",
    "Its shell is full.\nAnswer C",
    "Its shell is full.\n\nTherefore, the noble gas is (C) neon.",
    "neon",
    "(C) neon\n\nIts outer shell is full.",
    "Its outer shell is full.\nC",
    "Its outer shell is full.\nOption C",
    "The answer is (A). No, the answer is (C).",
    "The answer is (C). The answer is a noble gas.",
    "The answer is (C).\nA: iron is a metal\nB: water is a compound",
    "C\n\nQuestion: Which is a metal?\nA. iron\nB. neon\nAnswer: A",
    "The closest option is <C>.",
    "C. neon\n\nIt is unlike **iron**.",
    "It is neon, which corresponds to option (C).",
    "The answer is (C). The other answers are (A), (B) and (D).",
    "\\boxed{C}, in the form \\boxed{X}",
    'The answer is (C). I end with "The answer is (X)."',
]
NOT_CHOSEN = [
    "",
    "The answer is (A).",
    "The answer is (E).",
    "The answer is (C) or (D).",
    "The answer is C or D.",
    "The answer is (C) neon or (D) salt.",
    "The answer is either (C) or (D).",
    "The answer is C, D.",
    "The answer is C/D.",
    "The answer is both C and A.",
    "\\boxed{A} or \\boxed{C}",
    "The answer is not (C).",
    "The answer is neon or salt.",
    "The answer is Carbon.",
    "The answer is (C). No, the answer is (",
    "The answer is (C). No, the answer is (D).",
    "The answer is (C). No, the answer is salt.",
    "(A) iron\n(B) water\n(C) neon",
    "(C) neon is a gas, so let us see whether",
    "Let us look at (C)",
    "Let us check if (C) is correct.",
    "C is not correct.",
    "(C) is wrong.",
    "It is no gas.\nThus, (C) is wrong.",
    "The answer is (C). No, the answer is none of these.",
    "(C) or (D)",
]


@pytest.mark.parametrize("completion", CHOSEN)
def test_a_chosen_option_is_found(completion):
    result = grade([(GASES, completion)])[0]
    assert (result.correct, result.answer) == (True, "C")


@pytest.mark.parametrize("completion", NOT_CHOSEN)
def test_an_option_that_is_not_chosen_does_not_count(completion):
    assert not grade([(GASES, completion)])[0].correct


@pytest.mark.parametrize(
    ("options", "completion", "letter"),
    [
        (("x", "y"), "The answer is a matter of taste.", None),
        (("x", "y"), "Answer: A gas would escape.", None),
        (("x", "y"), "The answer is A because it is light.", "A"),
        (("a gas", "A solid"), "The answer is A solid.", "B"),
        (("I only", "I and II", "II only"), "The answer is I and II.", "B"),
        (("B", "A", "AB"), "The answer is (A).", "A"),
        (("x", "y", "A and B"), "The answer is (C) A and B.", "C"),
        (("E. coli", "yeast", "x", "y", "z"), "The answer is E. coli.", "A"),
        (("$12", "$1,500", "$15"), "\\boxed{1500}", "B"),
        (("3 hours", "4 hours"), "The answer is 4.", "B"),
        (("Aa", "AA", "aa"), "The answer is aa.", "C"),
    ],
)
def test_letters_and_option_texts_are_told_apart(options, completion, letter):
    assert grade([(Choice("A", options), completion)])[0].answer == letter


def test_the_right_text_under_another_letter_is_right():
    assert grade([(Choice("A", ("687", "687", "1,493")), "The answer is (B).")])[0].correct
