import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import to_builtins
from msgspec.structs import replace

from runner import Job
from schemas.errors import Invalid
from stages.er_cst import generator
from stages.er_cst.board import by_family, generated_board, pinned_board, prove
from stages.er_cst.generator import COMPOSITIONS, Family, generate, render
from stages.er_cst.records import SPLITS, Row, outcome
from stages.er_cst.settings import Sizes

SIZES = Sizes(32, 32, 32)
ROWS = {split: list(generate(7, split, 32)) for split in SPLITS}
SYMBOLS = [["p", "q", "r"], ["s", "t", "u"], ["v", "w", "x"]]
EVENTS = (0, 2, None, 1, 1, 1, 1, 1, 1)
FAMILY = Family("f", ["A", "B", "C"], ["F", "G", "H"], SYMBOLS, 3, (1, 0, 4), EVENTS, 2)


def numbered(rows):
    return list(enumerate(rows, 1))


def test_a_row_worked_by_hand():
    row = render(FAMILY, "0000", list(range(13)))
    assert row.program.split("\n")[:7] == [
        "roles A B C start B C A",
        "R1 F maps p q r to p r q",
        "R2 G maps s t u to s t u",
        "R3 H maps v w x to x v w",
        "E1 use F",
        "E2 use H",
        "E3 HALT",
    ]
    # B C A, then by F: B A C, then by H: C B A. Place 3 holds A.
    assert (row.query, outcome(row)) == ("Which role holds place 3 ?", (5, 0))
    assert (row.opcodes, row.witnesses[0]) == ((9, 19, 29), (11, 12, 13, 15, 16, 17))


@given(st.integers(0, 2**32), st.sampled_from(SPLITS), st.permutations(range(13)))
def test_any_family_in_any_order_agrees_with_its_labels(seed, split, storage):
    names = [f"n{n:02}" for n in range(20)]
    family = generator._family("f", 1 + seed % 8, names, random.Random(seed))
    views = numbered(render(family, each, storage) for each in COMPOSITIONS[split])
    assert by_family(views, "train") == views


def test_a_generated_board_repeats_and_is_balanced():
    rows = ROWS["development"]
    assert rows == list(generate(7, "development", 32))
    for other in (generate(8, "development", 32), generate(7, "development", 64)):
        assert not {row.program for row in rows} & {row.program for row in other}
    cells = Counter((row.renderer, row.events.index(None)) for row in rows)
    assert len(cells) == 4 * 8
    assert {type(row) for row in ROWS["train"]} == {Row}
    for compositions in COMPOSITIONS.values():
        assert all(sorted(part) == list("0011") for part in zip(*compositions, strict=True))


def shares(what, trained, split="development"):
    board = {name: numbered(rows) for name, rows in ROWS.items()}
    assert len(prove(board)) == 5
    board["train"][2] = (3, trained)
    with pytest.raises(
        Invalid, match=f"train, line 3 shares a {what} with board.pinned.{split}, line"
    ):
        prove(board)


@pytest.mark.parametrize("split", SPLITS[1:])
def test_each_kind_of_overlap_is_found_in_the_rows(split):
    row, scored = ROWS["train"][2], ROWS[split][0]
    shares("family", replace(row, family=scored.family), split)
    shares("prompt", replace(scored, family="f", program=scored.program.upper()), split)
    shares("renderer composition", replace(row, renderer=scored.renderer), split)
    disguised = replace(render(FAMILY, scored.renderer, list(range(13))), renderer="new")
    shares("renderer composition", disguised, split)
    for at in (scored.opcodes[1], scored.binding_pointers[2], scored.witnesses[2][0]):
        shares("name", replace(row, query=f"{row.query} {scored.program.split()[at]}"), split)
    renamed = FAMILY._replace(opcodes=["F", "G", "apply" if "apply" in scored.program else "use"])
    shares("name", render(renamed, "0000", list(range(13))), "(development|confirmation)")


def test_thirteen_shared_words_are_too_many_and_twelve_are_not():
    def board(count):
        shared = " ".join(f"w{n}" for n in range(count))
        found = {name: numbered(rows) for name, rows in ROWS.items()}
        for split in SPLITS[:2]:
            row = ROWS[split][0]
            found[split][0] = (1, replace(row, program=f"{row.program}\n{split} {shared} {split}"))
        return found

    prove(board(12))
    with pytest.raises(Invalid, match="word 13-gram"):
        prove(board(13))


def test_the_confirmation_repeats_no_development_row():
    board = {name: numbered(rows) for name, rows in ROWS.items()}
    board["confirmation"][0] = (1, replace(ROWS["development"][0], family="new"))
    with pytest.raises(Invalid, match="development, line 1 shares a prompt"):
        prove(board)


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def pinned(folder, edit=lambda board: None, save=jsonl):
    board = {split: json.loads(json.dumps(to_builtins(rows))) for split, rows in ROWS.items()}
    edit(board)
    (folder / "out").mkdir(parents=True)
    for split, rows in board.items():
        (folder / split).write_bytes(save(rows).encode())
    pinned_board.function(Job(folder / "out"), {s: folder / s for s in SPLITS}, sizes=SIZES)
    return [(folder / f"out/{split}.jsonl").read_bytes() for split in SPLITS]


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: "\ufeff" + jsonl(rows).replace("\n", "\r\n\r\n"),
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: jsonl(rows[view] for start in range(4) for view in range(start, 32, 4)),
        lambda rows: jsonl(row | {"initial": str(row["initial"])} for row in rows),
    ],
)
def test_a_pinned_board_is_the_same_however_it_was_saved(tmp_path, save):
    generated_board.function(Job(tmp_path), seed=7, sizes=SIZES)
    wanted = [(tmp_path / f"{split}.jsonl").read_bytes() for split in SPLITS]
    assert pinned(tmp_path / "pinned", save=save) == wanted


def changed(split, **changes):
    """Edits the second row. A function gets the old value."""

    def edit(board):
        row = board[split][1]
        row |= {key: new(row[key]) if callable(new) else new for key, new in changes.items()}

    return edit


@pytest.mark.parametrize(
    "edit, fault",
    [
        (changed("train", answer=1), "train, line 2: .*unknown field `answer`"),
        (changed("train", trajectory=[1]), "line 2: .*unknown field `trajectory`"),
        (changed("train", initial=6), r"line 2: .*\$.initial"),
        (changed("train", initial=lambda x: (x + 1) % 6), "words of the declaration"),
        (changed("train", cards=lambda x: x[::-1]), "words of rule 1 do not give its label"),
        (changed("train", events=[None] + [0] * 8), "exactly one null"),
        (changed("train", events=lambda x: [(x[0] + 1) % 3, *x[1:]]), "line of event 1"),
        (changed("train", line_pointers=[0] * 13), "13 different lines"),
        (changed("train", opcodes=[999] * 3), "pointers of rule 1"),
        (changed("train", query=""), "past the query's last word"),
        (changed("train", query="x" * 2049), "more than 2,048 bytes"),
        (changed("train", query="x " * 33), "more than 32 words"),
        (changed("train", query=lambda x: x + "\ud800"), "surrogate"),
        (changed("train", position=lambda x: (x + 1) % 3), "line 1: .*different labels"),
        (changed("train", family=5), "line 1: its family has 3 rows"),
        (changed("train", renderer="0000"), "each with another renderer"),
        (changed("confirmation", state=lambda x: (x + 1) % 6), "state and answer do not follow"),
        (lambda board: board["development"][0].pop("answer"), "missing required field `answer`"),
        (lambda board: board["train"].clear(), "has 0 rows, but board.rows.train is 32"),
    ],
)
def test_a_wrong_row_is_refused_with_its_line(tmp_path, edit, fault):
    with pytest.raises(Invalid, match=fault):
        pinned(tmp_path, edit)


@pytest.mark.parametrize(
    "changes, fault",
    [
        ({"symbols": [["p", "é", "r"], *SYMBOLS[1:]]}, "rule 1 differ in byte width"),
        ({"symbols": [["p", "p", "r"], *SYMBOLS[1:]]}, "words of rule 1"),
        ({"cards": (2, 2, 2)}, "no rotation could derange"),
        ({"opcodes": ["F", "F", "H"]}, "same opcode"),
    ],
)
def test_a_family_that_would_spoil_a_control_or_a_label_is_refused(changes, fault):
    with pytest.raises(Invalid, match=fault):
        by_family([(1, render(FAMILY._replace(**changes), "0000", list(range(13))))], "train")


def test_a_scored_split_needs_every_depth():
    with pytest.raises(Invalid, match="no row of depth 8"):
        by_family(numbered(ROWS["development"][:28]), "development")


numbers = st.integers(-1, 70)
values = st.recursive(st.none() | numbers | st.text(max_size=9), st.lists, max_leaves=14)


@given(st.sampled_from(Row.__struct_fields__), values | st.lists(numbers, min_size=3, max_size=3))
def test_any_value_in_any_field_is_taken_or_refused_in_words(tmp_path_factory, field, value):
    try:
        found = pinned(tmp_path_factory.mktemp("board"), changed("development", **{field: value}))
    except Invalid as error:
        assert str(error).startswith("board.")
    else:
        assert found[1].count(b"\n") == 32
