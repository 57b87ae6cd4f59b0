"""Submitting to a real Slurm, submitting again, and users' own batch jobs."""

import json
import os
import re
import shlex

import pytest

from runner import closing
from runner.slurm import records
from tests.runner.conftest import BIN
from tests.runner.slurm.cluster import until
from tests.runner.slurm.conftest import STEPS, TWO_STAGES

pytestmark = pytest.mark.xdist_group("slurm")


def test_a_frozen_graph_runs_to_its_closing_with_nobody_logged_in(site):
    site.write("slurm.toml", '[gpu]\npartition = "gpu"\ntype = "fake"\n')
    site.frozen(
        """
        first = x.add("first", work(name="first", wait=True))
        many = x.add("many", work(name="many"), shards=6, after=[first])
        fit = x.add("fit", train(), after=[first])
        seen = x.add("seen", inspect(x.receipts(many, fit)))
        x.gate("gate", gate(seen))
        """,
        """
@stage(gpus=2, cpus=2, mem="300M", time="90s")
def train(job: Job) -> None:
    time.sleep(1)
    (job.out / "gpus.txt").write_text(os.environ["CUDA_VISIBLE_DEVICES"])

@stage
def gate(job: Job, seen: Path) -> list[Check]:
    return [Check("never", 0, ">", 1)]
""",
    )
    meddling = {"SBATCH_REQUEUE": "1", "SBATCH_WAIT": "1", "SQUEUE_PARTITION": "paused"}
    racing = [site.start("run", "--on", "slurm", env=meddling) for _ in range(2)]
    assert [process.wait() for process in racing] == [0, 0]
    queue = site.queue()
    sizes = {"first": 1, "many": 6, "fit": 1, "seen": 1, "gate": 1, "": 1}
    assert {stage: len(jobs) for stage, jobs in queue.items()} == sizes
    assert len({job.partition("_")[0] for job in queue["many"]}) == 2  # MaxArraySize is 4
    asked = set(site.cluster.ask("scontrol", "show", "job", queue["fit"][0]).split())
    assert {"Requeue=0", "Partition=gpu", "TimeLimit=00:12:00", "MinMemoryNode=300M"} <= asked
    assert {"CPUs/Task=2", "KillOInInvalidDependent=Yes"} <= asked
    assert "6 queued (Slurm: PENDING)" in site.run("status").stdout

    site.mark("go")
    site.finish()
    _, closed = closing.read(site.ledger())
    assert closed.verdict == "FAIL"
    assert sorted(site.marks()) == ["first0", "go", *(f"many{n}" for n in range(6))]
    assert sum(name.endswith(".account") for name in closed.records) == 10
    assert site.ending("gate")[1].state == "COMPLETED"
    _, account = site.ending("fit")
    assert account.gpu_seconds == 2 * account.elapsed_seconds > 0
    assert site.output("fit", "gpus.txt") == "0,1"
    evidence = json.loads(site.output("seen", "evidence.json"))
    assert evidence["accounts"].keys() == evidence["receipts"].keys()
    assert [each["state"] for each in evidence["accounts"].values()] == ["COMPLETED"] * 7
    assert site.jobs()["many", 5]["slurm_state"] == "COMPLETED"
    assert {path.name for path in records.folder(site.ledger()).iterdir()} <= {
        "lock",
        "_closing.txt",
    }
    site.submit(code=4)
    site.run("audit")
    assert not site.queue()


def test_a_broken_submission_is_finished_and_runs_the_plan_that_was_submitted(site):
    steps = """
@stage(gpus=1)
def flaky(job: Job, first: Path) -> None:
    mark("try")
    assert Path(os.environ["MARKS"]).read_text().count("try") == 2
    (job.out / "version.txt").write_text("as submitted")
"""
    graph = """
    first = x.add("first", work(name="first", wait=True), shards=2)
    x.add("flaky", flaky(first), attempts=2)
    """
    site.define(STEPS + steps, graph)
    site.write("slurm.toml", '[gpu]\npartition = "misspelt"\n')
    assert "invalid partition" in site.submit(code=1).stderr.lower()
    half = site.queue()
    assert half.keys() == {"first"}
    site.write("slurm.toml", "")
    site.submit()
    assert site.queue().keys() == {"first", "flaky", ""}
    assert site.queue()["first"] == half["first"]
    site.edit("steps.py", "as submitted", "edited later")
    site.mark("go")
    site.finish()
    site.edit("steps.py", "edited later", "as submitted")
    assert site.output("flaky", "version.txt") == "as submitted"
    assert sorted(site.marks()) == ["first0", "first1", "go", "try", "try"]


def test_a_task_cancelled_in_the_queue_spends_nothing_and_is_replaced(site):
    site.frozen("""
        first = x.add("first", work(name="first", wait=True), shards=2)
        x.add("second", work(name="second"), after=[first])
    """)
    site.submit("-j", "1")
    site.await_mark("first0")
    before = site.queue()
    site.cluster.ask("scancel", max(before["first"]))
    job = site.jobs()["first", 1]
    assert job["state"] == "waiting"
    assert "spent nothing" in job["note"]
    assert re.findall(r"\d+  (\S+)", site.submit().stdout) == ["first[1]"]
    assert site.queue()["second"] == before["second"]
    site.mark("go")
    site.finish()
    assert closing.read(site.ledger())[1].verdict == "DONE"


def test_a_refusal_on_the_node_leaves_no_orphan_and_status_explains_it(site):
    site.write("slurm.toml", 'options = ["--hold"]')
    corpus = site.store.put_bytes(os.urandom(8 << 20))
    site.frozen(f"""
        first = x.add("first", inspect(pin("{corpus}")))
        x.add("second", work(name="second"), shards=2, after=[first])
    """)
    site.submit()
    assert "JobHeldUser" in site.run("status").stdout
    site.store.objects.path(site.store.objects.entry(corpus)).unlink()
    site.release()
    site.finish()
    assert not site.claims()
    assert closing.read(site.ledger()) is None
    note = site.jobs()["first", None]["note"]
    assert corpus[:8] in note
    assert "spent nothing" in note
    site.submit(code=3)
    assert not site.queue()


def test_a_job_does_not_trust_its_dependency(site):
    """Slurm accepts `afterok` on a job that it does not know, and starts at once."""
    site.frozen(TWO_STAGES)
    printed = site.submit("--dry-run").stdout
    assert not site.queue()
    second = printed.split("# JOB")[2].partition("\n")[2]
    assert "--dependency=afterok:JOB1" in second
    records.folder(site.ledger()).mkdir(parents=True)
    job = site.run("-c", second.replace("JOB1", "987654"), program="/bin/sh").stdout.strip()
    site.finish()
    assert site.state(job) == "FAILED"
    assert "waits until" in records.messages(site.ledger(), "second").read_text()
    assert not site.claims()


def test_cancel_withdraws_a_whole_array_and_spends_nothing(site):
    site.write("slurm.toml", 'partition = "paused"')
    site.frozen('x.add("first", work(name="first"), shards=3)')
    site.submit("-j", "2")
    assert "stopped 3 job(s)" in site.run("cancel").stdout
    assert not site.queue()
    assert not site.claims()
    assert site.submit("--dry-run").stdout.count("--array=0-2 ") == 1


def test_a_batch_job_of_the_users_own_is_waited_for_and_cancelled(site):
    site.frozen(TWO_STAGES.replace("wait=True)", "wait=True), attempts=2"))
    own = site.sbatch(f"exec {shlex.quote(str(BIN / 'cas-run'))} stage first")
    site.await_mark("first0")
    site.submit()
    assert site.queue().keys() == {"second", ""}
    assert f"afterany:{own}" in site.cluster.ask("squeue", "-hj", *site.queue()["second"], "-o%E")
    stopped = site.run("cancel").stdout
    assert f"first lost (Slurm job {own}: CANCELLED)" in stopped
    assert "submits it again" in stopped
    assert closing.read(site.ledger()) is None


def test_own_array_and_own_allocation(site):
    site.frozen("""
        first = x.add("first", work(name="first"), shards=3)
        x.add("seen", inspect(x.receipts(first)))
    """)
    command = shlex.quote(str(BIN / "cas-run"))
    array = site.sbatch(f"{command} stage first", "--array=0,2")
    whole = site.sbatch(f"{command} run", f"--dependency=afterok:{array}")
    until(lambda: site.state(whole) == "COMPLETED")
    assert sorted(site.marks()[:2]) == ["first0", "first2"]
    accounts = json.loads(site.output("seen", "evidence.json"))["accounts"].values()
    assert sorted(each["state"] for each in accounts) == ["COMPLETED", "COMPLETED", "RUNNING"]
    assert site.ending("seen")[1].job.id == whole


def test_a_queued_job_follows_an_amendment_unless_its_allocation_is_out_of_date(site):
    site.write("slurm.toml", 'options = ["--hold"]')
    graph = 'x.add("a", work(name="old"))\nx.add("b", work(name="b"), time="1m")'
    site.frozen(graph).submit()
    site.edit("experiment.py", '"old"', '"new"')
    site.edit("experiment.py", '"1m"', '"9h"')
    site.run("amend", "--reason", "more time")
    site.release()
    site.finish()
    assert site.marks() == ["new0"]
    assert re.search("(?s)other resources.*spent nothing", site.jobs()["b", None]["note"])
    site.submit()
    assert site.cluster.ask("squeue", "-hj", *site.queue()["b"], "-o%l") == "9:10:00"
    site.release()
    site.finish()
    site.cas("mirror", "public", "--experiment", "trial")
    assert "trial: DONE (amended: more time)" in site.run("audit", "--store", "public").stdout


def test_slurm_takes_a_stages_own_place_and_resources_over_the_sites(site):
    site.write(
        "slurm.toml",
        """
        options = ["--hold", "--mem-per-cpu=100M"]
        [gpu]
        partition = "gpu"
        type = "absent"
        options = ["--cpus-per-gpu=2", "--gpus=2"]
        [stage.replica]
        partition = "paused"
        type = "fake"
        """,
    )
    site.frozen('x.add("replica", work(name="a"), gpus=1, mem="300M")').submit()
    asked = set(site.cluster.ask("scontrol", "show", "job", *site.queue()["replica"]).split())
    assert {"Partition=paused", "MinMemoryNode=300M", "CPUs/Task=1"} <= asked
    assert any(re.fullmatch("TresPerNode=gres.gpu:fake:1", each) for each in asked)
    site.edit("slurm.toml", "replica", "replika")
    assert "did you mean replica?" in site.submit(code=2).stderr


def test_a_submission_can_stop_before_a_stage_and_keeps_the_last_job_last(site):
    site.write("slurm.toml", 'partition = "paused"')
    site.frozen(TWO_STAGES + 'x.add("aside", work(name="aside"))')
    printed = site.submit("--before", "second", "--dry-run").stdout
    assert re.findall(r"--job-name=(\w+)", printed) == ["first", "closing"]
    site.submit()
    queue = site.queue()
    site.cluster.ask("scancel", *queue["first"], *queue["second"])
    site.submit("--before", "second")
    awaited = re.findall(r"\d+", site.cluster.ask("squeue", "-hj", *queue[""], "-o%E"))
    assert sorted(awaited) == sorted(site.queue()["first"] + queue["aside"])
