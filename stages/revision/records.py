"""The rows that these stages pass on. A model at inference is given only `Source` and `Answer`."""

from schemas.canonical import Digest, Frozen
from stages.banks import Assessor, Domain
from stages.grading.grades import Grade
from stages.lm import Span

ANSWERS = "answers.jsonl"
RESULTS = "results.jsonl"
PROBE = "probe.json"  # the escape probe's digest, from each stage that runs the sandbox
VERSIONS = "versions.json"  # what a model's job found itself running on


class Source(Frozen, frozen=True):
    identity: Digest
    problem: str


class Answer(Frozen, frozen=True):
    """What a model generated for one identity."""

    identity: Digest
    text: str
    prompt: Digest  # of the text that it was given
    prompt_tokens: int
    generated_tokens: int
    cut_off: bool
    hidden_tokens: int = 0  # among the prompt's: those that nothing could attend to


class Key(Frozen, frozen=True):
    """What grades one identity. No job that loads a model gets one."""

    identity: Digest
    domain: Domain
    assessor: Assessor


class Solution(Frozen, frozen=True):
    """A training identity with its bank's own answer."""

    identity: Digest
    domain: Domain
    problem: str
    solution: str


class Lesson(Frozen, frozen=True):
    """One presentation of a fit."""

    prompt: str
    target: str
    hidden: Span | None = None  # a part of the prompt that nothing may attend to


class Candidate(Frozen, frozen=True):
    lineage: str
    completion: str
    correct: bool


class Pair(Frozen, frozen=True):
    """Two graded answers to a training identity."""

    identity: Digest
    candidates: tuple[Candidate, Candidate]


class Result(Frozen, frozen=True):
    """One identity's grades, by arm. An arm that missed it has none."""

    identity: Digest
    domain: Domain
    grades: dict[str, Grade]


class Census(Frozen, frozen=True):
    """What the source freeze found. Of the holdout, this is all that is ever written."""

    train: int
    development: int
    holdout: int
    holdout_identities: Digest  # of the sorted identities, each followed by a newline
    never_for_training: int  # rows of the train split that no fit sees
    trainable: dict[Domain, int]  # the train split's other rows
    corpus: int
    corpus_left_out: int
