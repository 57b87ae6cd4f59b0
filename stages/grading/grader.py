"""Grades many completions, for the score stages and for `cas-run grade` alike."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from stages.banks import Assessor, Choice, Program, Value
from stages.grading import symbolic
from stages.grading.answers import grade_answer
from stages.grading.grades import Grade, verdict
from stages.grading.replies import reply_of

LONGEST_COMPLETION = 1_000_000  # characters


def grade(
    pairs: Sequence[tuple[Assessor, str]],
    *,
    probe: str | None = None,
    workers: int = 1,
    progress: Callable[[int, int], object] | None = None,
) -> list[Grade]:
    """One grade for each (assessor, completion), whatever `workers` and the machine's load.

    If there is a program to run, the sandbox must first reproduce `probe` (None accepts any
    probe that passes). `progress` is given (graded, all). A sandbox or math-verify
    that cannot be used raises an error: it is never a wrong answer.
    """
    grades: dict[int, Grade] = {}
    answers: dict[int, tuple[Value | Choice, str]] = {}
    programs: dict[int, tuple[Program, str]] = {}
    for index, (assessor, completion) in enumerate(pairs):
        if len(completion) > LONGEST_COMPLETION:
            grades[index] = Grade(False, None, "too long")
        elif isinstance(assessor, Program):
            programs[index] = assessor, reply_of(completion)
        else:
            answers[index] = assessor, reply_of(completion)
    # Answers fork and programs start threads; a fork is safe only before the threads.
    for results in (_answers(answers, workers), _programs(programs, probe, workers)):
        for index, result in results:
            grades[index] = result
            if progress:
                progress(len(grades), len(pairs))
    return [grades[index] for index in range(len(pairs))]


def _answers(
    rows: dict[int, tuple[Value | Choice, str]], workers: int
) -> Iterator[tuple[int, Grade]]:
    """Most answers are settled exactly; only the rest pay for math-verify and a process."""
    unsettled: dict[int, str] = {}
    asked = []

    def defer(gold: str, answer: str) -> bool:
        asked.append(answer)
        return False

    def settle(index: int) -> bool:
        return grade_answer(*rows[index], symbolic.equivalent).correct

    for index, (assessor, text) in rows.items():
        asked.clear()
        result = grade_answer(assessor, text, defer)
        if asked and not result.correct:
            unsettled[index] = result.answer or ""
        else:
            yield index, result
    decisions = symbolic.decide([partial(settle, index) for index in unsettled], workers)
    for (index, answer), equal in zip(unsettled.items(), decisions, strict=True):
        yield index, Grade(False, answer, "timeout") if equal is None else verdict(equal, answer)


def _programs(
    rows: dict[int, tuple[Program, str]], probe: str | None, workers: int
) -> Iterator[tuple[int, Grade]]:
    if rows:
        from sandbox import Sandbox
        from stages.grading.programs import grade_program

        with Sandbox(probe) as box, ThreadPoolExecutor(workers) as pool:
            results = pool.map(lambda row: grade_program(row[0], row[1], box), rows.values())
            yield from zip(rows, results, strict=True)
