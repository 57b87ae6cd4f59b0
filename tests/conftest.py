import os
from pathlib import Path

import pytest
from hypothesis import settings

from sandbox import SandboxError, check_confinement
from stages.common.template import SMOLLM2

# Tests run side by side, and torch's threads spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# As the runner sets it for a GPU job.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def need(found, what):
    """Skip for want of a real part; in CI, fail."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


@pytest.fixture(scope="session")
def shared():
    """The folder of benchmark files and cases beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def bubblewrap():
    try:
        check_confinement()
    except SandboxError as error:
        need(False, f"a working Bubblewrap ({error})")


@pytest.fixture(scope="session")
def smollm2():
    """The folder of the model that the small templates pin, downloaded if it is not cached."""
    from huggingface_hub import snapshot_download

    repo, _, revision = SMOLLM2["model.source"].removeprefix("hf://").partition("@")
    try:
        found = snapshot_download(repo, revision=revision, allow_patterns=SMOLLM2["model.fetch"])
    except OSError as error:
        pytest.skip(f"{repo} cannot be downloaded: {error}")
    return Path(found)
