from collections import Counter
from itertools import chain, product

from msgspec.structs import replace

from stages.common.rows import load_record
from stages.er_cst.fits import ablated, deranged, lessons, minibatches
from stages.er_cst.generator import Family, generate, render
from stages.er_cst.records import ARMS, FITTED, WEIGHTS, Fitted, order_of, supervision
from tests.stages.er_cst.conftest import FULL

ROWS = list(generate(3, "train", 400))


def symbols(row):
    words = row.program.split()
    return tuple(tuple(words[at] for at in witness) for witness in row.witnesses)


def test_each_arm_gets_its_own_control():
    found = [lessons(arm, ROWS, 1) for arm in ARMS]
    assert found == [ROWS, deranged(ROWS, 1), ablated(ROWS, 1)]


def test_derangement_makes_every_card_wrong_alike_in_all_views_and_changes_nothing_else():
    false, turns = deranged(ROWS, 1), Counter()
    for row, other in zip(ROWS, false, strict=True):
        assert replace(other, cards=row.cards) == row
        assert all(a != b for a, b in zip(row.cards, other.cards, strict=True))
        by = row.cards.index(other.cards[0])
        assert other.cards == row.cards[by:] + row.cards[:by]
        turns[row.family, by] += 1
    assert set(turns.values()) == {4}
    assert min(Counter(by for _, by in turns)[by] for by in (1, 2)) > 35
    assert false == deranged(ROWS, 1) != deranged(ROWS, 2)


def test_ablation_keeps_every_width_position_and_target():
    known = {symbol for row in ROWS for witness in symbols(row) for symbol in witness}
    blind = ablated(ROWS, 1)
    for row, other in zip(ROWS, blind, strict=True):
        assert replace(other, program=row.program) == row
        assert supervision(other) == supervision(row)
        assert [len(x) for x in row.program.split("\n")] == list(
            map(len, other.program.split("\n"))
        )
        pairs = enumerate(zip(row.program.split(), other.program.split(), strict=True))
        assert {at for at, (a, b) in pairs if a != b} <= set(sum(row.witnesses, ()))
        assert known.issuperset(sum(symbols(other), ()))
        assert all(order_of(each[:3], each[3:]) is None for each in symbols(other))
    assert len({(row.family, symbols(row)) for row in blind}) == len(ROWS) // 4


def test_the_ablated_text_is_the_same_whatever_the_cards_were():
    widths = [["p", "q", "r"], ["é", "ab", "ü"], ["vvv", "€", "xxx"]]
    family = Family("f", [*"ABC"], [*"FGH"], widths, 0, (0, 0, 0), (0, None) + (1,) * 7, 0)
    for composition in ("0000", "0110"):
        rows = [
            render(family._replace(cards=cards), composition, list(range(13)))
            for cards in product(range(6), repeat=3)
        ]
        assert len({row.program for row in rows}) == 216
        [text] = {ablated([row], 1)[0].program for row in rows}
        sizes = [[len(word.encode()) for word in x.split()] for x in (text, rows[0].program)]
        assert sizes[0] == sizes[1]


def test_an_epoch_shows_each_family_once_whole_and_in_every_arm_in_the_same_order():
    how = FULL.fit.compiler
    orders = [
        [[row.family for row in batch] for batch in minibatches(lessons(arm, ROWS, 1), 1, how)]
        for arm in ARMS
    ]
    assert orders[0] == orders[1] == orders[2]
    assert list(map(len, orders[0])) == ([32] * 12 + [16]) * 2
    assert all(batch[::4] == batch[3::4] for batch in orders[0])
    first, second = [*chain(*orders[0][:13])], [*chain(*orders[0][13:])]
    assert first != second
    assert sorted(first) == sorted(second) == sorted(row.family for row in ROWS)
    assert minibatches(ROWS, 1, how) != minibatches(ROWS, 2, how)


def test_the_arms_start_alike_and_end_apart(world):
    [budget] = {load_record(out / FITTED, Fitted).budget for out in world.arms.values()}
    assert (budget.updates, budget.rows) == (4, 64)
    assert len({(out / WEIGHTS).read_bytes() for out in world.arms.values()}) == 3
