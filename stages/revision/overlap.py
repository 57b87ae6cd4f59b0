"""Finds the prompts that ask one of a set of problems, whatever stands around the question."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from unicodedata import normalize

from stages.banks import Choice, Problem

Words = tuple[str, ...]  # words and marks, without case or white space

# With fewer words than this a stem may be generic, as "Which of the following is true?" is.
_SHORT, _SHORT_WITH_OPTIONS = 5, 16
_ALONE = 8  # further words in a prompt that asks a short stem and nothing else
_AFTER_STEM = re.compile(r"\n(?:Options|Use these names and arguments):\n")


def asking(problems: Iterable[Problem]) -> Callable[[str], bool]:
    """A test of whether a prompt asks one of `problems`, in one pass over the prompt."""
    signs = defaultdict(set)
    for problem in problems:
        for phrases, longest in _signs(problem):
            signs[max(phrases, key=len)].add((frozenset(phrases) - {()}, longest))
    find = _finder(phrase for some in signs.values() for phrases, _ in some for phrase in phrases)

    def asks(prompt: str) -> bool:
        found = find(words := _words(prompt))
        likely = (sign for phrase in found for sign in signs.get(phrase, ()))
        return any(phrases <= found and len(words) <= longest for phrases, longest in likely)

    return asks


def _signs(problem: Problem) -> Iterator[tuple[list[Words], float]]:
    """Phrases that together show a prompt to ask `problem`, and the most words it may have."""
    question = problem.problem.rpartition("\n\n")[0]  # without the instruction on format
    stem = _words(_AFTER_STEM.split(question)[0])
    options = problem.assessor.options if isinstance(problem.assessor, Choice) else ()
    if len(stem) >= (_SHORT_WITH_OPTIONS if options else _SHORT):
        yield [stem], math.inf
    else:
        yield [stem], len(stem) + _ALONE
        yield [stem, *map(_words, options or [problem.problem])], math.inf


def _words(text: str) -> Words:
    return tuple(re.findall(r"\w+|\S", normalize("NFKC", text).casefold()))


def _finder(phrases: Iterable[Words]) -> Callable[[Words], set[Words]]:
    """Aho and Corasick's automaton: it gives the phrases that a text holds."""
    children: list[dict[str, int]] = [{}]
    ending: dict[int, tuple[Words, ...]] = {}
    for phrase in phrases:
        node = 0
        for word in phrase:
            node = children[node].setdefault(word, len(children))
            if node == len(children):
                children.append({})
        ending[node] = (phrase,)
    fallback = [0] * len(children)

    def step(node: int, word: str) -> int:
        while node and word not in children[node]:
            node = fallback[node]
        return children[node].get(word, 0)

    queue = list(children[0].values())
    for node in queue:
        for word, child in children[node].items():
            fallback[child] = step(fallback[node], word)
            ending[child] = ending.get(child, ()) + ending.get(fallback[child], ())
            queue.append(child)

    def find(words: Words) -> set[Words]:
        node = 0
        reached = {node := step(node, word) for word in words}
        return {phrase for end in reached for phrase in ending.get(end, ())}

    return find
