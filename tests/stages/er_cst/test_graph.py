"""One frozen run through the real commands, on a tiny random trunk and a pinned board.

Its thresholds are ones that any model meets, so that the holdout's release can be tried.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cas import Store
from schemas.canonical import decode, encode, sha256
from schemas.jobs import Receipt
from stages.common.template import with_values
from stages.er_cst.generator import generate
from stages.er_cst.records import ARMS, SPLITS
from stages.er_cst.settings import Thresholds

pytestmark = pytest.mark.xdist_group("er-cst")

LATER = """
from runner import Experiment, command, pin

x = Experiment("later")
rows = x.open(x.seal(pin({digest!r})), passed={passed!r})
x.add("copy", command(["cp", "{{rows}}", "{{scratch}}/rows"], rows=rows))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, model, bubblewrap):
    folder = tmp_path_factory.mktemp("graph") / "x"

    def command(*words, code=0):
        env = {key: value for key, value in os.environ.items() if key != "CAS_STORE"}
        done = subprocess.run(
            [Path(sys.executable).with_name(words[0]), *words[1:]],
            cwd=folder if folder.exists() else folder.parent,
            env=env,
            text=True,
            capture_output=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr * bool(code)

    command("cas-run", "init", "er-cst", folder, "--small")
    values = {
        "model.digest": command("cas", "put", model).split()[0],
        **dict.fromkeys(["model.source", "model.fetch", "board.seed"]),
        **{f"board.rows.{split}": 32 for split in SPLITS},
        "fit.compiler.epochs": 1,
        "fit.compiler.families": 4,
        "fit.compiler.updates": 2,
        **{f"fit.{part}.updates": 100 for part in ("motor", "reader")},
        **{f"fit.{part}.learning_rate": 0.03 for part in ("motor", "reader")},
        **{f"thresholds.{n}": int(n.startswith("negative")) for n in Thresholds.__struct_fields__},
    }
    text = with_values((folder / "settings.toml").read_text(), values)
    board = {split: list(generate(2, split, 32)) for split in SPLITS}
    for split, rows in board.items():
        # The stage rewrites the array, and gives the other two the very bytes of their pins.
        lines = b"".join(encode(row) + b"\n" for row in rows)
        (folder / split).write_bytes(data := encode(rows) if split == "development" else lines)
        text += f'[board.{split}]\ndigest = "{sha256(data)}"\nsource = "{split}"\n'
    (folder / "settings.toml").write_text(text)
    command("cas-run", "freeze")
    ended = command("cas-run", "run")

    store = Store.open(folder / ".cas")
    names = [n for n in store.ledger.names("experiments/er-cst/jobs") if n.endswith(".outcome")]
    found = [decode(store.objects.read(store.ledger.get(n).digest), Receipt, n) for n in names]
    receipts = {receipt.claim.stage: receipt for receipt in found}
    return SimpleNamespace(
        folder=folder, command=command, ended=ended, store=store, receipts=receipts, board=board
    )


def test_custody_is_one_look_by_the_score_after_the_checkpoint(run):
    assert all(arm in run.ended for arm in ARMS) and "PASS" in run.ended
    found = {check.name: check.left for check in run.receipts["gate"].findings.checks}
    assert (found["development accesses"], found["confirmation accesses"]) == ("1", "0")
    looks = [o for _, o in run.store.seals.openings() if o.kind != "custodian"]
    [look] = (o for o in looks if o.experiment == "er-cst")
    assert look.claim.endswith("/score.0.1.claim")
    assert run.receipts["checkpoint"].finished <= look.time


def test_an_arm_reads_the_trunk_the_training_split_and_the_drawn_seed(run):
    for arm in ARMS:
        reads = {read.argument: read for read in run.receipts[f"fit_{arm}"].claim.inputs}
        assert reads.keys() == {"model", "train", "seed"}
        assert (reads["train"].path, reads["seed"].digest) == (
            "train.jsonl",
            run.receipts["seed"].output,
        )
    assert not [name for name in run.store.ledger.names("working") if "/seed." in name]


def test_no_scored_name_leaves_the_sealed_files(run):
    objects, holders = run.store.objects, set()
    for split in SPLITS[1:]:
        row = run.board[split][0]
        words = row.program.split()
        mark = " ".join(words[at] for at in row.binding_pointers).encode()
        for stage, receipt in run.receipts.items():
            files = {e.path: objects.read(e.sha256) for e in objects.tree(receipt.output).entries}
            files["receipt"] = encode(receipt)
            holders |= {f"{stage}/{path}" for path, data in files.items() if mark in data}
    assert holders == {"board/development.jsonl", "board/confirmation.jsonl"}


def test_the_audit_recounts_the_gate(run):
    said = run.command("cas-run", "audit", "er-cst")
    assert "assessor er-cst" in said and "ot checked" not in said


def test_only_the_pass_releases_the_confirmation(run):
    census = json.loads(run.store.read(f"{run.receipts['board'].output}/census.json"))
    digest, later = census["files"]["confirmation"], run.folder / "later.py"
    later.write_text(LATER.format(digest=digest, passed=None))
    assert "holdout of experiment er-cst" in run.command("cas-run", "freeze", "-f", later, code=3)
    closing = run.store.ledger.get("experiments/er-cst/closing").digest
    later.write_text(LATER.format(digest=digest, passed=closing))
    run.command("cas-run", "freeze", "-f", later)
    run.command("cas-run", "run", "-f", later)
    looks = [o.experiment for _, o in run.store.seals.openings(digest) if o.kind == "job"]
    assert looks == ["later"]
