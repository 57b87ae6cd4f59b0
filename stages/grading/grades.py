"""What grading says of one completion."""

from typing import Literal

from schemas.canonical import Frozen

Reason = Literal[
    "correct",
    "different",  # from the gold answer, or from a test's expected value
    "no answer",
    "cut off",  # the text ends inside its last answer
    "too long",  # the completion was not read
    "timeout",  # a comparison or a program used up its time
    "error",  # the program raised, exited or broke another limit
]


class Grade(Frozen, frozen=True):
    correct: bool
    answer: str | None  # as extracted: a value, a letter or a program
    reason: Reason
    detail: str = ""  # never holds a gold answer or an expected value


def verdict(correct: bool, answer: str, detail: str = "") -> Grade:
    return Grade(correct, answer, "correct" if correct else "different", detail)
