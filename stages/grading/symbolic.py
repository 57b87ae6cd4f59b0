"""Symbolic comparison by math-verify, in forked processes with a bound on CPU time and memory."""

import contextlib
import gc
import logging
import os
import re
import resource
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

from schemas.errors import Error, Refused

CPU_SECONDS = 5.0
MEMORY_BYTES = 1 << 30

# Questions to a process: enough to share the parser's caches, few enough to spread over workers.
_BATCH = 32

_COMMAND = re.compile(r"\\[a-zA-Z]+|\{pmatrix\}")

Question = Callable[[], bool]


class _Worker(NamedTuple):
    pid: int
    answers: BinaryIO
    questions: Sequence[Question]


def decide(questions: Sequence[Question], workers: int) -> Iterator[bool | None]:
    """Answer each question, in order; None if it ran out of time.

    The bound is on CPU time and the batches are fixed, so neither the machine's load nor the
    number of workers changes an answer.
    """
    if questions:
        _warm_up()
    waiting = deque(questions[at : at + _BATCH] for at in range(0, len(questions), _BATCH))
    running: deque[_Worker] = deque()
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                running.append(_start(waiting.popleft()))
            answers: list[bool | None] = [bool(byte) for byte in running[0].answers.read()]
            worker = running.popleft()
            code = _reap(worker)
            if -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
                raise Error(f"a comparison was killed by signal {-code}; grade again")
            if len(answers) < len(worker.questions):
                answers.append(None if code == -signal.SIGPROF else False)
            if rest := worker.questions[len(answers) :]:
                running.appendleft(_start(rest))
            yield from answers
    finally:
        for worker in running:
            os.kill(worker.pid, signal.SIGKILL)
            _reap(worker)


def equivalent(gold: str, answer: str) -> bool:
    """Whether two formulas are equal. It may never return: call it through `decide`."""
    import math_verify

    # math-verify would read R and r as one variable.
    letters, others = (set(re.findall("[a-zA-Z]", _COMMAND.sub("", f))) for f in (gold, answer))
    if {letter.swapcase() for letter in letters - others} & (others - letters):
        return False
    expected, given = _parse(gold), _parse(answer)
    if expected is None or given is None or _differ(expected, given):
        return False
    return bool(
        math_verify.verify(expected, given, allow_set_relation_comp=True, timeout_seconds=None)
    )


def _differ(expected: Any, given: Any) -> bool:
    """Whether the two are proved to differ at one point, by however little.

    math-verify would round a small difference to zero, and is slow to give up on a large one.
    """
    try:
        difference = (expected - given).doit()
        symbols = sorted(difference.free_symbols, key=str)
        point = {symbol: Fraction(17 + 6 * index, 13) for index, symbol in enumerate(symbols)}
        value = difference.subs(point).evalf(strict=True)
        return bool(value.is_number and value.is_finite and value != 0)
    except (TypeError, AttributeError, ValueError, ArithmeticError):
        return False  # no numbers, or no digit of the difference is certain


def _parse(formula: str) -> Any:
    import math_verify
    import sympy  # type: ignore[import-untyped]

    exact = re.sub(r"\d*\.\d+", lambda found: f"({Fraction(found[0])})", formula)
    exact = exact.replace(";;", r"\\")
    # Its own clean-up would drop variables that are named like units.
    plain = math_verify.LatexNormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=False, boxed="none"
    )
    config = math_verify.LatexExtractionConfig(normalization_config=plain)
    parsed = math_verify.parse(
        f"${exact}$", [config], "no_fallback", "first_match", parsing_timeout=0
    )
    if not parsed:
        return None
    # Its parser takes the imaginary unit for a variable.
    return parsed[0].subs({s: sympy.I for s in parsed[0].free_symbols if str(s) == "i"})


def _warm_up() -> None:
    """Import and fill the parser's caches once, for all the processes to inherit."""
    # It warns that its own time limit, which cannot interrupt arithmetic, is off.
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    try:
        equivalent(r"\frac{3\sqrt{2}\pi}{4} - 2x^{2} + 1", r"(1/2)(x + 1) \cdot 2\sqrt{3}")
    except ImportError as error:
        raise Refused(
            f"comparing formulas needs math-verify ({error}); run `pip install math-verify`"
        ) from None


def _start(questions: Sequence[Question]) -> _Worker:
    read_end, write_end = os.pipe()
    pid = os.fork() or _answer(questions, write_end)
    os.close(write_end)
    return _Worker(pid, os.fdopen(read_end, "rb"), questions)


def _answer(questions: Sequence[Question], pipe: int) -> NoReturn:
    """Write a byte for each answer. A question that raises or runs out of time ends the process."""
    try:
        with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit already
            pages = int(Path("/proc/self/statm").read_text().split()[0])
            limit = pages * resource.getpagesize() + MEMORY_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        gc.freeze()  # a collection would copy every inherited page
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        for question in questions:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            os.write(pipe, bytes([question()]))
    finally:
        os._exit(0)


def _reap(worker: _Worker) -> int:
    worker.answers.close()
    return os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])
