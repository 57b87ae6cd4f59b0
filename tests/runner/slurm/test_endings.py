"""Each way in which a real Slurm ends a job."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest
from msgspec.structs import replace

from runner import closing, processes
from runner.slurm import records
from runner.units import now
from schemas.jobs import Claim, SlurmJob
from tests.runner.slurm.cluster import NODE, until
from tests.runner.slurm.conftest import STEPS, TWO_STAGES, Site

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module", autouse=True)
def overdue(cluster, tmp_path_factory):
    """Slurm looks at time limits only every 30 s, so this job runs beside the other tests."""
    site = Site(tmp_path_factory.mktemp("overdue") / "project", cluster).frozen(TWO_STAGES)
    site.submit()
    site.await_mark("first0")
    cluster.ask("scontrol", "update", f"JobId={site.queue()['first'][0]}", "EndTime=now+1")
    return site


def assert_lost(site, *states):
    """The last job has closed the experiment, with the scheduler's record and the log."""
    site.finish()
    _, closed = closing.read(site.ledger())
    receipt, account = site.ending("first")
    assert (closed.verdict, receipt.status) == ("NO VERDICT", "lost")
    assert account.state in states
    assert account.job == receipt.claim.slurm
    assert "experiments/trial/jobs/first.0.1.account" in closed.records
    assert b"working on first" in site.store.read(receipt.log)
    assert f"(Slurm job {account.job.id}: {account.state})" in site.submit(code=1).stdout
    assert not site.queue()
    assert (site.marks()[:1], len(site.claims())) == (["first0"], 1)
    assert site.marks().count("first0") == 1
    return receipt, account


def test_cancel_ends_a_running_job_even_if_it_exits_cleanly_on_the_signal(site):
    polite = "\nimport signal\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\n"
    # The runner's own signal may come later than the stage's. Here it never comes.
    deaf = site.write("deaf/sitecustomize.py", "import signal; signal.signal(15, signal.SIG_IGN)")
    site.frozen(TWO_STAGES, polite).submit(env={"PYTHONPATH": str(deaf.parent)})
    site.await_mark("first0")
    assert "stopped 2 job(s)" in site.run("cancel").stdout
    assert_lost(site, "CANCELLED")


def test_a_failure_withdraws_the_work_that_can_no_longer_matter(site):
    site.write("slurm.toml", '[gpu]\npartition = "paused"')
    steps = """
@stage
def broken(job: Job) -> None:
    wait_for("go")
    raise ValueError("no")

@stage(gpus=1)
def costly(job: Job) -> None: ...
"""
    site.frozen('x.add("first", broken()); x.add("aside", costly())', steps).submit()
    site.mark("go")
    site.finish()
    assert closing.read(site.ledger())[1].verdict == "NO VERDICT"
    receipt, account = site.ending("first")
    assert (receipt.status, account.state, account.exit_code) == ("failed", "FAILED", "1:0")


def test_a_job_over_its_memory_is_lost(site):
    steps = """
@stage(mem="200M")
def hog(job: Job) -> None:
    mark("first0")
    print("working on first")
    held = b"x" * (400 << 20)
    wait_for("never")
"""
    graph = 'x.add("second", work(name="second"), after=[x.add("first", hog())])'
    site.frozen(graph, steps).submit()
    # Without control groups Slurm polls and kills, and its name for that depends on the release.
    assert_lost(site, "OUT_OF_MEMORY", "FAILED", "CANCELLED")
    assert "exceeded memory limit" in (site.cluster.home / "steps.log").read_text().lower()


def test_a_requeued_job_gets_no_second_attempt(site):
    site.frozen(TWO_STAGES).submit()
    site.await_mark("first0")
    [job] = site.queue()["first"]
    site.cluster.ask("scontrol", "update", f"JobId={job}", "Requeue=1")
    site.cluster.ask("scontrol", "requeue", job)
    # The first run withdraws what is pending as it ends, and that may be its own successor.
    until(lambda: site.state(job) in ("PENDING", "CANCELLED"))
    site.cluster.ask("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
    receipt, _ = assert_lost(site, "REQUEUED")
    assert receipt.claim.slurm.restarts == 0
    assert site.state(job) in ("FAILED", "CANCELLED")


KILLER = """
import os, sys
if "--shard" in sys.orig_argv:
    left, link = int(sys.orig_argv[sys.orig_argv.index("--shard") + 1]), os.link
    def step():
        global left
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
    def dying_link(*args, **options):
        step()
        link(*args, **options)
        step()
    os.link = dying_link
"""


def test_a_kill_at_any_step_gives_no_second_attempt(site):
    """Shard K is killed just before or after one of the writes that make it known."""
    site.frozen('x.add("first", work(name="first"), shards=7)')
    killer = site.write("killer/sitecustomize.py", KILLER).parent
    site.submit(env={"PYTHONPATH": str(killer)})
    site.finish()
    assert closing.read(site.ledger())[1].verdict == "NO VERDICT"
    states = [job["state"] for job in site.status()["jobs"]]
    assert states == ["blocked", "lost", "lost", "lost", "lost", "done", "done"]
    assert site.ending("first", 2)[0].account.state == "FAILED"
    site.submit(code=1)
    site.run("stage", "first", "--shard", "1", code=3)
    assert sorted(site.marks()) == [f"first{shard}" for shard in range(2, 7)]
    assert len(site.claims()) == 6


def test_only_the_right_scheduler_proves_a_death(site, tmp_path):
    site.define(STEPS, 'x.add("first", work(name="first"), shards=3)').run("freeze")
    run = site.ledger()
    records.folder(run).mkdir(parents=True)
    waiting = site.sbatch("true", "--partition=paused")
    elsewhere = replace(processes.current(), host="node7", boot="another")
    holders = [("loopback", "987654"), ("other", "987654"), ("loopback", waiting)]
    for shard, holder in enumerate(holders):
        claim = Claim("first", shard, 1, "frozen", now(), elsewhere, (), SlurmJob(*holder))
        name = f"{run.attempt_name(run.stages['first'], shard, 1)}.claim"
        site.store.ledger.create(name, run.digest, detail=claim)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        text = Path(site.env["SLURM_CONF"]).read_text() + "MessageTimeout=1\n"
        text = re.sub(r"SlurmctldPort=\d+", f"SlurmctldPort={deaf.getsockname()[1]}", text)
        (tmp_path / "slurm.conf").write_text(text)
        seen = site.run("status", env={"SLURM_CONF": str(tmp_path / "slurm.conf")})
    assert "3 running" in seen.stdout
    assert [job["state"] for job in site.status()["jobs"]] == ["lost", "running", "running"]
    site.cluster.ask("scancel", waiting)


def test_a_time_out_is_lost_although_its_exit_code_is_zero(overdue):
    _, account = assert_lost(overdue, "TIMEOUT")
    assert account.exit_code == "0:0"


def test_a_node_failure_is_lost_and_not_requeued(site, overdue):
    overdue.finish()
    site.frozen(TWO_STAGES).submit()
    site.await_mark("first0")
    run = site.ledger()
    _, claim = run.claim(run.unfinished()[0])
    site.cluster.ask("scontrol", "update", f"NodeName={NODE}", "State=DOWN", "Reason=test")
    os.kill(claim.process.pid, signal.SIGKILL)
    site.cluster.ask("scontrol", "update", f"NodeName={NODE}", "State=RESUME")
    receipt, account = assert_lost(site, "NODE_FAIL")
    assert receipt.account == account
