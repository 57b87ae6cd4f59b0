"""Finds the places where a completion states an answer.

Patterns that scan the whole text have bounded or possessive repeats, and all others see one
sentence of at most LONGEST_ANSWER characters, so time is linear in the text.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from typing import Literal, NamedTuple

from stages.banks.boxes import boxes
from stages.banks.problems import LONGEST_ANSWER
from stages.grading.replies import loop_length

LOOK_BACK = 50  # statements examined, from the last

Form = Literal[
    "box",
    "phrase",  # "the answer is": what follows may be a remark, not an answer
    "label",  # "Answer:" or "A:": what follows may be the start of the working
    "hashes",  # "####": what follows may be a Markdown heading
    "bare",  # no marker, so only an answer and nothing else counts
]


class Statement(NamedTuple):
    form: Form
    text: str | None  # None if the completion ends before the answer does
    closing: bool = True  # a finished sentence, with no working straight after it


_NOUN = (
    r"(?:answer|(?:correct|right|best|final|closest)[ ](?:option|choice|letter|statement|result))"
)
_MARKER = re.compile(
    rf"""(?: (?<![a-z])(?=[abcfir<\#答]) | ^ )  # fails at once nearly everywhere
    (?:
      (?P<phrase> {_NOUN}s?[*_}}]{{0,3}}
        (?:[ ](?:to|for|in|of)[ ][^.\n:]{{1,60}}? | [ ](?:here|then|choice|option))?
        (?:[ ](?:is|are|(?:would|should|must|will)[ ]be)\b | [ ]?=) )
    | (?P<label> {_NOUN}s?[*_"}}]{{0,3}}[ ]?(?:[:\uff1a] | -[ ] | (?<=[*_]{{2}})(?=[ ][\d$(]))
        | ans(?:wer)?[ .](?=\(?(?-i:[A-J])\)?\.?$) | ans[.:] | <answer>
        | 答案[*_]{{0,2}}(?:[是为為选]|[:\uff1a])
        | ^[ #*_]{{0,9}}(?:final[ ])?answer[ *_]{{0,4}}$
        | ^[ *_]{{0,9}}(?-i:A)[*_]{{0,2}}:(?![^\n]{{0,200}}\n[\s*_]{{0,9}}(?-i:B)[*_]{{0,2}}:)
        | (?<=[.!?][ ])(?-i:A):(?=[ ]?\S{{1,20}}\Z) )
    | (?P<hashes> (?<!\#)\#{{4}}(?!\#) )
    | (?P<after> (?:is|as)[ ](?:the|our|my)[ ](?:(?:final|correct|right|best)[ ])?{_NOUN}\b
          (?![ ](?:to|for|if|when)\b | [*_]{{0,3}}[:?]) )
    | (?P<praise> (?<=(?-i:[A-Z)*])[ ])is[ ](?:correct|right)\b(?![ ](?:if|only|in|about)\b) )
    )""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# What stands before a marker that only supposes, checks or quotes an answer.
_NOT_A_CLAIM = re.compile(
    r"\b(?:(?:if|whether|suppose|assume|assuming|unless|(?:not|\w+n't) (?:think|believe|mean))"
    r"(?: that)?(?: the| our| my)?"
    r"(?: final| correct)?|(?:check|checking|verify|verifying|test)(?: the| our| my| this)"
    r"|wrong|incorrect|other|previous|original|draft|draft's) \Z|(?:如果|假设|若)\Z",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:If|Had|Otherwise|Without)\b[^.\n]*\Z")
_ESTIMATE = re.compile(r"approx|about |roughly |around |≈")
# Markup between a marker and its answer.
_LEAD = re.compile(r"(?:[\s:\uff1a>},]|[*_]{1,3}(?=[\s:]|\Z)|- (?=\D)|(?<=\n)- |```\w*)*+")
_NOISE = re.compile(
    r"<<[^<>\n]*>>|[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]| #+$"
    # A Chinese unit, but no word that scales or bounds the number.
    r"|(?<=[\d$]) ?(?:(?![十百千万亿半多以或])[\u4e00-\u9fff]){1,6}$"
)
MATH = (
    r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|\\begin\{[a-z]+\}.+?\\end\{[a-z]+\}"
    # Between two prices, as in "$5 and $6", there is no formula.
    r"|(?<!\\)\$(?![\d,.]+\**[ ][A-Za-z][a-z])(?:\\.|[^$\\\n])+\$(?!\d)"
)
# Up to the end of the line or a full stop, but not one inside a formula or an abbreviation.
_SENTENCE = re.compile(
    rf"(?:{MATH}|\\!|[ap]\.m\.|Mr?s?\.|Rs\.|Dr\.|\b[A-Z]\.(?= )"
    r"|(?!</|\uff0c[^\d或]|[.!?]++[*_\"]*(?:\s|\Z))[^\n\u3002])*+",
    re.DOTALL,
)
_LABEL_IN_BOX = re.compile(r"\\text\w*\{(?:the )?(?:final )?answer(?: is|:) ?\}", re.IGNORECASE)
_JSON_VALUE = re.compile(r'"[^"]*"|[^,}\n]*')
_LAST_CLAUSE = re.compile(
    r"(?:.*(?:[.!?:,] |\n|\b(?:so|thus|hence|therefore|that) ))?", re.I | re.S
)
_NUMBERED_STEP = re.compile(r"\**\d+[.)]\**[ ]+\**[A-Za-z]")
# After a sentence: no further number in its paragraph.
_CLOSING = re.compile(r"(?:[.!][^\d\n]*|[ ]*(?=\n|</))(?:\n[ ]*\n|\n?\Z|</)")
_CONCLUSION = re.compile(
    r"(?:^|(?<=\. ))\**(?:(?P<firm>Therefore|Thus|Hence|In conclusion)|So|In total)\b,? "
    r"(?P<claim>(?:[^.]|\.(?! ))*)[.!]\**$"
)
_BOLD = re.compile(r"\*\*([^*]+)\*\*")
_REPORT = re.compile(r"(?!(?:First|Next|Now|Then|Let)\b).*\*\*[^*\w]*\d[^*]*\*\*.*\.")
_PICK = re.compile(
    r"\b(?:corresponds to|corresponding to|matches|go with|I choose|which is|so) \**"
    r"((?:[Oo]ption|[Cc]hoice) \**\(?[A-Z]\)?|\([A-Z]\))\**\.\**$"
)


def statements(text: str) -> Iterator[Statement]:
    """Every place that may state the answer, last first."""
    found = boxes(text)
    starts = [box.start for box in found]
    places: list[tuple[int, re.Match[str] | Statement]] = []
    for box in found:
        content = box.content
        if content and (label := _LABEL_IN_BOX.match(content)):
            content = content[label.end() :]
        places.append((box.start, Statement("box", content)))
    for marker in _MARKER.finditer(text):
        before = bisect(starts, marker.start())
        # A marker inside a box adds nothing to it, nor does "is the answer" just after one.
        reach = 30 if marker["after"] else 0
        if not before or found[before - 1].end + reach <= marker.start():
            places.append((-1 if _is_aside(text, marker) else marker.start(), marker))
    places.sort(key=lambda place: place[0])
    # A loop's last round may be cut off anywhere, and says what the one before it said.
    if places and places[-1][0] >= len(text) - loop_length(text):
        places.pop()
    for start, place in reversed(places[-LOOK_BACK:]):
        statement = place if isinstance(place, Statement) else _read(text, place)
        # A rounded value after a box only illustrates it.
        if statement and not (starts and starts[0] < start and _is_estimate(statement)):
            yield statement
    if "\n" not in text and len(text) <= LONGEST_ANSWER:
        yield Statement("bare", text.removesuffix("."))


def _is_aside(text: str, marker: re.Match[str]) -> bool:
    """Explanations say "(A) is correct" and "If ..., the answer would be": others outrank them."""
    start = marker.start()
    supposed = "would" in marker[0] and _CONDITION.search(text, max(0, start - 200), start)
    return bool(marker["praise"] or supposed)


def _read(text: str, marker: re.Match[str]) -> Statement | None:
    before = text[max(0, marker.start() - 80) : marker.start()]
    if _NOT_A_CLAIM.search(before):
        return None
    if marker["after"] or marker["praise"]:
        return Statement("bare", _LAST_CLAUSE.sub("", before, count=1).strip())
    lead = _matched(_LEAD, text[marker.end() : marker.end() + LONGEST_ANSWER])
    rest = text[marker.end() + len(lead) :][:LONGEST_ANSWER]
    sentence = _matched(_JSON_VALUE if '"' in marker[0] else _SENTENCE, rest)
    form: Form = "hashes" if marker["hashes"] else "label"
    if marker["phrase"] and ":" not in lead:
        form = "phrase"
    if not rest.strip("$*\\([ \n"):
        return Statement(form, None) if form != "hashes" else None
    is_step = (form == "hashes" or "\n" in lead) and _NUMBERED_STEP.match(rest)
    is_guess = rest.startswith("?", len(sentence)) and len(sentence.split()) <= 3
    if is_step or is_guess:
        return None
    closing = bool(_CLOSING.match(rest, len(sentence)))
    return Statement(form, _NOISE.sub("", sentence).strip(), closing)


def _is_estimate(statement: Statement) -> bool:
    return statement.form != "box" and bool(_ESTIMATE.match(statement.text or ""))


def conclusions(text: str) -> Iterator[Statement]:
    """What the last sentence gives without a marker, if it is visibly a conclusion."""
    earlier, _, last_line = text.rpartition("\n")
    if len(last_line) > LONGEST_ANSWER:
        return
    if pick := _PICK.search(last_line):
        yield Statement("bare", pick[1])
    # Any line of a working may start with "So"; a paragraph of its own, or bold, is a result.
    is_paragraph = not earlier or earlier.endswith("\n")
    conclusion = _CONCLUSION.search(last_line)
    bold = _BOLD.findall(conclusion["claim"] if conclusion else last_line)
    if len(bold) == 1 and (conclusion or (is_paragraph and _REPORT.fullmatch(last_line))):
        yield Statement("bare", bold[0])
    if conclusion:
        is_firm = conclusion["firm"] and "=" not in conclusion["claim"]
        if is_firm or earlier.endswith("\n"):
            yield Statement("label", conclusion["claim"])


def _matched(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text)
    return found[0] if found else ""
