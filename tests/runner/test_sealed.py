"""Sealed data, openings and confinement."""

import json
import os

import pytest

SECRET = "the-secret-answer"
PEEKS = """
@stage
def make(job):
    (job.out / "rows").write_text("rows")
    (job.out / "key").mkdir()
    (job.out / "key" / "answer").write_text("the-secret" + "-answer")

@stage
def score(job, key, other=None):
    mark("score")
    print((key / "answer").read_text())
    return [Check("read", len((key / "answer").read_text()), "==", 17)]
"""
PEEK_GRAPH = 'made = x.add("make", make(), seal=["key"])\n'
SCORE = 'x.gate("score", score(x.open(made / "key")))'


def openings(project):
    return [opening.kind for _, opening in project.store.seals.openings()]


def test_a_working_run_stops_short_of_the_look(project):
    assert "stops short" in project.words().run("run").stdout
    project.run("stage", "gate", code=3)
    assert "gate" not in project.marks()
    assert openings(project) == []


def test_no_opening_before_the_other_inputs_are_final(project):
    project.words().run("freeze")
    project.run("stage", "split")
    project.run("stage", "count", "--shard", 0)
    project.run("stage", "gate", code=3)
    assert (openings(project), len(project.claims())) == ([], 2)


def test_no_second_opening_after_the_reader_failed(project):
    project.words(answer="not a number").run("freeze")
    said = project.run("run", code=1).text
    project.run("stage", "gate", code=3)
    assert (openings(project), project.marks().count("gate")) == (["job"], 1)
    assert "not a number" not in said + project.run("status", "--json").text


def test_another_experiment_needs_a_reason_to_look_again(project):
    project.words().run("freeze")
    project.run("run")
    other = project.sibling("other").words(name="second")
    other.run("freeze")
    assert "experiment words" in other.run("run", code=3).stderr
    assert "--again" in other.run("why", "gate").stdout
    assert "gate" not in other.marks()
    other.run("run", "--again", " ", code=2)
    said = other.run("run", "--again", "the first had a typo").stdout
    assert "second: PASS (looked again at data that had been opened: the first had a typo)" in said
    assert openings(project) == ["job", "job"]


def test_of_two_experiments_racing_for_one_look_one_gets_it(project):
    rivals = [project.words(), project.sibling("other").words(name="second")]
    for rival in rivals:
        rival.run("freeze")
    runners = [rival.start("run") for rival in rivals]
    assert sorted(runner.wait() for runner in runners) == [0, 3]
    assert openings(project) == ["job"]


def test_a_rehearsal_is_marked_recorded_and_kept_from_frozen_data(project):
    assert "PASS (a rehearsal" in project.words().run("run", "--rehearse").stdout
    assert (openings(project), project.status()["mode"]) == (["rehearsal"], "rehearsal")
    project.run("freeze")
    project.run("run", "--rehearse", code=3)
    assert "a rehearsal of words" in project.run("run", code=3).stderr
    other = project.sibling("other").words(name="second")
    assert "stand-in" in other.run("run", "--rehearse", "--again", "why not", code=3).stderr


SEEDED = """
@stage
def draw(job, corpus, seed):
    (job.out / "test").write_text(f"{seed} {corpus.read_text()}")

@stage
def judge(job, test):
    return [Check("long enough", len(test.read_text()), ">", 0)]
"""


def seeded(project, name, corpus):
    graph = f"""
    corpus = pin("{project.store.put_bytes(corpus)}")
    parts = x.add("draw", draw(corpus, x.seed("s")), seal=["test"])
    x.gate("judge", judge(x.open(parts / "test")))
    """
    return project.define(SEEDED, graph, name=name)


def test_looks_at_other_splits_of_the_same_pins_are_disclosed(project):
    seeded(project.sibling("stand-in"), "first", b"stand-in").run("run", "--rehearse")
    seeded(project, "first", b"real").run("freeze")
    assert "first: PASS\n" in project.run("run").stdout

    second = seeded(project.sibling("second"), "second", b"real")
    second.run("run", "--rehearse")
    assert "the verdict will say: data from the same pins" in second.run("freeze").stderr
    said = second.run("run").stdout
    assert "looked at by experiment first" in said
    assert "looked at by a rehearsal of second" in said
    second.run("audit", "second")


def test_freezing_a_stage_that_has_just_failed_is_pointed_out(project):
    project.words().edit("steps.py", "int(answer.read_text())", "0.5")
    project.run("run", "--rehearse", code=1)
    assert "warning: gate failed when last tried (check enough" in project.run("freeze").stderr
    project.edit("steps.py", "0.5", "1")
    project.run("amend", "--reason", "no floats")
    assert "warning" not in project.sibling("other").words(name="other").run("freeze").stderr


def test_a_broken_seal_counts_as_a_look_and_is_disclosed(project):
    project.words().run("freeze")
    project.run("stage", "split")
    answer = f"{project.run('output', 'split').stdout.strip()}/answer.txt"
    project.cas("cat", answer, code=3)
    assert project.cas("cat", answer, "--break-seal", "--reason", "curious").stdout == "7"
    project.run("run", code=3)
    assert "curious" in project.run("run", "--again", "I peeked").stdout


def test_the_readers_log_is_sealed(project):
    project.define(PEEKS, PEEK_GRAPH + SCORE).run("freeze")
    said = project.run("run").text
    log = json.loads(project.run("stage", "score", "--json").stdout)["receipt"]["log"]
    said += project.run("logs", "score", code=3).text + project.cas("cat", log, code=3).text
    assert SECRET not in said
    assert SECRET in project.store.read(log, break_seal="a test").decode()


def test_other_jobs_find_neither_the_sealed_entry_nor_the_store(project):
    steps = """
    @stage
    def snoop(job, whole, store):
        scratch = job.scratch.parents[1]
        seen = [sorted(os.listdir(whole)), os.listdir(store), len(os.listdir(scratch))]
        (job.out / "seen").write_text(str(seen))
    """
    graph = PEEK_GRAPH + f'x.add("snoop", snoop(made, {str(project.store.root)!r}))'
    project.define(PEEKS + steps.replace("\n    ", "\n"), graph).run("run")
    assert project.output("snoop", "seen") == "[['rows'], [], 1]"


def test_equal_bytes_that_a_job_makes_are_its_own(project):
    project.words(answer=4).run("freeze")
    project.run("run")
    assert project.output("count", "n.txt", "--shard", 0) == "4"


def test_what_a_sealing_job_left_unfinished_is_sealed(project):
    steps = "@stage\ndef make(job):\n    (job.out / 'key.tmp').write_text('secret')"
    project.define(steps, PEEK_GRAPH)
    assert "did not write the sealed key" in project.run("run", code=1).stdout
    project.cas("cat", f"{project.status()['jobs'][0]['output']}/key.tmp", code=3)


def test_a_pin_cannot_go_around_a_seal(project):
    project.define(PEEKS, PEEK_GRAPH).run("run")
    tree, secret = (
        project.run("output", "make").stdout.strip(),
        project.store.put_bytes(SECRET.encode()),
    )
    other = project.sibling("other")
    steps = "@stage\ndef see(job, data): (job.out / 'seen').write_text(str(os.listdir(data)))"
    copied = project.store.put(project.write("copy/answer", SECRET).parent)
    for pinned in (f'pin("{secret}")', f'pin("{tree}") / "key"', f'pin("{copied}")'):
        other.define(steps, f'x.add("see", see({pinned}))', name="other").run("run", code=3)
    other.define(steps, f'x.add("see", see(pin("{tree}")))', name="other").run("run")
    assert other.output("see", "seen") == "['rows']"


def test_a_custodians_read_is_recorded_and_is_no_look(project):
    project.words()
    sealed = f'x.open(x.seal(pin("{project.corpus}")), custodian=True)'
    project.edit("experiment.py", f'pin("{project.corpus}")', sealed)
    project.run("run")
    project.cas("cat", project.corpus, code=3)
    project.run("freeze")
    assert "words: PASS\n" in project.run("run").stdout
    assert sorted(openings(project)) == ["custodian", "custodian", "job"]


@pytest.mark.parametrize(("answer", "released"), [(8, True), (9, False)])
def test_only_a_named_pass_releases_a_holdout(project, answer, released):
    holdout = project.store.put_bytes(b"held out")
    project.words(answer=answer).edit(
        "experiment.py", "parts = ", f'x.seal(pin("{holdout}"))\nparts = '
    )
    project.run("freeze")
    closing = project.run("run", code=None).stdout.split()[-1]
    steps = "@stage\ndef score(job, rows): return [Check('rows', len(rows.read_text()), '==', 8)]"
    for name, passed in (("unnamed", None), ("named", closing)):
        later = project.sibling(name)
        graph = f'x.gate("score", score(x.open(x.seal(pin("{holdout}")), passed={passed!r})))'
        later.define(steps, graph, name=name)
        for words in (["freeze"], ["run", "--again", "no use"])[: 1 + bool(passed and released)]:
            later.run(*words, code=0 if passed and released else 3)
        assert bool(later.store.seals.openings(holdout)) == bool(passed and released)


READER = """
@stage
def read(job, data):
    mark(sorted(path.name for path in data.rglob("*")) if data.is_dir() else "read")

@stage
def judge(job, data=None): return [Check("always", 1, "==", 1)]
"""


def test_a_holdout_belongs_to_the_first_plan_that_sealed_it(project):
    sealed = f'x.seal(pin("{project.store.put_bytes(b"held out")}"))'
    project.define(READER, f'{sealed}\nx.gate("g", judge())', name="first").run("freeze")
    usurper = project.sibling("b").define(READER, f'{sealed}\nx.gate("g", judge())', name="b")
    usurper.run("freeze")
    passed = usurper.run("run").stdout.split()[-1]
    other = project.sibling("c")
    other.define(READER, f'x.gate("g", judge(x.open({sealed}, passed="{passed}")))', name="c")
    assert "holdout of experiment first" in other.run("freeze", code=3).stderr
    other.define(READER, f'x.add("r", read(x.open({sealed}, custodian=True)))', name="c")
    assert "holdout of experiment first" in other.run("run", code=3).stderr


def test_another_split_of_frozen_data_needs_a_reason_and_marks_both_verdicts(project):
    steps = READER + "@stage\ndef deal(job, data, seed): ..."
    sealed = f'x.open(x.seal(pin("{project.store.put_bytes(b"bank")}")), custodian=True)'
    graph = f'x.add("deal", deal({sealed}, SEED), precheck=True)\nx.gate("g", judge())'
    project.define(steps, graph.replace("SEED", "1"), name="first").run("freeze")
    project.sibling("b").define(steps, graph.replace("SEED", "1"), name="same").run("run")
    other = project.sibling("c").define(steps, graph.replace("SEED", "2"), name="other")
    assert "frozen experiment first" in other.run("freeze", code=3).stderr
    other.run("freeze", "--again", "a new split")
    for each, name in ((other, "other"), (project, "first")):
        assert "a new split" in each.run("run", "--again", "a new split").stdout
        each.run("audit", name)


def test_a_precheck_sees_a_seal_that_was_broken_after_it_last_ran(project):
    steps = READER + "@stage\ndef clean(job, receipts): assert not read_evidence(receipts).openings"
    bank, other = map(project.store.put_bytes, (b"bank", b"other"))
    graph = f'x.seal(pin("{bank}"))\nx.add("a", read(pin("{other}")))\n'
    project.define(steps, graph + 'x.add("clean", clean(x.receipts()), precheck=True)').run("run")
    project.store.read(bank, break_seal="a peek")
    project.run("freeze", code=3)


def test_a_later_seal_takes_no_look_from_a_frozen_plan(project):
    sealed = f'x.seal(pin("{project.store.put_bytes(b"board")}"))'
    project.define(READER, f'x.gate("g", judge(x.open({sealed})))', name="first").run("freeze")
    project.sibling("b").define(READER, f'{sealed}\nx.gate("g", judge())', name="b").run("freeze")
    project.run("run")
    project.run("audit", "first")


def test_a_sealed_pin_reaches_no_job_through_another_pin_or_its_code(project):
    project.write("data/train", "train")
    test = project.store.put(project.write("data/test/rows", SECRET).parent)
    graph = f'x.add("r", read(pin("{project.store.put(project.folder / "data")}")))'
    project.define(READER, graph).run("run")
    project.define(READER, f'x.seal(pin("{test}"))\n{graph}')
    assert "would run" in project.run("why", "r").stdout
    project.edit("experiment.py", 'x.add("r", ', 'x.add("r", code=["."], call=')
    assert "data/test/rows in the code" in project.run("freeze", code=3).stderr
    project.define(READER, f'x.seal(pin("{test}"))\n{graph}').run("freeze")
    project.run("run")
    assert project.marks()[-2:] == ["'train']", "['train']"]


def test_a_lost_readers_error_stays_in_the_sealed_log(project):
    steps = PEEKS.replace('print((key / "answer")', 'raise OSError(28, (key / "answer")')
    project.define(steps, PEEK_GRAPH + SCORE).run("freeze")
    assert SECRET not in project.run("run", code=1).text
    assert project.status()["jobs"][-1]["state"] == "lost"


@pytest.mark.parametrize("name", ["key", "draft"])
def test_a_job_that_copies_its_input_does_not_seal_it_from_itself(project, name):
    corpus = project.store.put_bytes(b"corpus")
    steps = f"@stage\ndef make(job, data): (job.out / {name!r}).write_text(data.read_text())"
    project.define(steps, f'x.add("make", make(pin("{corpus}")), seal=["key"])')
    project.run("run", code=int(name != "key"))
    project.run("freeze")
    project.run("run", code=int(name != "key"))
    project.run("audit")
    project.cas("cat", corpus, code=3 if name == "key" else 0)


def test_receipts_and_openings_reach_a_stage(project):
    project.words()
    project.edit("experiment.py", "x.gate(", 'x.add("custody", custody(x.receipts()))\nx.gate(')
    with (project.folder / "steps.py").open("a") as steps:
        steps.write(
            "@stage\ndef custody(job, receipts):\n    found = read_evidence(receipts)\n"
            "    jobs = sorted((r.claim.stage, r.status) for r in found.receipts.values())\n"
            "    (job.out / 'seen').write_text(str([jobs, list(found.seals), found.openings]))"
        )
    project.run("freeze")
    project.run("run")
    jobs = [("count", "done"), ("count", "done"), ("split", "done")]
    assert project.output("custody", "seen") == str([jobs, ["split/answer.txt"], ()])
    project.run("replay", "custody")


WRITES = """
@stage
def scribble(job, data):
    (job.out / "same").symlink_to(data)
    try:
        os.chmod(data, 0o644)
        data.write_bytes(b"scribbled")
    except OSError:
        mark("refused")
"""


def without_bubblewrap(project):
    """Put a bwrap first on PATH that fails as one does where user namespaces are off."""
    fake = project.write(
        "bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    fake.chmod(0o755)
    project.env["PATH"] = f"{fake.parent}:{project.env['PATH']}"


@pytest.mark.parametrize("confined", [True, False])
def test_a_job_cannot_alter_a_large_input_in_the_store(project, confined):
    digest = project.store.put_bytes(os.urandom(65 << 20))
    if not confined:
        without_bubblewrap(project)
    project.define(WRITES, f'x.add("scribble", scribble(pin("{digest}")))')
    receipt = json.loads(project.run("stage", "scribble", "--json").stdout)["receipt"]
    assert (receipt["confined"], project.marks()) == (confined, ["refused"] * confined)
    assert (project.store.ls(receipt["output"])[0].sha256 == digest) == confined
    assert project.store.verify().ok


def test_seals_need_bubblewrap_unless_the_plan_says_otherwise(project):
    project.words().run("freeze")
    without_bubblewrap(project)
    assert 'isolation="none"' in project.run("run", code=3).stderr
    project.run("stage", "split", code=3)
    assert project.claims() == []
    (project.folder / "experiment.lock").unlink()
    project.words(name="open", options='isolation="none"').run("freeze")
    assert 'PASS (isolation="none"' in project.run("run").stdout


def test_the_probe_is_bound_in_the_plan_and_a_broken_sandbox_spends_nothing(project):
    steps = """
    @stage(sandbox=True)
    def run_it(job):
        from sandbox import Sandbox
        with Sandbox(job.probe) as box:
            (job.out / "value").write_text(str(box.run("n = 6", ["n * 7"]).values))
    """
    project.define(steps, 'x.add("run_it", run_it(), seal=["value"])')
    [stage] = json.loads(project.store.read(project.run("freeze").stdout.strip()))["stages"]
    assert stage["environment"]["probe"]
    assert list(stage["environment"]["files"]) == ["bwrap"]
    path = project.env["PATH"]
    without_bubblewrap(project)
    project.run("stage", "run_it", code=3)
    project.run("run", env={"PATH": path})
    value = f"{project.run('output', 'run_it').stdout.strip()}/value"
    assert project.store.read(value, break_seal="a test") == b"(42,)"


def test_a_failed_job_does_not_seal_its_copy_of_its_own_code(project):
    project.write("config.yaml", "rate: 3")
    steps = """
    @stage(code=["config.yaml"])
    def make(job):
        (job.out / "config.yaml").write_bytes((job.code / "config.yaml").read_bytes())
        raise KeyError
    """
    project.define(steps, 'x.add("make", make(), seal=["key"])').run("run", code=1)
    project.run("run", code=1)
