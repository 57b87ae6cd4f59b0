"""Each check on both sides of its boundary, by the pilot and by the independent assessor."""

import ast
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import to_builtins
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

from runner import Job
from schemas.errors import Damaged, Error, Invalid, Refused
from stages.common.rows import write_record, write_rows
from stages.er_cst import assessor
from stages.er_cst.fits import certify
from stages.er_cst.gate import gate, pilot
from stages.er_cst.records import (
    ABLATED,
    ARMS,
    DERANGED,
    FITTED,
    MOTOR_TABLE,
    PACKET,
    POINTERS,
    READER_TABLE,
    TREATMENT,
    WEIGHTS,
)
from stages.er_cst.score import checkpoint
from stages.er_cst.settings import Shape
from tests.stages.er_cst.conftest import FULL
from tests.stages.er_cst.world import LOG, evidence, opening

OTHER = "0" * 64
THRESHOLDS = to_builtins(FULL.thresholds)
PLAN = SimpleNamespace(stages=[SimpleNamespace(name="assessment", parameters={})])
PLAN.stages[0].parameters["thresholds"] = THRESHOLDS


def executed(fields):
    [state] = fields["initial"]
    for event in fields["events"][: [*fields["halts"], 1].index(1)]:
        state = MOTOR_TABLE[state][fields["cards"][event]]
    return fields | {"state": [state], "answer": [READER_TABLE[state][fields["position"][0]]]}


def spoiled(fields, name):
    """Wrong in the first slot of one field."""
    first, *rest = fields[name]
    return executed(fields | {name: [int(not first), *rest]})


class Trial:
    """A copy of the evidence in which the treatment is always right and the controls never."""

    def __init__(self, world, folder):
        self.folder = folder
        self.made = {
            name: Path(shutil.copytree(world.root / name, folder / name))
            for name in ("board", "certificate", "checkpoint", "score")
        }
        self.census = world.census
        self.openings = [opening(world.census.files["development"])]
        lines = (folder / "score/targets.jsonl").read_text().splitlines()
        self.targets = list(map(json.loads, lines))
        for arm in ARMS:
            self.predict(arm, "initial", 0 if arm == TREATMENT else 160)

    def predict(self, arm, field, wrong, among=lambda target: True):
        chosen = [n for n, target in enumerate(self.targets) if among(target)][:wrong]
        rows = [t["fields"] for t in self.targets]
        rows = [row | {"events": [abs(x) for x in row["events"]]} for row in rows]
        rows = (spoiled(row, field) if n in chosen else row for n, row in enumerate(rows))
        write_rows(self.folder / f"score/{arm}.jsonl", rows)

    def edit(self, path, keys, value):
        inner = record = json.loads((self.folder / path).read_text())
        for key in keys[:-1]:
            inner = inner[key]
        inner[keys[-1]] = value(inner[keys[-1]]) if callable(value) else value
        write_record(self.folder / path, record)

    def read(self, stage, path):
        return (self.folder / stage / path).read_bytes()

    def count(self):
        write_record(receipts := self.folder / "receipts", evidence(self.census, *self.openings))
        counted, assessed = self.folder / "pilot", self.folder / "assessment"
        assessed.mkdir(exist_ok=True)
        pilot.function(Job(counted), receipts, self.made, thresholds=FULL.thresholds)
        made = self.made | {"pilot": counted}
        assessor.assessment.function(Job(assessed), made, thresholds=THRESHOLDS)

    def checks(self):
        return gate.function(Job(self.folder), self.folder / "pilot", self.folder / "assessment")

    def failed(self, agreed=True):
        self.count()
        checks = self.checks()
        failed = {check.name for check in checks if not check.passed}
        recounted = {check.stored() for check in assessor.assess(PLAN, self.read)}
        assert (recounted == {check.stored() for check in checks}) == agreed
        assert not agreed or not failed & {"metrics that differ", "checks that differ"}
        return failed


@pytest.fixture
def trial(world, tmp_path):
    return Trial(world, tmp_path)


def test_a_perfect_treatment_passes_all_of_the_protocols_checks(trial):
    assert trial.failed() == set()
    groups = [check.group for check in trial.checks()]
    assert {group: groups.count(group) for group in groups} == {
        "overall": 4,
        "renderers": 4,
        "depths": 8,
        "fields": 5,
        "pointers": 4,
        "advantage": 4,
        "negative_arms": 4,
        "tables": 6,
        "parent": 3,
        "parameters": 1,
        "custody": 5,
        "independent_match": 2,
    }


def test_the_assessor_agrees_on_real_predictions(trial, world):
    shutil.copytree(world.root / "score", trial.made["score"], dirs_exist_ok=True)
    assert {"packet", "joint", "line_pointers"} <= trial.failed()


def anywhere(target):
    return True


def depth(n):
    return lambda target: target["fields"]["halts"][n]


def renderer(name):
    return lambda target: target["renderer"] == name


@pytest.mark.parametrize(
    "check, field, allowed, among",
    [
        *((name, "position", 16, anywhere) for name in ("packet", "answer", "joint")),
        ("state", "initial", 16, anywhere),
        *((name, name, 8, anywhere) for name in PACKET),
        *((name, name, 16, anywhere) for name in POINTERS),
        *((f"joint, depth {n}", "cards", 4, depth(n)) for n in range(1, 9)),
        *(
            (f"joint, renderer {r}", "cards", 6, renderer(r))
            for r in ("1000", "1110", "0011", "0101")
        ),
    ],
)
def test_the_treatments_floors(trial, check, field, allowed, among):
    trial.predict(TREATMENT, field, allowed, among)
    assert check not in trial.failed()
    trial.predict(TREATMENT, field, allowed + 1, among)
    assert check in trial.failed()


@pytest.mark.parametrize("arm", [DERANGED, ABLATED])
@pytest.mark.parametrize(
    "check, right", [("packet of", 56), ("state of", 64), ("packet over", 80), ("joint over", 80)]
)
def test_a_controls_ceilings_and_the_advantage_over_it(trial, arm, check, right):
    trial.predict(arm, "initial", 160 - right)
    assert f"{check} {arm}" not in trial.failed()
    trial.predict(arm, "initial", 160 - right - 1)
    assert f"{check} {arm}" in trial.failed()


def test_the_ceiling_is_strict(trial):
    counted = json.loads(trial.read("certificate", "certificate.json"))["parameters"]
    room = 200_000_000 - sum(counted.values())
    trial.edit("certificate/certificate.json", ["parameters", "trunk"], lambda n: n + room - 1)
    assert trial.failed() == set()
    trial.edit("certificate/certificate.json", ["parameters", "trunk"], lambda n: n + 1)
    assert trial.failed() == {"parameters of the system"}


HASHES, BINDING = {"artifact hashes that differ"}, "checkpoint/binding.json"


@pytest.mark.parametrize(
    "path, keys, value, failed",
    [
        *((BINDING, ["arms", a, "parent"], OTHER, {f"other parent digests in {a}"}) for a in ARMS),
        ("score/scored.json", ["parent"], OTHER, {f"other parent digests in {a}" for a in ARMS}),
        ("score/scored.json", ["weights"], OTHER, HASHES),
        ("score/scored.json", ["development"], OTHER, HASHES),
        ("board/census.json", ["targets"], OTHER, HASHES),
        ("board/census.json", ["files", "confirmation"], OTHER, HASHES),
        (BINDING, ["arms", ABLATED, "train"], OTHER, HASHES),
        *(
            (BINDING, ["arms", DERANGED, "budget", key], value, {"distinct starts and budgets"})
            for key, value in {"initial": OTHER, "order": OTHER, "updates": 3, "rows": 63}.items()
        ),
        (
            BINDING,
            ["custody", "openings"],
            [opening(OTHER, "broken")],
            {"accesses before the checkpoint"},
        ),
    ],
)
def test_a_changed_artifact_fails_its_own_check(trial, path, keys, value, failed):
    trial.edit(path, keys, value)
    assert trial.failed() == failed


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("part", ["motor", "reader"])
def test_one_wrong_cell_fails_and_the_assessor_finds_the_weights_right(trial, arm, part):
    trial.edit("score/scored.json", [f"{part}s", arm, 0, 0], 1)
    assert trial.failed(agreed=False) == {f"{part} cells of {arm}", "checks that differ"}


def test_the_assessor_runs_the_checkpoints_own_weights(trial):
    weights = load_file(path := trial.made["checkpoint"] / WEIGHTS)
    weights["treatment.machine.motor.result.bias"] = np.float32([1e6, 0, 0, 0, 0, 0])
    save_file(weights, path)
    assert trial.failed(agreed=False) == {"metrics that differ", "checks that differ"}
    found = {check.name: check.left for check in assessor.assess(PLAN, trial.read)}
    assert (found["motor cells of treatment"], found["artifact hashes that differ"]) == (6, 1)


def test_a_false_parameter_count_is_found(trial):
    trial.edit("certificate/certificate.json", ["parameters", "compiler"], lambda n: n - 1)
    assert trial.failed(agreed=False) == {"checks that differ"}


def test_one_metric_that_no_check_uses_must_match_too(trial):
    trial.count()
    trial.edit("pilot/metrics.json", [f"{ABLATED}: halts", 0], 159)
    for checks in (trial.checks(), assessor.assess(PLAN, trial.read)):
        assert [(c.name, c.left) for c in checks if not c.passed] == [("metrics that differ", 1)]


def test_custody_is_counted_from_the_openings(trial):
    files, pins = trial.census.files, {"development": "2" * 64, "confirmation": "3" * 64}
    trial.edit("board/census.json", ["pins"], pins)
    look = opening(files["development"])
    for openings, failed in [
        ([look, opening(LOG, "broken"), *(opening(x, "custodian") for x in pins.values())], None),
        ([], "development"),
        ([look, opening(files["development"], "rehearsal")], "development"),
        ([look, opening(pins["development"], "broken")], "development"),
        ([look, opening(files["confirmation"], "broken")], "confirmation"),
        ([look, opening(pins["confirmation"], "custodian", "another split")], "confirmation"),
        ([look, opening(OTHER, "broken")], "confirmation"),
    ]:
        trial.openings = openings
        assert trial.failed() == ({f"{failed} accesses"} if failed else set())


def test_evidence_with_a_row_missing_cannot_be_recounted(trial):
    trial.count()
    path = trial.made["score"] / "treatment.jsonl"
    path.write_text(path.read_text().partition("\n")[2])
    with pytest.raises(Damaged, match="cannot be recounted"):
        assessor.assess(PLAN, trial.read)


def test_the_assessor_imports_nothing_of_the_stages_and_no_ml_library():
    nodes = list(ast.walk(ast.parse(Path(assessor.__file__).read_text())))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    tops = {name.partition(".")[0] for name in names}
    assert tops - sys.stdlib_module_names == {"runner", "schemas"}


@pytest.mark.parametrize("split, custody", [("development", "1/0"), ("confirmation", "0/1")])
def test_an_opened_board_gets_no_freeze_and_no_checkpoint(world, model, tmp_path, split, custody):
    board, receipts = world.root / "board", tmp_path / "receipts"
    write_record(receipts, evidence(world.census, opening(world.census.files[split], "broken")))
    with pytest.raises(Refused, match=custody):
        certify.function(Job(tmp_path), model, board, receipts, fits=world.fits, **world.system)
    with pytest.raises(Refused, match=custody):
        checkpoint.function(Job(tmp_path), receipts, board, world.arms)


def test_unmatched_arms_get_no_checkpoint(world, trial, tmp_path):
    odd = Path(shutil.copytree(world.arms[ABLATED], tmp_path / "odd"))
    trial.edit(f"odd/{FITTED}", ["budget", "initial"], OTHER)
    inputs = world.root / "receipts.json", world.root / "board", world.arms | {ABLATED: odd}
    with pytest.raises(Refused, match="arms differ"):
        checkpoint.function(Job(tmp_path), *inputs)


def test_hopeless_settings_are_refused_before_the_freeze(world, trial, model, tmp_path):
    def tried(**changes):
        inputs = model, trial.made["board"], world.root / "receipts.json"
        certify.function(Job(tmp_path), *inputs, **{"fits": world.fits, **world.system, **changes})

    with pytest.raises(Invalid, match="must stay below 200,000,000"):
        tried(shape=Shape(4096, 2, 3))
    with pytest.raises(Error, match="reader's table is not exact"):
        tried(fits=replace(world.fits, reader=replace(world.fits.reader, updates=1)))
    trial.edit("board/census.json", ["longest"], 8192)
    with pytest.raises(Invalid, match="the trunk takes 8192"):
        tried()
