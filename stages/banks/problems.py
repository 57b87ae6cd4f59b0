"""A problem, the assessor that decides its answers, and the split that it falls in."""

from typing import Literal

from schemas.canonical import Frozen, sha256

LONGEST_ANSWER = 1_000  # characters of a gold answer, and of a stated one

Domain = Literal["math", "logic", "code"]
DOMAINS: tuple[Domain, ...] = ("math", "logic", "code")
Split = Literal["train", "development", "holdout"]


class Value(Frozen, frozen=True, tag="value", tag_field="kind"):
    """The answer is a number, an expression or words."""

    answer: str


class Choice(Frozen, frozen=True, tag="choice", tag_field="kind"):
    """The answer is the capital letter of one of the options."""

    answer: str
    options: tuple[str, ...]


class Test(Frozen, frozen=True):
    """One assert, taken apart so that the program never meets an expected value."""

    calls: tuple[str, ...]  # evaluated beside the program
    check: str  # evaluated away from it, with the calls' values as _0, _1, ...


class Program(Frozen, frozen=True, tag="program", tag_field="kind"):
    """The answer is Python code that passes every test."""

    tests: tuple[Test, ...]
    names: tuple[str, ...]  # what the program must define
    setup: str = ""  # runs after the program, before the calls
    imports: str = ""  # what both the calls and the checks need


Assessor = Value | Choice | Program


class Problem(Frozen, frozen=True):
    """One row of a bank. Only `identity` and `problem` may reach a model at inference."""

    identity: str
    domain: Domain
    problem: str  # ends with the instruction on answer format
    solution: str  # a complete training target
    assessor: Assessor
    trainable: bool = True
    origin: str = ""  # file and line, for messages
    wording: str = ""  # digest of the question alone, whatever its white space and domain
    editions: tuple[str, ...] = ()  # digests that another bank's rewording of this task shares


def identity_of(domain: str, problem: str) -> str:
    return sha256(f"{domain}\0{problem}".encode())


def draw(seed: int, identity: str) -> int:
    """A number from 0 to 9,999 that depends on nothing but the seed and the identity."""
    return int(sha256(f"{seed}\0{identity}".encode())[:16], 16) % 10_000


def split_of(seed: int, identity: str) -> Split:
    number = draw(seed, identity)
    return "train" if number < 7_000 else "development" if number < 8_500 else "holdout"
