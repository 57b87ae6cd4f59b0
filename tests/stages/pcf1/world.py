"""A finished graph made by hand, up to custody, for tests that break one thing in it."""

from decimal import Decimal
from types import SimpleNamespace

from msgspec import to_builtins

from runner import Job
from schemas.canonical import digest_of, sha256
from schemas.jobs import Claim, Evidence, Process, Read, Receipt
from stages.common.rows import write_record, write_rows
from stages.lm.settings import Decoding
from stages.pcf1.assessor import assess
from stages.pcf1.chain import ADAPTERS
from stages.pcf1.custody import custody
from stages.pcf1.gate import gate
from stages.pcf1.records import GENERATED, Selection
from stages.pcf1.settings import Thresholds
from stages.revision.prompts import fill
from stages.revision.records import Answer, Source

THRESHOLDS = Thresholds(*map(Decimal, ("0.30", "0.05", "0.03", "0.01", "0.95")))
PROMPTS = dict.fromkeys(GENERATED, "{problem} {draft}") | {"self_refine": "{draft} {problem}"}
DECODING = Decoding("fast", 2, 8, 0)


def named(name):
    return sha256(name.encode())


class World:
    def __init__(self, folder, size):
        self.folder = folder
        self.board = [Source(named(f"row {n}"), f"problem {n}") for n in range(size)]
        self.arms = {
            arm: [self.answer(row, arm, fill(PROMPTS[arm], row.problem, "d")) for row in self.board]
            for arm in GENERATED
        }
        self.selections = [self.selection(row, "revision") for row in self.board]
        self.probe = named("probe")
        self.reads = {"source_freeze": [Read("files", named("bank"))]}
        for stage in ("mechanics", "draft_fit", *ADAPTERS):
            self.reads[stage] = [Read("model", named("model"))]
        self.changes = {}  # by stage: a function from its receipt to another
        self.evidence = {"accounts": {}, "openings": ()}
        self.versions = dict.fromkeys(["mechanics", *GENERATED, "commit"], "torch 2.6")
        self.adapters = dict(ADAPTERS)

    @staticmethod
    def answer(row, text, prompt=""):
        return Answer(row.identity, text, named(prompt), 5, 3, False)

    @staticmethod
    def selection(row, lineage):
        scores = (1.0, 0.0) if lineage == "revision" else (0.0, 1.0)
        return Selection(row.identity, lineage, lineage, scores, scores[::-1], False)

    def receipts(self):
        made = {}
        for stage, reads in self.reads.items():
            if maker := self.adapters.get(stage):
                reads = [*reads, Read("adapter", named(maker), "", digest_of(made[maker]))]
            claim = Claim(stage, 0, 1, "frozen", "", Process("", "", "", 1, 1), tuple(reads))
            receipt = Receipt("x", named("plan"), claim, "done", "", "", named(stage), None)
            made[stage] = self.changes.get(stage, lambda same: same)(receipt)
        return made

    def job(self, stage):
        (self.folder / stage).mkdir(exist_ok=True)
        return Job(self.folder / stage, probe=named("probe"))

    def authorize(self):
        folder = self.folder
        evidence = Evidence(
            mode="frozen",
            plans=(named("plan"),),
            receipts={digest_of(receipt): receipt for receipt in self.receipts().values()},
            seals={
                named("bank"): named("bank"),
                "source_freeze/assessors/development.jsonl": named("keys"),
            },
            **self.evidence,
        )
        sources = folder / "source_freeze/inputs/development.jsonl"
        write_record(folder / "evidence", evidence)
        write_rows(sources, self.board)
        write_rows(folder / "drafts/answers.jsonl", (self.answer(row, "d") for row in self.board))
        for arm, answers in self.arms.items():
            write_rows(folder / arm / "answers.jsonl", answers)
        write_rows(folder / "commit/selections.jsonl", self.selections)
        write_record(folder / "mechanics/probe.json", self.probe)
        for name, versions in self.versions.items():
            write_record(folder / name / "versions.json", versions)
        custody.function(
            job := self.job("custody"),
            folder / "evidence",
            sources,
            folder / "drafts",
            {arm: [folder / arm] for arm in self.arms},
            folder / "commit",
            {"mechanics": folder / "mechanics"},
            prompts=PROMPTS,
            decoding=DECODING,
            data=[named("bank")],
        )
        return job.findings

    def checks(self):
        """The gate's checks, once `score/` is there; the independent assessor must agree."""
        folder = self.folder
        checks = gate.function(
            self.job("gate"), folder / "custody", folder / "score", thresholds=THRESHOLDS
        )
        given = {"gate": {"thresholds": THRESHOLDS}, "custody": {"decoding": DECODING}}
        stages = [SimpleNamespace(name=k, parameters=to_builtins(v)) for k, v in given.items()]
        again = assess(SimpleNamespace(stages=stages), lambda s, p: (folder / s / p).read_bytes())
        assert {check.stored() for check in again} == {check.stored() for check in checks}
        return checks

    def failed(self):
        return {check.name for check in self.checks() if not check.passed}
