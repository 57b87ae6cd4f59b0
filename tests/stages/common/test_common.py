import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import Job
from schemas.canonical import Frozen
from schemas.errors import Invalid
from stages.common.departures import departures, disclose
from stages.common.exhibits import paired_interval, scores_chart, scores_table
from stages.common.settings import MAX_BYTES, parse_settings, read_settings
from stages.common.template import with_values


class Inner(Frozen):
    text: str = ""
    size: int = 0
    options: dict[str, int] = {}  # noqa: RUF012


class Outer(Frozen):
    parts: tuple[Inner, ...] = ()


@given(st.lists(st.sampled_from(["", "# sise = 1", "[[parts]]\ntext = '''\nsise = 1\n'''"])))
def test_the_line_of_a_setting_is_found_among_lookalikes(lines):
    before = "\n".join([*lines, "[[parts]]", ""])
    line = before.count("\n") + 1
    with pytest.raises(Invalid, match=rf"^s.toml, line {line}: parts.\d+.sise: .* mean size"):
        parse_settings(before + "sise = [\n1,\n]\n[[parts]]\n", Outer, "s.toml")


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"[[parts]]\nsize = 1\nsize = 2\n", "line 3"),
        (b"[[parts]]\ntext = '\xe9'\n", "line 2: not UTF-8"),
        (b"[[parts]]\n\noptions = {a = 'b'}\n", "line 3: parts.0.options"),
        (b"[[parts]]\n\nsize = 'b'", "line 3: parts.0.size"),
        (b"parts = " + b"[" * 100_000, "not valid TOML"),
        (b"#" * (MAX_BYTES + 1), "exceeds 256 KiB"),
    ],
    ids=range(6),
)
def test_unreadable_settings(tmp_path, data, cause):
    (tmp_path / "s.toml").write_bytes(data)
    with pytest.raises(Invalid, match=cause):
        read_settings(tmp_path / "s.toml", Outer)


def test_with_values_keeps_the_rest():
    text = "a = 1\n[t]\n# why\na = 2\n# b = 0\n[[u]]\na = 3\n[[u]]\na = 4\n[v]\na = 5\n"
    changed = with_values(text, {"t.b": 'x"\n', "u.1.a": 0.5, "v": None, "v.a": None})
    assert tomllib.loads(changed) == {
        "a": 1,
        "t": {"a": 2, "b": 'x"\n'},
        "u": [{"a": 3}, {"a": 0.5}],
    }
    assert "# why" in changed
    with pytest.raises(KeyError):
        with_values(text, {"t.c": 1})


def test_departures_name_changed_added_and_removed_settings():
    protocol = Outer((Inner("a", 1, {"x": 1}),))
    here = Outer((Inner("b", 0, {"y": 2}),))
    assert departures(protocol, here, ignore=["text"]) == [
        ("parts.0.size", "1", "0"),
        ("parts.0.options.x", "1", "(none)"),
        ("parts.0.options.y", "(none)", "2"),
    ]


def test_the_paired_interval_against_a_worked_case():
    # 30 won, 10 lost, 100 rows: 20/102 +- 1.96 * sqrt(41 - 400/102) / 102.
    arm = [True] * 30 + [False] * 10 + [True] * 60
    control = [False] * 30 + [True] * 10 + [True] * 60
    assert paired_interval(arm, control) == pytest.approx((0.0791, 0.3131), abs=1e-4)


def test_scores_by_group():
    marks = {"a": [True, True, False], "b": [False, True, False]}
    groups = ["math", "code", "math"]
    assert scores_table(marks, groups).rows == (
        ("a", "2/3", "1/1", "1/2"),
        ("b", "1/3", "1/1", "0/2"),
    )
    bars = {(bar.group, bar.series): bar for bar in scores_chart(marks, groups, "b").bars}
    assert (bars["math", "a"].value, bars["math", "b"].interval) == (50, None)
    assert bars["math", "a"].interval[0] == 0 < 50 < bars["math", "a"].interval[1]


@pytest.mark.parametrize("changed", [[], [("trunk", "private", "a stand-in")]])
def test_departures_are_mentioned_beside_the_verdict(tmp_path, changed):
    disclose.function(job := Job(tmp_path), changed=changed)
    assert sum(table.headline for table in job.findings.exhibits) == len(changed)
