import hashlib

import pytest

from schemas.canonical import decode, encode
from schemas.errors import Invalid
from stages.banks import Choice, Problem, Value, draw, load_bank, split_of

SUM = {"problem": "Two and two?", "answer": "4"}
WET = {"problem": "Which is wet?", "choices": ["sand", "water"], "answer": "B"}
CODE = {"problem": "Double it.", "solution": "def f(n):\n  return 2*n", "tests": ["assert f(2)==4"]}


@pytest.mark.parametrize(
    ("name", "rows", "domain", "trainable"),
    [
        ("gsm8k_test.jsonl", 1319, "math", True),
        ("math500_test.json", 500, "math", True),
        ("mmlu_stem_test.jsonl", 3018, "logic", True),
        ("aqua_test.json", 254, "logic", True),
        ("bbh_logical_deduction_three_objects.json", 250, "logic", False),
        ("mbpp.jsonl", 974, "code", True),
        ("sanitized-mbpp.json", 427, "code", True),
    ],
)
def test_published_banks_load_as_they_are(shared, name, rows, domain, trainable):
    problems = load_bank(shared / "data" / name)
    assert len(problems) == rows
    assert {(p.domain, p.trainable) for p in problems} == {(domain, trainable)}
    assert not any(
        "assert " in p.problem or "(...)" in p.problem for p in problems if domain == "code"
    )
    assert decode(encode(problems), list[Problem], name) == problems


def test_problem_texts_are_fixed_because_identities_hash_them(bank):
    problems = bank(SUM, WET, CODE, {"input": "Is it so?", "target": "Yes"})
    assert [p.problem for p in problems] == [
        "Two and two?\n\nPut your final answer in \\boxed{}.",
        "Which is wet?\nOptions:\n(A) sand\n(B) water\n\n"
        'End with "The answer is (X).", where X is the letter of the right option.',
        "Double it.\nUse these names and arguments:\n```python\ndef f(n):\n```\n\n"
        "Answer with Python code in one fenced block.",
        'Is it so?\n\nEnd with "The answer is X.", where X is your answer.',
    ]
    for p in problems:
        assert p.identity == hashlib.sha256(f"{p.domain}\0{p.problem}".encode()).hexdigest()


def test_the_split_follows_the_protocol():
    for identity in map(str, range(2_000)):
        digest = hashlib.sha256(b"2026080811\0" + identity.encode()).digest()
        number = int.from_bytes(digest[:8], "big") % 10_000
        assert draw(2026080811, identity) == number
        expected = ("train", "development", "holdout")[(number >= 7_000) + (number >= 8_500)]
        assert split_of(2026080811, identity) == expected


@pytest.mark.parametrize(
    ("row", "assessor", "solution"),
    [
        ({"question": "?", "answer": "2*2=<<2*2=4>>4\r\n#### 4"}, Value("4"), "2*2=4\n"),
        ({"problem": "?", "answer": 4.0}, Value("4"), ""),
        ({"problem": "?", "answer": 0}, Value("0"), ""),
        ({"problem": "?", "answer": 1e-7}, Value("0.0000001"), ""),
        ({"problem": "?", "answer": 4, "solution": "Add."}, Value("4"), "Add.\n"),
    ],
)
def test_a_math_target_ends_with_its_boxed_answer(bank, row, assessor, solution):
    (problem,) = bank(row)
    assert problem.assessor == assessor
    assert problem.solution == f"{solution}The answer is $\\boxed{{{assessor.answer}}}$."


@pytest.mark.parametrize(
    ("solution", "answer"),
    [
        (r"So $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        (r"So $\boxed 2$.", "2"),
        (r"So $\boxed{\{1\}}$.", r"\{1\}"),
        (r"So $\boxed{1}$ and $\boxed{2}$.", "1, 2"),
    ],
)
def test_without_an_answer_the_solution_gives_it(bank, solution, answer):
    (problem,) = bank({"problem": "?", "solution": solution})
    assert (problem.assessor, problem.solution) == (Value(answer), solution)


@pytest.mark.parametrize("answer", ["B", "b", "(B)", 1, 1.0, "1", "water"])
@pytest.mark.parametrize("choices", [["sand", "water"], ["A)sand", "B)B) water"]])
def test_an_option_is_named_by_letter_index_or_text(bank, answer, choices):
    assert bank(WET | {"answer": answer, "choices": choices}) == bank(WET)
    assert bank(WET)[0].assessor == Choice("B", ("sand", "water"))


def test_a_given_identity_is_kept_in_lower_case(bank):
    assert bank(SUM | {"identity_sha256": "sha256:" + "AB" * 32})[0].identity == "ab" * 32


def test_rows_marked_as_never_for_training(bank):
    examples = [{"input": "Is it so?", "target": "Yes"}]
    rows = [
        SUM | {"trainable": False},
        SUM | {"canary": "x"},
        {"canary": "x", "examples": examples},
    ]
    assert [p.trainable for p in bank(*rows, CODE | {"solution": ""}, SUM)] == [False] * 4 + [True]


def test_nothing_of_a_test_but_names_reaches_the_problem_or_the_calls(bank):
    tests = ["assert f('INPUT') == 'MARK'", "assert 'MARK' in f(1), 'MARK'"]
    (problem,) = bank(CODE | {"tests": tests, "setup": "x = 'INPUT'"})
    assert "MARK" not in problem.problem and "INPUT" not in problem.problem
    assert [test.calls for test in problem.assessor.tests] == [("f('INPUT')",), ("f(1)",)]


def test_a_class_that_the_tests_build_is_described(bank):
    solution = "class Box:\n def __init__(self, x):\n  self.held = x\ndef f(box):\n return box.held"
    (problem,) = bank(CODE | {"solution": solution, "tests": ["assert f(Box(1)) == 1"]})
    assert "class Box:\n    def __init__(self, x):  # sets held\ndef f(box):" in problem.problem


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"answer": "4"}, "no 'problem'"),
        ({"problem": "?", "anwser": "4"}, "no 'answer'"),
        (SUM | {"answer": ["4"]}, "'answer' holds neither text nor a number"),
        (SUM | {"answer": float("nan")}, "'answer' holds neither text nor a number"),
        (SUM | {"answer": "Add them.\nFour."}, "no final answer"),
        (SUM | {"answer": "\frac{1}{2}"}, "backslash"),
        (SUM | {"answer": "1" * 1001}, "1,000 characters"),
        (SUM | {"problem": "\ud800"}, "half a character"),
        (SUM | {"identity_sha256": "abc"}, "not 64 hex digits"),
        (SUM | {"trainable": "no"}, "write true or false"),
        (WET | {"answer": 2}, "names no option"),
        (WET | {"choices": ["1", "2"], "answer": "1"}, "could be A or B"),
        (WET | {"choices": "sand, water"}, "'choices' is not a list"),
        (WET | {"choices": ["sand"]}, "1 options"),
        (CODE | {"tests": []}, "no test calls the program"),
        (CODE | {"tests": ["assert 1 == 1"]}, "no test calls the program"),
        (CODE | {"tests": ["assert f(2) =="]}, "a test is not valid Python"),
        (CODE | {"tests": ["f(2) == 4"]}, "not an assert"),
        (CODE | {"tests": ["assert all(f(i) for i in [1])"]}, "one assert a call"),
        (CODE | {"tests": ["assert f(1) == " + "1+" * 900 + "1"]}, "nested too deeply"),
    ],
)
def test_an_unusable_row_is_named_with_its_line_and_cause(bank, row, message):
    with pytest.raises(Invalid, match=f"^bank, line 3: .*{message}"):
        bank(SUM, b"\n", row)


def test_a_bank_may_set_the_domain_but_code_stays_code(bank):
    assert bank(WET, domain="math")[0].domain == "math"
    with pytest.raises(Invalid, match="a code row in a math bank"):
        bank(CODE, domain="math")


def test_an_empty_bank_is_refused(bank):
    with pytest.raises(Invalid, match="bank has no rows"):
        bank(b"[]")
