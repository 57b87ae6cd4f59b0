"""Grades a file of answers against a bank, so that users can try the grader before they freeze."""

import json
import sys
from collections import Counter
from pathlib import Path

from msgspec.structs import asdict

from schemas.errors import Invalid
from schemas.text import printable
from stages.banks import load_bank, merge_banks
from stages.banks.files import read_rows
from stages.grading.grader import grade


def grade_files(bank: Path, answers: Path, workers: int) -> None:
    problems, completions = load_bank(bank), _completions(answers)
    if len(problems) != len(completions):
        raise Invalid(
            f"the number of rows is {len(completions):,} in {answers} but {len(problems):,} in "
            f"{bank}; give one completion for each row of the bank, in order"
        )
    try:
        merge_banks([problems])
    except Invalid as error:
        # Here each row is graded against its own answer, so nothing is ambiguous yet.
        _say(f"warning: an experiment will refuse this bank: {error}")
    pairs = [(row.assessor, text) for row, text in zip(problems, completions, strict=True)]

    grades = grade(pairs, workers=workers, progress=_show if sys.stderr.isatty() else None)
    for number, result in enumerate(grades, 1):
        print(json.dumps({"row": number, **asdict(result)}))
    reasons = Counter(result.reason for result in grades)
    correct = reasons.pop("correct", 0)
    others = "".join(f"; {reason}: {count:,}" for reason, count in reasons.most_common())
    _say(f"{correct:,} of {len(grades):,} correct ({correct / len(grades):.1%}){others}")


def _completions(path: Path) -> list[str]:
    completions = []
    for line, row in read_rows(path):
        completion = row.get("completion")
        if not isinstance(completion, str | int | float):
            fault = "is not text" if "completion" in row else "is missing"
            raise Invalid(
                f'{path}, line {line}: "completion" {fault}; write {{"completion": "..."}}, '
                'with "" where the model gave nothing'
            )
        completions.append(str(completion))
    return completions


def _show(done: int, total: int) -> None:
    if done % 20 == 0:
        print(f"{done:,} of {total:,} graded", end="\r", file=sys.stderr, flush=True)


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)
