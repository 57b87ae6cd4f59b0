"""Reads the user's pair bank and draft corpus. Only the custodian calls these."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from runner.refs import full_digest
from schemas.errors import Invalid
from stages.banks import DOMAINS, Problem
from stages.banks.files import Row, read_rows
from stages.banks.formats import text_in
from stages.revision.overlap import asking
from stages.revision.records import Candidate, Lesson, Pair

_IDENTITY = ("identity_sha256", "identity")
_PROMPT = ("problem", "question", "prompt")
_TARGET = ("response", "completion", "solution")


def read_pairs(path: Path, name: str, wanted: Sequence[Problem]) -> list[Pair]:
    """The pair of each wanted problem. Nothing of any other row is kept."""
    found: dict[str, tuple[int, Pair]] = {}
    domains = {problem.identity: problem.domain for problem in wanted}
    for line, row in read_rows(path, name):
        pair = _pair(row, f"{name}, line {line}")
        # Any other label, such as a benchmark's name, is the user's own.
        if (task := row.get("task")) in DOMAINS and task != domains.get(pair.identity, task):
            raise Invalid(
                f"{name}, line {line}: 'task' is {task}, but the banks have this identity under "
                f"{domains[pair.identity]}; correct one of them"
            )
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
    identity = _required(row, _IDENTITY, where)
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


def read_corpus(path: Path, name: str, barred: Sequence[Problem]) -> tuple[list[Lesson], int]:
    """The rows that may be trained on, and how many others there were.

    Left out are rows marked as never for training, and those that name or ask a `barred` problem.
    """
    identities, asks = {problem.identity for problem in barred}, asking(barred)
    kept, left_out = [], 0
    for line, row in read_rows(path, name):
        where = f"{name}, line {line}"
        if not isinstance(trainable := row.get("trainable", True), bool):
            raise Invalid(f"{where}: 'trainable' is {trainable!r}; write true or false")
        lesson = Lesson(_required(row, _PROMPT, where), _required(row, _TARGET, where))
        named = {str(row.get(key)).strip().lower().removeprefix("sha256:") for key in _IDENTITY}
        if not trainable or row.get("canary") or named & identities or asks(lesson.prompt):
            left_out += 1
        else:
            kept.append(lesson)
    return kept, left_out


def _required(row: Row, keys: tuple[str, ...], where: str) -> str:
    try:
        return text_in(row, keys, required=True)
    except Invalid as error:
        raise Invalid(f"{where}: {error}") from None
    except UnicodeEncodeError:
        raise Invalid(f"{where}: a \\u escape is half a character; correct it") from None
