"""One frozen run through the real commands, on a tiny model, with a patched evaluator."""

import json
from types import SimpleNamespace

import pytest

from schemas.canonical import sha256
from tests.stages import tiny
from tests.stages.cli import Template

pytestmark = pytest.mark.xdist_group("digit-motor")

REASON = "roll each cycle for three transitions"
BOARD = [("mine", "472+385"), ("mine", "600-199"), ("long", "90501-00177")]


@pytest.fixture(scope="module")
def run(tmp_path_factory, bubblewrap):
    project = Template("digit-motor", tmp_path_factory.mktemp("digit-motor") / "x")
    model = tiny.write("llama", project.folder.parent / "model", num_hidden_layers=2)
    rows = "".join(json.dumps({"regime": r, "problem": p}) + "\n" for r, p in BOARD)
    values = {
        **project.model(model),
        "trunk.layers": 2,
        "board.regimes.0.teach": 40,
        "board.regimes.0.fit": 20,
        "teach.updates": 30,
        "teach.learning_rate": 0.02,
        "teach.rivals": 0,
        "motor.hidden": 16,
        "motor.updates": 4,
        "evaluation.new_tokens": 2,
        "compute.trunk.cpus": 1,
    }
    project.configure(values, project.pin("board.pinned", rows.encode()))
    project.run("freeze")
    project.run("run", "--before", "evaluate")

    project.edit("settings.toml", "hidden = 16", "hidden = 32")
    refit = project.run("amend", "--reason", "a wider motor", code=3)
    project.edit("settings.toml", "hidden = 32", "hidden = 16")
    project.edit("evaluator.py", "CYCLE_LENGTH = 2", "CYCLE_LENGTH = 3")
    project.edit("settings.toml", "slack = 2", "slack = 4")
    project.run("amend", "--reason", REASON)

    project.run("stage", "evaluate")
    project.edit("settings.toml", "digit = 0.99", "digit = 0.01")
    late = project.run("amend", "--reason", "a kinder threshold", code=3)
    ended = project.run("run", code=4)
    project.run("report", "report.html")
    return SimpleNamespace(
        project=project,
        refit=refit,
        late=late,
        ended=ended,
        report=(project.folder / "report.html").read_text(),
        result=json.loads(project.output("evaluate", "eval.json")),
    )


def test_a_barely_taught_model_fails_with_mechanics_and_routing_intact(run):
    checks = json.loads(run.project.output("gate", "checks.json"))
    failed = {check["group"] for check in checks if not check["passed"]}
    assert "2 held-out actuator" in failed and not failed & {"1 mechanical", "6 routing"}
    assert "99/100" in {check["right"] for check in checks}
    assert run.result["rates"]["treatment"]["firings at sites"]["mine"][0] >= 10
    assert "exploratory" in run.ended.stdout and "promotes no architecture" in run.report


def test_the_patch_took_effect_and_is_disclosed(run):
    trials = map(json.loads, run.project.output("evaluate", "trials.jsonl").splitlines())
    assert {len(t["expected"]) for t in trials if t["kind"] == "cycle"} == {2, 3}
    assert REASON in run.ended.stdout
    for shown in ("<small>amended</small>", REASON, "+CYCLE_LENGTH = 3", "slack: 2 -&gt; 4"):
        assert shown in run.report
    assert '["evaluation.slack","2","4"]' in run.project.output("departures", "departures.jsonl")


def test_the_training_source_is_recorded_apart_from_the_evaluators(run):
    fit, own = (run.project.output(s, "source.sha256") for s in ("fit_treatment", "evaluate"))
    patched = f"{sha256((run.project.folder / 'evaluator.py').read_bytes())}  evaluator.py\n"
    assert patched in own and "evaluator.py" not in fit and "digit_motor/system.py" in fit
    assert run.result["source"] == sha256(own.encode())
    assert set(run.result["training_sources"].values()) == {sha256(fit.encode())}


def test_neither_a_fitted_motor_nor_anything_after_the_look_can_be_amended(run):
    assert "has been claimed" in run.refit.text
    assert "no amendment follows a look" in run.late.text


def test_the_board_is_looked_at_once_and_stays_sealed(run):
    run.project.check_one_look("evaluate", "board", "board.jsonl")


def test_the_audit_passes(run):
    assert REASON in run.project.run("audit").text
