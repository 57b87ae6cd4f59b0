"""One frozen run through the real commands, on a tiny random trunk and a pinned board.

Its thresholds are ones that any model meets, so that the holdout's release can be tried.
"""

import json

import pytest

from schemas.canonical import encode
from stages.er_cst.generator import generate
from stages.er_cst.records import ARMS, SPLITS
from stages.er_cst.settings import Thresholds
from tests.stages.cli import Template

pytestmark = pytest.mark.xdist_group("er-cst")

LATER = """
from runner import Experiment, command, pin

x = Experiment("later")
rows = x.open(x.seal(pin({digest!r})), passed={passed!r})
x.add("copy", command(["cp", "{{rows}}", "{{scratch}}/rows"], rows=rows))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, model, bubblewrap):
    run = Template("er-cst", tmp_path_factory.mktemp("graph") / "x")
    values = {
        **run.model(model),
        **{f"board.rows.{split}": 32 for split in SPLITS},
        "fit.compiler.epochs": 1,
        "fit.compiler.families": 4,
        "fit.compiler.updates": 2,
        **{f"fit.{part}.updates": 100 for part in ("motor", "reader")},
        **{f"fit.{part}.learning_rate": 0.03 for part in ("motor", "reader")},
        **{f"thresholds.{n}": int(n.startswith("negative")) for n in Thresholds.__struct_fields__},
    }
    run.board, pins = {split: list(generate(2, split, 32)) for split in SPLITS}, ""
    for split, rows in run.board.items():
        # The stage rewrites the array, and gives the other two the very bytes of their pins.
        lines = b"".join(encode(row) + b"\n" for row in rows)
        pins += run.pin(f"board.pinned.{split}", encode(rows) if split == "development" else lines)
    run.configure(values, pins)
    run.run("freeze")
    run.ended = run.run("run").stdout
    run.jobs = {stage: receipt for (stage, _), receipt in run.receipts().items()}
    return run


def test_custody_is_one_look_by_the_score_after_the_checkpoint(run):
    assert all(arm in run.ended for arm in ARMS) and "PASS" in run.ended
    found = {check.name: check.left for check in run.jobs["gate"].findings.checks}
    assert (found["development accesses"], found["confirmation accesses"]) == ("1", "0")
    run.check_one_look("score", "board", "development.jsonl")
    [look] = run.looks()
    assert run.jobs["checkpoint"].finished <= look.time


def test_an_arm_reads_the_trunk_the_training_split_and_the_drawn_seed(run):
    for arm in ARMS:
        reads = {read.argument: read for read in run.jobs[f"fit_{arm}"].claim.inputs}
        assert reads.keys() == {"model", "train", "seed"}
        assert (reads["train"].path, reads["seed"].digest) == (
            "train.jsonl",
            run.jobs["seed"].output,
        )
    assert not [name for name in run.store.ledger.names("working") if "/seed." in name]


def test_no_scored_name_leaves_the_sealed_files(run):
    objects, holders = run.store.objects, set()
    for split in SPLITS[1:]:
        row = run.board[split][0]
        words = row.program.split()
        mark = " ".join(words[at] for at in row.binding_pointers).encode()
        for stage, receipt in run.jobs.items():
            files = {e.path: objects.read(e.sha256) for e in objects.tree(receipt.output).entries}
            files["receipt"] = encode(receipt)
            holders |= {f"{stage}/{path}" for path, data in files.items() if mark in data}
    assert holders == {"board/development.jsonl", "board/confirmation.jsonl"}


def test_the_audit_recounts_the_gate(run):
    said = run.run("audit", "er-cst").stdout
    assert "assessor er-cst" in said and "ot checked" not in said


def test_only_the_pass_releases_the_confirmation(run):
    census = json.loads(run.store.read(f"{run.jobs['board'].output}/census.json"))
    digest, later = census["files"]["confirmation"], run.folder / "later.py"
    later.write_text(LATER.format(digest=digest, passed=None))
    assert "holdout of experiment er-cst" in run.run("freeze", "-f", later, code=3).text
    closing = run.store.ledger.get("experiments/er-cst/closing").digest
    later.write_text(LATER.format(digest=digest, passed=closing))
    run.run("freeze", "-f", later)
    run.run("run", "-f", later)
    looks = [o.experiment for _, o in run.store.seals.openings(digest) if o.kind == "job"]
    assert looks == ["later"]
