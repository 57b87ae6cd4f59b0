import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stages.banks import load_bank
from stages.revision.overlap import _finder, asking

LONG = "A train leaves at noon and runs for three hours at a steady speed. When does it stop?"
GENERIC = "Which of the following is true?"
ROWS = [
    {"question": LONG, "choices": ["one", "three"], "answer": 1},
    {"question": GENERIC, "choices": ["Ice sinks", "Ice floats"], "answer": 1},
    {"question": "What is 2 + 3?", "answer": 5},
    {"question": "2*2", "answer": 4},
    {"text": "Write a function to add one.", "code": "f = abs", "test_list": ["assert f(1) == 2"]},
]


@pytest.mark.parametrize(
    "prompt, barred",
    [
        (f"Question: {LONG}\nA. noon\nB. never\nAnswer:", True),
        (f"{GENERIC}\nA. Ice floats\nB. Ice sinks\nAnswer with a letter.", True),
        (f"{GENERIC}\nA. Fire is cold\nB. Fire is hot\nAnswer with a letter.", False),
        ("Solve: what is 2+3?\nThink step by step, and then write the answer down.", True),
        ("What is 2 + 30?", False),
        ("What is 2 - 3?", False),
        ("Solve: 2 * 2", True),
        ("A square has the area 2*2. How long is its diagonal?", False),
        ("You are an expert. Write a function to add one. Pass: assert f(1) == 2", True),
    ],
)
def test_a_prompt_that_asks_a_barred_problem(tmp_path, prompt, barred):
    (tmp_path / "bank").write_text(json.dumps(ROWS))
    problems = load_bank(tmp_path / "bank")
    asks = asking(problems)
    assert asks(prompt) == barred
    assert all(asks(problem.problem) for problem in problems)


@given(st.lists(st.text("ab", min_size=1, max_size=5)), st.text("abc"))
def test_the_automaton_finds_what_a_plain_search_finds(phrases, text):
    found = _finder(map(tuple, phrases))(tuple(text))
    assert found == {tuple(phrase) for phrase in phrases if phrase in text}
