"""Reads the value or the words out of a statement."""

import re
from typing import NamedTuple

from stages.grading.notation import is_number_word, is_unit, quantity, tidy, words_of
from stages.grading.statements import MATH, Statement

_FILLER = re.compile(
    r"(?:[*_\"',\s]*(?:approximately|approx\.|about|around|roughly|exactly|equal to|just|simply|"
    r"indeed|still|also|actually|therefore|thus|then|clearly|either|probably|likely|most likely|"
    r"definitely|a total of|I think|I believe|"
    r"the (?:number|value|fraction|point|interval|set|vector|matrix|ordered pair))"
    r"\b[,:]?\s*)*",
    re.IGNORECASE,
)
_TOKEN = re.compile(rf"(?:{MATH}|\\[a-z]+\{{[^{{}}]*\}}|\S)+", re.DOTALL)
_WORD = re.compile(
    r"[*_\"(]*((?:[A-Z]-)?[^\W\d_]{2,}(?:['\u2019/.-][^\W\d_]+)*|[aAI]|[ap]\.m)\.?[*_\"),;:]*"
)
_FORMULA_WORDS = {"pi", "sqrt", "sin", "cos", "tan", "cot", "sec", "csc", "log", "ln", "infinity"}
_OPERATORS = {"+", "-", "*", "/", "=", "^", "<", ">", "\u00d7", "÷"}
_SIGNS = {"plus": "+", "minus": "-", "negative": "-", "times": "*", "divided by": "/"}
_SPOKEN = re.compile(rf"(?:^|(?<=\d ))(?:{'|'.join(_SIGNS)})(?= \d)")
_EXPLANATION = re.compile(
    rf"""{MATH} | (?P<cut> ;\s | \s-\s(?=[a-zA-Z]{{3}}) | \s?\u2014
      | \s\((?!or[ ])(?=[^()\\]*(?:[a-zA-Z]{{3}}|=))(?!sqrt)
      | (?<=[\w*$])(?<!cup)(?<!\\in)(?<!U)\s\((?=\$?\d)
      | \s(?:because|since|as|which|so|where|when|if|given|but|not|i\.e)\b )""",
    re.VERBOSE | re.DOTALL,
)
_ALTERNATIVE = re.compile(r"(?:\b(?:and|or)(?: (?:maybe|possibly|perhaps|about))?|^to)$")
_AFTER_UNIT = re.compile(r"(?:,|\b(?:in|on|of|to|for|than)\b).*")
_CIRCUMSTANCES = {"for", "in", "after", "over", "per", "from", "with", "on", "the", "all", "every"}
# Just before an amount, these say that the answer is another.
_DENIAL = re.compile(r"(?:(?:not|n['\u2019]t)(?: be| equal| equal to)?|\bthan)$")
_RESULT = re.compile(r"(?:\s=|,? which (?:is|equals|gives))\s(?!.*\s=\s)")
_OUT_OF = re.compile(r"(\d) out of (\d+\**)$")  # "5 out of 8 pupils" is a count
_BOXED_SENTENCE = re.compile(r"\\text\{([A-Z][a-z]+ [^{}]*)\}")
_UNKNOWNS = re.compile(r"(?:[$(){}+*/ -]|\\[()]|[a-zA-Z]{1,2}(?![a-zA-Z]))+")
_REMARK = re.compile(
    r"(?:not|correct|right|wrong|incorrect|consistent|reasonable|verified|confirmed|unique|"
    r"clear|obvious|unchanged|"
    r"as|in|given|based|one of|the same|what|that)\b",
    re.IGNORECASE,
)


class _Run(NamedTuple):
    """A stretch of formula, and the prose on each side of it."""

    before: list[str]
    formula: list[str]
    after: list[str]


def is_words(gold: str) -> bool:
    """Whether a gold answer is words, or brackets alone, and no formula."""
    text = tidy(gold)
    if re.fullmatch(r"[][(){}<> ]+", gold):
        return True
    return bool(
        re.fullmatch(r"(?:[^\W\d]|[\0 ,.'&()]|(?<=\w\w)-)+", text)
        and re.search(r"\0|[^\W\d]{3}|^no$", text, re.IGNORECASE)
        and not is_number_word(text.strip("\0 "))
    )


def words_in(statement: Statement, gold: str) -> str | None:
    """The words that a statement gives as its answer; None if it is only a remark."""
    text = statement.text or ""
    if statement.form == "box" or words_of(text) == words_of(gold):
        return text
    text = _FILLER.sub("", text, count=1)
    if not re.search(r"\bor\b", text):
        text = re.split(r",|\s\(", _main_clause(text))[0]
    if statement.form == "label" and statement.closing and " not " not in (statement.text or ""):
        subject = re.split(" (?:is|was|has|had) the ", text)[0]
        text = subject if words_of(subject) == words_of(gold) else text.rpartition(" is ")[2]
    is_long = len(text.split()) > len(gold.split()) + 3
    if not text or _REMARK.match(text) or (is_long and statement.form != "phrase"):
        return None
    return text


def value_in(statement: Statement, gold: str) -> str | None:
    """The value that a statement gives as its answer; None if it gives none."""
    if statement.form == "box":
        sentence = _BOXED_SENTENCE.fullmatch(statement.text or "")
        return (sentence and _value_in_prose(Statement("label", sentence[1]))) or statement.text
    value = _value_in_prose(statement)
    # "The answer is $n$" names the unknown and gives it no value.
    if value and _UNKNOWNS.fullmatch(value):
        return value if set(re.findall("[a-zA-Z]", value)) <= set(tidy(gold)) else None
    return value


def _value_in_prose(statement: Statement) -> str | None:
    text = _OUT_OF.sub(r"\1/\2", statement.text or "")
    text = _SPOKEN.sub(lambda found: _SIGNS[found[0]], _FILLER.sub("", text, count=1))
    clause = _main_clause(text)
    runs = _runs(clause)
    if statement.form == "label" and not re.search(r"[\d\\]", clause):
        runs = _runs(text)  # "The number of eggs which she sells is 9."
    if not runs:
        return None
    first = runs[0]
    if statement.form in ("bare", "hashes"):
        is_alone = not first.before and len(first.after) <= 3 and (clause == text or len(runs) == 1)
        if statement.form == "bare":
            is_alone &= clause == text and "=" not in text[3:] and len(runs) == 1
        return _listed(runs) if is_alone else None
    if not first.before and (len(first.after) <= 4 or statement.form == "phrase"):
        worked = first.after and any("=" in run.formula for run in runs[1:])
        if not worked:
            return _listed(runs)
    if statement.form == "phrase" and first.before[:1] != ["that"]:
        result = _RESULT.search(text)
        return _value_in_prose(Statement("phrase", text[result.end() :])) if result else None
    return _in_sentence(runs) if statement.closing else None


def _main_clause(text: str) -> str:
    cuts = (found.start() for found in _EXPLANATION.finditer(text) if found["cut"])
    return text[: next(cuts, len(text))]


def _in_sentence(runs: list[_Run]) -> str | None:
    """In "He pays $64 for 16 glasses", the one amount that is not a circumstance."""
    amounts = [i for i, run in enumerate(runs) if re.search(r"[\d\\]", " ".join(run.formula))]
    for is_better in (
        lambda run: "**" in run.formula[0] and run.before,
        lambda run: "=" in run.formula,
        lambda run: run.before[-1:] in (["is"], ["are"], ["be"], ["equals"]),
        lambda run: not _CIRCUMSTANCES & set(run.before[-1:]),
        lambda run: run.before[-2:-1] not in (["to"], ["by"], ["after"]),
    ):
        amounts = [index for index in amounts if is_better(runs[index])] or amounts
    if len(amounts) != 1 or _DENIAL.search(" ".join(runs[amounts[0]].before)):
        return None
    return _listed(runs[amounts[0] :])


def _listed(runs: list[_Run]) -> str:
    """The first value, with those that "and" or "or" join to it: a list or a hedge."""
    items = []
    for index, run in enumerate(runs):
        words = " ".join(run.after)
        link = _ALTERNATIVE.search(words) if index + 1 < len(runs) else None
        unit = words[: link.start()] if link else words
        formula = " ".join(run.formula)
        if formula.rstrip("*$").endswith(","):
            unit = ""
        items.append(f"{formula.strip(', *')} {_AFTER_UNIT.sub('', unit)}".strip())
        is_compound = len(run.after) == 1 and is_unit(words)  # "5 feet 3 inches"
        if not link and not is_compound:
            break
    # "120 minutes, or 2 hours" says one thing twice.
    units = [quantity(tidy(item)).unit for item in items]
    if len(units) >= 2 and all(units) and units[0] != units[1] and "or" in runs[0].after:
        return items[0]
    return ", ".join(items)


def _runs(clause: str) -> list[_Run]:
    tokens = _TOKEN.findall(re.sub(r"\((or [^()]*)\)", r"\1", clause))
    runs: list[_Run] = []
    prose: list[str] = []
    for index, token in enumerate(tokens):
        word = _WORD.fullmatch(token)
        beside = {*tokens[max(0, index - 1) : index], *tokens[index + 1 : index + 2]}
        if word and not _is_formula(word[1], beside, first=index == 0):
            prose.append(word[1].lower() + "," * token.endswith(","))
        elif runs and not prose:
            runs[-1].formula.append(token)
        else:
            runs.append(_Run(prose, [token], prose := []))
    return runs


def _is_formula(word: str, beside: set[str], *, first: bool) -> bool:
    if word.lower() in _FORMULA_WORDS or word == "Rs":
        return True
    if first and is_number_word(word):
        return "of" not in beside
    return len(word) <= 2 and bool(beside & _OPERATORS)
