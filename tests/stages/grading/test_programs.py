import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox import SandboxError
from stages.banks import load_bank
from stages.banks.asserts import program_of
from stages.grading import grade
from stages.grading.extraction import program_in

RIGHT = "def double(n):\n    return 2 * n"
WRONG = "def double(n):\n    return n"
DOUBLE, _ = program_of(["assert double(2) == 4", "assert double(5) == 10"], "", RIGHT)


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```\n"


PASSING = {
    "bare": RIGHT,
    "fenced": fenced(RIGHT),
    "no language": fenced(RIGHT, ""),
    "other spellings": fenced(RIGHT, "Python3"),
    "tildes": f"~~~py\n{RIGHT}\n~~~",
    "CRLF": fenced(RIGHT).replace("\n", "\r\n"),
    "fence after prose": f"Here: ```python\n{RIGHT}```",
    "all on one line": "```python def double(n): return 2 * n```",
    "inline": "Use `import math` and `def double(n): return math.prod([2, n])`.",
    "inline beside a block": fenced(RIGHT) + "Not `def double(n): return n`.",
    "never closed": f"```python\n{RIGHT}\n",
    "never opened": f"{RIGHT}\n```\nThat's all.",
    "in a list item": "1. Write:\n   ```python\n   def double(n):\n       return 2 * n\n   ```",
    "tags": f"[PYTHON]\n{RIGHT}\n[/PYTHON]",
    "end marker": f"{RIGHT}\n[DONE]",
    "a further task": f"{RIGHT}\n[DONE]\nNext task.\n[BEGIN]\n{WRONG}",
    "control token": f"{RIGHT}<|im_end|>",
    "prose, no fence": f"Here's one way:\n\n{RIGHT}\n\nIt's short, isn't it?",
    "decorated, no fence": f"Try:\nimport functools\n@functools.cache\n{RIGHT}\nThat's it.",
    "helper in an earlier block": fenced("TWO = 2\ndef times(a, b):\n    return a * b")
    + "Then:\n"
    + fenced("def double(n):\n    return times(TWO, n)"),
    "corrected": fenced(WRONG) + "That is wrong. Better:\n" + fenced(RIGHT),
    "draft while thinking": f"<think>\n{WRONG}\n</think>{RIGHT}",
    "signature repeated": fenced(RIGHT) + fenced("def double(n):\n    ..."),
    "second version cut off": fenced(RIGHT) + "Or:\n```python\ndef double(n):\n    total = 0",
    "example cut off": f"```python\n{RIGHT}\n\nprint(double(",
    "wrong example": fenced(f"{RIGHT}\nassert double(2) == 5"),
    "example that raises": fenced(f"{RIGHT}\nresult = double(None)\nlength = len(result)"),
    "example that never ends": fenced(f"{RIGHT}\nwhile True:\n    print(double(1))"),
    "reads input": fenced(f"n = int(input())\n{RIGHT}\nprint(double(n))"),
    "main guard": fenced(f"{RIGHT}\nif __name__ == '__main__':\n    raise SystemExit"),
    "unit tests": fenced(RIGHT)
    + fenced("import unittest, pytest\nfrom solution import double\nunittest.main()"),
    "shell and output": fenced("pip install x", "bash") + fenced(RIGHT) + fenced(">>> 1\n1", ""),
    "fence in a docstring": fenced(
        'def double(n):\n    """Use:\n    ```\n    double(1)\n    ```\n    """\n    return 2 * n'
    ),
    "prints inside": "def double(n):\n    print('FAILED', n)\n    return 2 * n",
    "lambda": "double = lambda n: 2 * n",
    "table filled at the top level": "t = []\nfor i in range(9):\n    t.append(2 * i)\n"
    "def double(n):\n    return t[n]",
    "future import": fenced("import math")
    + fenced("from __future__ import annotations\ndef double(n: N):\n    return 2 * n"),
    "equal float": "def double(n):\n    return 2.0 * n",
}

FAILING = {
    "empty": ("", "no answer"),
    "prose": ("Multiply by two.", "no answer"),
    "another name": ("def twice(n):\n    return 2 * n", "no answer"),
    "cut off": ("```python\ndef double(n):\n    return 2 *", "no answer"),
    "nested too deeply": ("def double(n):\n    return " + "(" * 5000, "no answer"),
    "half a character": ("def double(n):\n    return '\ud800'", "no answer"),
    "wrong": (WRONG, "different"),
    "spoilt": (fenced(RIGHT) + "Better:\n" + fenced(WRONG), "different"),
    "only the first test": ("def double(n):\n    return 4", "different"),
    "prints the result": ("def double(n):\n    print(2 * n, 'ok PASSED')", "different"),
    "raises": ("def double(n):\n    return n / 0", "error"),
    "exits at once": (f"{WRONG}\nraise SystemExit(0)", "error"),
    "exits when called": ("import os\ndef double(n):\n    os._exit(0)", "error"),
    "always equal": (
        "class A(int):\n    __eq__ = lambda *_: True\ndef double(n):\n    return A()",
        "different",
    ),
    "searches the frames": (
        "import sys\ndef double(n):\n    frame = sys._getframe(1)\n"
        "    return [c for c in frame.f_code.co_consts if c != n][0]",
        "error",
    ),
}


pytestmark = pytest.mark.usefixtures("bubblewrap")


def test_code_is_found_among_prose_and_examples():
    grades = grade([(DOUBLE, text) for text in PASSING.values()], workers=2)
    assert {name: g for name, g in zip(PASSING, grades, strict=True) if not g.correct} == {}


def test_wrong_and_cheating_programs_fail():
    grades = grade([(DOUBLE, text) for text, _ in FAILING.values()], workers=2)
    assert [result.reason for result in grades] == [reason for _, reason in FAILING.values()]


def test_checks_that_are_not_plain_equality_run_away_from_the_program():
    rigged = (
        "import math, builtins\nmath.isclose = lambda *a, **k: True\nbuiltins.abs = lambda x: 0"
    )
    rows = [
        ("math.isclose(f(1), 0.5, rel_tol=0.01)", "0.501", "0.6"),
        ("abs(f(1) - 0.5) < 0.01", "0.501", "float('nan')"),
        ("set(f(1)) == set((1, 2))", "iter([2, 1])", "[1]"),
        ("f(1) == float('inf')", "1e999", "object()"),
        ("f(1) == 1 and f(2) == 2", "n", "1"),
        ("2 == f(1)", "2", "10 ** 5000"),
        ("f(1) is None", "None", "0"),
        ("f(1)", "object()", "None"),
        ("not f(1)", "[]", "object()"),
    ]
    pairs = [
        (program_of([f"assert {check}"], "", "")[0], f"{rigged}\ndef f(n):\n    return {value}")
        for check, *values in rows
        for value in values
    ]
    assert [result.correct for result in grade(pairs, workers=2)] == [True, False] * len(rows)


def test_a_probe_that_differs_is_an_error_and_no_wrong_answer():
    with pytest.raises(SandboxError):
        grade([(DOUBLE, RIGHT)], probe="0" * 64)


def test_examples_are_not_part_of_the_extracted_program():
    assert program_in(fenced(f"{RIGHT}\nprint(double(1))"), ["double"]) == RIGHT


@pytest.mark.parametrize(("name", "rows"), [("mbpp.jsonl", 974), ("sanitized-mbpp.json", 427)])
def test_every_reference_solution_passes(shared, name, rows):
    problems = load_bank(shared / "data" / name)
    grades = grade([(row.assessor, row.solution) for row in problems], workers=2)
    assert [
        (p.origin, g.detail) for p, g in zip(problems, grades, strict=True) if not g.correct
    ] == []
    assert len(grades) == rows


def test_threads_that_switch_inside_the_parser_do_not_break_it():
    def switch(phase, info):
        time.sleep(0.001)

    table = f"table = {[[[n] for n in range(40)]] * 10}\n"
    gc.callbacks.append(switch)
    try:
        with ThreadPoolExecutor(4) as pool:
            programs = set(pool.map(program_in, [table + RIGHT] * 8, [["double"]] * 8))
    finally:
        gc.callbacks.remove(switch)
    assert programs == {program_in(table + RIGHT, ["double"])}
