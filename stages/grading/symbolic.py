"""Symbolic comparison by math-verify, in forked processes with a bound on CPU time and memory."""

import contextlib
import logging
import os
import re
import resource
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn

from schemas.errors import Error, Refused

CPU_SECONDS = 5.0
MEMORY_BYTES = 1 << 30

_TRUE, _FALSE = 0, 1


def decide(questions: Iterable[Callable[[], bool]], workers: int) -> Iterator[bool | None]:
    """Answer each question in a process of its own, in order; None if it ran out of time.

    The bound is on CPU time and each process starts from the same state, so neither the
    machine's load nor an earlier question changes an answer.
    """
    running: deque[int] = deque()
    try:
        for number, question in enumerate(questions):
            if number == 0:
                _warm_up()
            if len(running) >= workers:
                yield _wait(running.popleft())
            running.append(os.fork() or _answer(question))
        while running:
            yield _wait(running.popleft())
    finally:
        for pid in running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def equivalent(gold: str, answer: str) -> bool:
    """Whether two formulas are equal. It may never return: call it through `decide`."""
    import math_verify

    expected, given = _parse(gold), _parse(answer)
    if expected is None or given is None:
        return False
    if not math_verify.verify(expected, given, allow_set_relation_comp=True, timeout_seconds=None):
        return False
    # math-verify rounds a small difference to zero.
    if getattr(expected, "is_commutative", False) and getattr(given, "is_commutative", False):
        return (expected - given).doit().equals(0) is not False
    return True


def _parse(formula: str) -> Any:
    import math_verify

    exact = re.sub(r"\d*\.\d+", lambda found: f"({Fraction(found[0])})", formula)
    # Its own clean-up would drop variables that are named like units.
    plain = math_verify.LatexNormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=False, boxed="none"
    )
    config = math_verify.LatexExtractionConfig(normalization_config=plain)
    parsed = math_verify.parse(
        f"${exact}$", [config], "no_fallback", "first_match", parsing_timeout=0
    )
    return parsed[0] if parsed else None


def _warm_up() -> None:
    """Import and fill the parser's caches once, for all the processes to inherit."""
    # It warns that its own time limit, which cannot interrupt arithmetic, is off.
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    try:
        equivalent(r"\frac{3\sqrt{2}\pi}{4} - 2x^{2} + 1", r"(1/2)(x + 1) \cdot 2\sqrt{3}")
    except ImportError as error:
        raise Refused(
            f"comparing formulas needs math-verify ({error}); run: pip install 'cas-run[grade]'"
        ) from None


def _answer(question: Callable[[], bool]) -> NoReturn:
    code = _FALSE
    try:
        with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit already
            pages = int(Path("/proc/self/statm").read_text().split()[0])
            limit = pages * resource.getpagesize() + MEMORY_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        code = _TRUE if question() else _FALSE
    finally:
        os._exit(code)


def _wait(pid: int) -> bool | None:
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code == -signal.SIGPROF:
        return None
    if -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        raise Error(f"a comparison was killed from outside (signal {-code}); nothing was graded")
    return code == _TRUE
