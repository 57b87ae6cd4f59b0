"""One frozen run of the whole graph, through the CLI, on a tiny model and a pinned board."""

import json

import pytest
from msgspec.structs import asdict

from runner import Job, machine
from schemas.errors import Invalid
from stages.common.rows import write_rows
from stages.r12.settings import Trunk
from stages.terminal_state.fits import certify
from stages.terminal_state.settings import Geometry
from tests.stages import tiny
from tests.stages.cli import Template
from tests.stages.terminal_state.parts import SHAPE, board_text, sets

pytestmark = pytest.mark.xdist_group("terminal_state")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=256)


@pytest.fixture(scope="module")
def run(tmp_path_factory, model, bubblewrap):
    run = Template("terminal-state", tmp_path_factory.mktemp("terminal") / "x")
    values = {
        **run.model(model),
        **{f"packet.{name}": size for name, size in asdict(SHAPE).items()},
        "board.reader_sets": 4,
        "evaluation.batches": 1,
        "reader.fit.updates": 2,
        "compiler.fit.updates": 2,
    }
    board = board_text(sets()).encode()
    run.configure(
        values, run.pin("board.pinned", board.replace(b'"slots":[', b'"slots":[null,', 1))
    )
    run.refused = run.run("freeze", code=3)
    run.configure(values, run.pin("board.pinned", board))
    run.run("freeze")
    run.ended = run.run("run", "-j1", code=4)
    run.jobs = run.receipts()
    return run


def test_a_faulty_board_stops_the_freeze(run):
    assert "board.pinned, line 1: initials[0]: it has 6 slots" in run.refused.text


def test_two_updates_fail_the_claim_with_the_contracts_kept(run):
    checks = run.jobs["gate", 0].findings.checks
    assert len(checks) == 16
    assert {c.group for c in checks if not c.passed} == {"strict_WORLD", "strict_COMMAND"}
    assert json.loads(run.read("gate", "disposition.json"))["disposition"] in run.ended.stdout
    assert len(run.read("score", "marks.jsonl").splitlines()) == 13 * 4


def test_only_the_oracle_arm_gets_true_initial_states_and_no_model_gets_a_query(run):
    makers = {receipt.output: stage for (stage, _), receipt in run.jobs.items()}
    shared = {"commands/", "board/targets.jsonl", "board/orderings.jsonl"}
    expected = {
        "reader": {"board/lessons.jsonl", "board/worlds.jsonl"},
        "commands": {"board/commands.jsonl"},
        "autonomous": shared | {"reader/initials.jsonl"},
        "replica": shared | {"reader/initials.jsonl"},
        "oracle": shared | {"board/oracle.jsonl"},
    }
    for (stage, _), receipt in run.jobs.items():
        if stage in expected:
            reads = [read for read in receipt.claim.inputs if read.argument != "model"]
            assert {f"{makers[read.digest]}/{read.path}" for read in reads} == expected[stage]
            assert receipt.confined
    # A reader of two updates gets every WORLD wrong, so no true packet can have passed through it.
    true = run.read("board", "oracle.jsonl").splitlines()
    read = run.read("reader", "initials.jsonl").splitlines()
    assert len(read) == len(true) and not set(read) & set(true)


def test_the_arms_start_alike_and_have_one_budget(run):
    for shard in range(6):
        arms = "autonomous", "oracle"
        one, other = (json.loads(run.read(arm, "fitted.json", shard)) for arm in arms)
        assert (one["start"], one["run"]) == (other["start"], other["run"])
        assert one["losses"] != other["losses"]
        assert [run.jobs[arm, shard].findings.counters["rows presented"] for arm in arms] == [
            32
        ] * 2


def test_the_keys_are_opened_once_and_stay_sealed(run):
    run.check_one_look("score", "board", "keys.jsonl")


def test_a_replica_on_the_same_device_repeats_the_bytes_and_is_called_no_replication(run):
    assert run.jobs["replica", 0].output == run.jobs["autonomous", 0].output
    [table] = run.jobs["replication", 0].findings.exhibits
    assert table.rows[0] == ("device", machine.device(()), machine.device(()))
    assert "same kind of device, so no replication" in run.ended.stdout


def test_the_audit_passes_and_the_report_has_the_diagnostics(run, tmp_path):
    run.run("audit")
    run.run("report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in "Disposition", "margin-1", "exact packets", "room below 200,000,000", "Shohin":
        assert words in page


@pytest.mark.parametrize(
    ("layers", "width", "text", "said"),
    [
        (7, 16, "a", "the model has 6"),
        (2, 4096, "a", "stay below"),
        (2, 16, "@" * 257, "takes 256"),
    ],
)
def test_the_precheck_refuses_a_run_that_could_not_end_well(
    model, tmp_path, layers, width, text, said
):
    write_rows(tmp_path / "lessons", [])
    write_rows(tmp_path / "texts", ["b", text])
    inputs = model, tmp_path / "lessons", [tmp_path / "texts"]
    how = {"reader": Geometry(16, 1, 2, 4), "compiler": Geometry(width, 1, 2, 4), "shape": SHAPE}
    with pytest.raises(Invalid, match=said):
        certify.function(
            Job(tmp_path), *inputs, trunk=Trunk("LlamaForCausalLM", "float32", layers), **how
        )
