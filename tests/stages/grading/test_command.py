import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import need

BANK = [
    {"question": "Two and two?", "answer": "2+2=<<2+2=4>>4\n#### 4"},
    {"question": "Which is wet?", "choices": ["sand", "water"], "answer": 1},
]


@pytest.fixture
def run(tmp_path):
    def run(bank, answers):
        for name, rows in (("bank", bank), ("answers", answers)):
            (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [Path(sys.executable).with_name("cas-run"), "grade", "bank", "answers"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    return run


def test_one_line_a_row_and_a_summary(run):
    code, rows, summary = run(BANK, [{"completion": 4}, {"completion": "\\boxed{\x1b[2J\ud800}"}])
    assert code == 0
    assert [(row["row"], row["correct"], row["answer"], row["reason"]) for row in rows] == [
        (1, True, "4", "correct"),
        (2, False, "\x1b[2J\ud800", "different"),
    ]
    assert summary == "1 of 2 correct (50.0%); different: 1\n"


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([{"completion": "4"}], "the number of rows is 1 in answers but 2 in bank"),
        ([{"completion": "4"}, {"text": "B"}], 'answers, line 2: "completion" is missing'),
        ([{"completion": None}, {"completion": "B"}], 'answers, line 1: "completion" is not text'),
    ],
)
def test_unusable_answers_are_named_and_nothing_is_graded(run, answers, message):
    code, rows, error = run(BANK, answers)
    assert (code, rows) == (2, [])
    assert message in error and "Traceback" not in error


def test_the_cases_get_their_labelled_verdicts(run, shared):
    need(shutil.which("bwrap"), "Bubblewrap")
    cases = [json.loads(line) for line in (shared / "cases/grading.jsonl").read_text().splitlines()]
    code, rows, summary = run([case["row"] for case in cases], cases)
    assert code == 0
    assert {c["case"]: row["correct"] for c, row in zip(cases, rows, strict=True)} == {
        case["case"]: case["correct"] for case in cases
    }
    # The cases reuse one question with several answers.
    assert "will refuse this bank: bank, line 2: duplicate of bank, line 1" in summary


def test_loading_the_command_loads_no_grader():
    code = "import sys, stages.grading.command; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"stages.banks", "sandbox", "math_verify", "msgspec"} & set(loaded)
