"""The gate and the ceiling, on boards of the protocol's size."""

import pytest
from msgspec.structs import replace

from runner import Job
from stages.banks import DOMAINS
from stages.common.rows import load_record, write_rows
from stages.grading import Grade
from stages.revision.records import Result
from stages.sctr1.gate import gate
from stages.sctr1.records import ARMS, COMMANDING, Entry
from stages.sctr1.score import ceiling
from tests.stages.sctr1.parts import S, answer, named

BOARD = [(named(n), DOMAINS[n % 3], n // 3) for n in range(1289)]
GRADES = {True: Grade(True, "", "correct"), False: Grade(False, "", "different")}

# Solved in math, logic and code. Every lead is the least that passes: 65, 0, 39 and 39.
PASSING = {
    "selective": (165, 100, 100),
    "unchanged": (100, 100, 100),
    "always_revise": (165, 100, 100),
    "long": (126, 100, 100),
    "shuffled": (126, 100, 100),
    "independent": (400, 400, 400),
}


def judged(folder, solved, *, malformed=(), edit=lambda rows: rows):
    """`malformed` has an arm's name for each of its malformed commands."""
    results = [
        Result(identity, domain, {a: GRADES[rank < solved[a][DOMAINS.index(domain)]] for a in ARMS})
        for identity, domain, rank in BOARD
    ]
    commands = [dict.fromkeys(COMMANDING, "keep") for _ in BOARD]
    for at, arm in enumerate(malformed):
        commands[-1 - at][arm] = "malformed"
    write_rows(folder / "results.jsonl", edit(results))
    entries = (Entry(named(n), answer(n, ""), {}, each, {}) for n, each in enumerate(commands))
    write_rows(folder / "entries.jsonl", entries)
    checks = gate.function(job := Job(folder), folder, folder, thresholds=S.thresholds)
    return checks, job.findings.exhibits[0].rows


def failed(*arguments, **changes):
    return {(c.group, c.name) for c in judged(*arguments, **changes)[0] if not c.passed}


@pytest.mark.parametrize("long", [0, 430], ids=["a weak long arm", "a perfect one"])
def test_the_published_counts_give_the_published_figures(tmp_path, long):
    # Only the totals and the domains' differences are published.
    solved = {
        "selective": (103, 91, 35),
        "unchanged": (100, 100, 31),
        "always_revise": (100, 100, 59),
        "shuffled": (100, 100, 21),
        "long": (long,) * 3,
        "independent": (0, 0, 0),
    }
    assert [sum(counts) for counts in solved.values()][:4] == [229, 231, 259, 221]
    checks, leads = judged(tmp_path, solved, malformed=["selective"] * 8)
    points = {arm: text for arm, _, text in leads}
    assert [points[arm] for arm in ("unchanged", "always_revise", "shuffled")] == [
        "-0.1552",
        "-2.3274",
        "+0.6206",
    ]
    assert [check.left for check in checks if check.group == "no_domain_loss"] == [3, -9, 4]
    assert [check.left for check in checks if "malformed" in check.name] == [8]
    assert len({check.group for check in checks if not check.passed}) == 6


def test_the_published_contingency_gives_the_published_ceiling(tmp_path):
    cells = [(True, True)] * 221 + [(True, False)] + [(False, True)] * 38
    cells += [(False, False)] * (1289 - len(cells))
    grades = ({"draft": GRADES[draft], "always_revise": GRADES[again]} for draft, again in cells)
    write_rows(
        tmp_path / "results.jsonl", (Result(named(n), "math", g) for n, g in enumerate(grades))
    )
    ceiling.function(job := Job(tmp_path), tmp_path)
    names, counts = zip(*job.findings.exhibits[0].rows, strict=True)
    assert (counts, names[-1]) == ((222, 221, 38, 259, 260, 1), "its lead: +0.0776 points")
    assert load_record(tmp_path / "ceiling.json", dict)["perfect selector"] == 260


def test_every_condition_passes_on_its_boundary(tmp_path):
    assert failed(tmp_path, PASSING, malformed=["shuffled", "independent"]) == set()


@pytest.mark.parametrize(
    "arm, counts, group, name",
    [
        ("unchanged", (101, 100, 100), "over_unchanged", "selective - unchanged"),
        ("always_revise", (166, 100, 100), "over_always_revise", "selective - always_revise"),
        ("long", (127, 100, 100), "over_nontrained", "selective - long"),
        ("shuffled", (127, 100, 100), "over_shuffled", "selective - shuffled"),
        ("unchanged", (166, 67, 67), "no_domain_loss", "selective - unchanged, math"),
        ("unchanged", (99, 101, 100), "no_domain_loss", "selective - unchanged, logic"),
        ("unchanged", (99, 100, 101), "no_domain_loss", "selective - unchanged, code"),
    ],
)
def test_one_identity_past_a_boundary_fails_that_check_alone(tmp_path, arm, counts, group, name):
    assert failed(tmp_path, PASSING | {arm: counts}) == {(group, name)}


def test_a_tie_in_math_passes(tmp_path):
    assert failed(tmp_path, PASSING | {"unchanged": (165, 67, 68)}) == set()


@pytest.mark.parametrize("math, fails", [(126, False), (127, True)])
def test_unchanged_can_be_the_strongest_nontrained_control(tmp_path, math, fails):
    found = failed(tmp_path, PASSING | {"unchanged": (math, 100, 100), "long": (0, 0, 0)})
    assert (("over_nontrained", "selective - unchanged") in found) == fails


def test_one_malformed_commitment_fails(tmp_path):
    found = failed(tmp_path, PASSING, malformed=["selective"])
    assert found == {("complete", "malformed commitments")}


@pytest.mark.parametrize("arm", ARMS)
def test_an_arm_that_misses_one_identity_fails(tmp_path, arm):
    def edit(rows):
        grades = {name: grade for name, grade in rows[-1].grades.items() if name != arm}
        return [*rows[:-1], replace(rows[-1], grades=grades)]

    assert failed(tmp_path, PASSING, edit=edit) == {("complete", f"{arm} covers")}


def test_a_row_too_many_or_too_few_fails(tmp_path):
    scored = ("complete", "identities scored")
    assert failed(tmp_path, PASSING, edit=lambda rows: [*rows, rows[0]]) == {scored}
    assert scored in failed(tmp_path, PASSING, edit=lambda rows: rows[:-1])
