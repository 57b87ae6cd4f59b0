# ruff: noqa: F811
import json

import pytest
from markdown_it import MarkdownIt

from cas import Store
from runner import history
from schemas.errors import Invalid
from schemas.text import printable
from tests.runner.finished import HOSTILE, finished, forger  # noqa: F401


def test_it_lists_every_experiment_in_order(finished):
    found = json.loads(finished.project.run("history", "--json").stdout)
    fields = ("experiment", "verdict", "checks_passed", "checks", "jobs_done", "jobs")
    assert [tuple(each[field] for field in fields) for each in found] == [
        ("first", "PASS", 2, 2, 5, 5),
        ("second", "FAIL", 0, 1, 1, 1),
        ("third", "NO VERDICT", 0, 0, 0, 2),
    ]
    row = finished.project.run("history").stdout.splitlines()[1]
    assert row.endswith(f"{finished.passed[:12]}  amended: {printable(HOSTILE)}")


@pytest.mark.parametrize(
    "reason", [HOSTILE, "a | b \\| *c* _d_ `e` [f](g) ![h](i) ~~j~~ &amp; k_l http://m.example\nn"]
)
def test_markdown_keeps_text_as_text(reason):
    table = "\n".join(history.markdown([history.Summary("a_b", disclosures=[reason])]))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(table)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert len(cells) == 14
    assert [(each.type, each.content) for each in cells[-1]] == [("text", " ".join(reason.split()))]


def test_a_damaged_experiment_hides_no_other(finished, forger):
    forger.path("plan.1").unlink()
    forger.path("plan.1").write_text("torn")
    said = finished.project.run("history", "--markdown", "--store", forger.root, code=1).stdout
    results = [row.split(" | ")[2] for row in said.splitlines()[2:]]
    assert results == ["unreadable", "FAIL", "NO VERDICT"]


def test_working_and_open_experiments_are_marked(project):
    assert list(history.text(history.summaries(project.store))) == ["no experiments yet"]
    with pytest.raises(Invalid, match="has no experiment"):
        history.choose(project.store, None)
    steps, graph = "@stage\ndef idle(job): pass", 'x.add("idle", idle())'
    project.define(steps, graph, name="draft").run("run")
    project.define(steps, graph, name="final").run("freeze")
    store = Store.open(project.store.root)
    found = history.summaries(store)
    assert [(each.mode, each.verdict) for each in found] == [("working", "DONE"), ("frozen", None)]
    assert found[0].disclosures == ["a working run: the plan is not frozen"]
    assert (history.choose(store, None), history.choose(store, "draft")) == ("final", "draft")
