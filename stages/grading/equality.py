"""Compares a stated value with the gold one: structure and numbers here, formulas by callback."""

import re
from collections.abc import Callable
from fractions import Fraction

from stages.grading.notation import Quantity, number, quantity, tidy

Symbolic = Callable[[str, str], bool]

_BRACKET = r"(?P<open>[(\[{]|\\begin)|(?P<close>[)\]}]|\\end)"
_LIST = r",|(?<!;);(?!;)|\b(?:and|or)\b(?=.*[\d\\])"
_MATRIX = re.compile(r"\\begin\{pmatrix\}((?:(?!\\begin).)*)\\end\{pmatrix\}")
_NAME = r"\\?[A-Za-z]+(?:_\{?\w+\}?)?"
# What may stand before "=" without being part of the answer: names, or arithmetic on numbers.
_SUBJECT = re.compile(
    rf"(?:{_NAME}(?:\^\{{-1\}})?)?(?:\([\w\\, ]+\))?|(?: x |[^a-zA-Z]|\\[a-z]+|[a-zA-Z]{{2,}}+)*+"
    r"|\\angle \w+"
)
_BASED = re.compile(r"\(?(\w+?)\)?\s*(?:_\{?[\0 ]*(\w+) ?\}?|\0? ?\(?(?:in )?base[ -]*(\w+)\)?)")
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "B": 10**9}
_ABBREVIATED = re.compile(r"(-?\d+(?:\.\d+)?)([kKMB])")
_RELATION = re.compile(r"[<>]|\\(?:le|ge|ne|lt|gt)(?![a-z])")


def same_value(gold: str, answer: str, symbolic: Symbolic) -> bool:
    """True if `answer` says what `gold` does; `symbolic` decides what is not settled exactly."""
    gold = _unlabelled(gold)
    # "200,100" is one number, unless a list is wanted.
    readings = [answer, re.sub(r"(?<=\d),(?=\d{3})", ", ", answer)] if "," in gold else [answer]
    return any(_same_list(gold, _unlabelled(text), symbolic) for text in dict.fromkeys(readings))


def _unlabelled(text: str) -> str:
    """Tidy, and without the letter in "(B) 18"."""
    return re.sub(r"^\0?\(?[A-E]\) +(?=[-\d\\(\0])", "", tidy(text))


def _same_list(gold: str, answer: str, symbolic: Symbolic) -> bool:
    """Lists and sets match in any order. So "4 or 5" never equals 4, and "0.5 or 1/2" is 0.5."""
    if _squeezed(gold) == _squeezed(answer):
        return bool(gold)
    golds, answers = _items(gold), _items(answer)
    if len(answers) > 1 and len(golds) == 1:
        if all(_RELATION.search(item) for item in answers):
            return _same_union(gold, answers, symbolic)
        if all("=" in item for item in answers) and gold.startswith("("):
            return _same(gold, f"({','.join(answers)})", symbolic)
    if len(golds) > len(answers) or (len(set(golds)) < len(golds) < len(answers)):
        return False
    return _match_up(golds, answers, symbolic)


def _match_up(golds: list[str], answers: list[str], symbolic: Symbolic) -> bool:
    matched: set[int] = set()
    for answer in answers:
        equal = [index for index, gold in enumerate(golds) if _same(gold, answer, symbolic)]
        if not equal:
            return False
        matched.add(next((index for index in equal if index not in matched), equal[0]))
    return len(matched) == len(golds)


def _same_union(gold: str, answers: list[str], symbolic: Symbolic) -> bool:
    return _match_up(_split(_without_membership(gold), r"\\cup"), answers, symbolic)


def _same(gold: str, answer: str, symbolic: Symbolic) -> bool:
    if _squeezed(gold) == _squeezed(answer):
        return True
    if len(estimates := _split(answer, r"\\approx")) > 1:
        return any(_same(gold, estimate, symbolic) for estimate in estimates)
    gold, answer = _without_membership(gold), _without_membership(answer)
    gold_sides, sides = _split(gold, "="), _split(answer, "=")
    if len(gold_sides) > 1 and len(sides) > 1:
        if _squeezed(gold_sides[0]) == _squeezed(sides[0]):
            return _same(gold_sides[-1], sides[-1], symbolic)
        return symbolic(gold, f"{sides[0]}={sides[-1]}")
    if len(gold_sides) > 1 or len(sides) > 1:
        subject = (gold_sides if len(gold_sides) > 1 else sides)[0].strip("\0 ")
        return bool(_SUBJECT.fullmatch(subject)) and _same(gold_sides[-1], sides[-1], symbolic)
    if len(parts := _split(answer, r"\\cup")) > 1:
        return _same_union(gold, parts, symbolic)
    (gold_shape, gold_cells), (shape, cells) = _cells(gold), _cells(answer)
    if gold_shape and shape:
        pairs = zip(gold_cells, cells, strict=True)
        return gold_shape == shape and all(_same(g, a, symbolic) for g, a in pairs)
    if gold_shape or shape:
        # An inequality can be an interval, and a product can be a matrix.
        other = answer if gold_shape else gold
        return bool(_RELATION.search(other) or "pmatrix" in other) and symbolic(gold, answer)
    return _same_scalar(gold, answer, symbolic)


def _same_scalar(gold: str, answer: str, symbolic: Symbolic) -> bool:
    (gold_digits, gold_base), (digits, base) = _based(gold), _based(answer)
    if gold_base or base:
        # The problem names the base, so an answer may leave it out.
        return gold_digits == digits and base in ("", gold_base or "10")
    expected, given = quantity(gold), quantity(answer)
    if expected.unit and given.unit and expected.unit != given.unit:
        return False
    gold_value = _value(expected)
    # Where a number is wanted, the k of "70k" is no unknown.
    if gold_value is not None and (short := _ABBREVIATED.fullmatch(given.magnitude)):
        given = Quantity(short[1], given.unit, _SUFFIXES[short[2]])
    value = _value(given)
    if gold_value is not None and value is not None:
        if (given.unit == "%") == (expected.unit == "%"):
            return value == gold_value
        percent, plain = (value, gold_value) if given.unit == "%" else (gold_value, value)
        # 25% is a quarter, but a plain 25 answers "What percent ...", so 2500% is not it.
        is_share = plain.denominator > 1 or abs(plain) <= 1
        return percent == plain or (is_share and percent == plain * 100)
    gold, answer = expected.magnitude, given.magnitude
    if expected.scale != given.scale or not answer:
        return False
    if _squeezed(gold) == _squeezed(answer):
        return True
    # A parser of formulas would read words as products of letters, and times as quotients.
    if re.search(r"\0|:|(?<![\\a-zA-Z{])[a-zA-Z]{4}|\d \d", f"{gold}|{answer}"):
        return False
    return symbolic(_formula(gold, gold_value), _formula(answer, value))


def _value(amount: Quantity) -> Fraction | None:
    value = number(amount.magnitude)
    return value if value is None else value * amount.scale


def _formula(text: str, value: Fraction | None) -> str:
    return text if value is None else f"{value.numerator}/{value.denominator}"


def _based(text: str) -> tuple[str, str]:
    """The digits and base of a numeral such as 52_8."""
    found = _BASED.fullmatch(text) if re.match(r"\(?[A-F]*\d", text) else None
    if not found:
        return text.upper(), ""
    base = found[2] or found[3]
    return found[1].upper(), quantity(base).magnitude


def _items(text: str) -> list[str]:
    """The members of a list or set, with each ± written out."""
    if found := re.fullmatch(r"(?:\w ?(?:=|\\in) ?)?\\\{((?:(?!\\\}).)*)\\\}", text):
        text = found[1]
    items = [item for item in _split(text, _LIST) if item]
    return [
        item.replace(r"\pm", sign) for item in items for sign in ("+-" if r"\pm" in item else "+")
    ]


def _cells(text: str) -> tuple[tuple[str, int, int] | None, list[str]]:
    """The shape and entries of a tuple, interval or matrix. A tuple is also a column vector."""
    if matrix := _MATRIX.fullmatch(text):
        rows = [_split(row, "&") for row in _split(matrix[1], ";;") if row]
        cells = [cell for row in rows for cell in row]
        return ("()", len(rows), len(cells)), cells
    if text.startswith(("(", "[")) and text.endswith((")", "]")):
        cells = _split(text[1:-1], ",")
        if len(cells) > 1:
            return (text[0] + text[-1], len(cells), len(cells)), cells
    return None, []


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets; not at all if one closes that never opened."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(f"{_BRACKET}|{separator}", text):
        depth += bool(found["open"]) - bool(found["close"])
        if depth < 0:
            return [text]
        if depth == 0 and not found["close"]:
            parts.append(text[start : found.start()])
            start = found.end()
    return [part.strip("\0 ") for part in [*parts, text[start:]]]


def _without_membership(text: str) -> str:
    return re.sub(rf"^{_NAME}\s*\\in(?![a-z])\s*", "", text)


def _squeezed(text: str) -> str:
    """Without the spaces and braces that mean nothing."""
    return re.sub(r"(?<!\d)[\s\0]|[\s\0](?!\d)", "", re.sub(r"(?<=[_^])\{(\w)\}", r"\1", text))
