"""Runs against a real Slurm. All such tests are in this file, so that one cluster serves them."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
from pathlib import Path

import pytest
from msgspec.structs import replace

from runner import closing, processes
from runner.runs import frozen_run
from runner.slurm import records
from runner.units import now
from schemas.jobs import Claim, SlurmJob
from tests.conftest import need
from tests.runner.conftest import BIN, Project
from tests.runner.slurm import cluster as clusters
from tests.runner.slurm.cluster import NODE, until

pytestmark = pytest.mark.xdist_group("slurm")

STEPS = """
@stage
def work(job: Job, *, name: str, wait: bool = False) -> None:
    mark(f"{name}{job.shard}")
    print("working on", name)
    if wait:
        wait_for("go")
    (job.out / "name.txt").write_text(name)

@stage
def inspect(job: Job, evidence: Path) -> None:
    (job.out / "evidence.json").write_bytes(evidence.read_bytes())
"""
TWO_STAGES = """
first = x.add("first", work(name="first", wait=True))
x.add("second", work(name="second"), after=[first])
"""


class Site(Project):
    """A project on the cluster."""

    def __init__(self, folder, cluster):
        super().__init__(folder)
        self.cluster = cluster
        self.env |= {"SLURM_CONF": cluster.env["SLURM_CONF"], "XDG_CONFIG_HOME": str(folder)}

    def frozen(self, graph, steps=""):
        self.define(STEPS + steps, graph).run("freeze")
        return self

    def submit(self, *words, **options):
        return self.run("run", "--on", "slurm", *words, **options)

    def queue(self):
        """By stage, the tasks in Slurm's own queue."""
        found = {}
        for row in self.cluster.ask("squeue", "-hr", "-O", "JobArrayID:|,Comment:").splitlines():
            if self.store.id in row:
                found.setdefault(row.split(":")[-2], []).append(row.partition("|")[0])
        return found

    def finish(self):
        until(lambda: not self.queue())

    def sbatch(self, command, *options):
        words = ["--parsable", "--output=/dev/null", f"--chdir={self.folder}", *options]
        sbatch = shutil.which("sbatch")
        return self.run(*words, f"--wrap={command}", program=sbatch).stdout.strip()

    def state(self, job):
        return self.cluster.ask("squeue", "-h", "--states=all", "-j", job, "-o", "%T")

    def ledger(self):
        """Read without any command of ours, which might do the last job's work for it."""
        return frozen_run(self.store, "trial")

    def ending(self, stage, shard=0):
        run = self.ledger()
        [attempt] = run.attempts(run.stages[stage], shard)
        return run.receipt(attempt), records.account(run, attempt)

    def jobs(self):
        return {(job["stage"], job["shard"]): job for job in self.status()["jobs"]}


@pytest.fixture(scope="module")
def cluster():
    need(not clusters.obstacle(), clusters.obstacle())
    with clusters.running() as started:
        yield started


@pytest.fixture(scope="module")
def overdue(cluster, tmp_path_factory):
    """Slurm looks at time limits only every 30 s, so this job runs beside the other tests."""
    site = Site(tmp_path_factory.mktemp("overdue") / "project", cluster).frozen(TWO_STAGES)
    site.submit()
    site.await_mark("first0")
    cluster.ask("scontrol", "update", f"JobId={site.queue()['first'][0]}", "EndTime=now+1")
    return site


@pytest.fixture
def site(cluster, overdue, tmp_path, bubblewrap):
    made = Site(tmp_path / "it's 100%j $(HOME) \\ `x`\n;", cluster)
    yield made
    made.stop()
    if left := [job for jobs in made.queue().values() for job in jobs]:
        cluster.ask("scancel", *left)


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
    site.cluster.ask("scontrol", "release", ",".join(j for js in site.queue().values() for j in js))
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
