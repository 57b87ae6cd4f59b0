# ruff: noqa: F811
import json
import shutil
import subprocess
import sys

import pytest

from cas import Store
from cas.mirrors import mirror
from runner import history, report
from runner.audit import audit
from schemas.canonical import encode, sha256
from schemas.seals import Seal
from tests.cas.conftest import _isolated, _sessions, bucket, minio  # noqa: F401
from tests.runner.finished import SECRET, Forger, finished, forger  # noqa: F401

WEIGHTS = sha256(bytes(range(256)) * 8192)

ASSESSOR = """
from runner import Check
from tests.runner.finished import HOSTILE

def assess(plan, read):
    total = {total}
    least = plan.stages[-1].parameters["least"]
    return [Check("enough", total, ">=", least, group=HOSTILE), Check(HOSTILE, "1/3", "<", "1/2")]
"""


def files(root):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in root.rglob("*")}


@pytest.mark.parametrize(
    ("name", "verdict"), [("first", "PASS"), ("second", "FAIL"), ("third", "NO VERDICT")]
)
def test_a_sound_record_passes_whatever_its_verdict(finished, name, verdict):
    before = files(finished.root)
    said = finished.project.run("audit", name).text
    assert f"{name}: {verdict}" in said
    assert "audit passed" in said
    assert SECRET not in said
    assert "\u202e" not in said
    assert files(finished.root) == before


def test_it_needs_a_name_only_among_several(finished):
    assert "first, second, third" in finished.project.run("audit", code=2).text
    assert (
        "no experiment or closing digest fourth"
        in finished.project.run("audit", "fourth", code=2).text
    )


def test_only_a_whole_digest_anchors_the_audit(finished):
    for given, anchored in (
        (f"sha256:{finished.passed.upper()}", True),
        (finished.passed[:8], False),
    ):
        found = json.loads(finished.project.run("audit", given, "--json").stdout)
        assert (found["closing"], found["anchored"]) == (finished.passed, anchored)
    assert "audit FAILED" in finished.project.run("audit", "0" * 64, code=1).text
    assert "is no closing record" in finished.project.run("audit", finished.model, code=1).text


def test_an_experiment_that_has_not_closed_gets_no_pass(finished, forger):
    forger.remove("closing")
    said = finished.project.run("audit", "first", "--store", forger.root, code=1).text
    assert "has no closing record" in said
    said = finished.project.run("audit", finished.passed, "--store", forger.root, code=1).text
    assert "experiments/first/closing was removed" in said
    assert "first: PASS" not in said


def test_another_experiments_closing_does_not_stand_in(finished, forger):
    forger.put("experiments/second/closing", forger.get("closing"))
    said = finished.project.run("audit", "second", "--store", forger.root, code=1).text
    assert "is that of first" in said


def test_a_publication_is_audited_with_no_file_code_or_torch(finished, tmp_path):
    mirror(Store.open(finished.root), tmp_path / "public", experiment="first")
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None, steps=None)\n"
        "from runner.cli import main; main()"
    )
    words = [sys.executable, "-c", program, "audit", "--store", "public", "--json"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, check=True)
    found = json.loads(done.stdout)
    withheld = {gap["digest"] for gap in found["withheld"]}
    assert found["sound"]
    assert {finished.answer, finished.holdout} < withheld
    assert len(withheld) == 5  # with the bank, and the logs of split and gate


def test_a_mirror_in_s3_is_audited_where_it_lies(finished, bucket):
    place = bucket("minio")
    mirror(Store.open(finished.root), place.url, experiment="first")
    before = place.files()
    store = Store.open(place.url)
    assert audit(store, finished.passed, anchored=True).sound
    assert "<title>first: PASS" in report.page(history.load(store, "first"))
    assert place.files() == before
    place.replace(f"objects/{WEIGHTS}", bytes(1 << 21))
    assert "is damaged" in audit(store, finished.passed, anchored=True).faults[0]


def test_a_publication_says_what_it_cannot_show_of_another_experiment(finished, tmp_path):
    mirror(Store.open(finished.root), tmp_path / "public", experiment="third")
    found = Forger(tmp_path / "public", "third").audit()
    assert found.sound
    assert any("whether first, which is not here" in each for each in found.unchecked)


def test_a_publication_carries_the_pass_that_released_its_holdout(finished, tmp_path):
    mirror(Store.open(finished.root), tmp_path / "public", experiment="second")
    found = Forger(tmp_path / "public", "second").audit()
    assert found.faults == []
    assert [f"audit {finished.passed} of first" in each for each in found.unchecked] == [True]
    mirror(Store.open(finished.root), tmp_path / "public", experiment="first")
    found = Forger(tmp_path / "public", "second").audit()
    assert (found.faults, found.unchecked) == ([], [])


def test_a_holdout_stays_in_doubt_while_one_who_sealed_it_is_absent(forger):
    forger.experiment = "third"
    plan, freeze = forger.load("plan.0"), forger.get("plan.0")
    keeper = forger.store.put_bytes(encode(plan | {"name": "keeper", "stages": []}))
    [pin] = plan["sealed_pins"]
    forger.store.seals.add(Seal("keeper", True, pin, pin, (pin,)))
    long_ago = freeze["detail"] | {"time": "2001-01-01T00:00:00+00:00"}
    forger.put("experiments/keeper/plan.0", freeze | {"digest": keeper, "detail": long_ago})
    shutil.rmtree(forger.root / "ledger/experiments/first")
    found = forger.audit()
    assert found.faults == []
    assert any("needed the PASS of keeper" in each for each in found.unchecked)


def test_a_closing_cannot_pass_over_an_attempt_that_the_store_still_holds(forger):
    forger.copy_attempt("jobs/gate.0.1", "jobs/gate.0.2", time="2001-01-01T00:00:00+00:00")
    assert ["gate.0.2.claim is older than the closing" in f for f in forger.audit().faults] == [
        True
    ]


def test_clocks_are_not_compared_where_a_digest_proves_the_order(forger):
    forger.claim("jobs/count.0.1", time="2001-01-01T00:00:00+00:00")
    forger.close(gate=forger.get("jobs/gate.0.1.outcome")["digest"])
    assert not [each for each in forger.audit().faults if "count.0.1" in each]


def test_a_patch_of_evicted_code_and_a_failed_jobs_copy_of_it_are_sound(project, tmp_path):
    steps = """
@stage(code=["table.txt"])
def make(job):
    (job.out / "copy.txt").write_bytes((job.code / "table.txt").read_bytes())
    (job.out / "key.txt").write_text("half a key")
    raise ValueError
"""
    project.write("table.txt", "0" * (1 << 20))
    project.define(steps, 'x.add("make", make(), seal=["key.txt"])').run("freeze")
    project.write("table.txt", "1")
    project.run("amend", "--reason", "a shorter table")
    project.run("run", code=1)
    assert project.run("audit").stdout.endswith("the record is sound\n")
    mirror(project.store, tmp_path / "archive")
    project.cas("evict", tmp_path / "archive", sha256(b"0" * (1 << 20)))
    assert "Not checked\n  the patch of amendment 1" in project.run("audit").stdout


def test_evicted_objects_are_listed_apart(finished, forger, tmp_path):
    mirror(forger.store, tmp_path / "archive")
    finished.project.cas("evict", tmp_path / "archive", finished.model, "--store", forger.root)
    said = finished.project.run("audit", "first", "--store", forger.root).text
    assert f"Evicted, so not hashed\n  {WEIGHTS[:12]}  weights.bin in pin" in said
    assert "as far as it can be checked" in said


def test_a_missing_or_altered_object_is_a_fault(forger):
    path = forger.root / "objects" / WEIGHTS
    data = path.read_bytes()
    path.unlink()
    assert [f"object {WEIGHTS[:12]} is missing" in f for f in forger.audit().faults] == [True]
    path.write_bytes(data[:-1] + b"\0")
    assert [f"object {WEIGHTS[:12]} is damaged" in f for f in forger.audit().faults] == [True]


def test_a_note_excuses_only_what_could_be_left_out(finished, forger, tmp_path):
    small = sha256(b'{"layers": 2}')
    bare = Store.init(tmp_path / "bare")
    with bare.batch() as batch:
        for digest in forger.store.objects.packs.sizes().keys() - {small}:
            batch.put_bytes(forger.store.objects.read(digest))
    shutil.copytree(forger.root / "ledger", bare.root / "ledger", dirs_exist_ok=True)
    bare.ledger.create("local/withheld/note", WEIGHTS, holds=[WEIGHTS, small])
    bare.ledger.create(f"local/evicted/{small}", small, detail={"mirror": "m", "size": 1 << 30})
    found = audit(bare, finished.passed, anchored=True)
    assert (len(found.faults), found.withheld, found.evicted) == (2, [], [])


def test_the_digest_detects_each_removed_replaced_or_damaged_record(finished, forger):
    names = [*forger.load("closing")["records"], forger.full("closing")]
    assert len(names) == 22
    for name in names:
        original, record = forger.path(name).read_bytes(), forger.get(name)
        forger.remove(name)
        assert f"record {name} was removed" in forger.audit(finished.passed).faults
        forger.put(name, record | {"holds": [finished.model, *record["holds"]]})
        assert f"record {name} was replaced" in forger.audit(finished.passed).faults[0]
        forger.path(name).write_bytes(original.replace(b"name", b"nome"))
        assert f"record {name} is damaged" in forger.audit(finished.passed).faults[0]
        forger.path(name).write_bytes(original)
    assert forger.audit(finished.passed).sound


def test_the_digest_detects_a_history_rewritten_without_a_flaw(finished, forger):
    forger.rewrite("jobs/idle.0.1.outcome", lambda receipt: receipt["usage"].update(device="other"))
    forger.close()
    assert forger.audit().sound
    assert not forger.audit(finished.passed).sound


def test_later_records_and_looks_are_listed_apart(finished, forger):
    forger.store.read(finished.answer, break_seal="curious")
    forger.copy_attempt("jobs/gate.0.1", "jobs/gate.0.2", attempt=2)
    found = forger.audit()
    assert found.sound
    assert {forger.full("jobs/gate.0.2.claim"), f"openings/{finished.answer}.2"} < {*found.later}
    who = sorted(look.split(" on ")[0] for look in found.later_looks)
    assert who == ["--break-seal", "experiment second", "experiment third"]


@pytest.mark.parametrize(
    ("total", "fault"),
    [
        ('len(read("split", "rows.txt")) + 3', None),
        ("8", "check enough is stored as 7 >= 6, but the recount by the assessor recount gives 8"),
        ("plan.stages[9]", "the recount by the assessor recount failed: IndexError"),
        ('read("split", "gone.txt")', "failed: Invalid: the output of split has no file gone.txt"),
    ],
)
def test_an_assessor_recounts_the_gate(forger, tmp_path, monkeypatch, total, fault):
    assert "it is not installed" in forger.audit().unchecked[0]
    module = f"assessor_{sha256(total.encode())[:8]}"
    (tmp_path / f"{module}.py").write_text(ASSESSOR.format(total=total))
    info = tmp_path / "recount-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: recount\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[cas_run.assessors]\nrecount = {module}:assess\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = forger.audit()
    assert not found.unchecked
    assert [fault in each for each in found.faults] == [True] * bool(fault)


def test_adoption_abandonment_and_broken_seals_are_sound_and_disclosed(project, tmp_path):
    project.words(options='isolation="none"').run("freeze")
    mirror(project.store, tmp_path / "restored")
    there = ("--store", tmp_path / "restored")
    project.run("amend", "--adopt", "--reason", "the disk died", *there)
    project.run("stage", "split", *there)
    Store.open(tmp_path / "restored").read(sha256(b"7"), break_seal="a peek")
    project.run("cancel", "--abandon", "no budget", *there)
    said = project.run("audit", *there).text
    for disclosure in ("the disk died", "not confined", "a peek", "abandoned: no budget"):
        assert disclosure in said.splitlines()[-2]
