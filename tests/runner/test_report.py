# ruff: noqa: F811
import html
import json
import os
import re
import shutil
import subprocess
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas import Store
from cas.mirrors import mirror
from runner import history, report
from runner.checks import Check
from runner.report import charts, gate
from runner.report.markup import tag
from schemas.exhibits import Bar, Bars, Curve, Table
from schemas.text import printable
from tests.conftest import need
from tests.runner.finished import HOSTILE, SECRET, finished, forger  # noqa: F401

MEASURE = """<script>onload = () => {
  const all = query => [...document.querySelectorAll(query)];
  const middle = e => e.getBoundingClientRect().top + e.getBoundingClientRect().height / 2;
  const seen = {
    title: document.title,
    active: all("main script, main img, main a, [src], [onerror]").length,
    requests: performance.getEntriesByType("resource").length,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    nodes: all(".graph circle").map(middle),
    rows: all(".stages .name").map(middle),
    bars: all(".bar rect").map(e => e.getBBox().height),
    intervals: all(".interval").map(e => e.getBBox().height),
    texts: Object.fromEntries([".disclosures", "h3", ".legend", ".checks", "details", "pre"].map(
      query => [query, all(query).map(e => e.textContent).join(" ")])),
  };
  document.body.textContent = JSON.stringify(seen);
}</script>"""


def page_of(root, name):
    return report.page(history.load(Store.open(root), name))


def text_of(markup):
    return " ".join(
        html.unescape(re.sub("<style>.*</style>|<[^>]*>", " ", markup, flags=re.S)).split()
    )


def test_hostile_text_stays_text_in_chromium(finished, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium")
    # Without its policy, so that the escaping stands alone and the page can be measured.
    page, policies = re.subn("<meta http-equiv[^>]*>", "", page_of(finished.root, "first"))
    assert policies == 1
    (tmp_path / "page.html").write_text(page + MEASURE, "utf-8")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update", "window-size=500,900"]
    flags += [f"user-data-dir={tmp_path}/profile", "host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["no-sandbox"] * (os.geteuid() == 0)
    words = [chromium, *(f"--{flag}" for flag in flags), (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(words, capture_output=True, check=True, timeout=300).stdout.decode()
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    assert seen["title"] == "first: PASS, amended"
    assert (seen["active"], seen["requests"], seen["overflow"]) == (0, 0, 0)
    for where, text in seen["texts"].items():
        assert printable(HOSTILE) in text, where
    assert len(seen["rows"]) == 4
    assert seen["nodes"] == pytest.approx(seen["rows"], abs=1)
    # Bars of 40 and 20, and an interval from 30 to 50.
    heights = [seen["bars"][0] / 2, *seen["intervals"]]
    assert heights == pytest.approx([seen["bars"][1]] * 2, abs=0.2)


def test_the_page_tells_the_whole_record(finished):
    page = page_of(finished.root, "first")
    text = text_of(page)
    for expected in (
        "PASS amended",
        "Checks met 2 of 2 Jobs done 5 of 5",
        "enough 7 ≥ 6 +1 met",
        "0.333333 1/3 < 0.5 1/2 +0.166667 met",
        "gate: least: 5 -> 6",
        "+ # </pre><script>1</script>",
        "count[1] failed attempt 1",
        "no look by the custodian of first",
        "(a second opinion), after the closing",
        f"cas-run audit {finished.passed}",
        f"Pin model {finished.model}",
        "498 499",
    ):
        assert expected in text
    assert "100 101" not in text
    assert not re.search("\x1b|\u202e|url\\(|@import|https?:", page)


@pytest.mark.parametrize("name", ["first", "second", "third"])
def test_no_sealed_byte_is_shown_and_a_publication_is_enough(finished, tmp_path, name):
    mirror(Store.open(finished.root), tmp_path / "public", experiment=name)
    for root in (finished.root, tmp_path / "public"):
        page = page_of(root, name)
        assert SECRET not in page
        assert "sealed log" not in page


def test_no_verdict_leads_with_the_failure(finished):
    text = text_of(page_of(finished.root, "third"))
    assert "NO VERDICT looked again at data that had been opened: a second opinion" in text
    assert "Failures spill failed attempt 1 This job read sealed data" in text
    assert "Checks" not in text


@pytest.mark.parametrize(
    ("graph", "error", "state"),
    [
        ('x.gate("peek", peek(x.open(x.seal(data))))', "ValueError", "failed"),
        ('x.gate("peek", peek(x.open(x.seal(data))))', "Refused", "lost"),
        ('x.add("peek", peek(data), seal=["key"])', "ValueError", "failed"),
    ],
)
def test_a_job_with_sealed_data_shows_neither_its_log_nor_its_error(project, graph, error, state):
    steps = "from schemas.errors import Refused\n"
    steps += f"@stage\ndef peek(job, data):\n    raise {error}(data.read_text())"
    project.define(steps, f'data = pin("{project.store.put_bytes(SECRET.encode())}")\n{graph}')
    project.run("run", "--rehearse", code=1)
    text = text_of(page_of(project.store.root, "trial"))
    assert ("OPEN rehearsal" if "open" in graph else "OPEN working") in text
    assert f"peek {state}" in text
    assert SECRET not in text


def test_a_seal_broken_after_the_closing_stands_by_the_verdict(finished, forger):
    forger.store.read(finished.answer, break_seal="curious")
    header = text_of(page_of(forger.root, "first").partition("</header>")[0])
    assert re.search(r"since the closing, a seal was opened by --break-seal .*\(curious\)", header)


def test_it_replaces_a_file_only_when_asked(finished, tmp_path):
    mine = tmp_path / "page.html"
    mine.write_text("mine")
    assert "--force" in finished.project.run("report", mine, "second", code=3).text
    finished.project.run("report", mine, "0" * 64, "--force", code=1)
    assert "FILE.html" in finished.project.run("report", "second", code=2).text
    assert mine.read_text() == "mine"
    finished.project.run("report", mine, finished.passed, "--force")
    assert "<title>first: PASS" in mine.read_text("utf-8")
    assert os.listdir(tmp_path) == ["page.html"]


numbers = st.floats(allow_nan=False, allow_infinity=False)
names = st.sampled_from(["", "a", "b", "<" * 200])
bars = st.builds(Bar, names, names, numbers, st.none() | st.tuples(numbers, numbers))


@given(st.lists(numbers, max_size=5), st.lists(bars, max_size=12))
def test_any_finite_values_are_drawn_inside_the_plot(values, found):
    for exhibit in (Curve("t", "x", "y", tuple(values)), Bars("t", "y", tuple(found))):
        drawn = charts.figure(exhibit, "stage")
        heights = re.findall(r' (?:y|y1|cy|height)="([^"]*)"', drawn)
        assert all(0 <= float(each) <= 290 for each in heights)


def test_large_exhibits_stay_small_and_keep_what_matters():
    values = [1.0] * 200_000
    values[123_457] = 9.0
    drawn = charts.figure(Curve("t", "x", "y", tuple(values)), "fit")
    points = re.search('points="([^"]*)"', drawn)[1].split()
    assert len(points) < 700
    assert len({point.split(",")[1] for point in points}) == 2
    table = charts.figure(Table("t", ("n",), tuple((n,) for n in range(10_000))), "fit")
    assert "The first 200 of 10,000 rows" in table
    checks = [Check(f"c{n}", n, "<", 9_999) for n in range(10_000)]
    assert "Margin c9999 9,999 < 9,999 0 not met" in text_of(tag("div", gate.checks(checks)))


def test_a_long_gate_has_headings_and_no_long_numbers():
    near = Fraction(1, 2) - Fraction(1, 3**200)
    checks = [Check(f"c{n}", near, ">" if n else "<", 0, group=f"g{n // 40}") for n in range(80)]
    drawn = tag("div", gate.checks([*checks, Check("hash", 2**255, "==", 2**255)]))
    assert "g0 39 of 40 met c0 0.500000 < 0 -0.500000 not met" in text_of(drawn)
    assert max(map(len, text_of(drawn).split())) < 16
    assert f'title="{near}"' in drawn


def test_crowded_bars_keep_labels_that_tell_them_apart():
    groups = [f"equality_ablated seed {n}" for n in range(12)]
    chart = Bars("t", "y", tuple(Bar(group, "", 1) for group in groups))
    drawn = "".join(charts.figures([(chart, "gate")] * 2))
    labels = re.findall(r'rotate\(-45\)"[^>]*>([^<]*)', drawn)
    assert labels[1:12] == groups[1:]


@pytest.mark.parametrize(("columns", "alone"), [(2, False), (6, True)])
def test_a_table_shares_its_row_only_if_every_digit_fits(columns, alone):
    flops = Table("t", ("FLOPs",) * columns, (("7.28e+11",) * columns,))
    assert all(("wide" in each) == alone for each in charts.figures([(flops, "a")] * 2))


def test_a_dozen_shards_each_show_their_curve(project):
    steps = '@stage\ndef fit(job):\n    job.show(Curve("Loss", "x", "y", [2, 1]))'
    project.define(steps, 'x.add("fit", fit(), shards=12)\nx.add("many", fit(), shards=25)')
    project.run("run")
    text = text_of(page_of(project.store.root, "trial"))
    assert (text.count("Loss fit["), text.count(", one of 25")) == (12, 24)
