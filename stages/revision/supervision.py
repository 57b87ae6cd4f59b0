"""Reads the user's pair bank and draft corpus. Only the custodian calls these."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

import msgspec

from runner.refs import full_digest
from schemas.errors import Invalid
from stages.banks import Problem
from stages.banks.files import Row, read_rows
from stages.revision.records import Candidate, Lesson, Pair

_PROMPT = ("problem", "question", "prompt")
_TARGET = ("response", "completion", "solution")


def read_pairs(path: Path, name: str, wanted: Sequence[Problem]) -> list[Pair]:
    """The pair of each wanted problem. Nothing of any other row is kept."""
    found: dict[str, tuple[int, Pair]] = {}
    for line, row in read_rows(path, name):
        pair = _pair(row, f"{name}, line {line}")
        first, earlier = found.setdefault(pair.identity, (line, pair))
        if earlier != pair:
            raise Invalid(
                f"{name}, line {line}: duplicate of line {first} (identity {pair.identity[:8]}), "
                "with other candidates; remove one of them"
            )
    if missing := [problem for problem in wanted if problem.identity not in found]:
        raise Invalid(
            f"{name} has no pair for {len(missing):,} training identities, such as "
            f"{missing[0].identity} ({missing[0].origin}); add them, or leave the pair bank out"
        )
    return [found[problem.identity][1] for problem in wanted]


def _pair(row: Row, where: str) -> Pair:
    identity = _text(row, ("identity_sha256", "identity"), where)
    given = row.get("candidates")
    if not isinstance(given, list) or [type(each) for each in given] != [dict, dict]:
        raise Invalid(f"{where}: 'candidates' is not a list of two objects; correct it")
    fields = [{key: one[key] for key in Candidate.__struct_fields__ if key in one} for one in given]
    try:
        candidates = msgspec.convert(fields, tuple[Candidate, Candidate], strict=False)
        msgspec.json.encode(candidates)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise Invalid(f"{where}: in 'candidates': {error}; correct it") from None
    if any(one.correct and not one.completion.strip() for one in candidates):
        raise Invalid(f"{where}: an empty completion is marked correct; correct it")
    return Pair(full_digest(identity, f"{where}: identity"), candidates)


def read_corpus(path: Path, name: str, barred: Iterable[Problem]) -> tuple[list[Lesson], int]:
    """The rows that may be trained on, and how many others there were.

    Left out are rows marked as never for training, and those that ask a `barred` problem, with
    or without the options and instructions that follow its question.
    """
    rows = []
    for line, row in read_rows(path, name):
        where = f"{name}, line {line}"
        if not isinstance(trainable := row.get("trainable", True), bool):
            raise Invalid(f"{where}: 'trainable' is {trainable!r}; write true or false")
        lesson = Lesson(_text(row, _PROMPT, where), _text(row, _TARGET, where))
        rows.append((lesson, trainable and not row.get("canary")))
    asked = {_wording(lesson.prompt) for lesson, _ in rows}
    starts = (start for p in barred for start in accumulate(map(_wording, p.problem.splitlines())))
    overlap = asked.intersection(starts)
    kept = [lesson for lesson, ok in rows if ok and _wording(lesson.prompt) not in overlap]
    return kept, len(rows) - len(kept)


def _wording(text: str) -> str:
    return "".join(text.split())


def _text(row: Row, keys: tuple[str, ...], where: str) -> str:
    text = next((row[key] for key in keys if row.get(key) not in (None, "")), None)
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        raise Invalid(f"{where}: the row has no text in {' or '.join(map(repr, keys))}; add it")
    try:
        return str(text).encode().decode().replace("\r\n", "\n").strip()
    except UnicodeEncodeError:
        raise Invalid(f"{where}: a \\u escape is half a character; correct it") from None
