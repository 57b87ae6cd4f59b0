"""Joins the shards of a collection, proving that they cover their sources exactly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from runner import Job, stage
from runner.job import share_bounds
from schemas.errors import Damaged, Error
from stages.common.rows import load_rows, write_rows
from stages.revision.records import ANSWERS, Answer, Source


class _Identified(Protocol):
    @property
    def identity(self) -> str: ...


T = TypeVar("T", bound=_Identified)


def exactly(path: Path, kind: type[T], sources: Sequence[Source]) -> Sequence[T | None]:
    """Each source's row. All are None unless the file has exactly these sources, in order."""
    try:
        rows = load_rows(path, kind)
    except (Damaged, FileNotFoundError):
        rows = []
    exact = [row.identity for row in rows] == [source.identity for source in sources]
    return rows if exact else [None] * len(sources)


def covered(shards: Sequence[Path], sources: Sequence[Source], batch: int) -> list[Answer | None]:
    """Each source's answer, or None if its shard does not hold exactly its part."""
    answers: list[Answer | None] = []
    for number, shard in enumerate(shards):
        part = sources[slice(*share_bounds(len(sources), number, len(shards), batch))]
        answers += exactly(shard / ANSWERS, Answer, part)
    return answers


def merged(shards: Sequence[Path], sources: Sequence[Source], batch: int) -> list[Answer]:
    """Each source's answer; raises Error unless every one came once, from the right shard."""
    answers = covered(shards, sources, batch)
    if None in answers:
        raise Error(
            f"the shard that should answer identity {sources[answers.index(None)].identity[:8]} "
            "does not hold exactly its part of the sources, in order; read its log"
        )
    return [answer for answer in answers if answer]


@stage
def merge(job: Job, shards: list[Path], sources: Path, *, batch: int) -> None:
    answers = merged(shards, load_rows(sources, Source), batch)
    write_rows(job.out / ANSWERS, answers)
    job.count("identities", len(answers))
