"""One frozen run of the whole graph, through the CLI, on a tiny model and a pinned board."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict

from cas import Store
from runner import Job, machine
from schemas.canonical import decode, sha256
from schemas.errors import Invalid
from schemas.jobs import Receipt
from stages.common.rows import write_rows
from stages.common.template import with_values
from stages.r12.settings import Trunk
from stages.terminal_state.fits import precheck
from stages.terminal_state.settings import Geometry
from tests.stages import tiny
from tests.stages.terminal_state.parts import SHAPE, board_text, sets

pytestmark = pytest.mark.xdist_group("terminal_state")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=256)


@pytest.fixture(scope="module")
def run(tmp_path_factory, model, bubblewrap):
    folder = tmp_path_factory.mktemp("terminal")

    def command(*words):
        program = Path(sys.executable).with_name(words[0])
        env = {key: value for key, value in os.environ.items() if key != "CAS_STORE"}
        words = [program, *words[1:]]
        return subprocess.run(words, cwd=folder, env=env, text=True, capture_output=True)

    def must(*words):
        done = command(*words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def configure(board):
        (folder / "board.jsonl").write_text(board)
        pinned = {"board.file.digest": sha256(board.encode()), "board.file.source": "board.jsonl"}
        (folder / "settings.toml").write_text(with_values(text, values | pinned))

    must("cas-run", "init", "terminal-state", folder, "--small")
    text = (folder / "settings.toml").read_text().replace("# [board.file]", "[board.file]")
    values = {
        "model.digest": must("cas", "put", model).split()[0],
        **dict.fromkeys(["model.source", "model.fetch"]),
        **{f"board.generate{key}": None for key in ("", ".seed", ".sets", ".edits")},
        **{f"packet.{name}": size for name, size in asdict(SHAPE).items()},
        "board.reader_sets": 4,
        "evaluation.batches": 1,
        "reader.fit.updates": 2,
        "compiler.fit.updates": 2,
    }
    configure(board_text(sets()).replace('"slots":[', '"slots":[null,', 1))
    refused = command("cas-run", "freeze")
    configure(board_text(sets()))
    must("cas-run", "freeze")
    ended = command("cas-run", "run", "-j1")
    assert ended.returncode == 4, ended.stdout + ended.stderr

    store = Store.open(folder / ".cas")
    names = store.ledger.names("experiments/terminal-state/jobs")
    digests = [store.ledger.get(name).digest for name in names if name.endswith(".outcome")]
    receipts = [decode(store.objects.read(digest), Receipt, "") for digest in digests]
    jobs = {(receipt.claim.stage, receipt.claim.shard): receipt for receipt in receipts}

    def read(stage, path, shard=0):
        return store.read(f"{jobs[stage, shard].output}/{path}")

    return SimpleNamespace(
        command=command, refused=refused, ended=ended, store=store, jobs=jobs, read=read
    )


def test_a_faulty_board_stops_the_freeze(run):
    said = run.refused.stdout + run.refused.stderr
    assert run.refused.returncode and "line 1: initials[0]: it has 6 slots" in said
    assert "Traceback" not in said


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
    looks = [opening for _, opening in run.store.seals.openings() if opening.kind != "custodian"]
    assert [look.claim.rpartition("/")[2] for look in looks] == ["score.0.1.claim"]
    assert run.command("cas", "cat", f"{run.jobs['board', 0].output}/keys.jsonl").returncode == 3


def test_a_replica_on_the_same_device_repeats_the_bytes_and_is_called_no_replication(run):
    assert run.jobs["replica", 0].output == run.jobs["autonomous", 0].output
    [table] = run.jobs["replication", 0].findings.exhibits
    assert table.rows[0] == ("device", machine.device(()), machine.device(()))
    assert "same kind of device, so no replication" in run.ended.stdout


def test_the_audit_passes_and_the_report_has_the_diagnostics(run, tmp_path):
    audited = run.command("cas-run", "audit")
    assert audited.returncode == 0, audited.stdout + audited.stderr
    assert run.command("cas-run", "report", tmp_path / "report.html").returncode == 0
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
        precheck.function(
            Job(tmp_path), *inputs, trunk=Trunk("LlamaForCausalLM", "float32", layers), **how
        )
