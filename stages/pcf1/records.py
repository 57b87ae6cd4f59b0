"""The row-level evidence of PCF1, from which its gate can be counted again."""

from schemas.canonical import Digest, Frozen
from stages.revision.records import Answer

GENERATED = ("revision", "unchanged", "self_refine")
ARMS = (*GENERATED, "commit")
LINEAGES = ("revision", "unchanged")  # what the commit chooses between


class Selection(Frozen, frozen=True):
    identity: Digest
    lineage: str
    text: str
    scores: tuple[float, float]  # in the order of LINEAGES
    swapped: tuple[float, float]  # from the pass that showed them in the other order, as shown
    truncated: bool  # a candidate did not fit the scorer's context


class Entry(Frozen, frozen=True):
    """All that was made for one identity of the board. An arm that missed it has no answer."""

    identity: Digest
    prompts: dict[str, Digest]  # by arm: of the text that the protocol says it reads
    answers: dict[str, Answer]
    selection: Selection | None


class Access(Frozen, frozen=True):
    """One read that should not have happened."""

    counter: str
    what: str


class Authorization(Frozen, frozen=True):
    """What custody found before any score existed."""

    board: int
    entries: Digest  # of the file that the score grades
    probe: Digest | None
    faults: dict[str, int]  # by the name of the gate's check; each must be zero
    consistent: int
