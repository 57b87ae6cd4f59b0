"""Drives a template through the real commands, on banks with markers in what must stay unseen."""

import json

from schemas.canonical import sha256
from stages.banks import split_of
from stages.revision.easy import easy_banks
from tests.stages.cli import Template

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


class Run(Template):
    """With marked banks, which `values` pins."""

    def __init__(self, name, folder):
        super().__init__(name, folder)
        self.values = {}
        banks = easy_banks(SEED, {"train": 3, "development": 2, "holdout": 2})
        for number, (domain, bank) in enumerate(banks.items()):
            text = "".join(marked(bank))
            (folder / f"banks/{domain}.jsonl").write_text(text)
            self.values[f"data.banks.{number}.digest"] = sha256(text.encode()).upper()

    def to_a_failed_gate(self):
        self.run("freeze")
        self.ended = self.run("run", code=4)
        self.last = {stage: receipt for (stage, _), receipt in self.receipts().items()}
        return self


def check_that_no_marker_reaches_a_model_a_log_or_a_receipt(run):
    objects = run.store.objects

    def files(digest, path=""):
        tree = objects.tree(digest)
        if tree is None:
            return {path: objects.read(digest)}
        return {e.path: objects.read(e.sha256) for e in tree.entries if e.path.startswith(path)}

    def markers(*texts):
        return {m for m in (HOLDOUT, BOARD_KEY, TRAIN_KEY) for text in texts if m.encode() in text}

    holders = {}
    for receipt in run.receipts().values():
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
