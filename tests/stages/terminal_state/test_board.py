import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runner import Job
from schemas.errors import Invalid
from stages.common.rows import load_rows
from stages.terminal_state import board
from stages.terminal_state.generator import VERBS, Edit, command_text, execute, generate, world_text
from stages.terminal_state.records import (
    Key,
    Lesson,
    Ordering,
    Packet,
    Query,
    Shape,
    answer,
    command_of,
    violations,
    world_of,
)
from stages.terminal_state.settings import Generated
from tests.stages.terminal_state.parts import SHAPE, board_text, sets

A, B, C = (0, 5), (1, 2), (2, 0)
WORLD = Packet((A, B, C, None, None), 0, ((0, 0, 2), (1, 1, 0)))


@pytest.mark.parametrize(
    ("edit", "text", "changes"),
    [
        (Edit("make", 4, type=1, value=2), "make E blue 2", {"slots": (A, B, C, None, B)}),
        (Edit("drop", 0), "drop A", {"slots": (None, B, C, None, None), "root": None, "edges": ()}),
        (Edit("set", 1, value=4), "set B to 4", {"slots": (A, (1, 4), C, None, None)}),
        (Edit("paint", 1, type=2), "paint B green", {"slots": (A, (2, 2), C, None, None)}),
        (Edit("raise", 0, value=3), "raise A by 3", {"slots": ((0, 2), B, C, None, None)}),
        (Edit("copy", 2, 1), "copy B to C", {"slots": (A, B, B, None, None)}),
        (Edit("link", 2, 1, relation=1), "link C guards B", {"edges": (*WORLD.edges, (1, 2, 1))}),
        (Edit("cut", 0, 2), "cut A feeds C", {"edges": ((1, 1, 0),)}),
        (Edit("root", 1), "root B", {"root": 1}),
        (Edit("follow"), "follow feeds", {"root": 2}),
        (Edit("follow", relation=1), "follow guards", {}),
        (Edit("commit"), "commit", {"committed": True}),
        (Edit("halt"), "halt", {"halted": True}),
        (Edit("set", 3, value=4), "set D to 4", {}),
    ],
)
def test_each_edit_does_what_it_says(edit, text, changes):
    assert command_text([edit]) == f"COMMAND: {text}."
    assert execute(WORLD, [edit], SHAPE) == replace(WORLD, **changes)


def test_nothing_happens_after_a_halt():
    assert execute(WORLD, [Edit("halt"), Edit("drop", 0)], SHAPE) == replace(WORLD, halted=True)


def test_a_world_states_every_fact():
    facts = world_text(WORLD, 3).removeprefix("WORLD: ").removesuffix(".").split(". ")
    said = "A is red 5, B is blue 2, C is green 0, A feeds C, B guards A, A is root"
    assert sorted(facts) == sorted(said.split(", "))


def test_schedules_with_one_outcome_give_one_packet():
    one = [Edit("cut", 0, 2), Edit("link", 2, 1), Edit("link", 0, 2), Edit("raise", 1, value=2)]
    other = [Edit("set", 1, value=4), Edit("make", 4), Edit("drop", 4), Edit("link", 2, 1)]
    assert execute(WORLD, one, SHAPE) == execute(WORLD, other, SHAPE)


_sizes = SHAPE.slots, SHAPE.slots, SHAPE.types, SHAPE.values, SHAPE.relations
_edits = st.builds(Edit, st.sampled_from([*VERBS]), *(st.integers(0, n - 1) for n in _sizes))


@given(st.lists(_edits, max_size=40))
def test_no_edits_break_a_constraint(edits):
    assert not [*violations(execute(WORLD, edits, SHAPE), SHAPE)]


@given(
    st.builds(Generated, st.integers(0, 2**63 - 1), st.just(3), st.integers(1, 8)),
    st.builds(Shape, *(st.integers(*r) for r in ((4, 26), (2, 8), (4, 256), (2, 4), (2, 64)))),
)
def test_generated_sets_are_valid_and_depend_on_both_factors(how, shape):
    drawn = generate(how, shape, 3)
    assert [one.query is None for one in drawn] == [True] * 3 + [False] * 3
    assert len({text for one in drawn for text in one.worlds}) == 12
    assert not [
        v for one in drawn for p in one.initials + one.terminals for v in violations(p, shape)
    ]
    for one in drawn[3:]:
        a, b, c, d = (answer(terminal, one.query) for terminal in one.terminals)
        assert None not in (a, b, c, d) and not {a, d} & {b, c}


def test_a_shape_without_words_is_refused():
    with pytest.raises(Invalid, match=r"packet\.types from 2 to 8"):
        generate(Generated(1, 2, 1), replace(SHAPE, types=9), 1)


def split(folder, text, **changes):
    """Of the board `text`, or of a generated one."""
    (folder / "out").mkdir(parents=True)
    (folder / "board").write_text(text or "", encoding="utf-8", newline="")
    how = {"generated": None, "reader_sets": 4, "data_seeds": (11, 12, 13), "each": 4} | changes
    board.make_board.function(Job(folder / "out"), text and folder / "board", shape=SHAPE, **how)
    return {path.name: path.read_bytes() for path in (folder / "out").iterdir()}


def test_the_files_line_up_and_the_orderings_share_no_set(tmp_path):
    split(tmp_path, board_text(sets()))
    out, by_world = tmp_path / "out", {one.worlds[0]: one for one in sets()}
    worlds, commands = load_rows(out / board.WORLDS, str), load_rows(out / board.COMMANDS, str)
    targets, initials = (
        load_rows(out / board.TARGETS, Packet),
        load_rows(out / board.ORACLE, Packet),
    )
    keys = load_rows(out / board.KEYS, Key)
    assert len(targets) == 32 and len(set(worlds)) == len(worlds) == 40
    assert not {lesson.world for lesson in load_rows(out / board.LESSONS, Lesson)} & set(worlds)
    for row, terminal in enumerate(targets + [p for key in keys for p in key.terminals]):
        one, (w, c) = by_world[worlds[row // 4 * 2]], divmod(row % 4, 2)
        assert (worlds[world_of(row)], initials[world_of(row)]) == (one.worlds[w], one.initials[w])
        assert (commands[command_of(row)], terminal) == (one.commands[c], one.terminals[row % 4])
    for seed, start, stop in ((11, 32, 48), (12, 48, 64), (13, 64, 80)):
        assert Ordering(seed, start, stop) in load_rows(out / board.ORDERINGS, Ordering)
        assert [4 * key.number for key in keys if key.data_seed == seed] == [*range(start, stop, 4)]


def test_queries_and_held_out_terminals_change_the_sealed_file_alone(tmp_path):
    bare = [Packet(((0, 0),) * 5, root) for root in range(4)]
    asked = {"query": Query("root"), "terminals": tuple(bare), "family": "other"}
    others = [replace(one, **asked) if one.query else one for one in sets()]
    before, after = (
        split(tmp_path / "a", board_text(sets())),
        split(tmp_path / "b", board_text(others)),
    )
    assert [name for name in before if before[name] != after[name]] == [board.KEYS]


def test_a_board_reads_the_same_however_it_was_saved(tmp_path):
    text = board_text(sets())
    rows = [json.loads(line) for line in text.splitlines()]
    for packet in (packet for row in rows for packet in row["initials"] + row["terminals"]):
        packet["edges"] = [[float(r), str(a), b] for r, a, b in reversed(packet["edges"])]
    forms = [text, "\ufeff" + text.replace("\n", "\r\n\r\n"), json.dumps(rows, indent=2)]
    generated = split(tmp_path / "g", None, generated=Generated(5, 12, 3))
    assert all(split(tmp_path / str(n), form) == generated for n, form in enumerate(forms))


def _initial(**changes):
    return {"initials": (replace(WORLD, **changes), WORLD)}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (_initial(slots=(A, B, C)), "initials[0]: it has 3 slots"),
        (_initial(slots=(A, B, (3, 0), None, None)), "slot 2 has a type outside 0 to 2"),
        (_initial(slots=(A, B, (0, -1), None, None)), "slot 2 has a value outside 0 to 5"),
        (_initial(root=3), "root is no active slot"),
        (_initial(edges=((0, 0, 1), (0, 1, 0), (1, 0, 1), (1, 1, 0))), "it has 4 edges"),
        (_initial(edges=((2, 0, 1),)), "relation outside 0 to 1"),
        (_initial(edges=((0, 1, 1),)), "two different active slots"),
        (_initial(edges=((0, 1, 4),)), "two different active slots"),
        ({"query": Query("value", (5,))}, "names no place"),
        ({"query": Query("edge", (0, 1))}, "names no place"),
        ({"terminals": (WORLD,) * 4}, "changes with WORLD and with COMMAND"),
        ({"commands": ("drop A", " drop  A")}, "are the same"),
        ({"worlds": ("a", " ")}, "$.worlds[1]"),
        ({"worlds": ("a", "b" * 2001)}, "length <= 2000"),
        ({"worlds": sets()[0].worlds, "commands": sets()[0].commands}, "on line 1 too"),
        ({"initials": sets()[7].initials, "commands": sets()[7].commands}, "on line 8 too"),
        ({"initials": (WORLD, WORLD)}, "are the same"),
        ({"worlds": ("a", f" {sets()[3].worlds[1]}")}, "true packet of this WORLD from line 4"),
    ],
)
def test_a_faulty_set_is_refused_with_its_line(tmp_path, changes, said):
    with pytest.raises(Invalid, match=f"line 24: .*{re.escape(said)}"):
        split(tmp_path, board_text([*sets()[:-1], replace(sets()[-1], **changes)]))


def test_a_held_out_world_may_be_one_that_the_reader_never_learns(tmp_path):
    again = replace(sets()[-1], worlds=sets()[4].worlds)
    assert board.KEYS in split(tmp_path, board_text([*sets()[:-1], again]))


@pytest.mark.parametrize(
    ("changes", "said"),
    [({"reader_sets": 12}, "leaves the compiler none"), ({"each": 5}, "need 15")],
)
def test_too_few_sets_are_refused(tmp_path, changes, said):
    with pytest.raises(Invalid, match=said):
        split(tmp_path, board_text(sets()), **changes)


@pytest.mark.parametrize("limit", ["MAX_MIB", "MAX_CHARACTERS"])
def test_too_large_a_board_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(board, limit, 0)
    with pytest.raises(Invalid, match=r"at most|exceeds"):
        split(tmp_path, board_text(sets()))


_text = st.text(max_size=3) | st.just("\ud83d")
_junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_text, inner, max_size=2),
    max_leaves=4,
)


@given(st.data(), _junk)
def test_any_damage_is_refused_or_leaves_a_board_that_can_be_written(tmp_path_factory, data, junk):
    rows = [json.loads(line) for line in board_text(sets()).splitlines()]
    holder, key = rows, len(rows) - 1
    while isinstance(inner := holder[key], dict | list) and inner and data.draw(st.integers(0, 4)):
        places = sorted(inner) if isinstance(inner, dict) else range(len(inner))
        holder, key = inner, data.draw(st.sampled_from(places))
    holder[key] = junk
    with suppress(Invalid):
        assert board.KEYS in split(tmp_path_factory.mktemp("damaged"), json.dumps(rows))


@pytest.mark.parametrize("place", ['"family":"', '"field":"', '"worlds":["', '"query":{"'])
def test_half_a_surrogate_pair_is_refused(tmp_path, place):
    with pytest.raises(Invalid, match="line 1: "):
        split(tmp_path, board_text(sets()[-1:]).replace(place, place + "\\ud83d"))


def test_the_manuals_example_is_a_board(tmp_path):
    page = (Path(__file__).parents[3] / "docs/terminal-state.md").read_text()
    (tmp_path / "board").write_text(page.split("```json")[1].split("```")[0])
    [one] = board.read_board(tmp_path / "board", Shape(2, 1, 10, 1, 1), 1)
    assert [answer(terminal, one.query) for terminal in one.terminals] == [2, 3, 6, 7]
