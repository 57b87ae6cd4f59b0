"""A break in custody fails its own check, and stops no stage."""

import pytest
from msgspec.structs import replace

from schemas.canonical import digest_of
from schemas.errors import Error
from schemas.jobs import Account, Read, SlurmJob, Usage
from schemas.seals import Opening
from stages.banks import Value
from stages.common.rows import write_rows
from stages.pcf1.score import score
from stages.revision.records import Key
from tests.stages.pcf1.world import World, named


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, 6)


def grade(world):
    keys = [Key(row.identity, "math", Value("7")) for row in world.board]
    write_rows(world.folder / "keys", keys)
    score.function(world.job("score"), world.folder / "custody", world.folder / "keys")


def broken(world):
    world.authorize()
    grade(world)
    checks = [check for check in world.checks() if check.group == "complete_custody"]
    return {check.name: check.left for check in checks if not check.passed}


def test_intact_custody_passes(world):
    assert broken(world) == {}


@pytest.mark.parametrize(
    "change, check",
    [
        ({"text": " \n"}, "empty candidates"),
        ({"prompt": named("another prompt")}, "malformed candidates"),
        ({"generated_tokens": 9}, "malformed candidates"),
    ],
)
def test_a_bad_candidate(world, change, check):
    world.arms["self_refine"][2] = replace(world.arms["self_refine"][2], **change)
    assert broken(world) == {check: 1}


@pytest.mark.parametrize(
    "change, found",
    [
        ({"text": "revision unchanged"}, {"malformed selections": 1}),
        ({"text": ""}, {"malformed selections": 1, "empty selections": 1}),
        ({"lineage": "self_refine", "text": "self_refine"}, {"malformed selections": 1}),
        ({"scores": (0.0, 1.0)}, {"malformed selections": 1, "order-consistent": 5}),
        ({"scores": (0.0, 1.0), "swapped": (1.0, 0.0)}, {"malformed selections": 1}),
        ({"scores": (1.0, 1.0), "swapped": (1.0, 1.0)}, {}),
        (
            {
                "scores": (1.0, 1.0),
                "swapped": (1.0, 1.0),
                "lineage": "unchanged",
                "text": "unchanged",
            },
            {"malformed selections": 1},
        ),
        ({"truncated": True}, {"truncated assessments": 1}),
        ({"swapped": (1.0, 0.0)}, {"order-consistent": 5}),
    ],
)
def test_a_bad_selection(world, change, found):
    world.selections[0] = replace(world.selections[0], **change)
    assert broken(world) == found


@pytest.mark.parametrize("spoil", [list.pop, list.reverse, lambda rows: rows.append("no row")])
def test_an_arm_that_does_not_cover_the_board(world, spoil):
    spoil(world.arms["self_refine"])
    assert broken(world) == {"self_refine covers": 0}


def test_missing_selections(world):
    world.selections.pop()
    assert broken(world) == {"commit covers": 0, "order-consistent": 0, "malformed selections": 6}


def test_another_model(world):
    world.reads["arm_unchanged"] = [Read("model", named("another"))]
    assert broken(world) == {"model mismatches": 1}


def test_another_bank(world):
    world.reads["source_freeze"] = [Read("files", named("another"))]
    assert broken(world) == {"data mismatches": 1}


def test_an_arm_with_the_wrong_adapter(world):
    world.adapters["arm_unchanged"] = "revision_fit"
    assert broken(world) == {"checkpoint mismatches": 1}


def test_another_plan(world):
    world.changes["arm_revision"] = lambda receipt: replace(receipt, plan=named("amended"))
    assert broken(world) == {"runtime mismatches": 1}


@pytest.mark.parametrize("maker", ["revision", "commit"])
def test_a_job_that_imported_other_versions(world, maker):
    world.versions[maker] = "torch 2.7"
    assert broken(world) == {"environment mismatches": 1}


def test_another_device_is_shown_and_is_no_fault(world):
    world.changes["arm_revision"] = lambda receipt: replace(receipt, usage=Usage("V100"))
    assert ("arm_revision", "V100", 1) in world.authorize().exhibits[0].rows
    assert broken(world) == {}


def test_another_probe(world):
    world.probe = named("another")
    assert broken(world) == {"sandbox mismatches": 1}


def test_an_input_that_no_receipt_made(world):
    world.reads["arm_revision"].append(Read("drafts", named("edited"), "", named("no receipt")))
    assert broken(world) == {"result mismatches": 1}


def claimed(**changes):
    return lambda receipt: replace(receipt, claim=replace(receipt.claim, **changes))


def test_a_second_attempt(world):
    world.changes["arm_revision"] = claimed(attempt=2)
    assert broken(world) == {"compute mismatches": 1}


@pytest.mark.parametrize(
    "submitted, accounted, state, faults",
    [
        *((False, "41", state, 0) for state in ("COMPLETED", "RUNNING", "TIMEOUT", "CANCELLED")),
        (True, "41", "COMPLETED", 0),
        (True, "41", "TIMEOUT", 1),
        (False, "42", "COMPLETED", 1),
        (False, None, None, 1),
    ],
)
def test_scheduler_accounting(world, submitted, accounted, state, faults):
    world.changes["arm_revision"] = claimed(slurm=SlurmJob("cluster", "41"), submitted=submitted)
    if accounted:
        account = Account(SlurmJob("cluster", accounted), state, "0:0", 1, 1, "node")
        world.evidence["accounts"] = {digest_of(world.receipts()["arm_revision"]): account}
    assert broken(world) == ({"compute mismatches": 1} if faults else {})


@pytest.mark.parametrize(
    "experiment, reason, found",
    [("other", "new seed", {"holdout accesses": 1}), ("other", "", {}), ("x", "new seed", {})],
)
def test_another_split_of_the_banks(world, experiment, reason, found):
    opening = Opening(named("bank"), "custodian", "then", experiment, reason=reason)
    world.evidence["openings"] = (opening,)
    assert broken(world) == found


@pytest.mark.parametrize("argument, found", [("rows", {}), ("model", {"public accesses": 1})])
def test_barred_names_count_only_where_a_model_is_loaded(world, argument, found):
    world.reads["publication_table"] = [Read(argument, named("model"))]
    assert broken(world) == found


@pytest.mark.parametrize(
    "sealed, kind, found",
    [
        ("bank", "custodian", {}),
        ("bank", "broken", {"holdout accesses": 1}),
        ("bank", "job", {"holdout accesses": 1}),
        ("keys", "broken", {"assessor accesses": 1}),
    ],
)
def test_openings(world, sealed, kind, found):
    world.evidence["openings"] = (Opening(named(sealed), kind, "then"),)
    assert broken(world) == found


@pytest.mark.parametrize(
    "read, counter",
    [
        (Read("sources", named("other"), "Public/rows.jsonl"), "public"),
        (Read("product_rows", named("other")), "product"),
        (Read("sources", named("bank")), "holdout"),
        (Read("sources", named("source_freeze"), "assessors/train.jsonl"), "assessor"),
    ],
)
def test_forbidden_reads(world, read, counter):
    world.reads["arm_revision"].append(read)
    assert broken(world) == {f"{counter} accesses": 1}


def test_the_score_takes_only_what_custody_authorized(world):
    world.authorize()
    entries = world.folder / "custody/entries.jsonl"
    entries.write_text(entries.read_text().replace('"text":"revision"', '"text":"#### 7"'))
    with pytest.raises(Error, match="authorized other candidates"):
        grade(world)
    assert not list((world.folder / "score").iterdir())
