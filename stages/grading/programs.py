"""Grades a completion that is a program. Expected values never share its sandbox."""

import ast
from collections.abc import Sequence

from sandbox import Sandbox
from stages.banks import Program, Test
from stages.banks.asserts import parse
from stages.grading.extraction import program_in
from stages.grading.grades import Grade, Reason, verdict

# The names that repr() uses for floats and complex numbers that are not finite.
_NOT_FINITE = "inf, nan, infj, nanj = 1e999, 1e999 * 0, 1e999j, complex(0, 1e999 * 0)"


def grade_program(assessor: Program, text: str, box: Sandbox) -> Grade:
    program = program_in(text, assessor.names)
    if program is None:
        return Grade(False, None, "no answer", f"no code defines {', '.join(assessor.names)}")
    calls = [call for test in assessor.tests for call in test.calls]
    result = box.run(program, calls, f"{assessor.imports}\n{assessor.setup}")
    if result.status != "ok":
        reason: Reason = "timeout" if result.status in ("cpu", "stalled") else "error"
        return Grade(False, program, reason, result.detail or result.status)
    values = iter(result.values)
    results = [[next(values) for _ in test.calls] for test in assessor.tests]
    passed = _check(assessor, results, box)
    failed = "" if all(passed) else f"test {passed.index(False) + 1} of {len(passed)} fails"
    return verdict(not failed, program, failed)


def _check(assessor: Program, results: list[list[object]], box: Sandbox) -> list[bool]:
    pairs = list(zip(assessor.tests, results, strict=True))
    try:
        return [_check_here(test, values) for test, values in pairs]
    except (ValueError, TypeError):
        pass
    # Any other check is the bank's code. It gets a sandbox of its own, and plain data only.
    try:
        checks = [_closed(test, values) for test, values in pairs]
    except ValueError:  # an integer too long to write out
        return [False] * len(pairs)
    result = box.run(f"{assessor.imports}\n{_NOT_FINITE}", checks)
    if result.status != "ok":
        return [False] * len(pairs)
    return [value is True for value in result.values]


def _check_here(test: Test, values: Sequence[object]) -> bool:
    """Raises ValueError unless the check is a truth test or `call == literal`."""
    match parse(test.check).body:
        case [ast.Expr(ast.Name("_0"))]:
            return bool(values[0])
        case [ast.Expr(ast.UnaryOp(ast.Not(), ast.Name("_0")))]:
            return not values[0]
        case [ast.Expr(ast.Compare(ast.Name("_0"), [ast.Eq()], [expected]))]:
            return bool(values[0] == ast.literal_eval(expected))
    raise ValueError(test.check)


def _closed(test: Test, values: Sequence[object]) -> str:
    parameters = ", ".join(f"_{index}={value!r}" for index, value in enumerate(values))
    return f"(lambda {parameters}: bool({test.check}))()"
