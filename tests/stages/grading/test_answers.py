"""Model-labelled completions, by kind. Each row is (gold, completion)."""

import pytest

from stages.banks import Choice, Value
from stages.grading import grade

VECTOR = r"\begin{pmatrix} -1/3 \\ 2 \end{pmatrix}"
MATRIX = r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}"

STATED = [
    # markers and their Markdown forms
    "9 * 2 = $<<9*2=18>>18\nA: 18",
    "She has 9 left. A: 18",
    "**A:** 18",
    "####18",
    "#### $18",
    "#### **18**",
    "#### 18 dollars",
    "So she makes 18. #### 18",
    "#### 18\nThe answer is: 18",
    "The answer is 18",
    "THE ANSWER IS 18!",
    "The answer is: **$18**.",
    "**The answer is 18.**",
    "The **answer** is *18*.",
    "The answer is `18`.",
    'The answer is "18".',
    "The answer to the question is 18.",
    "The answer would be 18.",
    "The final result is 18.",
    "Answer = 18",
    "**Answer:** 18",
    "**Answer**: \\$18",
    "__Answer:__ 18",
    "### Final Answer\n\n18",
    "**Final Answer**\n\\[\n18\n\\]",
    "#### Final Answer:\n$$18$$",
    "The final answer is:\n\n\\[ 18 \\]",
    "Final Answer: The final answer is $18$. I hope it is correct.",
    "The final answer is: $\\boxed{18}$",
    "<answer>18</answer>",
    "<answer>\n18\n</answer>",
    '{"answer": 18}',
    '{"working": "9 * 2", "answer": "18"}',
    "So 18 is the answer.",
    "The answer is 18<|im_end|>",
    "The answer is 18.\r\n",
    "\\boxed {18}",
    "$\\boxed 18$",
    "\\fbox{18}",
    "\\boxed{\\boxed{18}}",
    "\\boxed{\\text{Answer: } 18}",
    "18",
    "$18.",
    "<think>Perhaps the answer is 5.</think>\nThe answer is 18.",
    "<think>9 and 9.</think>\n\n18",
    "9 * 2 = 18\n\nTherefore, she makes **$18** a day.",
    # what surrounds the value
    "The answer is 18 dollars a day.",
    "The answer is eighteen.",
    "The answer is approximately 18.",
    "The answer is 18 (9 * 2).",
    "The answer is 18 (eighteen).",
    "The answer is $18 (that is, 9 eggs at $2).",
    "The answer is 18 because 9 * 2 = 18 and 20 is too many.",
    "The answer is 18, not 20.",
    "The answer is 18 eggs in 3 days.",
    "The answer is 9 * 2 = 18.",
    "The answer is 9 eggs * $2 = $18.",
    "The answer is x = 18.",
    "The answer is the sum of 9 and 9, which is 18.",
    "The answer is that she makes $18.",
    "The answer is 18 hours, or 1080 minutes.",
    "**Answer:** Janet makes $18 every day.",
    "**Answer:** She pays $18 for 16 glasses.",
    "Answer: In 3 days she makes **18** from 9 eggs.",
    "Answer: Mr. Lee has 18 left.",
    "\\boxed{\\$18.00}",
    "\\boxed{18 \\text{ dollars}}",
    "\\boxed{\\text{18 dollars}}",
    "\\boxed{\\textbf{18}}",
    "\\boxed{\\mathbf{18}}",
    "\\boxed{18\\,\\mathrm{cm}^2}",
    "\\boxed{18 \\text{ km/h}}",
    "\\boxed{18cm}",
    "\\boxed{18 m}",
    "\\boxed{18.}",
    # later text that states no other answer
    "\\boxed{18}\nThe answer is correct.",
    "\\boxed{18}\nThe answer is a multiple of 3.",
    "\\boxed{18}\nThe answer is not 20.",
    "\\boxed{18}\nIf the answer is 20, the sum is odd.",
    "\\boxed{18}\nI put the answer in \\boxed{}.",
    "\\boxed{18} is the answer, 2 more than 16.",
    "The answer is 18.\n#### Step 4: Check\nIt holds.",
    "The answer is 18.\n#### 2. Check\nIt holds.",
    "The answer is 18. The draft's answer is 20.",
    "The answer is 18. Perhaps the answer is 20? No.",
    # corrections
    "\\boxed{20}\nWait, the answer is 18.",
    "The answer is 20.\nOn reflection: \\boxed{18}",
    "Answer: Let us take 3 steps. First, 9 are left.\n#### 18",
]

NOT_STATED = [
    "",
    "She makes 9 * 2 = 18",
    "She makes 9 * 2 = $18 every day.",
    "#### 18. Multiply the eggs",
    "#### Step 18",
    "A: 18 apples\nB: 20 apples",
    "A: She has 18 eggs. She eats 3 and",
    "A: 18 eggs are laid each day and then she goes",
    "Answer:\n18. Multiply the eggs",
    "The answer is not 18.",
    "The answer is less than 18.",
    "The answer is at least 18.",
    "The answer is between 18 and 20.",
    "Suppose the answer is 18. Then",
    "The answer is 18 or 20.",
    "The answer is either 20 or 18.",
    "The answer is 18, or maybe 20.",
    "The answer is 18 (or 20).",
    "The answer is 18 or more.",
    "The answer is 18, 19, 20.",
    "The answer is 18-20.",
    "The answer is 18 to 20.",
    "\\boxed{20} or \\boxed{18}",
    "$\\boxed{20}$, $\\boxed{18}$",
    "The answer is 18 hours and 30 minutes.",
    "The answer is 18 and a half.",
    "The answer is 18 1/2.",
    "The answer is 18 thousand.",
    "The answer is 18 squared.",
    "The answer is 18 + 2 = 20.",
    "The answer is 18 +",
    "The answer is -18.",
    "The answer is -$18.",
    "The answer is \u221218.",
    "The answer is 18.5.",
    "The answer is 180.",
    "The answer is 18,000.",
    "The answer is 1,8.",
    "The answer is 18/0.",
    "\\boxed{18x}",
    "\\boxed{18\\pi}",
    "\\boxed{18!}",
    "\\boxed{18^2}",
    "\\boxed{18_9}",
    "\\boxed{\\pm 18}",
    "\\boxed{x > 18}",
    "\\boxed{2x + y = 18}",
    "\\boxed{18.0000001}",
    "\\boxed{18",
    "\\boxed{18}. No, it is \\boxed{",
    "\\boxed{18}. No, the answer is",
    "\\boxed{18}. No, the answer is $\\frac{3}{",
    "The answer is 18.\nThe answer is 20.",
]

EQUAL = [
    ("1000", "1,000"),
    ("1,000", "1000.00"),
    ("1000000", "1 000 000"),
    (r"10,\!080", r"10\,080"),
    (r"\$32,\!348", "32348"),
    ("1500000", "1.5 million"),
    ("1200", r"1.2 \times 10^3"),
    (".0000672", "6.72e-5"),
    ("-3", "\u22123"),
    (r"\frac43", r"\dfrac{4}{3}"),
    (r"\frac 59", "5/9"),
    (r"-\frac{3}{8}", r"\frac{-3}{8}"),
    (r"\frac{1}{2}", "½"),
    (r"\frac{1}{3}", r"0.\overline{3}"),
    (r"\frac{1}{3}", r"\frac{1}{3} \approx 0.33"),
    (r"\frac{1}{2}", r"0.5 \text{ or } \frac12"),
    (r"1\frac{4}{5}", "1.8"),
    (r"137 \frac{1}{2}", "137 1/2"),
    (r"-1\frac{1}{2}", "-3/2"),
    ("25", r"25\%"),
    (r"25\%", "25 percent"),
    (r"25\%", "25"),
    (r"\frac14", r"25\%"),
    (r"90^\circ", "90"),
    ("90", "90°"),
    (r"90^{\circ}", r"90 \text{ degrees}"),
    (r"\frac{270}7\text{ degrees}", r"\frac{270}{7}"),
    (r"864 \mbox{ inches}^2", "864 square inches"),
    ("52_8", "52_{8}"),
    ("52_8", "52"),
    ("4210_{5}", r"4210_{\text{five}}"),
    ("x=5", "5"),
    ("5", "x = 5"),
    ("5", r"f(2) = 5"),
    ("1,-2", r"-2 \text{ and } 1"),
    ("1,-2", r"x = 1 \text{ or } x = -2"),
    ("3, 5, 7", r"\{7, 3, 5\}"),
    ("3, 5, 7", "3, 5, and 7"),
    (r"1 \pm \sqrt{19}", r"1 - \sqrt{19}, 1 + \sqrt{19}"),
    (r"\{1\pm\sqrt{5},-2\}", r"-2, 1 + \sqrt5, 1 - \sqrt5"),
    (r"\left( 3, \frac{\pi}{2} \right)", r"(3, \pi/2)"),
    (r"\left( \frac{3}{2}, -13 \right)", "(1.5,-13)"),
    ("(1,2)", "(x, y) = (1, 2)"),
    ("(1,2)", "x = 1, y = 2"),
    (r"(2,12) \cup (12,102)", r"(12, 102) \cup (2, 12)"),
    (r"(5,\infty)", "(5, +∞)"),
    (r"(5,\infty)", "x > 5"),
    (r"x \in [-2,7]", "[-2, 7]"),
    (r"x \in [-2,7]", r"-2 \leq x \leq 7"),
    (r"(-\infty, 2) \cup (3, \infty)", r"x < 2 \text{ or } x > 3"),
    (VECTOR, r"\begin{bmatrix} -\frac{1}{3} \\[4pt] 2 \end{bmatrix}"),
    (VECTOR, r"\left(-\frac13, 2\right)"),
    (MATRIX, r"\left[\begin{array}{cc} 1 & 2 \\ 3 & 4 \\ \end{array}\right]"),
    (r"11\sqrt2", "11√2"),
    (r"3\sqrt{13}", "sqrt(117)"),
    (r"3\sqrt{13}", r"3\sqrt{13} \text{ units}"),
    (r"\frac{\sqrt{3}}{3}", r"\frac{1}{\sqrt3}"),
    (r"12\pi", "12π square inches"),
    (r"\frac{3\pi}{2}", r"1.5\pi"),
    ("1024", "2^{10}"),
    ("6 - 5i", "-5i + 6"),
    ("x^3+3x-6", "3x + x³ - 6"),
    ("(a+5)(b+2)", "(b + 2)(a + 5)"),
    ("2m + 2h", "2(h + m)"),
    (r"\cot x", r"\frac{\cos x}{\sin x}"),
    ("y = 2x + 3", "2x + 3"),
    ("y = 2x + 3", "2x - y + 3 = 0"),
    ("5x - 7y + 11z + 4 = 0", "5x-7y+11z=-4"),
    (r"\text{Evelyn}", "evelyn"),
    (r"\text{ellipse}", r"\textbf{an ellipse}"),
    (r"\text{(C)}", "C"),
    (r"\text{(C)}", r"\textbf{(C)}\ \text{plane}"),
    (r"4:30 \text{ p.m.}", "4:30 PM"),
    ("Yes", "yes"),
    ("as but so", "as, but, so"),
]

UNEQUAL = [
    (r"\frac{1}{3}", "0.333333333333"),
    (r"\sqrt{2}", "1.4142135623730951"),
    (r"\pi", "3.14159265"),
    (r"\frac{1}{2^{81}}", "0"),
    (r"\frac{x}{2^{81}}", r"\frac{x}{2^{80}}"),
    (r"\frac{\sqrt2}{10^{40}}", r"\frac{\sqrt3}{10^{40}}"),
    ("12345678901234567890", "12345678901234567891"),
    (r"25\%", r"0.25\%"),
    ("0.25", "25"),
    (r"1\frac{4}{5}", r"\frac45"),
    (r"5 \text{ cm}", r"5 \text{ m}"),
    (r"4:30 \text{ p.m.}", r"4:30 \text{ a.m.}"),
    ("4:30", "2:15"),
    ("52_8", "42"),
    ("x=5", "y=5"),
    ("1,-2", "1"),
    ("1,-2", "1,-2,3"),
    ("1,1,2", "1,2,2"),
    ("(1,2)", "(2,1)"),
    ("(1,2)", r"\{1,2\}"),
    ("(3,4]", "(3,4)"),
    ("(12,102)", "12102"),
    (r"(5,\infty)", r"x \ge 5"),
    (r"(0,9) \cup (9,36)", "(0,36)"),
    (r"1 \pm \sqrt{19}", r"1 + \sqrt{19}"),
    (MATRIX, r"\begin{pmatrix} 1 & 3 \\ 2 & 4 \end{pmatrix}"),
    (MATRIX, "(1,2,3,4)"),
    ("2k", "2"),
    ("2", "2k"),
    ("p - q", "q - p"),
    (r"\sin xy", r"\sin ab"),
    ("a + bc", "a + de"),
    ("5x - 7y + 11z + 4 = 0", "0"),
    ("east", "seat"),
    (r"\text{even}", "even or odd"),
    (r"\text{even}", "not even"),
    ("valid", "invalid"),
    (r"\text{(C)}", r"\text{(B)}"),
    ("apple pear", "pear apple"),
    ("] )", ") ]"),
]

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
    "neon",
    "(C) neon\n\nIts outer shell is full.",
    "Its outer shell is full.\nC",
    "Its outer shell is full.\nOption C",
    "The answer is (A). No, the answer is (C).",
    "The answer is (C). The answer is a noble gas.",
    "The answer is (C).\nA: iron is a metal\nB: water is a compound",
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
]


def correct(assessor, completion):
    return grade([(assessor, completion)])[0].correct


@pytest.mark.parametrize("completion", STATED)
def test_a_stated_answer_is_found(completion):
    assert correct(Value("18"), completion)
    assert not any(correct(Value(other), completion) for other in ("20", "9", "2", "3"))


@pytest.mark.parametrize("completion", NOT_STATED)
def test_a_number_that_is_not_the_answer_does_not_count(completion):
    assert not correct(Value("18"), completion)


@pytest.mark.parametrize(("gold", "answer"), EQUAL)
def test_equal_values(gold, answer):
    assert correct(Value(gold), f"So $\\boxed{{{answer}}}$.")
    assert correct(Value(gold), f"The final answer is ${answer}$. I hope it is correct.")


@pytest.mark.parametrize(("gold", "answer"), UNEQUAL)
def test_unequal_values(gold, answer):
    assert not correct(Value(gold), f"So $\\boxed{{{answer}}}$.")
    assert not correct(Value(gold), f"The answer is {answer}.")


@pytest.mark.parametrize("completion", CHOSEN)
def test_a_chosen_option_is_found(completion):
    result = grade([(GASES, completion)])[0]
    assert (result.correct, result.answer) == (True, "C")


@pytest.mark.parametrize("completion", NOT_CHOSEN)
def test_an_option_that_is_not_chosen_does_not_count(completion):
    assert not correct(GASES, completion)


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
    assert correct(Choice("A", ("687", "687", "1,493")), "The answer is (B).")


@pytest.mark.parametrize(
    ("gold", "completion"),
    [
        ("Yes", "So the answer is Yes, he does."),
        ("False", "**Answer:** False (one operand is false)"),
        (r"\text{east}", "The answer is east. The answer is consistent with the figure."),
        ("] } )", "So the answer is ] } )."),
        ("1, 2", "The answers are $1$ and $2$."),
        ("1, 2", "So $x = \\boxed{2}$ or $x = \\boxed{1}$."),
        ("(3, 4)", "The answer is (3, 4)."),
        (r"2\sqrt{3}", "The answer is 2 sqrt(3) cm."),
        (r"\frac{3}{4}", "The answer is 3/4 of the pie."),
        ("3.5", "The answer is 3.5. That is all."),
        ("-5", "Answer: -5"),
        ("-5", "**Answer:** -$5"),
        ("1250", "A: 1,250"),
    ],
)
def test_other_values_in_prose(gold, completion):
    assert correct(Value(gold), completion)


def test_reasons_tell_the_failures_apart():
    completions = ["#### 7", "#### 8", "Let me see", "\\boxed{7", "7" * 1_000_001]
    grades = grade([(Value("7"), text) for text in completions])
    assert [(result.answer, result.reason) for result in grades] == [
        ("7", "correct"),
        ("8", "different"),
        (None, "no answer"),
        (None, "cut off"),
        (None, "too long"),
    ]
