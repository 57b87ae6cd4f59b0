import json

import pytest

from runner import Job
from schemas.canonical import sha256
from schemas.errors import Invalid
from stages.banks import split_of
from stages.common.rows import load_record, load_rows
from stages.revision.easy import easy_banks
from stages.revision.records import Census, Lesson, Pair, Solution, Source
from stages.revision.source import Expected, source_freeze

SEED = 7
BANKS = easy_banks(SEED, {"train": 4, "development": 2, "holdout": 3})
ROWS = [json.loads(line) for bank in BANKS.values() for line in bank.splitlines()]
TRAIN, BOARD, HOLDOUT = (
    [row for row in ROWS if split_of(SEED, row["identity_sha256"]) == split]
    for split in ("train", "development", "holdout")
)


def freeze(folder, *, expect=None, **given):
    files = {"bank1": ROWS} | given
    for key, rows in files.items():
        (folder / key).write_text("".join(json.dumps(row) + "\n" for row in rows))
    source_freeze.function(
        Job(folder / "out"),
        {key: folder / key for key in files},
        domains={"bank1": None},
        seed=SEED,
        expect=expect or Expected(),
    )
    return folder / "out"


def everything(out):
    return "".join(file.read_text() for file in out.rglob("*.json*"))


def pair(row, first=True, second=False, **changes):
    candidates = [
        {"lineage": name, "completion": f"{name} on {row['problem']}", "correct": correct, "x": 1}
        for name, correct in (("base", first), ("expert", second))
    ]
    identity = row["identity_sha256"].upper()
    return {"identity_sha256": identity, "task": "t", "candidates": candidates, **changes}


def test_of_the_holdout_only_a_count_and_a_digest_are_written(tmp_path):
    out = freeze(tmp_path, pairs=map(pair, ROWS), expect=Expected(12, 6, 9, 48))
    identities = sorted(row["identity_sha256"] for row in HOLDOUT)
    census = load_record(out / "census.json", Census)
    assert census.holdout_identities == sha256("".join(f"{x}\n" for x in identities).encode())
    assert not [
        r for r in HOLDOUT for x in ("problem", "identity_sha256") if r[x] in everything(out)
    ]
    assert len(load_rows(out / "supervisor/pairs.jsonl", Pair)) == 12
    assert len(load_rows(out / "inputs/nonsealed.jsonl", Source)) == 18


def test_the_order_of_a_bank_changes_nothing(tmp_path):
    first = everything(freeze(tmp_path))
    assert everything(freeze(tmp_path, bank1=ROWS[::-1])) == first


def test_wrong_counts_are_all_named(tmp_path):
    with pytest.raises(Invalid, match=r"train = 12 \(not 13\), holdout = 9 \(not 8\)"):
        freeze(tmp_path, expect=Expected(13, 6, 8))


def test_a_board_without_a_domain_is_refused(tmp_path):
    with pytest.raises(Invalid, match="no code problem"):
        freeze(tmp_path, bank1=[row for row in ROWS if "tests" not in row])


def test_rows_never_for_training_reach_no_fit(tmp_path):
    canary = TRAIN[0]
    out = freeze(
        tmp_path, bank1=[row | {"canary": "GUID"} if row is canary else row for row in ROWS]
    )
    census = load_record(out / "census.json", Census)
    assert (census.never_for_training, census.trainable) == (1, {"math": 3, "logic": 4, "code": 4})
    assert len(load_rows(out / "supervisor/solutions.jsonl", Solution)) == 11
    holders = [f.name for f in out.rglob("*.jsonl") if canary["problem"] in f.read_text()]
    assert holders == ["nonsealed.jsonl"]


def test_a_corpus_loses_evaluated_and_marked_rows(tmp_path):
    corpus = [{"question": f" {row['problem']}\r\n", "response": 4} for row in ROWS]
    corpus += [{"prompt": "Other.", "completion": "No.", "trainable": False}]
    out = freeze(tmp_path, corpus=corpus)
    lessons = load_rows(out / "supervisor/corpus.jsonl", Lesson)
    assert lessons == [Lesson(row["problem"], "4") for row in TRAIN]
    assert load_record(out / "census.json", Census).corpus_left_out == 16


@pytest.mark.parametrize(
    "asked",
    [
        lambda row: {"prompt": f"Solve: {row['problem']}"},
        lambda row: {"prompt": f"{row['problem'].upper()}\nThink step by step."},
        lambda row: {
            "prompt": "In other words.",
            "identity_sha256": row["identity_sha256"].upper(),
        },
    ],
    ids=["before", "after", "by identity"],
)
def test_no_marker_comes_out_of_a_pair_bank_or_a_corpus(tmp_path, asked):
    def marker(row):
        return "TAUGHT" if row in TRAIN else "BARRED"

    def marked(row):
        return pair(row | {"problem": marker(row)})

    corpus = [asked(row) | {"response": marker(row)} for row in ROWS]
    out = freeze(tmp_path, pairs=map(marked, ROWS), corpus=corpus)
    assert "BARRED" not in everything(out)
    assert everything(out).count("TAUGHT") == 3 * len(TRAIN)


@pytest.mark.parametrize(
    "given, message",
    [
        ({"pairs": [pair(row) for row in TRAIN[1:]]}, "pair bank has no pair for 1 training"),
        ({"pairs": [pair(TRAIN[0]), pair(TRAIN[0], second=True)]}, "line 2: duplicate of line 1"),
        ({"pairs": [pair(TRAIN[0], candidates=[{}])]}, "line 1: 'candidates' is not a list of two"),
        ({"pairs": [pair(TRAIN[0], first="perhaps")]}, r"line 1: in 'candidates': .*correct"),
        ({"pairs": [pair(TRAIN[0], task="code")]}, "line 1: 'task' is code, but .* under math"),
        ({"pairs": [pair(TRAIN[0], identity_sha256="7")]}, "line 1: identity"),
        (
            {"corpus": [{"question": "Q"}]},
            "draft corpus, line 1: the row has no 'response'",
        ),
        ({"corpus": [{"question": BOARD[0]["problem"], "response": "A"}]}, "no row of the draft"),
    ],
)
def test_bad_supervision_names_its_cause(tmp_path, given, message):
    with pytest.raises(Invalid, match=message):
        freeze(tmp_path, **given)
