"""One frozen run of the whole graph, through the real commands, on a tiny random Ministral 3."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cas import Store
from cas.manifest import line
from runner import Check
from schemas.canonical import decode, sha256
from schemas.jobs import Receipt
from schemas.plan import Plan
from stages.banks import DOMAINS, split_of
from stages.common.template import with_values
from stages.pcf1.assessor import assess
from stages.revision.easy import easy_banks
from tests.stages import tiny

pytestmark = pytest.mark.xdist_group("pcf1")

SEED = 2026080811
HOLDOUT, BOARD_KEY, TRAIN_KEY = "HOLDOUTMARK", "BOARDMARK", "TRAINMARK"


def marked(bank):
    """The bank with a marker in every field of a holdout row, and in every assessor."""
    for row in map(json.loads, bank.splitlines()):
        split = split_of(SEED, row["identity_sha256"])
        marker = {"holdout": HOLDOUT, "development": BOARD_KEY, "train": TRAIN_KEY}[split]
        if "tests" in row:
            row["tests"].append(f"assert f(1) != '{marker}'")
        elif split != "train":  # the answer of a training row is also its target
            row["answer" if "answer" in row else "target"] = marker
        if split != "train" and "solution" in row:
            row["solution"] += f"  # {marker}"
        if split == "holdout":
            row["problem"] += f" {marker}"
        yield json.dumps(row) + "\n"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    # The firewall is about names in the plan, not about where the store lies.
    folder = tmp_path_factory.mktemp("public-product") / "x"

    def command(*words):
        program = Path(sys.executable).with_name(words[0])
        env = {key: value for key, value in os.environ.items() if key != "CAS_STORE"}
        cwd = folder if folder.exists() else folder.parent
        return subprocess.run(
            [program, *words[1:]], cwd=cwd, env=env, text=True, capture_output=True
        )

    def must(*words):
        done = command(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    must("cas-run", "init", "pcf1", folder, "--small")
    model = tiny.write("mistral3", folder.parent / "model")
    (model / "consolidated.safetensors").write_text("a second copy, which no job should get")
    manifest = "".join(line(sha256(f.read_bytes()), f.name) + "\n" for f in model.iterdir())
    (folder / "SHA256SUMS").write_text(manifest)
    must("cas", "put", "--manifest", "SHA256SUMS", model)

    values = {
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
    banks = easy_banks(SEED, {"train": 3, "development": 2, "holdout": 2})
    for number, domain in enumerate(DOMAINS):
        text = "".join(marked(banks[domain]))
        (folder / f"banks/{domain}.jsonl").write_text(text)
        values[f"data.banks.{number}.digest"] = sha256(text.encode()).upper()
    settings = folder / "settings.toml"
    text = settings.read_text()
    settings.write_text(with_values(text, values | {"lora.layers": tiny.LAYERS + 1}))
    refused = command("cas-run", "freeze")
    assert refused.returncode and "lora.layers is 7" in refused.stdout + refused.stderr
    settings.write_text(with_values(text, values))

    must("cas-run", "freeze")
    ended = command("cas-run", "run")
    assert ended.returncode == 4, ended.stdout + ended.stderr

    store = Store.open(folder / ".cas")
    plan = decode(store.objects.read(store.ledger.get("experiments/pcf1/plan.0").digest), Plan, "")
    outcomes = [n for n in store.ledger.names("experiments/pcf1/jobs") if n.endswith(".outcome")]
    receipts = [
        decode(store.objects.read(store.ledger.get(n).digest), Receipt, n) for n in outcomes
    ]
    last = {receipt.claim.stage: receipt for receipt in receipts}

    def read(stage, path):
        return store.read(f"{last[stage].output}/{path}")

    return SimpleNamespace(
        command=command,
        ended=ended,
        store=store,
        plan=plan,
        receipts=receipts,
        last=last,
        read=read,
    )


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


def test_no_marker_reaches_a_model_a_log_or_a_receipt(run):
    objects = run.store.objects

    def files(digest, path=""):
        tree = objects.tree(digest)
        if tree is None:
            return {path: objects.read(digest)}
        return {e.path: objects.read(e.sha256) for e in tree.entries if e.path.startswith(path)}

    def markers(*texts):
        return {m for m in (HOLDOUT, BOARD_KEY, TRAIN_KEY) for text in texts if m.encode() in text}

    holders = {}
    for receipt in run.receipts:
        stage, reads = receipt.claim.stage, receipt.claim.inputs
        log = objects.read(receipt.log) if receipt.log else b""
        assert not markers(log, repr(receipt).encode()), stage
        if any(read.argument == "model" for read in reads):
            given = [data for read in reads for data in files(read.digest, read.path).values()]
            assert not markers(*given), stage
        for path, data in files(receipt.output).items():
            if found := markers(data):
                holders[f"{stage}/{path}"] = found
    assert holders == {
        "source_freeze/assessors/development.jsonl": {BOARD_KEY},
        "source_freeze/assessors/train.jsonl": {TRAIN_KEY},
    }
    assert not markers(run.ended.stdout.encode(), run.ended.stderr.encode())


def test_the_assessors_are_opened_once_and_stay_sealed(run):
    looks = [opening for _, opening in run.store.seals.openings() if opening.kind != "custodian"]
    assert [look.claim.rpartition("/")[2] for look in looks] == ["score.0.1.claim"]
    path = f"{run.last['source_freeze'].output}/assessors/development.jsonl"
    assert run.command("cas", "cat", path).returncode == 3


def test_the_assessor_recounts_the_stored_gate(run):
    recounted = {Check.stored(check) for check in assess(run.plan, run.read)}
    assert recounted == set(run.last["gate"].findings.checks)


def test_mechanics_tries_both_engines_and_keeps_no_text(run):
    mechanics = run.last["mechanics"]
    assert mechanics.findings.counters["presentations"] == 24
    passed = " ".join(json.loads(run.read("mechanics", "mechanics.json"))["passed"])
    assert "fast engine" in passed and "reference engine" in passed
    paths = [entry.path for entry in run.store.objects.tree(mechanics.output).entries]
    assert paths == ["mechanics.json", "probe.json", "versions.json"]


def test_the_report_gets_its_exhibits_and_counters(run):
    shown = {(r.claim.stage, e.title): e for r in run.receipts for e in r.findings.exhibits}
    assert len(shown["draft_fit", "Loss"].values) == 2
    assert len(shown["score", "Arms by domain"].bars) == 16
    assert ("draft.shards", "16", "3") in shown["departures", "Departures from the protocol"].rows
    counters = run.last["arm_revision"].findings.counters
    assert min(counters[name] for name in ("prompt_tokens", "generated_tokens", "trainables")) > 0


def test_amendment_and_replay_are_forbidden(run):
    assert run.command("cas-run", "replay", "draft_merge").returncode == 3
    assert not run.plan.amendable


def test_the_audit_passes(run):
    audited = run.command("cas-run", "audit")
    assert audited.returncode == 0, audited.stdout + audited.stderr
    assert "assessor pcf1" in audited.stdout
