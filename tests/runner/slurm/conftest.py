"""One real Slurm for all tests of this package, and projects on it."""

import shutil

import pytest

from runner.runs import frozen_run
from runner.slurm import records
from tests.conftest import need
from tests.runner.conftest import Project
from tests.runner.slurm import cluster as clusters
from tests.runner.slurm.cluster import until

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

    def release(self):
        jobs = (job for jobs in self.queue().values() for job in jobs)
        self.cluster.ask("scontrol", "release", ",".join(jobs))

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


@pytest.fixture(scope="package")
def cluster():
    need(not clusters.obstacle(), clusters.obstacle())
    with clusters.running() as started:
        yield started


@pytest.fixture
def site(cluster, tmp_path, bubblewrap):
    made = Site(tmp_path / "it's 100%j $(HOME) \\ `x`\n;", cluster)
    yield made
    made.stop()
    if left := [job for jobs in made.queue().values() for job in jobs]:
        cluster.ask("scancel", *left)
