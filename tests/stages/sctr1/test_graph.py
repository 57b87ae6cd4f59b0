"""One frozen run of the whole graph, through the real commands, on a tiny random OLMo 2."""

import json
import re

import pytest

from stages.common.template import with_values
from stages.sctr1.records import ARMS, FITTED
from tests.stages import tiny
from tests.stages.revision import frozen

pytestmark = pytest.mark.xdist_group("sctr1")


@pytest.fixture(scope="module")
def run(tmp_path_factory, olmo):
    run = frozen.Run("sctr1", tmp_path_factory.mktemp("sctr1") / "x")
    values = run.values | {
        "model.digest": run.cas("put", olmo).stdout.split()[0],
        **dict.fromkeys(["model.source", "model.fetch"]),
        "host.loader": tiny.LOADERS["olmo2"],
        "draft.shards": 3,
        "draft.decoding.max_new_tokens": 6,
        "fit.updates": 2,
        "arms.shards": 2,
        "arms.decoding.max_new_tokens": 12,
        "arms.decoding.engine": "reference",
        "compute.grading.cpus": 1,
    }
    settings = run.folder / "settings.toml"
    text = settings.read_text()
    settings.write_text(with_values(text, values | {"draft.decoding.max_new_tokens": 500}))
    refused = run.run("freeze", code=None)
    assert refused.returncode and "the model's context" in refused.stdout + refused.stderr
    settings.write_text(with_values(text, values))
    return run.to_a_failed_gate()


def test_random_weights_write_no_command_and_fail_with_full_coverage(run):
    checks = run.last["gate"].findings.checks
    assert len({check.group for check in checks}) == 6
    broken = [(c.name, c.left) for c in checks if c.group == "complete" and not c.passed]
    assert broken == [("malformed commitments", "6")]
    assert re.search(r"independent\D+0/6", run.ended.stdout)


def test_sealed_data_stays_unseen(run):
    frozen.check_that_no_marker_reaches_a_model_a_log_or_a_receipt(run)
    run.check_one_look("score", "source_freeze", "assessors/development.jsonl")


def test_only_the_fitted_arms_have_an_adapter(run):
    trainables = {arm: run.last[f"arm_{arm}"].findings.counters["trainables"] for arm in ARMS}
    assert trainables == dict.fromkeys(ARMS, 0) | dict.fromkeys(FITTED, 14336)
    assert run.last["draft_collect"].findings.counters["trainables"] == 0


def test_the_accounts_agree_with_the_receipts(run):
    spent = json.loads(run.read("accounting", "accounting.json"))
    for kind in ("fits", "arms"):
        assert [arm for arm, cost in spent[kind].items() if cost["hidden_tokens"]] == [
            "independent"
        ]
    assert {cost["presentations"] for cost in spent["fits"].values()} == {4}
    shards = [r.findings.counters for r in run.receipts().values() if r.claim.stage == "arm_long"]
    for name in ("prompt_tokens", "generated_tokens", "cut_off"):
        assert spent["arms"]["long"][name] == sum(counters[name] for counters in shards)


def test_the_audit_passes_and_the_report_has_the_ceiling(run):
    run.run("audit")
    run.run("report", "report.html")
    assert "perfect selector" in (run.folder / "report.html").read_text()
    assert not run.plan().amendable
