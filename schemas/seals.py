"""Seals and their openings, each kept as the detail of a ledger record."""

from typing import Literal

from schemas.canonical import Digest, Frozen


class Seal(Frozen):
    """Marks a pin or an output path as unread."""

    experiment: str
    frozen: bool
    label: str  # for people: "split/answer.txt"
    digest: Digest  # of the file, or of the tree that lists the sealed folder
    files: tuple[Digest, ...]  # every non-empty file under the seal
    tree: Digest | None = None  # the output tree that holds it; None for a pin or a log
    path: str = ""


class Opening(Frozen):
    """One recorded read of sealed bytes. Every kind but `custodian` is a look."""

    digest: Digest  # as in the seal
    kind: Literal["job", "rehearsal", "custodian", "broken"]
    time: str  # UTC, ISO 8601
    experiment: str = ""
    claim: str = ""  # name of the reading job's claim
    reason: str = ""  # given with --again or --break-seal
