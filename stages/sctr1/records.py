"""SCTR1's arms, and the row-level evidence from which its gate can be counted again."""

from typing import Literal

from schemas.canonical import Digest, Frozen
from stages.banks import Domain
from stages.revision.records import Answer

ARMS = ("selective", "always_revise", "unchanged", "long", "independent", "shuffled")
COMMANDING = ("selective", "independent", "shuffled")  # these write KEEP or REVISE
FITTED = (*COMMANDING, "always_revise")
NONTRAINED = ("unchanged", "long")
DRAFT = "draft"  # graded beside the arms, for the ceiling

ENTRIES = "entries.jsonl"
SIZE = "size.json"

Command = Literal["keep", "revise", "malformed"]


class Label(Frozen, frozen=True):
    """The supervision of one training identity. Its stratum is its task and its count."""

    identity: Digest
    task: Domain
    count: int  # its presentations in each fit's data
    keep: bool


class Entry(Frozen, frozen=True):
    """All that was made for one identity of the board."""

    identity: Digest
    draft: Answer
    answers: dict[str, Answer]  # by arm, as generated
    commands: dict[str, Command]  # by commanding arm
    committed: dict[str, str]  # by arm: the text to grade; a malformed command leaves none


class Size(Frozen, frozen=True):
    """The language model's matrix weights, which each cost two operations a token."""

    layers: int
    adapted: int  # the part of `layers` that a fit's gradients pass through
    head: int
