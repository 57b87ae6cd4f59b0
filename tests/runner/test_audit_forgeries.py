"""Forgeries whose checksums and digests all hold, so that only the rules can expose them."""

# ruff: noqa: F811
from msgspec.structs import replace

from runner import history, report
from schemas.canonical import encode
from schemas.seals import Opening
from schemas.store import Tree
from tests.runner.finished import finished, forger  # noqa: F401
from tests.runner.forgeries import (
    COUNT,
    FAR_AHEAD,
    GATE,
    IDLE,
    LONG_AGO,
    SPLIT,
    edit_evidence,
    exposed_by,
)

AFTERWARDS = {"name": "replica", "kind": "function", "inputs": []}


def in_both_plans(f, change):
    for name in ("plan.0", "plan.1"):
        f.rewrite(name, change)


def first_check(f, **changes):
    f.rewrite(f"{GATE}.outcome", lambda r: r["findings"]["checks"][0].update(changes))


@exposed_by("the closing says PASS, but the records give FAIL", "second")
def test_another_verdict(f):
    f.close(verdict="PASS")


@exposed_by("the closing says NO VERDICT, but the records give FAIL", "second")
def test_a_failure_called_an_accident(f):
    f.close(verdict="NO VERDICT", gate=None)


@exposed_by("closed early")
def test_the_gate_dropped(f):
    f.remove(f"{GATE}.claim", f"{GATE}.outcome")
    f.close(verdict="NO VERDICT", gate=None)


@exposed_by("does not name the gate's receipt")
def test_another_gate(f):
    f.close(gate=f.get(f"{IDLE}.outcome")["digest"])


@exposed_by("check enough is stored as True")
def test_a_check_that_does_not_hold(f):
    first_check(f, left="5")


@exposed_by("not those in its output")
def test_a_side_improved(f):
    first_check(f, left="70")


@exposed_by("cannot be computed")
def test_a_side_that_is_no_number(f):
    first_check(f, left="1/0")


@exposed_by("closed early", "second")
def test_a_stage_after_the_gate_dropped(f):
    f.rewrite("plan.0", lambda p: p["stages"].append(p["stages"][0] | AFTERWARDS))


@exposed_by("the gate has no checks")
def test_no_checks(f):
    f.rewrite(f"{GATE}.outcome", lambda r: r["findings"].update(checks=[]))


@exposed_by("does not disclose: amended")
def test_an_amendment_not_disclosed(f):
    f.close(disclosures=[])


@exposed_by("does not disclose: looked again", "third")
def test_a_further_look_not_disclosed(f):
    f.close(disclosures=[])


@exposed_by("no record supports", "second")
def test_praise_added(f):
    f.close(disclosures=["replicated"])


@exposed_by("closed in another store")
def test_closed_in_a_copy(f):
    f.close(store="0" * 32)


@exposed_by("plans are not those of its plan records")
def test_an_amendment_left_out(f):
    f.close(plans=f.load("closing")["plans"][:1])


@exposed_by("of no kind")
def test_a_strange_record(f):
    f.put("blessing", f.get("plan.0"))


@exposed_by("forbids amendment")
def test_an_amendment_where_forbidden(f):
    in_both_plans(f, lambda plan: plan.update(amendable=False))


@exposed_by("what no amendment may: count: attempts: 2 -> 3")
def test_attempts_amended(f):
    f.rewrite("plan.1", lambda plan: plan["stages"][1].update(attempts=3))


@exposed_by("misstates its diff; it really changes")
def test_a_change_not_listed(f):
    f.rewrite("plan.1", lambda plan: plan["amendment"]["changes"].pop())


@exposed_by("misstates its diff")
def test_a_patch_left_out(f):
    f.rewrite("plan.1", lambda plan: plan["amendment"].update(patch=""))


@exposed_by("misstates its diff")
def test_a_silent_move_to_another_store(f):
    f.detail("plan.0", store="0" * 32)


@exposed_by("key.txt in the code of idle is sealed data")
def test_sealed_data_carried_in_as_code(f):
    plan = f.load("plan.0")
    key = replace(f.store.objects.entry(plan["sealed_pins"][0]), path="key.txt")
    code = f.store.put_bytes(encode(Tree((key,))))
    in_both_plans(f, lambda plan: plan["stages"][2].update(code=code))


@exposed_by("does not name the plan before it")
def test_another_parent(f):
    f.rewrite("plan.1", lambda plan: plan["amendment"].update(parent="0" * 64))


def claim_under_the_freeze(f, attempt):
    freeze = f.get("plan.0")["digest"]
    f.put(f"{attempt}.claim", f.get(f"{attempt}.claim") | {"digest": freeze})
    f.rewrite(f"{attempt}.outcome", lambda receipt: receipt.update(plan=freeze))


@exposed_by("its stage was amended afterwards")
def test_a_claimed_stage_amended(f):
    claim_under_the_freeze(f, SPLIT)


@exposed_by("looked at sealed data, and the plan was amended afterwards")
def test_an_amendment_after_the_look(f):
    claim_under_the_freeze(f, GATE)


@exposed_by("amended before its inputs were made")
def test_a_job_under_a_stale_plan(f):
    claim_under_the_freeze(f, COUNT)


@exposed_by("the plan was amended after")
def test_an_amendment_after_a_broken_seal(f):
    bank = f.load("plan.0")["sealed_pins"][0]
    f.store.seals.open(Opening(bank, "broken", LONG_AGO, reason="a peek"), 1)
    f.detail("plan.0", time=LONG_AGO)
    f.close(f"openings/{bank}.1")


@exposed_by("must open split/answer.txt")
def test_sealed_data_read_unopened(f):
    in_both_plans(f, lambda plan: plan["stages"][-1]["inputs"][1].update(opening=None))


@exposed_by("must be one job with one attempt")
def test_a_gate_with_two_attempts(f):
    in_both_plans(f, lambda plan: plan["stages"][-1].update(attempts=2))


@exposed_by("gate.0.2 is beyond the 1 that the plan allows")
def test_a_second_attempt(f):
    f.copy_attempt(GATE, "jobs/gate.0.2", attempt=2)


@exposed_by("count.0.2 follows an attempt that was done")
def test_an_attempt_after_success(f):
    f.copy_attempt(COUNT, "jobs/count.0.2", attempt=2)


@exposed_by("count.1.2 follows an attempt that is not on record")
def test_a_failed_attempt_dropped(f):
    f.remove("jobs/count.1.1.claim", "jobs/count.1.1.outcome")


@exposed_by("follows an attempt that was running")
def test_a_failed_outcome_dropped(f):
    f.remove("jobs/count.1.1.outcome")


@exposed_by("is no job of the plan")
def test_a_further_shard(f):
    f.copy_attempt(COUNT, "jobs/count.2.1", shard=2)


@exposed_by("holds the claim of another attempt")
def test_an_attempt_renamed(f):
    f.claim(COUNT, shard=7)


@exposed_by("under no frozen plan")
def test_a_working_job_passed_off(f):
    f.claim(COUNT, mode="working")


@exposed_by("follows no claim")
def test_an_outcome_alone(f):
    f.remove(f"{COUNT}.claim")


@exposed_by("though idle was not done")
def test_a_stage_skipped(f):
    f.remove(f"{IDLE}.claim", f"{IDLE}.outcome")


@exposed_by("before the stages that it needs had finished")
def test_a_look_before_the_inputs_were_final(f):
    f.rewrite(f"{IDLE}.outcome", lambda receipt: receipt.update(finished=FAR_AHEAD))


@exposed_by("has the receipt of another claim")
def test_a_receipt_of_another_claim(f):
    f.detail(f"{COUNT}.claim", time=FAR_AHEAD)


@exposed_by("contradicts its receipt")
def test_a_failure_recorded_as_lost(f):
    f.detail("jobs/count.1.1.outcome", status="lost")


@exposed_by("read as model something other than")
def test_another_pin(f):
    rows, model = f.get(f"{COUNT}.claim")["detail"]["inputs"]
    f.claim(COUNT, inputs=[rows, model | {"digest": rows["digest"]}])


@exposed_by("read as counts something other than count")
def test_the_better_shard_counted_twice(f):
    _, better, *rest = f.get(f"{GATE}.claim")["detail"]["inputs"]
    f.claim(GATE, inputs=[better, better, *rest])


@exposed_by("as many inputs")
def test_a_shard_left_out(f):
    f.claim(GATE, inputs=f.get(f"{GATE}.claim")["detail"]["inputs"][1:])


@exposed_by("was given other receipts")
def test_a_failure_kept_from_custody(f):
    failed = f.get("jobs/count.1.1.outcome")["digest"]
    edit_evidence(f, lambda evidence: evidence["receipts"].pop(failed))


@exposed_by("was given other openings")
def test_an_opening_that_a_stage_saw_dropped(f):
    edit_evidence(f, lambda e: e["openings"].append(e["openings"][0] | {"kind": "broken"}))


@exposed_by("not the one that the plan expects")
def test_an_unexpected_output(f):
    output = f.load(f"{COUNT}.outcome")["output"]
    f.detail(f"{IDLE}.outcome", output=output)
    f.rewrite(f"{IDLE}.outcome", lambda receipt: receipt.update(output=output))


@exposed_by("ran unconfined")
def test_an_unconfined_job(f):
    f.rewrite(f"{COUNT}.outcome", lambda receipt: receipt.update(confined=False))


def run_under_slurm(f, stored, told):
    """As if the first shard had been Slurm's job 7, with these changes to its two accounts."""
    job = {"cluster": "c", "id": "7", "restarts": 0}
    account = {"job": job, "state": "COMPLETED", "exit_code": "0:0", "nodes": "n"}
    account |= {"elapsed_seconds": 90, "gpu_seconds": 180}
    f.claim(COUNT, slurm=job)
    outcome = f.get(f"{COUNT}.outcome")
    f.put(f"{COUNT}.account", outcome | {"holds": [], "detail": account | stored})

    def tell(evidence):
        evidence["receipts"][outcome["digest"]] = f.load(f"{COUNT}.outcome")
        evidence["accounts"][outcome["digest"]] = account | told

    edit_evidence(f, tell)


@exposed_by("account of another job")
def test_a_borrowed_account(f):
    run_under_slurm(f, {"job": {"cluster": "c", "id": "8"}}, {})


@exposed_by("was given other accounts")
def test_a_time_out_kept_from_custody(f):
    run_under_slurm(f, {"state": "TIMEOUT"}, {})


@exposed_by("was given other accounts")
def test_an_account_kept_from_custody(f):
    run_under_slurm(f, {"state": "TIMEOUT"}, {})
    edit_evidence(f, lambda evidence: evidence["accounts"].clear())


def test_an_account_may_grow_after_custody_saw_it_running(forger):
    run_under_slurm(forger, {}, {"state": "RUNNING", "elapsed_seconds": 5})
    forger.close(gate=forger.get(f"{GATE}.outcome")["digest"])
    assert forger.audit().faults == []
    assert "GPU time charged</dt><dd>3m00s" in report.page(history.load(forger.store, "first"))


@exposed_by("false size or BLAKE3")
def test_a_tree_that_lets_other_weights_through(f):
    model = f.get(f"{COUNT}.claim")["detail"]["inputs"][1]["digest"]
    f.rewrite_object(model, lambda tree: tree["entries"][1].update(blake3="0" * 64))
