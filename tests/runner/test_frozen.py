"""Frozen runs: what is refused, and that a refusal spends nothing."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from runner import processes
from runner.units import now
from schemas.jobs import Claim, Process
from tests.runner.conftest import until

FAILS = "@stage\ndef work(job):\n    mark('ran')\n    raise ValueError('no luck')"
HANGS = """
@stage
def work(job):
    import subprocess
    helper = subprocess.Popen(["sleep", "600"])
    print("last words")
    mark(f"{os.getpid()} {helper.pid} ran")
    time.sleep(600)
"""
ONE_JOB = 'x.add("work", work())'


def gone(project):
    """Wait until the processes that HANGS noted have ended."""
    until(lambda: not any(processes.started(int(pid)) for pid in project.marks()[:2]))


@pytest.mark.parametrize(("answer", "code", "verdict"), [(8, 0, "PASS"), (9, 4, "FAIL")])
def test_a_verdict_closes_the_experiment(project, answer, code, verdict):
    project.words(answer=answer).run("freeze")
    said = project.run("run", code=code).stdout
    closing = json.loads(project.store.read(said.split()[-1]))
    assert (closing["verdict"], f"words: {verdict}\n" in said) == (verdict, True)
    assert set(project.claims()) < set(closing["records"])
    assert project.run("run", code=code).stdout == said
    assert sorted(project.marks()) == ["count0", "count1", "gate", "split"]


def test_jobs_by_hand_reach_the_same_end_and_a_finished_one_prints_its_receipt(project):
    project.words().run("freeze")
    assert "waits" in project.run("stage", "count", "--shard", 1, code=3).stderr
    first = project.run("stage", "split", "--json").stdout
    assert project.run("stage", "split", "--json").stdout == first
    project.run("stage", "count", code=2)
    project.run("stage", "count", "--shard", 2, code=2)
    project.run("stage", "count", "--shard", 0)
    receipt = json.loads(project.run("stage", "count", "--shard", 1, "--json").stdout)["receipt"]
    assert receipt["claim"]["inputs"][0]["receipt"] == json.loads(first)["digest"]
    assert receipt["usage"]["peak_memory"] > 1 << 20
    assert "closing digest" in project.run("stage", "gate").stdout
    assert project.marks() == ["split", "count0", "count1", "gate"]


def test_a_frozen_run_ignores_the_working_files_and_working_results(project):
    project.words().run("run")
    project.run("freeze")
    project.write("experiment.py", "raise SystemExit('executed')")
    (project.folder / "steps.py").unlink()
    assert "PASS" in project.run("run").stdout
    assert project.marks().count("split") == 2


def test_a_name_is_frozen_once(project):
    digest = project.words().run("freeze").stdout
    assert project.run("freeze").stdout == digest
    project.edit("experiment.py", '"the"', '"cat"')
    project.run("freeze", code=3)
    (project.folder / "experiment.lock").unlink()
    project.run("freeze", code=3)
    assert project.status()["plan"] == digest.strip()


@pytest.mark.parametrize("size", [2000, 20 << 20], ids=["packed", "large"])
@pytest.mark.parametrize("harm", ["missing", "truncated", "altered"])
def test_a_bad_input_is_refused_before_anything_runs(project, size, harm):
    before = set(project.store.root.rglob("*"))
    data = os.urandom(size)
    digest = project.store.put_bytes(data)
    [file] = filter(Path.is_file, set(project.store.root.rglob("*")) - before)
    steps = "@stage\ndef work(job, data=None): mark('ran')"
    graph = f'x.add("late", work(pin("{digest}")), after=[x.add("early", work())])'
    project.define(steps, graph).run("freeze")
    good = file.read_bytes()
    file.unlink()
    if harm != "missing":
        file.write_bytes(good[:-9] if harm == "truncated" else good[:999] + b"??" + good[1001:])
    assert digest[:12] in project.run("run", code=3).stderr
    assert (project.marks(), project.claims()) == ([], [])
    project.run("stage", "early")
    project.run("stage", "late", code=3)
    assert len(project.claims()) == 1
    project.store.put_bytes(data)
    project.run("run")


@pytest.mark.parametrize("change", ["version", "new package", "file"])
def test_a_changed_environment_is_refused(project, tmp_path, change):
    def install(name, version):
        info = tmp_path / "site" / f"{name}-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "top_level.txt").write_text(name)
        (info.parent / f"{name}.py").touch()
        return info

    info, tool = install("widget", "1.0"), project.write("tool.bin", "one")
    project.env["PYTHONPATH"] = str(info.parent)
    steps = "@stage\ndef work(job):\n    import widget\n    mark('ran')"
    project.define(steps, ONE_JOB, options='files=["tool.bin"], packages=["rival"]').run("freeze")
    if change == "version":
        shutil.rmtree(info)
        install("widget", "1.1")
    elif change == "new package":
        install("rival", "2")
    else:
        tool.write_text("two")
    named = {
        "version": "widget: 1.0 -> 1.1",
        "new package": "rival: absent -> 2",
        "file": "tool.bin",
    }
    for words in (["run"], ["stage", "work"]):
        assert named[change] in project.run(*words, code=3).stderr
    assert named[change] in project.run("why", "work").stdout
    assert (project.marks(), project.claims()) == ([], [])


@pytest.mark.parametrize("trick", ["none", "edit", "lock", "edit and lock"])
def test_nothing_buys_a_second_attempt_after_a_failure(project, trick):
    project.define(FAILS, 'x.add("work", work(), shards=2)').run("freeze")
    project.run("stage", "work", "--shard", 0, code=1)
    if "edit" in trick:
        project.edit("steps.py", "raise ValueError('no luck')", "pass")
    if "lock" in trick:
        (project.folder / "experiment.lock").unlink()
    assert "1 attempt(s)" in project.run("stage", "work", "--shard", 0, code=3).stderr
    assert "NO VERDICT" in project.run("run", code=1).stdout
    project.run("stage", "work", "--shard", 1, code=3)
    assert project.marks() == ["ran"]
    assert project.status()["closing"]


@pytest.mark.parametrize("sealed", [False, True], ids=["plain", "confined"])
@pytest.mark.parametrize("victim", ["runner", "job"])
def test_a_kill_loses_the_attempt_and_leaves_no_process(project, victim, sealed):
    project.define(HANGS, f'x.add("work", work(), seal={["secret"] * sealed})').run("freeze")
    runner = project.start("run")
    project.await_mark("ran")
    assert project.status()["jobs"][0]["state"] == "running"
    assert "last words" in project.run("logs", "work").stdout
    project.run("stage", "work", code=3)
    os.kill(runner.pid if victim == "runner" else int(project.marks()[0]), signal.SIGKILL)
    runner.communicate()
    gone(project)
    project.run("stage", "work", code=3)
    status = project.status()
    assert (status["jobs"][0]["state"], status["verdict"]) == ("lost", "NO VERDICT")
    assert "last words" in project.run("logs", "work").stdout
    assert project.marks().count("ran") == 1
    assert not list((project.store.root / "live").iterdir())


def test_a_time_limit_loses_the_job(project):
    project.define(HANGS, 'x.add("work", work(), time="2s")').run("freeze")
    assert "time limit" in project.run("run", code=1).stdout
    gone(project)


def test_cancel_loses_the_running_job_and_spends_no_other(project):
    project.define(HANGS, 'x.add("work", work(), shards=3)').run("freeze")
    runner = project.start("run", "-j", 1)
    project.await_mark("ran")
    assert "cancelled" in project.run("cancel").stdout
    assert (runner.wait(), len(project.claims())) == (1, 1)
    gone(project)


KILL_AT_LINK = """
import os, signal, sys
from runner.cli import main
left, link = int(sys.argv.pop(1)), os.link
def counted(*args, **kwargs):
    global left
    for act in (lambda: link(*args, **kwargs), lambda: None):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        act()
os.link = counted
main()
"""


@pytest.mark.parametrize("step", range(1, 24, 2))
def test_a_runner_killed_after_any_write_never_repeats_a_job(project, step):
    project.words(shards=1).run("freeze")
    project.run("-c", KILL_AT_LINK, step, "run", program="python", code=-signal.SIGKILL)
    assert "running" not in [job["state"] for job in project.status()["jobs"]]
    code = project.run("run", code=None).returncode
    status = project.status()
    assert (code, status["verdict"]) in ((0, "PASS"), (1, "NO VERDICT"))
    assert status["closing"]
    assert len(project.marks()) == len(set(project.marks()))
    assert len(project.store.seals.openings()) <= 1
    assert project.store.verify().ok


def test_declared_attempts_are_given_and_no_more(project):
    project.define(FAILS, 'x.add("work", work(), attempts=3)').run("freeze")
    project.run("stage", "work", code=1)
    project.run("run", code=1)
    project.run("stage", "work", code=3)
    assert project.marks() == ["ran"] * 3


def test_of_eight_racing_for_one_shard_one_runs(project):
    steps = "@stage\ndef work(job):\n    mark(job.shard)\n    wait_for('go')"
    project.define(steps, 'x.add("work", work(), shards=8)').run("freeze")
    racers = [project.start("stage", "work", "--shard", 3) for _ in range(8)]
    until(lambda: sum(racer.poll() is not None for racer in racers) == 7)
    project.mark("go")
    assert sorted(racer.wait() for racer in racers) == [0] + [3] * 7
    assert sorted(project.marks()) == ["3", "go"]


def test_eight_shards_run_side_by_side(project):
    steps = "@stage\ndef work(job):\n    mark(job.shard)\n    for k in '01234567': wait_for(k)"
    project.define(steps, 'x.add("work", work(), shards=8)').run("freeze")
    racers = [project.start("stage", "work", "--shard", shard) for shard in range(8)]
    assert [racer.wait() for racer in racers] == [0] * 8
    assert project.status()["closing"]


def test_two_runners_share_one_graph(project):
    project.words(shards=12).run("freeze")
    runners = [project.start("run") for _ in range(2)]
    said = [runner.communicate() for runner in runners]
    assert [runner.returncode for runner in runners] == [0, 0], said
    assert said[0][0] == said[1][0]
    assert len(project.marks()) == 14


def test_a_copy_of_the_store_runs_nothing_until_it_adopts_the_experiment(project, tmp_path):
    project.words().run("freeze")
    project.cas("mirror", tmp_path / "copy")
    there = ("--store", tmp_path / "copy")
    assert "--adopt" in project.run("run", *there, code=3).stderr
    project.run("stage", "split", *there, code=3)
    project.run("amend", "--adopt", "--reason", "the first disk died", *there)
    assert "PASS (amended: the first disk died)" in project.run("run", *there).stdout


def test_a_copied_folder_runs_nothing_but_a_moved_one_does(project, tmp_path):
    project.words().run("freeze")
    copy = shutil.copytree(project.folder, tmp_path / "copy")
    assert "is a copy of" in project.run("run", "-f", copy, code=3).stderr
    shutil.rmtree(project.store.root)
    assert "PASS" in project.run("run", "-f", copy).stdout


def test_a_claim_from_a_machine_out_of_reach_can_be_abandoned(project):
    digest = project.define(FAILS, ONE_JOB).run("freeze").stdout.strip()
    claim = Claim("work", 0, 1, "frozen", now(), Process("retired", "boot", "pid:[1]", 7, 1), ())
    [code] = project.store.ledger.get("experiments/trial/plan.0").holds
    project.store.ledger.create(
        "experiments/trial/jobs/work.0.1.claim", digest, holds=[code], detail=claim
    )
    assert "--abandon" in project.run("cancel", code=1).stderr
    said = project.run("cancel", "--abandon", "the machine is gone").stdout
    assert "NO VERDICT (abandoned: the machine is gone)" in said
    project.run("audit")


def test_a_lock_file_names_a_plan_that_this_store_must_have(project):
    project.words().run("freeze")
    shutil.rmtree(project.store.root)
    project.cas("init")
    assert "--store" in project.run("run", code=3).stderr


def test_other_bytes_than_expected_fail_the_job_and_are_kept(project):
    steps = "@stage\ndef work(job): (job.out / 'n').write_text(str(job.shard))"
    project.define(steps, 'x.add("work", work(), shards=2)').run("run")
    first, _ = project.run("output", "work").stdout.split()
    project.edit("experiment.py", "shards=2", f"shards=2, expect={[first, first]}")
    project.run("freeze")
    project.run("stage", "work", "--shard", 0)
    assert "expects" in project.run("stage", "work", "--shard", 1, code=1).stdout
    assert project.store.read(f"{project.status()['jobs'][1]['output']}/n") == b"1"


def test_a_failing_precheck_or_import_leaves_the_name_free(project):
    project.define(FAILS, 'x.add("work", work(), precheck=True)')
    assert "no luck" in project.run("freeze", code=3).stderr
    project.write("table.txt", "1")
    steps = "TABLE = Path(__file__).with_name('table.txt').read_text()\n@stage\ndef work(job): ..."
    assert "table.txt" in project.define(steps, ONE_JOB).run("freeze", code=3).stderr
    assert project.store.ledger.names("experiments") == []
    project.define(steps, ONE_JOB, options='code=["table.txt"]').run("freeze")


def test_a_seed_is_drawn_once_after_the_freeze(project):
    steps = "@stage\ndef work(job, seed: int): (job.out / 'seed').write_text(repr(seed))"
    project.define(steps, 'x.add("work", work(x.seed("seed")))').run("run")
    practice = project.output("work", "seed")
    project.run("freeze")
    project.run("run")
    project.run("stage", "seed")
    assert (
        int(practice)
        != int(project.output("work", "seed"))
        == int(project.output("seed", "seed.txt"))
    )
    project.run("replay", "seed", code=3)


def test_a_run_can_pause_before_a_stage(project):
    project.words().run("freeze")
    assert "no stage gaet" in project.run("run", "--before", "gaet", code=2).stderr
    assert project.run("run", "--before", "count", "--dry-run").stdout.split() == ["split"]
    project.run("run", "--before", "gate")
    assert sorted(project.marks()) == ["count0", "count1", "split"]
    assert project.status()["closing"] is None
    assert "PASS" in project.run("run").stdout
