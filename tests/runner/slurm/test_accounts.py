from types import SimpleNamespace

import pytest

from runner.slurm.accounts import run_at
from schemas.jobs import SlurmJob


@pytest.mark.parametrize(("restarts", "state"), [(0, "REQUEUED"), (1, "FAILED")])
def test_a_claim_gets_its_own_run_though_two_began_within_a_second(restarts, state):
    runs = [
        SimpleNamespace(state=name, start=start, elapsed=0, ended=True)
        for name, start in [("AN OLD JOB WITH THIS ID", 0), ("REQUEUED", 1000), ("FAILED", 1001)]
    ]
    claimed = "1970-01-01T00:16:40.9+00:00"
    assert run_at(SlurmJob("cluster", "43", restarts), claimed, runs).state == state
