"""Each conjunct on both sides of its boundary, on a board of the protocol's size."""

import subprocess
import sys
from collections import Counter

import pytest

from stages.banks import DOMAINS
from stages.common.rows import write_rows
from stages.grading import Grade
from stages.revision.records import Result
from tests.stages.pcf1.world import World

# A kind of row is its domain and the initials of the arms that solve it: revision, unchanged,
# self-refinement and commit. This board passes with no slack in the four margins:
# unchanged 387, self-refinement 413, revision 452, commit 465.
PASSING = {
    ("math", "rusc"): 353,
    ("math", "uc"): 13,
    ("math", "u"): 19,
    ("math", "rsc"): 58,
    ("math", "rc"): 39,
    ("logic", "rusc"): 1,
    ("code", "rusc"): 1,
}
BOARD = 1289


def scored(folder, changes):
    kinds = Counter(PASSING)
    kinds.update(changes)
    rows = list(kinds.elements())
    rows += [(DOMAINS[n % 3], "") for n in range(BOARD - len(rows))]
    world = World(folder, BOARD)
    results = []
    for at, (source, (domain, solvers)) in enumerate(zip(world.board, rows, strict=True)):
        arms = ("revision", "unchanged", "self_refine", "commit")
        grades = {arm: Grade(arm[0] in solvers, None, "different") for arm in arms}
        results.append(Result(source.identity, domain, grades))
        if ("c" in solvers) != ("r" in solvers):
            world.selections[at] = world.selection(source, "unchanged")
    world.authorize()
    write_rows(folder / "score/results.jsonl", results)
    return world


def test_the_thresholds_are_the_protocols_and_a_board_on_them_passes(tmp_path):
    checks = scored(tmp_path, {}).checks()
    assert all(check.passed for check in checks)
    sides = {check.name: (check.left, check.right) for check in checks}
    assert sides["unchanged"] == (387, 387)
    assert sides["revision - unchanged"] == (65, 65)
    assert sides["revision - self_refine"] == (39, 39)
    assert sides["commit - revision"] == (13, 13)
    assert sides["commit keeps of unchanged"] == (368, 368)
    assert sides["order-consistent"] == (1289, 1289)


def moved(domain, before, after, count=1):
    return Counter({(domain, before): -count, (domain, after): count})


def both(*changes):
    total = Counter()
    for change in changes:
        total.update(change)
    return total


def lost_by_commit(count):
    """The commit drops `count` rows that only revision solves, and wins as many elsewhere."""
    return both(moved("math", "rc", "r", count), {("math", "uc"): count, ("math", "rc"): count})


CASES = {
    "386 of 1289": ({("math", "u"): -1}, {"unchanged"}),
    "no logic": (
        {("logic", "rusc"): -1, ("math", "rusc"): 1},
        {"unchanged, logic"},
    ),
    "no code": ({("code", "rusc"): -1, ("math", "rusc"): 1}, {"unchanged, code"}),
    "64 over unchanged": (moved("math", "rc", "ruc"), {"revision - unchanged"}),
    "38 over self-refinement": ({("math", "s"): 1}, {"revision - self_refine"}),
    "one code row behind unchanged": (
        {("code", "uc"): 1, ("math", "uc"): -1},
        {"revision - unchanged, code"},
    ),
    "one logic row behind self-refinement": (
        {("logic", "s"): 1, ("math", "rc"): 1},
        {"revision - self_refine, logic"},
    ),
    "commit gains 12": (
        moved("math", "uc", "ruc"),
        {"commit - revision"},
    ),
    "commit keeps 367 of 387": (
        both(moved("math", "rusc", "rsc"), {("math", "u"): 1}),
        {"commit keeps of unchanged"},
    ),
    "commit keeps 452 of 475, and needs 452": (lost_by_commit(23), set()),
    "commit keeps 452 of 476, and needs 453": (lost_by_commit(24), {"commit keeps of revision"}),
    "commit one code row behind": (
        {("code", "r"): 1, ("math", "uc"): 1},
        {"commit - revision, code"},
    ),
}


@pytest.mark.parametrize("changes, failed", CASES.values(), ids=CASES)
def test_one_row_past_a_boundary_fails_just_that_check(tmp_path, changes, failed):
    assert scored(tmp_path, changes).failed() == failed


def test_the_assessor_sees_a_commit_grade_that_its_candidate_does_not_have(tmp_path):
    world = scored(tmp_path, {("math", "c"): 1})
    with pytest.raises(AssertionError):
        world.checks()


def test_the_assessor_imports_no_stage_and_no_torch():
    code = "import sys, stages.pcf1.assessor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if name.startswith(("stages.", "torch"))} == {
        "stages.pcf1",
        "stages.pcf1.assessor",
    }
