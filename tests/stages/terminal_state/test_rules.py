from decimal import Decimal
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from stages.terminal_state import gate
from stages.terminal_state.marking import Tally, agreement, mark
from stages.terminal_state.records import CEILING, Fitted, Key, Mark, Packet, Query, Run
from stages.terminal_state.score import Summary, finding
from stages.terminal_state.settings import Thresholds
from tests.stages.terminal_state.parts import SHAPE, sets

RUNS = [Run(seed, order) for seed in (31, 32) for order in (11, 12, 13)]
FIRST, FACTORS = RUNS[0], ("WORLD", "COMMAND")
ROW = st.integers(0, 3)
SIZES = {"root": (6,), "type": (5, 3), "value": (5, 6), "edge": (2, 5, 5)}


def logits_of(packets):
    logits = {name: np.zeros((4, *size), np.float32) for name, size in SIZES.items()}
    for row, packet in enumerate(packets):
        logits["root"][row, -1 if packet.root is None else packet.root] = 2
        for n in packet.active:
            logits["type"][row, n, packet.slots[n][0]] = 2
            logits["value"][row, n, packet.slots[n][1]] = 2
        for edge in packet.edges:
            logits["edge"][row, *edge] = 2
    return logits


def played(predict, some=None):
    marks = []
    for one in some or sets(2, 60)[2:]:
        key, packets = Key(0, 11, one.family, one.terminals, one.query), predict(one)
        marks.append(mark("arm", FIRST, key, one.initials, packets, logits_of(packets), SHAPE))
    return Tally(marks)


def picking(*rows):
    return lambda one: [one.terminals[row] for row in rows]


def test_a_perfect_predictor_gets_every_pair():
    tally = played(picking(0, 1, 2, 3))
    assert (tally.factual, tally.field("packet"), tally.invalid) == (240, (240, 240), 0)
    assert [(tally.strict(f), tally.margin(f), tally.difference(f)) for f in FACTORS] == [
        (120, 120, 4)
    ] * 2
    assert tally.improved == [*FACTORS]


@pytest.mark.parametrize(
    ("rows", "ignored", "used"),
    [
        ((0, 1, 0, 1), "WORLD", "COMMAND"),
        ((2, 3, 2, 3), "WORLD", "COMMAND"),
        ((0, 0, 2, 2), "COMMAND", "WORLD"),
        ((1, 1, 3, 3), "COMMAND", "WORLD"),
    ],
)
def test_ignoring_a_factor_gets_no_pair_of_it_despite_half_the_answers(rows, ignored, used):
    tally = played(picking(*rows))
    assert (tally.factual, tally.strict(ignored), tally.strict(used)) == (120, 0, 60)
    assert (tally.margin(ignored), tally.difference(ignored)) == (0, 0)
    assert (tally.baseline(used), tally.improved) == (60, [])


def test_one_packet_for_a_whole_set_gets_nothing():
    for predict in picking(0, 0, 0, 0), lambda one: [one.initials[0]] * 4:
        tally = played(predict)
        assert [(tally.strict(f), tally.baseline(f)) for f in FACTORS] == [(0, 0)] * 2


def test_guessing_gets_strict_pairs_but_on_average_just_the_baseline():
    crossed = next(one for one in sets()[12:] if one.family == "follow")
    rows = [(a, b, c, d) for a in (0, 1) for b in (0, 1) for c in (0, 1) for d in (0, 1)]
    tally = Tally([played(picking(*guess), [crossed]).marks[0] for guess in rows])
    for factor in FACTORS:
        assert tally.strict(factor) == tally.baseline(factor) == tally.pairs / 4
        assert tally.margin(factor) == tally.margin(factor, -1) > 0
    assert not tally.improved


@pytest.mark.parametrize(
    ("factor", "draws"), [("WORLD", (0, 0, 1, 1)), ("COMMAND", (0, 1, 0, 1))], ids=FACTORS
)
def test_a_guess_that_changes_with_one_factor_alone_improves_neither(factor, draws):
    """Such a fit puts all its luck into that factor's pairs, so it beats a free dealing."""
    guesses = [picking(*(two[n] for n in draws)) for two in product(range(4), repeat=2)]
    tally = Tally([each for guess in guesses for each in played(guess).marks])
    assert tally.strict(factor) == tally.baseline(factor) > 0
    assert not tally.improved


@given(st.lists(st.tuples(st.sampled_from(FACTORS), ROW, ROW), min_size=60, max_size=60))
def test_no_mixture_of_answers_that_ignore_a_factor_improves_either(choices):
    """However lucky: each answer here is right in some row of its set."""
    each = iter(choices)

    def predict(one):
        follows, a, b = next(each)
        return picking(*((a, a, b, b) if follows == "WORLD" else (a, b, a, b)))(one)

    assert not played(predict).improved


def test_passing_the_initial_packet_on_is_no_improvement():
    without = Packet(((0, 0),) * 5)
    with_it = replace(without, edges=((1, 0, 2),))
    terminals, query = (without, with_it, with_it, without), Query("edge", (1, 0, 2))
    toggled = replace(sets()[-1], initials=(without, with_it), terminals=terminals, query=query)
    tally = played(lambda one: [one.initials[row // 2] for row in range(4)], [toggled])
    assert (tally.strict("WORLD"), tally.baseline("WORLD"), tally.improved) == (1, 1, [])
    assert tally.marks[0].differences == {"WORLD": (2, -2), "COMMAND": (0, 0)}


def test_fields_are_compared_where_the_target_is_active():
    target = Packet(((0, 1), (1, 2), (2, 3), None, None), 0, ((0, 0, 1), (0, 1, 2)), True)
    ours = Packet(((0, 1), (1, 5), None, (0, 0), None), 0, ((0, 0, 1), (1, 1, 0), (0, 0, 3)))
    assert agreement([ours], [target], SHAPE) == {
        "active": (3, 5),
        "type": (2, 3),
        "value": (1, 3),
        "edge": (10, 12),
        "root": (1, 1),
        "committed": (0, 1),
        "halted": (1, 1),
        "packet": (0, 1),
    }


def test_a_packet_that_breaks_a_constraint_is_counted():
    tally = played(lambda one: [replace(p, edges=((0, 0, 0),)) for p in one.terminals])
    assert tally.invalid == tally.rows


NONE, ALL = (False,) * 4, (True,) * 4
ONLY = {"WORLD": (True, False, True, False), "COMMAND": (True, True, False, False)}
STILL = {"WORLD": (0, 0), "COMMAND": (0, 0)}
ZERO, NEVER = dict.fromkeys(FACTORS, 0), dict.fromkeys(FACTORS, NONE)
BLANK = Mark("", FIRST, 0, "", (0,) * 4, NONE, NONE, ZERO, NEVER, STILL, {}, 0)
GOOD = replace(BLANK, right=ALL)


def judged(usual, changes=None, *, oracle=BLANK, runs=RUNS, parameters=1, losses=(2.0, 1.0)):
    """Each run has one mark, or those in `changes`. Returns what fails, and what holds."""
    tallies = {("autonomous", run): Tally((changes or {}).get(run, [usual])) for run in runs}
    tallies |= {("oracle", run): Tally([oracle]) for run in runs}
    fits = [Fitted(run, 1, "", [*losses]) for run in runs]
    summary = Summary({"trunk": parameters - 1, "compiler": 1}, {"autonomous": fits})
    checks = gate.claim(tallies, summary)
    rules = gate.findings(tallies, summary, Thresholds(Decimal("0.10"), Decimal("0.90")))
    failed = [(check.group, check.name) for check in checks if not check.passed]
    return failed, {rule for rule in rules if rules[rule]}, gate.disposition(checks, rules)


def test_a_claim_needs_everything():
    assert judged(GOOD, oracle=GOOD) == ([], {gate.BOTH}, "claim")


@pytest.mark.parametrize("run", RUNS, ids=str)
@pytest.mark.parametrize("factor", FACTORS)
def test_each_run_must_exceed_its_baseline_on_each_factor(run, factor):
    def dealt(amount):
        return {run: [replace(GOOD, dealt=GOOD.dealt | {factor: amount})]}

    assert Tally(dealt(47)[run]).baseline(factor) == Fraction(47, 24)
    assert judged(GOOD, dealt(47))[0] == []
    holds = {gate.ONE} if run == FIRST else {gate.BOTH, gate.FRAGILE}
    failure = [(f"strict_{factor}", f"run {run}")], holds, "reject"
    assert judged(GOOD, dealt(48)) == failure
    for which in FACTORS:
        backwards = replace(BLANK, exchanged=NEVER | {which: ONLY[factor]})
        assert judged(GOOD, {run: [GOOD, backwards]})[0] == []
        assert judged(GOOD, {run: [GOOD, backwards, backwards]}) == failure
    assert (
        judged(GOOD, {run: [replace(BLANK, right=ONLY[other]) for other in {*FACTORS} - {factor}]})
        == failure
    )


def test_too_few_orderings_or_seeds_only_extend():
    two = [run for run in RUNS if run.data_seed != 13]
    assert judged(GOOD, runs=two) == (
        [("breadth", "held-out data orderings")],
        {gate.BOTH},
        "extend",
    )
    assert judged(GOOD, runs=RUNS[:3]) == (
        [("breadth", "architecture seeds")],
        {gate.BOTH},
        "extend",
    )


def test_the_contracts_reject_whatever_else_holds():
    assert judged(GOOD, parameters=199_999_999)[2] == "claim"
    broken = {gate.BOTH, gate.CONTRACT}, "reject"
    assert judged(GOOD, parameters=CEILING) == (
        [("contracts", "parameters of the system")],
        *broken,
    )
    invalid = [("contracts", "packets that break a constraint")], *broken
    assert judged(GOOD, {RUNS[4]: [replace(GOOD, invalid=1)]}) == invalid


def test_the_published_outcome_is_rejected_for_its_reason():
    assert judged(BLANK)[1:] == ({gate.NEITHER}, "reject")
    assert judged(BLANK, losses=(1.0, 1.0))[1:] == (set(), "not extended, as nothing was learned")


def test_the_oracle_arm_promotes_nothing():
    failed, holds, outcome = judged(BLANK, oracle=GOOD)
    assert (len(failed), holds, outcome) == (12, {gate.NEITHER, gate.ORACLE}, "reject")


@pytest.mark.parametrize(
    ("world", "command", "right", "extended"),
    [
        ([1, 1], [1, 1], 9, True),
        ([1, 1], [1, 0.999], 9, False),
        ([1], [1, 1], 9, False),
        ([1, 1, -0.999], [5, 5], 9, True),
        ([1, 1, -1], [5, 5], 9, False),
        ([1, 1], [1, 1], 8, False),
    ],
)
def test_a_precursor_is_a_tenth_of_the_pairs_with_nine_tenths_of_the_facts(
    world, command, right, extended
):
    one = True, False, False, False
    marks = [
        replace(
            BLANK,
            right=one if n < right else NONE,
            unedited=one,
            differences={
                "WORLD": (sum(world[n : n + 1]), 0),
                "COMMAND": (0, sum(command[n : n + 1])),
            },
        )
        for n in range(10)
    ]
    _, holds, outcome = judged(BLANK, {FIRST: marks})
    assert (gate.PRECURSOR in holds, outcome) == (extended, "extend" if extended else "reject")


@pytest.mark.parametrize(
    ("first", "second", "agree", "said"),
    [
        ("NVIDIA H100", "Tesla V100", True, "the same outcome on a second kind"),
        ("NVIDIA H100", "AMD EPYC", False, "another outcome on a second kind"),
        ("AMD EPYC", "AMD EPYC", True, "same kind of device, so no replication"),
        ("NVIDIA H100, NVIDIA H100", "NVIDIA H100", True, "same kind of device, so no replication"),
        ("unknown GPU", "AMD EPYC", True, "not known, so no replication"),
    ],
)
def test_a_replication_needs_two_known_kinds_of_device(first, second, agree, said):
    assert said in finding(first, second, agree)
