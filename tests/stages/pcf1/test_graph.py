"""One frozen run of the whole graph, through the real commands, on a tiny random Ministral 3."""

import json
import re

import pytest

from cas.manifest import line
from runner import Check
from schemas.canonical import sha256
from stages.common.template import with_values
from stages.pcf1.assessor import assess
from tests.stages import tiny
from tests.stages.revision import frozen

pytestmark = pytest.mark.xdist_group("pcf1")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    # The firewall is about names in the plan, not about where the store lies.
    folder = tmp_path_factory.mktemp("public-product") / "x"

    run = frozen.Run("pcf1", folder)
    model = tiny.write("mistral3", folder.parent / "model")
    (model / "consolidated.safetensors").write_text("a second copy, which no job should get")
    manifest = "".join(line(sha256(f.read_bytes()), f.name) + "\n" for f in model.iterdir())
    (folder / "SHA256SUMS").write_text(manifest)
    run.cas("put", "--manifest", "SHA256SUMS", model)

    values = run.values | {
        "model.manifest": sha256(manifest.encode()),
        **dict.fromkeys(["model.digest", "model.source", "model.fetch"]),
        "host.loader": tiny.LOADERS["mistral3"],
        "draft.shards": 3,
        "revision.shards": 2,
        "compute.fit.cpus": 1,
        "compute.grading.cpus": 1,
        **{f"{role}.fit.updates": 2 for role in ("draft", "revision", "commit")},
        **{f"{role}.decoding.max_new_tokens": 6 for role in ("draft", "revision")},
        "revision.decoding.engine": "reference",
    }
    settings = folder / "settings.toml"
    text = settings.read_text()
    settings.write_text(with_values(text, values | {"lora.layers": tiny.LAYERS + 1}))
    refused = run.run("freeze", code=None)
    assert refused.returncode and "lora.layers is 7" in refused.stdout + refused.stderr
    settings.write_text(with_values(text, values))
    return run.to_a_failed_gate()


def test_random_weights_fail_the_gate_with_custody_intact(run):
    checks = run.last["gate"].findings.checks
    assert len({check.group for check in checks}) == 6
    assert not all(check.passed for check in checks if check.group == "capable_host")
    assert [c for c in checks if c.group == "complete_custody" and not c.passed] == []
    assert "FAIL" in run.ended.stdout
    assert re.search(r"self_refine\D+0/6", run.ended.stdout)


@pytest.mark.parametrize("stage", ["draft_fit", "revision_fit", "commit_fit"])
def test_exactly_the_last_four_language_layers_are_adapted(run, stage):
    from safetensors.numpy import load

    names = load(run.read(stage, "adapter_model.safetensors"))
    assert set(names) == {
        f"base_model.model.model.language_model.layers.{layer}.self_attn.{x}_proj.lora_{y}.weight"
        for layer in range(tiny.LAYERS - 4, tiny.LAYERS)
        for x in "qkvo"
        for y in "AB"
    }


def test_sealed_data_stays_unseen(run):
    frozen.check_that_no_marker_reaches_a_model_a_log_or_a_receipt(run)
    run.check_one_look("score", "source_freeze", "assessors/development.jsonl")


def test_the_assessor_recounts_the_stored_gate(run):
    recounted = {Check.stored(check) for check in assess(run.plan(), run.read)}
    assert recounted == set(run.last["gate"].findings.checks)


def test_mechanics_tries_both_engines_and_keeps_no_text(run):
    mechanics = run.last["mechanics"]
    assert mechanics.findings.counters["presentations"] == 24
    passed = " ".join(json.loads(run.read("mechanics", "mechanics.json"))["passed"])
    assert "fast engine" in passed and "reference engine" in passed
    paths = [entry.path for entry in run.store.objects.tree(mechanics.output).entries]
    assert paths == ["mechanics.json", "probe.json", "versions.json"]


def test_the_report_gets_its_exhibits_and_counters(run):
    shown = {
        (r.claim.stage, e.title): e for r in run.receipts().values() for e in r.findings.exhibits
    }
    assert len(shown["draft_fit", "Loss"].values) == 2
    assert len(shown["score", "Arms by domain"].bars) == 16
    assert ("draft.shards", "16", "3") in shown["departures", "Departures from the protocol"].rows
    counters = run.last["arm_revision"].findings.counters
    assert min(counters[name] for name in ("prompt_tokens", "generated_tokens", "trainables")) > 0


def test_amendment_and_replay_are_forbidden(run):
    assert run.run("replay", "draft_merge", code=None).returncode == 3
    assert not run.plan().amendable


def test_the_audit_passes(run):
    audited = run.run("audit", code=None)
    assert audited.returncode == 0, audited.stdout + audited.stderr
    assert "assessor pcf1" in audited.stdout
