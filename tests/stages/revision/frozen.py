"""Drives a template through the real commands, on banks with markers in what must stay unseen."""

import json
import os
import subprocess
import sys
from pathlib import Path

from cas import Store
from schemas.canonical import decode, sha256
from schemas.jobs import Receipt
from schemas.plan import Plan
from stages.banks import split_of
from stages.revision.easy import easy_banks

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


class Run:
    """`cas-run init NAME --small` in `folder`, with marked banks that `values` pins."""

    def __init__(self, name, folder):
        self.name, self.folder, self.values = name, folder, {}
        self.must("cas-run", "init", name, folder, "--small")
        banks = easy_banks(SEED, {"train": 3, "development": 2, "holdout": 2})
        for number, (domain, bank) in enumerate(banks.items()):
            text = "".join(marked(bank))
            (folder / f"banks/{domain}.jsonl").write_text(text)
            self.values[f"data.banks.{number}.digest"] = sha256(text.encode()).upper()

    def command(self, *words):
        program = Path(sys.executable).with_name(words[0])
        env = {key: value for key, value in os.environ.items() if key != "CAS_STORE"}
        cwd = self.folder if self.folder.exists() else self.folder.parent
        return subprocess.run(
            [program, *words[1:]], cwd=cwd, env=env, text=True, capture_output=True
        )

    def must(self, *words):
        done = self.command(*words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def to_a_failed_gate(self):
        self.must("cas-run", "freeze")
        self.ended = self.command("cas-run", "run")
        assert self.ended.returncode == 4, self.ended.stdout + self.ended.stderr
        self.store = store = Store.open(self.folder / ".cas")

        def stored(name, kind):
            return decode(store.objects.read(store.ledger.get(name).digest), kind, name)

        self.plan = stored(f"experiments/{self.name}/plan.0", Plan)
        names = store.ledger.names(f"experiments/{self.name}/jobs")
        self.receipts = [stored(name, Receipt) for name in names if name.endswith(".outcome")]
        self.last = {receipt.claim.stage: receipt for receipt in self.receipts}
        return self

    def read(self, stage, path):
        return self.store.read(f"{self.last[stage].output}/{path}")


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


def check_that_the_assessors_are_opened_once_and_stay_sealed(run):
    looks = [opening for _, opening in run.store.seals.openings() if opening.kind != "custodian"]
    assert [look.claim.rpartition("/")[2] for look in looks] == ["score.0.1.claim"]
    path = f"{run.last['source_freeze'].output}/assessors/development.jsonl"
    assert run.command("cas", "cat", path).returncode == 3
