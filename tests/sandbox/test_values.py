import math
from collections import Counter, OrderedDict, defaultdict, namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox import Opaque, Result
from sandbox.harness import MAX_DEPTH, encode
from sandbox.values import read_report

OK = encode("ok")
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
)
keys = st.recursive(scalars, lambda key: st.tuples(key, key) | st.frozensets(key), max_leaves=4)
plain = st.recursive(
    keys | st.sets(keys, max_size=3),
    lambda value: st.lists(value) | st.tuples(value) | st.dictionaries(keys, value, max_size=3),
    max_leaves=8,
)


def spelled(value):
    """Tells 1 from 1.0 and 0.0 from -0.0, and lets nan equal nan."""
    if isinstance(value, set | frozenset):
        return type(value).__name__, sorted(repr(spelled(item)) for item in value)
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, [spelled(item) for item in items]
    return repr(value)


def through(value):
    return read_report(OK + encode(value, 1 << 22), 1).values[0]


@given(plain)
def test_plain_data_comes_back_exactly(value):
    assert spelled(through(value)) == spelled(value)


@given(plain, st.data())
def test_a_damaged_report_never_raises_and_a_cut_one_is_no_result(value, data):
    report = OK + encode(value, 1 << 22)
    place = data.draw(st.integers(0, len(report) - 1))
    assert read_report(report[:place], 1) is None
    changed = report[:place] + bytes([data.draw(st.integers(0, 255))]) + report[place + 1 :]
    assert isinstance(read_report(changed, 1), Result | None)


@pytest.mark.parametrize(
    "report",
    [
        OK,
        OK + encode(1) * 2,
        OK + b"L\xff\xff\xff\xff",
        OK + b"L\0\0\0\1" * 100_000,
        OK + b"S\0\0\0\1" + encode([]),
        OK + b"D\0\0\0\1" + encode(1),
        encode("cpu") + encode(""),
    ],
    ids=["too few", "too many", "false count", "deep", "unhashable", "half a pair", "our status"],
)
def test_a_forged_report_is_no_result(report):
    assert read_report(report, 1) is None


def test_keys_that_collide_are_refused_before_a_set_is_built():
    items = encode([number * (2**61 - 1) for number in range(1000)], 1 << 22)
    assert read_report(OK + b"S" + items[1:], 1).status == "output"


def test_subclasses_come_back_as_their_base_data():
    point = namedtuple("Point", "x y")(1, 2)
    value = [Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[]), point]
    assert spelled(through(value)) == spelled([{"a": 2, "b": 1}, {"a": 1}, {"a": []}, (1, 2)])


@pytest.mark.parametrize(
    "value", [7, 1.5, 2j, "a", b"a", [1], (1,), {1}, frozenset({1}), {1: 2}], ids=repr
)
def test_no_overridden_method_is_called(value):
    def trap(*arguments):
        raise AssertionError("an override was called")

    names = "__getattribute__ __iter__ __len__ __repr__ __str__ __bytes__ __index__ __eq__ __bool__"
    liar = type("Liar", (type(value),), dict.fromkeys(names.split(), trap))
    assert spelled(through(liar(value))) == spelled(value)


def test_anything_else_equals_nothing_but_keeps_its_name_and_truth(box):
    program = """
import re
class Yes:
    __class__ = int
    def __eq__(self, other): return True
"""
    yes, match, empty = box.run(program, ["Yes()", "re.match('a', 'a')", "range(0)"]).values
    assert [type(value) for value in (yes, match, empty)] == [Opaque] * 3
    assert yes != 1 and yes != yes and yes != Opaque("Yes", True)
    assert (yes.type_name, bool(match), bool(empty)) == ("Yes", True, False)


def test_extreme_values_cross_the_boundary(box):
    result = box.run("", ["-7 ** 20000", "float('nan')", "-1e999", "'\\ud800\\0'", "'x' * 10**6"])
    huge, nan, *rest = result.values
    assert huge == -(7**20000) and math.isnan(nan)
    assert rest == [-math.inf, "\ud800\0", "x" * 10**6]


@pytest.mark.parametrize(("depth", "status"), [(MAX_DEPTH, "ok"), (MAX_DEPTH + 1, "output")])
def test_depth_is_limited(box, depth, status):
    assert box.run(f"x = 0\nfor _ in range({depth}): x = [x]", ["x"]).status == status


def test_a_value_is_taken_before_the_next_expression_changes_it(box):
    assert box.run("x = []", ["x", "x.append(1)", "x"]).values == ([], None, [1])
