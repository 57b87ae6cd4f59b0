"""Draws the training problems, and draws or reads the board that is sealed."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from runner import Job, Table, stage
from schemas.canonical import sha256
from schemas.errors import Invalid
from stages.common.rows import write_record, write_rows
from stages.digit_motor.grammar import transitions
from stages.digit_motor.records import Problem, Size, Summary
from stages.digit_motor.settings import MAX_PROBLEMS, MAX_REGIMES, MAX_WIDTH, MIN_WIDTH, Regime
from stages.r12.board import PINNED, faulty, read_pinned

SEALED, TEACH, FIT, SUMMARY = "board.jsonl", "teach.jsonl", "fit.jsonl", "summary.json"
MAX_MIB = 32  # of a pinned file

_PATIENCE = 1000  # draws in a row that give nothing new
_PROBLEM = re.compile(r"\s*([0-9]+)\s*([+-])\s*([0-9]+)\s*")


@stage
def make_board(
    job: Job, pinned: Path | None = None, *, seed: int, regimes: tuple[Regime, ...]
) -> None:
    """No line of a board's problem, first or later, is a line of any training problem."""
    taken: set[str] = set()

    def draw(purpose: str, barred: set[str]) -> list[Problem]:
        return [
            problem
            for regime in regimes
            for problem in islice(
                _fresh(regime, f"{seed} {purpose} {regime.name}", taken, barred),
                getattr(regime, purpose),
            )
        ]

    board = read_board(pinned) if pinned else draw("score", set())
    barred = {line for row in board for line in lines(row.problem)}
    teach, fit = draw("teach", barred), draw("fit", barred)
    for name, rows in {SEALED: board, TEACH: teach, FIT: fit}.items():
        write_rows(job.out / name, rows)

    parts = [_sizes(rows) for rows in (teach, fit, board)]
    digest = sha256((job.out / SEALED).read_bytes())
    write_record(job.out / SUMMARY, Summary(digest, parts[-1]))
    counts: tuple[tuple[str | int, ...], ...] = tuple(
        (name, *(part.get(name, Size(0, 0)).problems for part in parts))
        for name in parts[2] | parts[0] | parts[1]
    )
    job.show(Table("Problems", ("regime", "teach the base", "fit a motor", "sealed"), counts))


def lines(problem: str) -> set[str]:
    """The lines that a model is shown on the way to the right result."""
    return {step.line for step in transitions(problem)}


def read_board(path: Path) -> list[Problem]:
    """Raises Invalid, naming the line. Messages quote no problem, since the file is sealed."""
    board: dict[str, tuple[int, Problem]] = {}
    for line, row in read_pinned(path, Problem, mebibytes=MAX_MIB, labels=("regime",)):
        if not 0 < len(row.regime.strip()) <= 40:
            raise faulty(line, 'it has no "regime" of 1 to 40 characters')
        if not (found := _PROBLEM.fullmatch(row.problem)):
            raise faulty(line, 'it has no "problem" such as "472+385" or "905-17"')
        width = max(len(found[1]), len(found[3]))
        if not MIN_WIDTH <= width <= MAX_WIDTH:
            raise faulty(
                line,
                f"the problem has {width} columns, and needs {MIN_WIDTH} to {MAX_WIDTH}, with "
                "leading zeros if need be",
            )
        if found[2] == "-" and int(found[1]) < int(found[3]):
            raise faulty(line, "the difference is negative")
        problem = found[1].zfill(width) + found[2] + found[3].zfill(width)
        if problem in board:
            raise faulty(line, f"it repeats line {board[problem][0]}")
        board[problem] = line, Problem(row.regime.strip(), problem)
    rows = [row for _, row in board.values()]
    if not 0 < len(rows) <= MAX_PROBLEMS or len(_sizes(rows)) > MAX_REGIMES:
        raise Invalid(
            f"{PINNED} has {len(rows):,} problems in {len(_sizes(rows)):,} regimes; "
            f"give 1 to {MAX_PROBLEMS:,} in at most {MAX_REGIMES}"
        )
    return rows


def _fresh(regime: Regime, seed: str, taken: set[str], barred: set[str]) -> Iterator[Problem]:
    """Sums and differences by turns. Each is new to `taken` and has no line in `barred`."""
    rng, sign = random.Random(seed), "+"
    while True:
        for _ in range(_PATIENCE):
            a, b = (rng.randint(regime.low, regime.high) for _ in "ab")
            a, b = (b, a) if sign == "-" and a < b else (a, b)
            problem = f"{a:0{regime.width}}{sign}{b:0{regime.width}}"
            if problem not in taken and barred.isdisjoint(lines(problem)):
                break
        else:
            raise Invalid(
                f"regime {regime.name} runs out of problems that are new and share no line with "
                "the board; ask for fewer, or widen its operands"
            )
        taken.add(problem)
        yield Problem(regime.name, problem)
        sign = "-" if sign == "+" else "+"


def _sizes(rows: Sequence[Problem]) -> dict[str, Size]:
    widths: dict[str, list[int]] = {}
    for row in rows:
        widths.setdefault(row.regime, []).append(row.width)
    return {regime: Size(len(found), sum(found)) for regime, found in widths.items()}
