"""The board: generated or pinned, checked, proved disjoint, and written in one form."""

from pathlib import Path

from msgspec.structs import asdict

from runner import Experiment, Job, Table, stage
from runner.calls import Call
from schemas.canonical import encode, sha256
from schemas.errors import Invalid
from stages.common.rows import write_record, write_rows
from stages.er_cst.disjoint import prove
from stages.er_cst.generate import generate
from stages.er_cst.records import CENSUS, Census
from stages.er_cst.settings import Board, Sizes
from stages.er_cst.splits import Split, by_family, read_split
from stages.er_cst.task import SPLITS, VIEWS, ScoredRow, target


def make_board(x: Experiment, board: Board) -> Call:
    """Describe the job. Of a pinned board it seals the scored splits, and is their custodian."""
    if board.seed is not None:
        return generated_board(seed=board.seed, sizes=board.rows)
    files = {split: file.ref for split, file in board.files.items()}
    sealed = {split: x.open(x.seal(files[split]), custodian=True) for split in SPLITS[1:]}
    return pinned_board(files | sealed, sizes=board.rows)


@stage
def generated_board(job: Job, *, seed: int, sizes: Sizes) -> None:
    board = {s: list(enumerate(generate(seed, s, n), 1)) for s, n in asdict(sizes).items()}
    _admit(job, board, pins={})


@stage
def pinned_board(job: Job, files: dict[str, Path], *, sizes: Sizes) -> None:
    board = {split: read_split(files[split], split) for split in SPLITS}
    for split, wanted in asdict(sizes).items():
        if len(board[split]) != wanted:
            raise Invalid(
                f"board.{split} has {len(board[split])} rows, but board.rows.{split} is {wanted}; "
                "correct the setting, or pin the whole file"
            )
    _admit(job, board, pins={split: sha256(files[split].read_bytes()) for split in SPLITS})


def _admit(job: Job, board: dict[str, Split], pins: dict[str, str]) -> None:
    board = {split: by_family(rows, split) for split, rows in board.items()}
    proved = prove(board)
    for split, rows in board.items():
        write_rows(job.out / f"{split}.jsonl", (row for _, row in rows))
    scored = [row for _, row in board["development"] if isinstance(row, ScoredRow)]
    texts = (text for rows in board.values() for _, r in rows for text in (r.program, r.query))
    census = Census(
        files={split: sha256((job.out / f"{split}.jsonl").read_bytes()) for split in SPLITS},
        pins=pins,
        targets=sha256(b"".join(encode(target(row)) + b"\n" for row in scored)),
        longest=max(len(text.encode()) for text in texts),
    )
    write_record(job.out / CENSUS, census)
    sizes = tuple(
        (split, len(rows), len(rows) // VIEWS, census.files[split]) for split, rows in board.items()
    )
    title = f"The board: training and scored rows share no {', '.join(proved[:-1])} or {proved[-1]}"
    job.show(Table(title, ("split", "rows", "families", "SHA-256"), sizes))
