"""What needs no cluster: site settings, and reading Slurm's notation."""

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
        return site.load(None, tmp_path)

    return load


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_gpu_settings_come_last_and_only_for_gpu_stages(load, ending, encoding):
    found = load(SETTINGS.replace("\n", ending), encoding)
    common = ["--partition=cpu", "--account=lab", "--qos=high"]
    assert found.options_for(0) == common
    assert found.options_for(2) == [*common, "--partition=big", "--gres=gpu:h100:2"]


def test_the_experiment_folder_outranks_the_home_folder(load):
    assert load('account = "mine"', name="config/cas-run/slurm.toml").account == "mine"
    assert load('account = "ours"').account == "ours"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('options = ["--requeue"]', "would undo"),
        ('options = ["--req"]', "would undo"),
        ('[gpu]\noptions = ["--dep=afterok:1"]', "would undo"),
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
    assert not project.store.ledger.names("working")
