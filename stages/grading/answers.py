"""Grades a completion that states a value, words or an option."""

import re
from collections.abc import Callable, Iterable
from itertools import product
from unicodedata import normalize

from stages.banks import Choice, Value
from stages.banks.problems import LONGEST_ANSWER
from stages.grading.choices import lone_option, options_in
from stages.grading.equality import Symbolic, same_value
from stages.grading.grades import Grade, verdict
from stages.grading.notation import tidy, words_of
from stages.grading.replies import passages
from stages.grading.statements import Statement, conclusions, statements
from stages.grading.values import is_words, value_in, words_in

# These name no value or option, but they do withdraw an earlier one.
_NO_SUCH = re.compile(r"\W*(?:none|neither|undefined|unknown|impossible|no solution)", re.I)
# A model that quotes its instruction fills the box with one of these.
_PLACEHOLDER = re.compile(r"(?:\\text)?\W*(?:(?:your |final )*answer(?: here)?|\.\.\.|\?)\W*", re.I)


def grade_answer(assessor: Value | Choice, text: str, symbolic: Symbolic) -> Grade:
    texts = passages(normalize("NFC", text))
    for find, passage in product((statements, conclusions), texts):
        result = _grade_passage(assessor, passage, find(passage), symbolic)
        if result.reason != "no answer":
            break
    return result


def _grade_passage(
    assessor: Value | Choice, text: str, found: Iterable[Statement], symbolic: Symbolic
) -> Grade:
    gold = assessor.answer
    if isinstance(assessor, Choice):
        return _grade_choice(assessor, text, found)
    if letter := re.fullmatch(r"\(([A-E])\)|\0([A-E])", tidy(gold)):
        # MATH lists these options in its problem text.
        return _grade_choice(Choice(letter[1] or letter[2], ("",) * 10), text, found)
    if is_words(gold):
        answer = _last(found, lambda statement: words_in(statement, gold))
        if isinstance(answer, Grade):
            return answer
        return verdict(words_of(answer) == words_of(gold), answer)
    answer = _last(found, lambda statement: value_in(statement, gold))
    if isinstance(answer, Grade):
        return answer
    return verdict(same_value(gold, answer, symbolic), answer)


def _grade_choice(choice: Choice, text: str, found: Iterable[Statement]) -> Grade:
    answer = _last(found, lambda statement: options_in(statement, choice.options))
    if isinstance(answer, Grade):
        letter = answer.reason == "no answer" and lone_option(text, choice.options)
        if not letter:
            return answer
        answer = letter
    # MMLU sometimes lists the right text under two letters.
    texts = {chr(ord("A") + index): option for index, option in enumerate(choice.options)}
    twin = bool(texts.get(answer)) and texts[answer] == texts[choice.answer]
    return verdict(answer == choice.answer or twin, answer)


def _last(found: Iterable[Statement], read: Callable[[Statement], str | None]) -> str | Grade:
    """The last stated answer, or the grade for having none."""
    for statement in found:
        if statement.text is None:
            return Grade(False, None, "cut off")
        if len(statement.text) > LONGEST_ANSWER:
            return Grade(
                False, statement.text[:LONGEST_ANSWER], "different", "the answer is too long"
            )
        if statement.form == "box" and _PLACEHOLDER.fullmatch(statement.text):
            continue
        if answer := read(statement):
            return answer
        if statement.form != "bare" and _NO_SUCH.match(statement.text):
            return statement.text
    return Grade(False, None, "no answer")
