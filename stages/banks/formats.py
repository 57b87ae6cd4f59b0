"""Reads the rows of published banks, and of users' own, as problems."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple
from unicodedata import normalize

from schemas.canonical import sha256
from schemas.errors import Invalid
from stages.banks.asserts import program_of
from stages.banks.boxes import last_boxed
from stages.banks.files import Row, read_rows
from stages.banks.problems import (
    LONGEST_ANSWER,
    Assessor,
    Choice,
    Domain,
    Problem,
    Value,
    identity_of,
)

# What the published banks call each field; the first is the name for a user's own rows.
_QUESTION = ("problem", "question", "prompt", "text", "input")
_ANSWER = ("answer", "correct", "target")
_SOLUTION = ("solution", "rationale", "code")
_OPTIONS = ("choices", "options")
_TESTS = ("tests", "test_list")
_SETUP = ("setup", "test_setup_code")

# These are part of the problem text, so changing one changes every identity and split.
_BOX_IT = "Put your final answer in \\boxed{}."
_STATE_IT = 'End with "The answer is X.", where X is your answer.'
_CHOOSE_IT = 'End with "The answer is (X).", where X is the letter of the right option.'
_CODE_IT = "Answer with Python code in one fenced block."

_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_LOST_BACKSLASH = re.compile("\frac|\begin|\binom|\text|\times|\right")
_LISTED_OPTION = re.compile(r"^\(([A-Z])\) *(.*)", re.MULTILINE)


class _Parts(NamedTuple):
    domain: Domain
    question: str
    instruction: str
    solution: str
    assessor: Assessor
    editions: tuple[str, ...] = ()


def load_bank(
    path: Path, *, domain: Domain | None = None, name: str | None = None
) -> list[Problem]:
    """One problem for each row, in order and with repeats; a row's fields decide its format.

    `domain` overrides the one that the format implies. Raises Invalid, naming `name` (by
    default the path), the line and the cause.
    """
    name = name or str(path)
    problems = []
    for origin, row in _rows(path, name):
        try:
            problems.append(_problem(row, domain, origin))
        except Invalid as error:
            raise Invalid(f"{origin}: {error}") from None
        except UnicodeEncodeError:
            raise Invalid(f"{origin}: a \\u escape is half a character; correct it") from None
        except RecursionError:
            raise Invalid(f"{origin}: the code is nested too deeply; simplify it") from None
    if not problems:
        raise Invalid(f"{name} has no rows; name a bank with at least one problem")
    return problems


def _rows(path: Path, name: str) -> Iterator[tuple[str, Row]]:
    for line, row in read_rows(path, name):
        examples = row.get("examples")
        if isinstance(examples, list) and not row.keys() & _QUESTION:
            for number, example in enumerate(examples, 1):
                fields = example if isinstance(example, dict) else {}
                yield f"{name}, example {number}", {"canary": row.get("canary"), **fields}
        else:
            yield f"{name}, line {line}", row


def _problem(row: Row, domain: Domain | None, origin: str) -> Problem:
    question = text_in(row, _QUESTION, required=True)
    if _key(row, _TESTS):
        parts = _code(row, question)
    elif _key(row, _OPTIONS):
        parts = _choice(row, question)
    elif "target" in row:
        parts = _puzzle(row, question)
    else:
        parts = _math(row, question)
    domain = domain or parts.domain
    if (domain == "code") != (parts.domain == "code"):
        raise Invalid(
            f"this is a {parts.domain} row in a {domain} bank; move it or rename the bank"
        )
    problem = f"{parts.question}\n\n{parts.instruction}"
    trainable = row.get("trainable", True)
    if not isinstance(trainable, bool):
        raise Invalid(f"'trainable' is {trainable!r}; write true or false, without quotes")
    return Problem(
        _given_identity(row) or identity_of(domain, problem),
        domain,
        problem,
        parts.solution,
        parts.assessor,
        trainable=trainable and bool(parts.solution) and not row.get("canary"),
        origin=origin,
        wording=sha256(" ".join(normalize("NFC", parts.question).split()).encode()),
        editions=parts.editions,
    )


def _given_identity(row: Row) -> str:
    identity = text_in(row, ("identity_sha256",)).lower().removeprefix("sha256:")
    if identity and not re.fullmatch("[0-9a-f]{64}", identity):
        raise Invalid("'identity_sha256' is not 64 hex digits; correct it or leave it out")
    return identity


def _math(row: Row, question: str) -> _Parts:
    solution, answer = text_in(row, _SOLUTION), text_in(row, _ANSWER)
    if _LOST_BACKSLASH.search(str(row.get("answer"))):
        raise Invalid("JSON read a LaTeX backslash in 'answer' as an escape; double it")
    if "####" in answer:
        working, _, answer = answer.rpartition("####")
        solution, answer = solution or _CALCULATOR_NOTE.sub("", working).strip(), answer.strip()
    elif boxed := last_boxed(answer):
        solution, answer = solution or answer, boxed
    elif "\n" in answer and not answer.startswith("\\begin"):
        raise Invalid("'answer' has several lines but no final answer; end it with '#### ANSWER'")
    boxed = last_boxed(solution)
    answer = answer or boxed
    if not answer:
        raise Invalid("the row has no 'answer', and no \\boxed{} in a 'solution'; add one")
    if len(answer) > LONGEST_ANSWER:
        raise Invalid(f"the answer has over {LONGEST_ANSWER:,} characters; give only its value")
    if boxed != answer:
        solution = f"{solution}\nThe answer is $\\boxed{{{answer}}}$.".lstrip()
    return _Parts("math", question, _BOX_IT, solution, Value(answer))


def _puzzle(row: Row, question: str) -> _Parts:
    """BBH lists the options, if there are any, inside the question."""
    answer = text_in(row, _ANSWER, required=True)
    listed = dict(_LISTED_OPTION.findall(question))
    if listed and answer.strip("()") in listed and ascii_uppercase.startswith("".join(listed)):
        return _chosen(row, question, Choice(answer.strip("()"), tuple(listed.values())))
    return _Parts("logic", question, _STATE_IT, f"The answer is {answer}.", Value(answer))


def _choice(row: Row, question: str) -> _Parts:
    options = _texts(row, _OPTIONS)
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise Invalid(f"the row has {len(options)} options; give it from 2 to 26")
    letters = list(ascii_uppercase[: len(options)])
    labels = [
        re.match(rf"(?:\(?{letter}(?:\)|[.:] ) *)+", option)
        for letter, option in zip(letters, options, strict=True)
    ]
    if all(labels):
        options = [label.string[label.end() :] for label in labels if label]
    answer = text_in(row, _ANSWER, required=True)
    readings = {letter for letter in letters if answer.strip("().").upper() == letter}
    if not readings:
        readings = {letter for index, letter in enumerate(letters) if answer == str(index)}
        if isinstance(row[_key(row, _ANSWER)], str):
            readings |= {x for x, option in zip(letters, options, strict=True) if option == answer}
    if len(readings) != 1:
        fault = f"could be {' or '.join(sorted(readings))}" if readings else "names no option"
        raise Invalid(f"the answer {answer!r} {fault}; write a letter, or an index from 0")
    listing = "".join(f"\n({x}) {option}" for x, option in zip(letters, options, strict=True))
    return _chosen(row, f"{question}\nOptions:{listing}", Choice(readings.pop(), tuple(options)))


def _chosen(row: Row, question: str, choice: Choice) -> _Parts:
    solution = f"{text_in(row, _SOLUTION)}\nThe answer is ({choice.answer}).".lstrip()
    return _Parts("logic", question, _CHOOSE_IT, solution, choice)


def _code(row: Row, question: str) -> _Parts:
    code = text_in(row, _SOLUTION)
    setup = "\n".join([*_texts(row, ("test_imports",)), text_in(row, _SETUP)]).strip()
    program, signatures = program_of(_texts(row, _TESTS), setup, code)
    question = f"{question}\nUse these names and arguments:\n```python\n{signatures}\n```"
    # Sanitized MBPP rewords MBPP's tasks. It keeps the number, and the name or some arguments.
    task = text_in(row, ("task_id",))
    traits = [name.lower().replace("_", "") for name in program.names]
    traits += [call.partition("(")[2] for test in program.tests for call in test.calls]
    editions = tuple(sha256(f"{task}\0{trait}".encode()) for trait in traits) if task else ()
    solution = f"```python\n{code}\n```" if code else ""
    return _Parts("code", question, _CODE_IT, solution, program, editions)


def _key(row: Row, names: tuple[str, ...]) -> str:
    """The first of `names` that the row fills, or ""."""
    return next((name for name in names if row.get(name) not in (None, "")), "")


def text_in(row: Row, names: tuple[str, ...], *, required: bool = False) -> str:
    key = _key(row, names)
    text = _as_text(row[key], key) if key else ""
    if required and not text:
        raise Invalid(f"the row has no {' or '.join(map(repr, names))}; add one")
    return text


def _texts(row: Row, names: tuple[str, ...]) -> list[str]:
    key = _key(row, names)
    if key and not isinstance(row[key], list):
        raise Invalid(f"{key!r} is not a list; write it as [...]")
    return [_as_text(item, key) for item in row[key]] if key else []


def _as_text(value: object, key: str) -> str:
    if isinstance(value, str):
        value.encode()  # a lone surrogate could never be stored
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and (number := Decimal(repr(value))).is_finite():
        return f"{number.normalize():f}"
    raise Invalid(f"{key!r} holds neither text nor a number; correct it")
