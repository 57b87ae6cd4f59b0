import functools

import pytest
import torch

from stages.lm.model import load
from tests.stages import tiny

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """folder(kind, **changes): a tiny model's folder, written once. Tests must not change it."""

    @functools.cache
    def written(kind, **changes):
        return tiny.write(kind, tmp_path_factory.mktemp(kind), **changes)

    return written


@pytest.fixture
def loaded(folder):
    """loaded(kind, adapter=None, **host): that model, freshly loaded."""
    return lambda kind, adapter=None, **host: load(folder(kind), tiny.host(kind, **host), adapter)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """Runs a test once for each kind of device, as the only one that the job sees."""
    if request.param == "cpu":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    elif not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param
