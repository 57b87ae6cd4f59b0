"""One store of ended experiments, made once, and the means to forge a copy of it."""

import json
import shutil
from functools import cache
from types import SimpleNamespace

import msgspec
import pytest

from cas import Store
from cas.ledger import with_checksum
from runner.audit import audit
from schemas.canonical import digest_of, encode, sha256
from schemas.store import Record, Tree
from tests.runner.conftest import Project

SECRET = "s3cr3t-marker"
HOSTILE = (
    "</pre></title></svg><script>document.title='run'</script><img src=x onerror=1>\"'&|\u202e"
)

STEPS = f"""
HOSTILE = {HOSTILE!r}

@stage
def split(job, bank):
    answer, holdout = bank.read_text().split()
    print(answer)
    (job.out / "answer.txt").write_text(answer)
    (job.out / "holdout").mkdir()
    (job.out / "holdout" / "rows.txt").write_text(holdout)
    (job.out / "rows.txt").write_text("rows")

@stage
def count(job, rows, model):
    if job.shard and "tried" not in Path(os.environ["MARKS"]).read_text():
        mark("tried")
        print("\\\\n".join(map(str, range(500))), HOSTILE, "\\\\x1b[2J")
        raise ValueError(HOSTILE)
    job.count(HOSTILE, 2)
    (job.out / "n.txt").write_text(str(3 + job.shard))

@stage
def nothing(job):
    pass

@stage
def gate(job, counts, answer, receipts, *, least):
    print(answer.read_text())
    job.show(Table(HOSTILE, [HOSTILE, "n"], [[HOSTILE, 1234]], headline=True))
    job.show(Curve(HOSTILE, HOSTILE, HOSTILE, [3, 2, 1.5]))
    bars = [Bar(HOSTILE, HOSTILE, 40, (30, 50)), Bar(HOSTILE, "other", 20)]
    job.show(Bars(HOSTILE, HOSTILE, bars, HOSTILE))
    total = sum(int((shard / "n.txt").read_text()) for shard in counts)
    return [Check("enough", total, ">=", least, group=HOSTILE), Check(HOSTILE, "1/3", "<", "0.5")]

@stage
def look(job, data):
    return [Check("bar", 1, ">", 2)]

@stage
def spill(job, data):
    (job.out / "copy.txt").write_text(data.read_text() + "!")
    print(data.read_text())
    raise ValueError(data.read_text())
""".replace("\\\\", "\\")

FIRST = """
parts = x.add("split", split(x.open(x.seal(pin("{bank}")), custodian=True)),
              seal=["answer.txt", "holdout"])
counts = x.add("count", count(parts / "rows.txt", pin("{model}")), shards=2, attempts=2)
x.add("idle", nothing(), expect="{empty}")
x.gate("gate", gate(counts, x.open(parts / "answer.txt"), x.receipts(counts), least=5))
"""


@cache
def _make(folder):
    """`first` is amended and passes; `second` opens its holdout and fails; `third` looks again
    at its answer, and breaks off."""
    project = Project(folder)
    store = project.store
    bank = store.put_bytes(f"{SECRET}-answer {SECRET}-holdout".encode())
    weights = folder / "model"
    weights.mkdir()
    (weights / "weights.bin").write_bytes(bytes(range(256)) * 8192)
    (weights / "config.json").write_text('{"layers": 2}')
    model = store.put(weights)
    graph = FIRST.format(bank=bank, model=model, empty=digest_of(Tree(())))
    project.define(STEPS, graph, name="first", options='assessor="recount"')
    project.run("freeze")
    project.run("stage", "idle")
    project.edit("experiment.py", "least=5", "least=6")
    project.edit("steps.py", "    job.count(", "    # </pre><script>1</script>\n    job.count(")
    project.run("amend", "--reason", HOSTILE)
    project.run("run")
    passed = store.ledger.get("experiments/first/closing").digest
    holdout, answer = (sha256(f"{SECRET}-{what}".encode()) for what in ("holdout", "answer"))
    for name, graph, words, code in (
        (
            "second",
            f'x.gate("g", look(x.open(x.seal(pin("{holdout}")), passed="{passed}")))',
            (),
            4,
        ),
        (
            "third",
            f'x.gate("g", look(x.add("spill", spill(x.open(x.seal(pin("{answer}")))))))',
            ("--again", "a second opinion"),
            1,
        ),
    ):
        other = project.sibling(name).define(STEPS, graph, name=name)
        other.run("freeze")
        other.run("run", *words, code=code)
    return SimpleNamespace(
        project=project, root=store.root, passed=passed, model=model, answer=answer, holdout=holdout
    )


@pytest.fixture
def finished(tmp_path_factory, bubblewrap):
    """Shared by all tests, so only to be read."""
    return _make(tmp_path_factory.getbasetemp() / "finished")


@pytest.fixture
def forger(finished, tmp_path):
    return Forger(shutil.copytree(finished.root, tmp_path / "copy"))


class Forger:
    """Rewrites an experiment as its store's owner could: every checksum and digest stays valid.

    Names are relative to the experiment's folder in the ledger, unless they are of a seal or an
    opening. Records and objects are edited as plain JSON.
    """

    def __init__(self, root, experiment="first"):
        self.root, self.store, self.experiment = root, Store.open(root), experiment

    def full(self, name):
        shared = name.startswith(("seals/", "openings/", "local/", "experiments/"))
        return name if shared else f"experiments/{self.experiment}/{name}"

    def path(self, name):
        return self.root / "ledger" / self.full(name)

    def get(self, name):
        return json.loads(encode(self.store.ledger.get(self.full(name))))

    def load(self, name):
        return json.loads(self.store.objects.read(self.get(name)["digest"]))

    def put(self, name, record):
        detail = msgspec.Raw(encode(record["detail"]))
        made = Record(self.full(name), record["digest"], tuple(record["holds"]), detail)
        self.path(name).unlink(missing_ok=True)
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_bytes(with_checksum(made))

    def remove(self, *names):
        for name in names:
            self.path(name).unlink()

    def detail(self, name, **changes):
        record = self.get(name)
        self.put(name, record | {"detail": record["detail"] | changes})

    def rewrite(self, name, change):
        """Change the object that a record names, and all that names it in turn."""
        self.rewrite_object(self.get(name)["digest"], change)

    def rewrite_object(self, digest, change):
        value = json.loads(self.store.objects.read(digest))
        change(value)
        self.substitute(digest, self.store.put_bytes(encode(value)))

    def claim(self, attempt, **changes):
        self.detail(f"{attempt}.claim", **changes)
        self.rewrite(f"{attempt}.outcome", lambda receipt: receipt["claim"].update(changes))

    def copy_attempt(self, source, target, **changes):
        claim, outcome = self.get(f"{source}.claim"), self.get(f"{source}.outcome")
        claim["detail"] |= changes
        receipt = self.load(f"{source}.outcome") | {"claim": claim["detail"]}
        self.put(f"{target}.claim", claim)
        self.put(f"{target}.outcome", outcome | {"digest": self.store.put_bytes(encode(receipt))})

    def substitute(self, old, new):
        if old == new:
            return
        names = self.store.ledger.names(self.full(""))
        for name in names:
            if old in (record := json.dumps(self.get(name))):
                self.put(name, json.loads(record.replace(old, new)))
        while naming := self._object_naming(old, names):
            changed = json.loads(self.store.objects.read(naming).decode().replace(old, new))
            self.substitute(naming, self.store.put_bytes(encode(changed)))

    def _object_naming(self, digest, names):
        named = {each for r in self.store.ledger.read(names)[0] for each in (r.digest, *r.holds)}
        return next(
            (d for d in sorted(named) if digest.encode() in self.store.objects.read(d)), None
        )

    def seal(self, label):
        found = [s for s in self.store.seals.all() if s.experiment == self.experiment]
        return next(f"seals/{digest_of(seal)}" for seal in found if seal.label == label)

    def close(self, *extra, **changes):
        """Write the closing again, over the records as they are now."""
        closing = self.load("closing")
        names = {*closing["records"], *self.store.ledger.names(self.full("")), *extra}
        records = map(self.store.ledger.get, names - {self.full("closing")})
        closing["records"] = {record.name: digest_of(record) for record in records if record}
        digest = self.store.put_bytes(encode(closing | changes))
        self.put("closing", {"digest": digest, "holds": [], "detail": None})

    def audit(self, digest=None):
        return audit(Store.open(self.root), digest or self.get("closing")["digest"], anchored=True)
