import pytest
import torch

from schemas.errors import Refused
from stages.common.cuda import has_cuda
from stages.lm.device import device_type
from tests.runner.conftest import Project

STEPS = """
from stages.common.cuda import require_cuda

@stage
def work(job: Job) -> None: ...

@stage
def gate(job: Job) -> list[Check]:
    return [Check("one", 1, "==", 1)]
"""
GRAPH = 'x.add("work", work(), gpus={})\nrequire_cuda(x)\nx.gate("gate", gate())'


def test_the_build_is_read_as_torch_reports_it():
    assert has_cuda() == bool(torch.version.cuda or torch.version.hip)


@pytest.mark.parametrize(
    ("record", "gpus", "refused"),
    [
        ("cuda: Optional[str] = None", 1, True),
        ("cuda: Optional[str] = None", 0, False),
        ("cuda: Optional[str] = '12.8'", 1, False),
    ],
)
def test_a_freeze_needs_a_cuda_build_and_no_card(tmp_path, record, gpus, refused):
    project = Project(tmp_path / "x").define(STEPS, GRAPH.format(gpus))
    project.write("torch/__init__.py", "raise ImportError")
    project.write("torch/version.py", f"__version__ = '2.10.0'\n{record}\nhip = None\n")
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    project.run("run", "--dry-run")
    done = project.run("freeze", code=None)
    assert bool(done.returncode) == ("work asks for a GPU" in done.text) == refused
    assert bool(project.store.ledger.get("experiments/trial/plan.0")) != refused


def test_a_job_with_a_gpu_never_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device_type(False) == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert device_type(True) == "cuda"
    with pytest.raises(Refused, match="cannot use"):
        device_type(False)
