import json

import pytest


@pytest.fixture
def begun(project):
    project.words(answer=5).run("freeze")
    project.run("stage", "split")
    return project


def test_a_patch_to_unclaimed_stages_is_disclosed_everywhere(begun):
    parent = begun.status()["plan"]
    begun.edit("experiment.py", '"the"', '"cat"')
    begun.edit("steps.py", '">="', '"<"')
    said = begun.run("amend", "--reason", "wrong word").stdout
    assert 'count: word: "the" -> "cat"' in said
    assert "split" not in said
    amendment = json.loads(begun.store.read(said.split()[-1]))["amendment"]
    assert amendment["parent"] == parent
    assert '+    return [Check("enough", total, "<"' in amendment["patch"]
    assert "words: PASS (amended: wrong word)" in begun.run("run").stdout
    assert json.loads(begun.store.read(begun.status()["closing"]))["plans"][0] == parent
    assert begun.marks().count("split") == 1


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("experiment.py", "shards=2", "shards=3"),
        ("experiment.py", "shards=2", "shards=2, attempts=2"),
        ("experiment.py", '"count"', '"tally"'),
        ("experiment.py", "'words'", "'others'"),
        ("experiment.py", 'parts / "rows.txt"', "parts"),
        ("experiment.py", "shards=2", 'shards=2, seal=["x"]'),
        ("experiment.py", 'seal=["answer.txt"]', 'seal=["answer.txt"], cpus=2'),
        ("steps.py", "first, *rows", "*rows, first"),
        ("steps.py", "import os", "import os"),
    ],
    ids=["shards", "attempts", "stage", "name", "edge", "seal", "claimed", "its code", "nothing"],
)
def test_what_an_amendment_may_not_change(begun, file, old, new):
    begun.edit(file, old, new)
    begun.run("amend", "--reason", "because", code=3)
    assert begun.store.ledger.get("experiments/words/plan.1") is None


def test_no_amendment_after_a_look(begun):
    begun.store.read(f"{begun.run('output', 'split').stdout.strip()}/answer.txt", break_seal="peek")
    begun.edit("experiment.py", '"the"', '"cat"')
    assert "follows a look" in begun.run("amend", "--reason", "because", code=3).stderr


def test_a_plan_can_forbid_amendment(project):
    project.words(options="amend=False").run("freeze")
    project.words(options="amend=True").edit("experiment.py", '"the"', '"cat"')
    assert "forbids" in project.run("amend", "--reason", "because", code=3).stderr


def test_a_runner_that_began_before_an_amendment_closes_with_it(project):
    steps = "@stage\ndef a(job): mark('a'), wait_for('go'), 1 / 0\n@stage\ndef b(job, n): ..."
    project.define(steps, 'x.add("b", b(1), after=[x.add("a", a())])').run("freeze")
    runner = project.start("run")
    project.await_mark("a")
    project.edit("experiment.py", "b(1)", "b(2)")
    project.run("amend", "--reason", "two")
    project.mark("go")
    assert "NO VERDICT (amended: two)" in runner.communicate()[0]
    project.run("audit")


def test_an_amendment_cannot_bring_sealed_bytes_into_the_code(begun):
    begun.write("key.txt", "5")
    begun.edit("experiment.py", "shards=2", 'shards=2, code=["key.txt"]')
    assert "key.txt in the code of count" in begun.run("amend", "--reason", "r", code=3).stderr
