"""Reads which option a completion chooses."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from stages.banks.problems import LONGEST_ANSWER
from stages.grading.equality import same_value
from stages.grading.statements import Statement

_LONGEST_VALUE = 80  # characters; a longer option is a sentence
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\[()\[\] ,]|[$*_`{}\"]")
_FILLER = re.compile(
    r"^(?:(?:option|choice|letter|answer|statement|either|both|therefore|thus|then|indeed|still|"
    r"clearly|definitely|actually|probably|likely|most likely|the (?=option|letter|choice))"
    r"s?\b[\s,:]*)+",
    re.IGNORECASE,
)
# A lone "A" or "I" before a word is the article or the pronoun, unless that word is a link.
_LETTER = re.compile(
    r"[(\[<]{1,2}([A-Za-z])[)\]>]{1,2}|([A-Za-z])(?=\)|[.:]?$|[.:,] )|([B-HJ-Z])(?=[\s,;/])"
    r"|([AI])(?=[,;/]|\s+(?:[^a-z]|(?:and|or|because|since|as|which|is)\b))"
)
_LINK = re.compile(r"(?:[,/&]|\b(?:and|or)\b)(?:\s|\(?or\b|maybe|possibly|perhaps|option)*", re.I)
_LABEL = re.compile(r"\(([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b")
_LINE_LABEL = re.compile(r"[(\[]?([A-Z])(?:[)\]]|[.:](?= )|\.?$)")
_DISMISSAL = re.compile(r"\b(?:is|are) (?:not|wrong|incorrect|false)\b")
_NEGATION = re.compile(r"\b(?:not|neither|none|except)\b|n't", re.IGNORECASE)
_EXPLANATION = re.compile(r"[,;]?\s(?:because|since|as|which|so|but|while|whereas)\b|, not\b")


def options_in(statement: Statement, options: Sequence[str]) -> str | None:
    """The letter that a statement gives, several if it hedges, or None if it names no option."""
    letters = ascii_uppercase[: len(options)]
    text = _FILLER.sub("", _plain(statement.text or ""))
    quoted = _quoted(statement.text or "", options) or _quoted(text, options)
    first = _LETTER.match(text)
    if first and _letter(first) in letters:
        rest = text[first.end() :].lstrip(").:, ").removeprefix("- ")
        own = _letter(first) in _quoted(rest, options)
        if own or not rest:
            return _letter(first)
        if not quoted and _DISMISSAL.match(rest):
            return None
        if not quoted and statement.form != "bare":
            return ", ".join(dict.fromkeys([_letter(first), *_linked(text, first.end(), letters)]))
    clause = _EXPLANATION.split(text)[0]
    quoted = quoted or _quoted(clause, options) or _quoted(clause.partition(", ")[0], options)
    if quoted and not (clause != text and " or " in text):
        return quoted[0]
    if statement.form in ("bare", "hashes"):
        return None
    named = [letter for found in _LABEL.finditer(clause) if (letter := _letter(found)) in letters]
    if named and (statement.closing or statement.form == "phrase") and not _NEGATION.search(clause):
        return ", ".join(dict.fromkeys(named))
    # X stands for the letter in the instruction, which a model may quote.
    unlisted = statement.text if statement.form == "box" and text.strip("()") != "X" else None
    return _by_value(statement.text or "", options) or unlisted


def lone_option(text: str, options: Sequence[str]) -> str | None:
    """The option that is alone on the first or last line, if no other line starts with one."""
    lines = [_FILLER.sub("", _plain(line[:LONGEST_ANSWER])) for line in text.split("\n")]
    labels = [_LINE_LABEL.match(line) for line in lines]
    if len({label[1] for label in labels if label}) > 1:
        return None
    texts = dict(zip(ascii_uppercase, options, strict=False))
    for label in (labels[-1], labels[0]):
        if label and label[1] in texts:
            rest = label.string[label.end() :]
            # A model may reword the option, but a longer line is discussing it.
            is_short = len(rest.partition(" (")[0].split()) <= len(texts[label[1]].split()) + 3
            is_plain = not _DISMISSAL.search(rest) and not _linked(rest, 0, "".join(texts))
            if label[1] in _quoted(rest, options) or (is_short and is_plain):
                return label[1]
    return None


def _linked(text: str, start: int, letters: str) -> list[str]:
    """The further letters of "(A) or (B)", short of any explanation."""
    rest = _EXPLANATION.split(text[start:])[0]
    found = filter(None, (_LETTER.match(rest, link.end()) for link in _LINK.finditer(rest)))
    listed = (f[0].strip("([])") for f in found if not rest.startswith(" is ", f.end()))
    return [letter for letter in listed if letter in letters]


def _quoted(text: str, options: Sequence[str]) -> list[str]:
    """The letters of the options whose text this is."""
    wording = _wording(text)
    return [
        letter
        for letter, option in zip(ascii_uppercase, options, strict=False)
        if option and wording == _wording(option)
    ]


def _by_value(text: str, options: Sequence[str]) -> str | None:
    """The letter of the only option that has this value."""
    letters = [
        letter
        for letter, option in zip(ascii_uppercase, options, strict=False)
        if max(len(text), len(option)) <= _LONGEST_VALUE
        and re.search(r"\d", option)
        and same_value(option, text, lambda gold, answer: False)
    ]
    return letters[0] if len(letters) == 1 else None


def _letter(found: re.Match[str]) -> str:
    return found[found.lastindex or 0].upper()


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub("", text).split())


def _wording(text: str) -> str:
    text = _plain(text).strip(" .")
    # Case tells apart short options such as the genotypes Aa and AA.
    return re.sub("^(?:the|an?) ", "", text.lower()) if len(text) > 3 else text
