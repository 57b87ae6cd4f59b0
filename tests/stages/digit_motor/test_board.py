import json

import pytest

from runner import Job
from schemas.canonical import sha256
from schemas.errors import Invalid
from stages.common.rows import load_record, load_rows
from stages.digit_motor import board
from stages.digit_motor.grammar import transitions
from stages.digit_motor.records import Problem, Size, Summary
from stages.digit_motor.settings import Regime

# So few operands that problems would often share their last lines by chance.
REGIMES = (Regime("near", 3, 0, 59, 300, 100, 40), Regime("far", 4, 7000, 9999, 0, 0, 6))
ROWS = [{"regime": "a", "problem": "472+385"}, {"regime": "b", "problem": " 9050 - 17"}]


def made(folder, pinned=None, *, seed=1, regimes=REGIMES):
    board.make_board.function(Job(folder), pinned, seed=seed, regimes=regimes)
    return [load_rows(folder / name, Problem) for name in (board.SEALED, board.TEACH, board.FIT)]


def shown(rows):
    return {step.line for row in rows for step in transitions(row.problem)}


def test_no_line_of_the_board_occurs_in_training(tmp_path):
    sealed, teach, fit = made(tmp_path)
    assert not shown(sealed) & shown(teach + fit)
    assert shown(teach) & shown(fit), "without the rule, lines do coincide"
    assert len({row.problem for row in sealed + teach + fit}) == 446
    assert sum("-" in row.problem for row in sealed) == 23
    assert all(a >= b for a, _, b in (row.problem.partition("-") for row in sealed + teach + fit))
    assert all(min(row.problem[:4], row.problem[5:]) >= "7000" for row in sealed[40:])
    digest = sha256((tmp_path / board.SEALED).read_bytes())
    sizes = {"near": Size(40, 120), "far": Size(6, 24)}
    assert load_record(tmp_path / board.SUMMARY, Summary) == Summary(digest, sizes)


def test_the_seed_decides(tmp_path):
    assert made(tmp_path) == made(tmp_path) != made(tmp_path, seed=2)


def test_a_regime_that_is_too_narrow_is_refused(tmp_path):
    with pytest.raises(Invalid, match="regime tight runs out"):
        made(tmp_path, regimes=(Regime("tight", 3, 0, 3, 50, 1, 1),))


def test_training_avoids_a_pinned_board(tmp_path):
    _, usual, _ = made(tmp_path)
    pinned = tmp_path / "mine.jsonl"
    pinned.write_bytes(b"".join((tmp_path / board.TEACH).read_bytes().splitlines(True)[:50]))
    sealed, teach, fit = made(tmp_path, pinned)
    assert sealed == usual[:50]
    assert not shown(sealed) & shown(teach + fit)


@pytest.mark.parametrize(
    "text", ["\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)), json.dumps(ROWS, indent=2)]
)
def test_a_pinned_board_is_read_as_people_save_it(tmp_path, text):
    (path := tmp_path / "board").write_bytes(text.encode())
    assert board.read_board(path) == [Problem("a", "472+385"), Problem("b", "9050-0017")]


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"problem": "111+222"}, "field `regime`"),
        ({"regime": " ", "problem": "111+222"}, 'no "regime"'),
        ({"regime": "\ud83d", "problem": "111+222"}, "surrogate"),
        ({"regime": "a", "problem": 333}, r"\$.problem"),
        ({"regime": "a", "problem": "111*222"}, 'no "problem"'),
        ({"regime": "a", "problem": "11+22"}, "2 columns"),
        ({"regime": "a", "problem": "1" * 5000 + "-2"}, "5000 columns"),
        ({"regime": "a", "problem": "111-222"}, "negative"),
        ({"regime": "c", "problem": "472 + 385"}, "repeats line 1"),
    ],
)
def test_a_bad_row_is_named_and_not_quoted(tmp_path, row, fault):
    (path := tmp_path / "board").write_text("\n".join(map(json.dumps, [ROWS[0], row])))
    with pytest.raises(Invalid, match=f"line 2: .*{fault}") as refusal:
        board.read_board(path)
    assert "111" not in str(refusal.value)


def test_an_empty_board_is_refused(tmp_path):
    (path := tmp_path / "board").write_text("[]")
    with pytest.raises(Invalid, match="0 problems"):
        board.read_board(path)
