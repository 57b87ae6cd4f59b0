"""Working runs: what runs again, and what does not."""

import json
import os
import re

import pytest

from cas import Store
from cas.pack import LARGE

COPY = """
from helper import LABEL

@stage
def copy(job: Job, text: Path, *, lora: dict) -> None:
    mark("copy")
    (job.out / "kept.txt").write_text(text.read_text())
    (job.out / "label.txt").write_text(f"{LABEL} {lora['rank']}")
"""
READ = """
from pathlib import Path
from runner import Job, stage

@stage
def size(job: Job, text: Path) -> None:
    (job.out / "size").write_text(str(len(text.read_text())))
"""


@pytest.fixture
def chain(project):
    project.write("helper.py", "LABEL = 'old'")
    project.write("reading.py", READ)
    graph = f"""
        from reading import size
        made = x.add("copy", copy(pin("{project.store.put_bytes(b"text")}"), lora={{"rank": 8}}))
        x.add("size", size(made / "kept.txt"))
    """
    project.define(COPY, graph).run("run")
    return project


def test_the_example_of_the_design_runs_as_written(project, shared):
    steps, graph = re.findall(r"```python\n(.*?)```", (shared / "DESIGN.md").read_text(), re.S)
    corpus = project.store.put_bytes(b"40\n" + b"the cat, the hat\n" * 20)
    project.write("steps.py", steps)
    project.write("experiment.py", graph.replace("<64 hex digits>", corpus))
    project.run("freeze")
    assert "words: PASS" in project.run("run").stdout
    assert project.status()["checks"][0]["left"] == "40"


def test_an_unchanged_job_is_not_run_again(chain):
    chain.run("run")
    chain.edit("experiment.py", "8}))", '8}), time="1h")')
    chain.run("run")
    assert len(chain.claims()) == 2
    assert "unchanged" in chain.run("why", "copy").stdout


def test_an_edited_helper_is_noticed_though_size_and_time_are_kept(chain):
    helper = chain.folder / "helper.py"
    before = helper.stat()
    chain.edit("helper.py", "old", "new")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "code helper.py: edited" in chain.run("why", "copy").stdout
    chain.run("output", "copy", code=1)
    chain.run("run")
    assert chain.output("copy", "label.txt") == "new 8"


def test_a_job_whose_part_of_an_input_is_unchanged_is_not_run_again(chain):
    chain.edit("experiment.py", '"rank": 8', '"rank": 16')
    assert "lora.rank: 8 -> 16" in chain.run("why", "copy").stdout
    chain.run("run")
    assert [name.split("/")[-1][:4] for name in chain.claims()] == ["copy", "copy", "size"]


def test_another_input_runs_the_job_again(chain):
    old, new = chain.store.put_bytes(b"text"), chain.store.put_bytes(b"longer")
    chain.edit("experiment.py", old, new)
    assert f"input text: {old[:12]} -> {new[:12]}" in chain.run("why", "copy").stdout
    chain.run("run")
    assert chain.output("size", "size") == "6"


def test_a_failed_job_may_run_again_and_every_attempt_is_kept(project):
    steps = """
    @stage
    def flaky(job):
        mark("try")
        (job.out / "partial").write_text("so far")
        print("working hard")
        assert len(Path(os.environ["MARKS"]).read_text().split()) > 1, "not yet"

    @stage
    def idle(job): ...
    """
    project.define(steps, 'x.add("next", idle(), after=[x.add("flaky", flaky())])')
    assert "AssertionError: not yet" in project.run("run", code=1).stdout
    flaky, following = project.status()["jobs"]
    assert (flaky["state"], following["state"]) == ("failed", "blocked")
    assert project.store.read(f"{flaky['output']}/partial") == b"so far"
    assert re.search("working hard.*Traceback", project.run("logs", "flaky").stdout, re.S)
    project.run("run")
    assert [job["attempts"] for job in project.status()["jobs"]] == [2, 1]


def test_logs_can_be_read_while_the_files_are_broken(chain):
    chain.write("experiment.py", "x = (")
    assert "ran last" in chain.run("logs", "copy").stderr
    chain.run("output", "copy", code=2)


def test_code_edited_during_a_run_does_not_reach_it(project):
    steps = """
    @stage
    def slow(job):
        mark("started")
        wait_for("go")
        import late
        (job.out / "value").write_text(late.VALUE)
    """
    project.write("late.py", "VALUE = 'planned'")
    running = project.define(steps, 'x.add("slow", slow())').start("run", "--json")
    project.await_mark("started")
    project.edit("late.py", "planned", "edited")
    project.mark("go")
    output = json.loads(running.communicate()[0])["jobs"][0]["output"]
    assert project.store.read(f"{output}/value") == b"planned"
    assert project.status()["jobs"][0]["state"] == "waiting"


@pytest.mark.parametrize("reach", ["", "sys.path.append(os.environ['HOME_FOLDER'])"])
def test_local_code_outside_the_snapshot_is_refused_until_it_is_listed(project, reach):
    steps = f"""
    @stage
    def dynamic(job):
        {reach}
        (job.out / "value").write_text(__import__("hid" + "den").VALUE)
    """
    project.write("hidden.py", "from deeper import VALUE")
    project.write("deeper.py", "VALUE = 'found'")
    project.env["HOME_FOLDER"] = str(project.folder)
    said = project.define(steps, 'x.add("dynamic", dynamic())').run("run", code=1).stdout
    assert "hidden" in said
    assert "code=[...]" in said
    project.edit("experiment.py", "dynamic())", 'dynamic(), code=["hidden.py"])')
    project.run("run")
    assert project.output("dynamic", "value") == "found"


def test_the_snapshot_follows_packages_and_editable_code_and_nothing_else(project, tmp_path):
    library = tmp_path / "editable"
    (library / "kit").mkdir(parents=True)
    (library / "kit" / "__init__.py").write_text("from . import used")
    (library / "kit" / "used.py").write_text("from .inner.leaf import *\nimport click")
    (library / "kit" / "unused.py").touch()
    (library / "kit" / "inner").mkdir()
    (library / "kit" / "inner" / "leaf.py").touch()
    project.env["PYTHONPATH"] = str(library)
    project.define("import kit\n@stage\ndef idle(job): ...", 'x.add("idle", idle())')
    [stage] = json.loads(project.store.read(project.run("freeze").stdout.strip()))["stages"]
    paths = [entry.path for entry in project.store.ls(stage["code"])]
    assert paths == ["kit/__init__.py", "kit/inner/leaf.py", "kit/used.py", "steps.py"]
    assert set(stage["environment"]["packages"]) == {"cas-run", "click"}
    (library / "kit" / "used.py").write_text("raise SystemExit(1)")
    project.run("run")


def test_a_plan_repeats_in_another_folder_and_store(project, tmp_path):
    other = type(project)(tmp_path / "far" / "away")
    assert project.words().run("freeze").stdout == other.words().run("freeze").stdout


def test_a_missing_pin_comes_from_its_source_only_if_the_digest_agrees(project):
    digest = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"
    project.write("reading.py", READ)
    project.write("data.txt", "hullo")
    pinned = f'pin("SHA256:{digest.upper()}", source="data.txt")'
    graph = f'from reading import size\nx.add("size", size({pinned}))'
    assert "hashes to" in project.define("", graph).run("run", code=3).stderr
    project.write("data.txt", "hello")
    project.run("run")
    assert project.output("size", "size") == "5"


def test_a_source_folder_gives_only_the_files_that_the_pin_fetches(project, tmp_path):
    wanted = Store.init(tmp_path / "elsewhere").put(project.write("cache/a.json", "{}").parent)
    project.write("cache/left-over.bin", "from another download")
    pinned = f'pin("{wanted}", source="cache", fetch=["*.json"])'
    project.define("@stage\ndef see(job, model): ...", f'x.add("see", see({pinned}))').run("run")


def test_every_missing_pin_is_named_with_its_place(project):
    graph = 'x.add("see", see({"a": pin("aa" * 32), "b": pin("bb" * 32)}))'
    said = project.define("@stage\ndef see(job, banks): ...", graph).run("run", code=3).stderr
    assert re.findall(r"input banks\[(.)\] of stage see", said) == ["a", "b"]


def test_a_folder_is_pinned_by_its_manifest_and_a_job_takes_part_of_it(project):
    lines = [
        f"{project.store.put(project.write(f'model/{name}', name))}  {name}\n"
        for name in ("config.json", "model-1.bin", "spare.bin")
    ]
    manifest = project.write("SHA256SUMS", "".join(lines))
    project.store.put(project.folder / "model", manifest=manifest)
    steps = (
        "@stage\ndef see(job, model): (job.out / 'seen').write_text(str(sorted(os.listdir(model))))"
    )
    pinned = f'pin("{project.store.put(manifest)}", manifest=True).only("*.json", "model-*")'
    project.define(steps, f'x.add("see", see({pinned}))').run("run")
    assert project.output("see", "seen") == "['config.json', 'model-1.bin']"


def test_an_evicted_pin_names_the_way_back(project, tmp_path):
    large = project.store.put_bytes(bytes(LARGE))
    project.cas("mirror", tmp_path / "mirror")
    project.cas("evict", tmp_path / "mirror", large)
    project.define("@stage\ndef use(job, data): pass", f'x.add("use", use(pin("{large}")))')
    assert "cas restore" in project.run("run", code=3).stderr


def test_a_dry_run_lists_jobs_that_need_another_machine(project):
    project.define("@stage(gpus=99)\ndef fit(job): pass", 'x.add("fit", fit())')
    planned = project.run("run", "--dry-run")
    assert (planned.stdout, "needs 99 GPU" in planned.stderr) == ("fit\n", True)
    project.run("run", code=3)
