"""The custodian's source freeze: the one reader of the banks.

inputs/{train,development,nonsealed}.jsonl   Source rows: all that inference may see
supervisor/{solutions,corpus,pairs}.jsonl    training identities only, for fits
assessors/{train,development}.jsonl          Key rows; the experiment seals the second
census.json
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict

from runner import Experiment, Job, Table, stage
from runner.calls import Call
from schemas.canonical import Frozen, sha256
from schemas.errors import Invalid
from stages.banks import DOMAINS, Domain, Problem, load_bank, merge_banks, split_of
from stages.common.inputs import Pinned
from stages.common.rows import write_record, write_rows
from stages.lm.settings import Seed
from stages.revision.firewall import KEYS
from stages.revision.records import Census, Key, Lesson, Solution, Source
from stages.revision.supervision import read_corpus, read_pairs
from stages.revision.targets import repeats_of

BOARD_KEYS = f"{KEYS}/development.jsonl"


class Bank(Pinned, frozen=True):
    domain: Domain | None = None  # by default, what each row's format implies


class Expected(Frozen, frozen=True):
    """Counts that the freeze must find; one that is left out is not checked."""

    train: int | None = None
    development: int | None = None
    holdout: int | None = None
    presentations: int | None = None


class Data(Frozen, frozen=True):
    split_seed: Seed
    banks: tuple[Bank, ...]
    pairs: Pinned | None = None
    corpus: Pinned | None = None
    expect: Expected = Expected()

    def __post_init__(self) -> None:
        if not self.banks:
            raise ValueError("there is no bank; add a [[data.banks]] table")
        if self.expect.presentations is not None and not self.pairs:
            raise ValueError("expect.presentations is known only with a pair bank; remove it")

    @property
    def files(self) -> dict[str, Pinned]:
        optional = {"pairs": self.pairs, "corpus": self.corpus}
        banks = {f"bank{number}": bank for number, bank in enumerate(self.banks, 1)}
        return {**banks, **{key: file for key, file in optional.items() if file}}


def freeze_sources(x: Experiment, data: Data) -> Call:
    """Seal every file of `data`, and describe the job that reads them as custodian.

    Other parameters make another split of the same files, so none is there only for messages.
    """
    return source_freeze(
        {key: x.open(x.seal(file.ref), custodian=True) for key, file in data.files.items()},
        domains={f"bank{number}": bank.domain for number, bank in enumerate(data.banks, 1)},
        seed=data.split_seed,
        expect=data.expect,
    )


@stage
def source_freeze(
    job: Job,
    files: dict[str, Path],
    *,
    domains: dict[str, Domain | None],
    seed: int,
    expect: Expected,
) -> None:
    banks = (load_bank(files[k], domain=domains[k], name=k) for k in files if k in domains)
    splits: dict[str, list[Problem]] = {"train": [], "development": [], "holdout": []}
    for problem in sorted(merge_banks(banks), key=lambda problem: problem.identity):
        splits[split_of(seed, problem.identity)].append(problem)
    train, board, holdout = splits.values()
    taught = [problem for problem in train if problem.trainable]
    untaught = [problem for problem in train if not problem.trainable]

    counts = {name: len(problems) for name, problems in splits.items()}
    if "pairs" in files:
        pairs = read_pairs(files["pairs"], "the pair bank", taught)
        counts["presentations"] = sum(map(repeats_of, pairs))
        write_rows(job.out / "supervisor/pairs.jsonl", pairs)
    corpus, left_out = [Lesson(problem.problem, problem.solution) for problem in taught], 0
    if "corpus" in files:
        barred = [*untaught, *board, *holdout]
        corpus, left_out = read_corpus(files["corpus"], "the draft corpus", barred)
    _check_counts(counts, expect)
    _check_enough(board, taught, corpus)

    nonsealed = sorted([*train, *board], key=lambda problem: problem.identity)
    for name, problems in {"train": taught, "development": board, "nonsealed": nonsealed}.items():
        sources = (Source(p.identity, p.problem) for p in problems)
        write_rows(job.out / f"inputs/{name}.jsonl", sources)
    solutions = (Solution(p.identity, p.domain, p.problem, p.solution) for p in taught)
    write_rows(job.out / "supervisor/solutions.jsonl", solutions)
    write_rows(job.out / "supervisor/corpus.jsonl", corpus)
    for path, problems in {f"{KEYS}/train.jsonl": taught, BOARD_KEYS: board}.items():
        write_rows(job.out / path, (Key(p.identity, p.domain, p.assessor) for p in problems))
    census = Census(
        train=len(train),
        development=len(board),
        holdout=len(holdout),
        holdout_identities=sha256("".join(f"{p.identity}\n" for p in holdout).encode()),
        never_for_training=len(untaught),
        trainable={name: sum(p.domain == name for p in taught) for name in DOMAINS},
        corpus=len(corpus),
        corpus_left_out=left_out,
    )
    write_record(job.out / "census.json", census)
    job.show(_table(census))


def _check_counts(found: dict[str, int], expect: Expected) -> None:
    wrong = [
        f"{name} = {found[name]} (not {wanted})"
        for name, wanted in asdict(expect).items()
        if wanted is not None and wanted != found[name]
    ]
    if wrong:
        raise Invalid(
            f"the banks give {', '.join(wrong)}; if they are the right banks, correct or remove "
            "these counts under [data.expect]"
        )


def _check_enough(
    board: Sequence[Problem], taught: Sequence[Problem], corpus: Sequence[Lesson]
) -> None:
    if absent := set(DOMAINS) - {problem.domain for problem in board}:
        raise Invalid(
            f"the development split has no {' or '.join(sorted(absent))} problem, and the gate "
            "needs every domain; add such problems to the banks"
        )
    if not taught or not corpus:
        raise Invalid(
            f"no row of the {'draft corpus' if taught else 'train split'} may be trained on; add "
            "rows that have a solution, are not marked as never for training and are not evaluated"
        )


def _table(census: Census) -> Table:
    rows = (
        ("train", census.train),
        ("of which never for training, kept out of every fit", census.never_for_training),
        *((f"of which trainable, {name}", census.trainable[name]) for name in DOMAINS),
        ("development", census.development),
        ("holdout, never written", census.holdout),
        ("draft corpus", census.corpus),
        ("left out of the draft corpus: evaluated or never for training", census.corpus_left_out),
    )
    return Table("Source freeze", ("rows", "count"), rows)
