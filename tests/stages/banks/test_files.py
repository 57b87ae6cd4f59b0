import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import Invalid
from stages.banks.files import read_rows

ROWS = st.lists(st.dictionaries(st.text(max_size=3), st.text() | st.integers(), max_size=3))
LAYOUTS = [
    lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    lambda rows: "\n\n  \n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    lambda rows: json.dumps(rows),
    lambda rows: json.dumps(rows, indent=1, ensure_ascii=False),
]


@given(ROWS, st.sampled_from(LAYOUTS), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_every_layout_gives_the_same_rows(tmp_path_factory, rows, layout, newline, mark):
    path = tmp_path_factory.getbasetemp() / "rows"
    path.write_text(layout(rows), encoding="utf-8-sig" if mark else "utf-8", newline=newline)
    assert [row for _, row in read_rows(path)] == rows


def test_a_row_has_the_line_on_which_it_starts(tmp_path):
    (tmp_path / "rows").write_text('[\n\n {"a":\n 1},\n {}\n]')
    assert list(read_rows(tmp_path / "rows")) == [(3, {"a": 1}), (5, {})]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{}\n{"a": 1\n{}', "line 2: the row is not valid JSON"),
        (b'{}\n{"a": "\\sqrt"}', r"line 2: .*Invalid \\escape"),
        (b'{"a": 1, "a": 2}', "line 1: .*'a' is given twice"),
        (b"question,answer\n", "line 1: 'question,answer.*does not start a JSON object"),
        (b"[{},\n{},", "line 2: the array's brackets do not match"),
        (b'{}\n{"a": "\xe9"}', "line 2: the text is not UTF-8"),
        ("{}".encode("utf-16"), "line 1: the text is not UTF-8"),
        (b'{"a":' + b"[" * 100_000, "line 1: the row is not valid JSON"),
        (b'{"a":' + b"9" * 100_000 + b"}", "line 1: the row is not valid JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, data, message):
    (tmp_path / "rows").write_bytes(data)
    with pytest.raises(Invalid, match=f"^mine, {message}"):
        list(read_rows(tmp_path / "rows", "mine"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(Invalid, match="absent cannot be read"):
        list(read_rows(tmp_path / "absent"))
