"""What needs no cluster: site settings, and reading Slurm's notation."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.slurm import scheduler, site
from schemas.errors import Invalid

SETTINGS = """\
partition = "cpu"
account = "lab"
options = ["--qos=high"]

[gpu]
partition = "big"
type = "h100"
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def load(text, encoding="utf-8", name="slurm.toml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return site.load(None, tmp_path, ["fit", "replica"])

    return load


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_gpu_settings_come_last_and_only_for_gpu_stages(load, ending, encoding):
    found = load(SETTINGS.replace("\n", ending), encoding)
    common = ["--account=lab", "--qos=high"]
    assert found.options_for("fit", 0) == ["--partition=cpu", *common]
    assert found.options_for("fit", 2) == ["--partition=big", *common, "--gres=gpu:h100:2"]


def test_a_stages_table_overrides_the_others_for_that_stage_alone(load):
    found = load(SETTINGS + '[stage.replica]\naccount = "b"\ntype = ""\noptions = ["--qos=low"]')
    own = ["--partition=big", "--account=b", "--qos=low", "--gres=gpu:1"]
    assert found.options_for("replica", 1) == own
    assert found.options_for("fit", 1) == load(SETTINGS).options_for("fit", 1)


def test_a_shared_file_may_name_the_stages_of_other_experiments(load):
    assert load('[stage.other]\naccount = "b"', name="config/cas-run/slurm.toml").stage


def test_the_sites_other_generic_resources_stand_beside_the_gpus(load):
    found = load('options = ["--gres=lscratch:100,gpu:4", "--mem-per-cpu=2G"]')
    assert found.options_for("fit", 2, ["--mem=9M"]) == ["--mem=9M", "--gres=lscratch:100,gpu:2"]
    assert found.options_for("fit", 0) == ["--mem-per-cpu=2G", "--gres=lscratch:100,gpu:4"]


def test_the_experiment_folder_outranks_the_home_folder(load):
    assert load('account = "mine"', name="config/cas-run/slurm.toml").account == "mine"
    assert load('account = "ours"').account == "ours"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('options = ["--requeue"]', "would undo"),
        ('options = ["--req"]', "would undo"),
        ('[gpu]\noptions = ["--dep=afterok:1"]', "would undo"),
        ('[stage.fit]\noptions = ["--requeue"]', "would undo"),
        ('[stage.fit]\ntype = "a\\n"', "not one long option"),
        ("[stage.replika]", "did you mean replica"),
        ("[stage.other]", "there are fit, replica"),
        ('options = ["--qos high"]', "not one long option"),
        ('options = ["-p", "gpu"]', "not one long option"),
        ('partition = "a\\n#SBATCH --requeue"', "not one long option"),
        ('options = "--qos=high"', "Expected `array`"),
        ('partiton = "gpu"', "unknown field `partiton`"),
        ("partition = gpu", "line 1"),
        ('margin = "10"', "not a time limit"),
        ("options = " + "[" * 5000, "cannot be read"),
        ("#" * 70000, "is over"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_settings_are_named(load, text, said):
    with pytest.raises(Invalid, match=said):
        load(text)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_array_ranges_read_back(tasks):
    assert list(scheduler.indices(f"{scheduler.ranges(tasks)}%3")) == sorted(tasks)


def test_array_notation():
    assert scheduler.ranges([0, 1, 2, 4, 6, 7]) == "0-2,4,6-7"
    assert list(scheduler.indices("1,4-8:2%2")) == [1, 4, 6, 8]
    assert list(scheduler.indices("N/A")) == []


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ("cpu=8,gres/gpu:h100=2,gres/gpu=2,gres/gpumem=80G", 2),
        ("gres/gpu:a100=1,gres/gpu:h100=2", 3),
        ("billing=1,cpu=1,gres/gpuutil=90", 0),
    ],
)
def test_each_gpu_is_charged_once(resources, gpus):
    assert scheduler._gpus(resources) == gpus


def test_without_slurm_nothing_is_submitted_or_left(project):
    bare = {"PATH": project.env["PATH"].partition(":")[0]}
    project.define("@stage\ndef nothing(job: Job): ...", 'x.add("a", nothing())')
    assert "login node" in project.run("run", "--on", "slurm", code=3, env=bare).stderr
    previewed = project.run("run", "--on", "slurm", "--dry-run", env=bare)
    assert previewed.stdout.count("#!/bin/sh") == 2
    assert "assume an empty queue" in previewed.stderr
    assert not project.store.ledger.names("working")


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """Put a program on PATH that prints what a site's wrapper, or another release, might."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def answers(program, text):
        (folder / program).write_text(f"#!/bin/sh\nprintf '{text}'\n")
        (folder / program).chmod(0o755)
        return folder

    return answers


def test_an_answer_that_cannot_be_read_is_no_empty_queue_and_no_job_id(answers):
    answers("squeue", "   41    41   N/A   RUNNING\n")
    with pytest.raises(scheduler.SlurmError, match="cannot be read"):
        scheduler.queue()
    for text in ("", "slurm 22.05.8\n"):
        answers("sbatch", text)
        with pytest.raises(scheduler.SlurmError, match="no job id"):
            scheduler.submit([], "")
    answers("sbatch", "Welcome\n42;big\nYou have used 17\n")
    assert scheduler.submit([], "") == "42"


def test_a_plan_that_checks_accounting_starts_nothing_where_there_is_none(project, answers):
    folder = answers("scontrol", "ClusterName = c\nMaxArraySize = 9\n")
    graph = 'x.add("b", look(x.receipts(x.add("a", nothing()))))'
    project.define("@stage\ndef nothing(job): ...\n@stage\ndef look(job, r): ...", graph)
    project.run("freeze")
    inside = {"PATH": f"{folder}:{project.env['PATH']}", "SLURM_JOB_ID": "7"}
    for executor in ("slurm", "local"):
        assert "keeps none" in project.run("run", "--on", executor, code=3, env=inside).stderr
    assert not project.claims()
