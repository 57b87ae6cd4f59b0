"""The state lines of column arithmetic, and the router that finds their result digit.

A line holds the result so far, the columns that are still to do as pairs of digits, the sign and
the carry. A transition takes off the lowest column. The model is shown one line and writes the
next. For 472+385:

    =|437825+0>=7|4378+0;    =7|4378+0>=57|43+1;    =57|43+1>=857|+0;

The *site* is the place after the reply's `=`, where the column's result digit goes.
"""

import re
from itertools import pairwise
from typing import NamedTuple

DIGITS = "0123456789"
ASK, END = ">", ";"
ALPHABET = f"{DIGITS}+-=|{ASK}{END}"

_LINE = re.compile(r"=[0-9]*\|((?:[0-9]{2})*)[+-][01]")


class Transition(NamedTuple):
    line: str
    following: str

    @property
    def prompt(self) -> str:
        return self.line + ASK

    @property
    def reply(self) -> str:
        return self.following + END

    @property
    def lead(self) -> str:
        """The prompt and the right reply, up to the site."""
        return self.prompt + self.following[0]

    @property
    def digit(self) -> str:
        return self.following[1]


def transitions(problem: str) -> list[Transition]:
    """The right steps for a problem such as "472+385", whose operands are equally long.

    This is the only arithmetic on the host. It makes labels and marks, and no model's input in an
    autonomous loop.
    """
    a, sign, b = re.split("([+-])", problem)
    columns = [x + y for x, y in zip(a, b, strict=True)]
    carry, result = 0, ""
    lines = [f"=|{''.join(columns)}{sign}0"]
    while columns:
        x, y = map(int, columns.pop())
        total = x + y + carry if sign == "+" else x - y - carry
        carry, result = int(not 0 <= total <= 9), f"{total % 10}{result}"
        lines.append(f"={result}|{''.join(columns)}{sign}{carry}")
    return [Transition(*pair) for pair in pairwise(lines)]


def columns_left(line: str) -> int:
    """By syntax alone. 0 for a last line, and for text that is no line."""
    found = _LINE.fullmatch(line)
    return len(found[1]) // 2 if found else 0


# The router is an automaton that reads a prompt and its reply one token at a time. At each place
# some characters keep it there and others move it on; anything else turns it off for good.
_PLACES = (("", "="), (DIGITS, "|"), (DIGITS, "+-"), ("", "01"), ("", ASK), ("", "="))
_MOVES = {
    (place, character): place + step
    for place, classes in enumerate(_PLACES)
    for step, characters in enumerate(classes)
    for character in characters
}
START, SITE, OFF = 0, len(_PLACES), -1


def route(place: int, token: str) -> int:
    """The router's place after one more token."""
    return _MOVES.get((place, token), OFF)
