"""Forgeries whose checksums and digests all hold, so that only the rules can expose them."""

# ruff: noqa: F811
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runner import history, report
from schemas.canonical import encode
from schemas.errors import Error
from schemas.seals import Opening
from tests.runner.finished import finished, forger  # noqa: F401

GATE, COUNT, SPLIT, IDLE = (f"jobs/{name}.0.1" for name in ("gate", "count", "split", "idle"))
LONG_AGO, FAR_AHEAD = "2001-01-01T00:00:00+00:00", "2999-01-01T00:00:00+00:00"
FORGERIES = []


def exposed_by(fault, experiment="first"):
    def register(forge):
        FORGERIES.append(pytest.param(forge, experiment, fault, id=forge.__name__))

    return register


def in_both_plans(f, change):
    for name in ("plan.0", "plan.1"):
        f.rewrite(name, change)


def first_check(f, **changes):
    f.rewrite(f"{GATE}.outcome", lambda r: r["findings"]["checks"][0].update(changes))


def look_of(f, stage):
    claim = f.full(f"jobs/{stage}.0.1.claim")
    return next((name, o) for name, o in f.store.seals.openings() if o.claim == claim)


def edit_evidence(f, change):
    f.rewrite_object(f.get(f"{GATE}.claim")["detail"]["inputs"][-1]["digest"], change)


@exposed_by("the closing says PASS, but the records give FAIL", "second")
def another_verdict(f):
    f.close(verdict="PASS")


@exposed_by("the closing says NO VERDICT, but the records give FAIL", "second")
def a_failure_called_an_accident(f):
    f.close(verdict="NO VERDICT", gate=None)


@exposed_by("closed early")
def the_gate_dropped(f):
    f.remove(f"{GATE}.claim", f"{GATE}.outcome")
    f.close(verdict="NO VERDICT", gate=None)


@exposed_by("does not name the gate's receipt")
def another_gate(f):
    f.close(gate=f.get(f"{IDLE}.outcome")["digest"])


@exposed_by("check enough is stored as True")
def a_check_that_does_not_hold(f):
    first_check(f, left="5")


@exposed_by("not those in its output")
def a_side_improved(f):
    first_check(f, left="70")


@exposed_by("cannot be computed")
def a_side_that_is_no_number(f):
    first_check(f, left="1/0")


@exposed_by("the gate has no checks")
def no_checks(f):
    f.rewrite(f"{GATE}.outcome", lambda r: r["findings"].update(checks=[]))


@exposed_by("does not disclose: amended")
def an_amendment_not_disclosed(f):
    f.close(disclosures=[])


@exposed_by("does not disclose: looked again", "third")
def a_further_look_not_disclosed(f):
    f.close(disclosures=[])


@exposed_by("no record supports", "second")
def praise_added(f):
    f.close(disclosures=["replicated"])


@exposed_by("closed in another store")
def closed_in_a_copy(f):
    f.close(store="0" * 32)


@exposed_by("plans are not those of its plan records")
def an_amendment_left_out(f):
    f.close(plans=f.load("closing")["plans"][:1])


@exposed_by("of no kind")
def a_strange_record(f):
    f.put("blessing", f.get("plan.0"))


@exposed_by("forbids amendment")
def an_amendment_where_forbidden(f):
    in_both_plans(f, lambda plan: plan.update(amendable=False))


@exposed_by("what no amendment may: count: attempts: 2 -> 3")
def attempts_amended(f):
    f.rewrite("plan.1", lambda plan: plan["stages"][1].update(attempts=3))


@exposed_by("misstates its diff; it really changes")
def a_change_not_listed(f):
    f.rewrite("plan.1", lambda plan: plan["amendment"]["changes"].pop())


@exposed_by("misstates its diff")
def a_patch_left_out(f):
    f.rewrite("plan.1", lambda plan: plan["amendment"].update(patch=""))


@exposed_by("misstates its diff")
def a_silent_move_to_another_store(f):
    f.detail("plan.0", store="0" * 32)


@exposed_by("does not name the plan before it")
def another_parent(f):
    f.rewrite("plan.1", lambda plan: plan["amendment"].update(parent="0" * 64))


def claim_under_the_freeze(f, attempt):
    freeze = f.get("plan.0")["digest"]
    f.put(f"{attempt}.claim", f.get(f"{attempt}.claim") | {"digest": freeze})
    f.rewrite(f"{attempt}.outcome", lambda receipt: receipt.update(plan=freeze))


@exposed_by("its stage was amended afterwards")
def a_claimed_stage_amended(f):
    claim_under_the_freeze(f, SPLIT)


@exposed_by("looked at sealed data, and the plan was amended afterwards")
def an_amendment_after_the_look(f):
    claim_under_the_freeze(f, GATE)


@exposed_by("amended before its inputs were made")
def a_job_under_a_stale_plan(f):
    claim_under_the_freeze(f, COUNT)


@exposed_by("the plan was amended after")
def an_amendment_after_a_broken_seal(f):
    bank = f.load("plan.0")["sealed_pins"][0]
    f.store.seals.open(Opening(bank, "broken", LONG_AGO, reason="a peek"), 1)
    f.detail("plan.0", time=LONG_AGO)
    f.close(f"openings/{bank}.1")


@exposed_by("must open split/answer.txt")
def sealed_data_read_unopened(f):
    in_both_plans(f, lambda plan: plan["stages"][-1]["inputs"][1].update(opening=None))


@exposed_by("must be one job with one attempt")
def a_gate_with_two_attempts(f):
    in_both_plans(f, lambda plan: plan["stages"][-1].update(attempts=2))


@exposed_by("gate.0.2 is beyond the 1 that the plan allows")
def a_second_attempt(f):
    f.copy_attempt(GATE, "jobs/gate.0.2", attempt=2)


@exposed_by("count.0.2 follows an attempt that was done")
def an_attempt_after_success(f):
    f.copy_attempt(COUNT, "jobs/count.0.2", attempt=2)


@exposed_by("count.1.2 follows an attempt that is not on record")
def a_failed_attempt_dropped(f):
    f.remove("jobs/count.1.1.claim", "jobs/count.1.1.outcome")


@exposed_by("follows an attempt that was running")
def a_failed_outcome_dropped(f):
    f.remove("jobs/count.1.1.outcome")


@exposed_by("is no job of the plan")
def a_further_shard(f):
    f.copy_attempt(COUNT, "jobs/count.2.1", shard=2)


@exposed_by("holds the claim of another attempt")
def an_attempt_renamed(f):
    f.claim(COUNT, shard=7)


@exposed_by("under no frozen plan")
def a_working_job_passed_off(f):
    f.claim(COUNT, mode="working")


@exposed_by("follows no claim")
def an_outcome_alone(f):
    f.remove(f"{COUNT}.claim")


@exposed_by("though idle was not done")
def a_stage_skipped(f):
    f.remove(f"{IDLE}.claim", f"{IDLE}.outcome")


@exposed_by("before the stages that it needs had finished")
def a_look_before_the_inputs_were_final(f):
    f.rewrite(f"{IDLE}.outcome", lambda receipt: receipt.update(finished=FAR_AHEAD))


@exposed_by("has the receipt of another claim")
def a_receipt_of_another_claim(f):
    f.detail(f"{COUNT}.claim", time=FAR_AHEAD)


@exposed_by("contradicts its receipt")
def a_failure_recorded_as_lost(f):
    f.detail("jobs/count.1.1.outcome", status="lost")


@exposed_by("read as model something other than")
def another_pin(f):
    rows, model = f.get(f"{COUNT}.claim")["detail"]["inputs"]
    f.claim(COUNT, inputs=[rows, model | {"digest": rows["digest"]}])


@exposed_by("read as counts something other than count")
def the_better_shard_counted_twice(f):
    _, better, *rest = f.get(f"{GATE}.claim")["detail"]["inputs"]
    f.claim(GATE, inputs=[better, better, *rest])


@exposed_by("as many inputs")
def a_shard_left_out(f):
    f.claim(GATE, inputs=f.get(f"{GATE}.claim")["detail"]["inputs"][1:])


@exposed_by("was given other receipts")
def a_failure_kept_from_custody(f):
    failed = f.get("jobs/count.1.1.outcome")["digest"]
    edit_evidence(f, lambda evidence: evidence["receipts"].pop(failed))


@exposed_by("was given other openings")
def an_opening_that_a_stage_saw_dropped(f):
    edit_evidence(f, lambda e: e["openings"].append(e["openings"][0] | {"kind": "broken"}))


@exposed_by("not the one that the plan expects")
def an_unexpected_output(f):
    output = f.load(f"{COUNT}.outcome")["output"]
    f.detail(f"{IDLE}.outcome", output=output)
    f.rewrite(f"{IDLE}.outcome", lambda receipt: receipt.update(output=output))


@exposed_by("ran unconfined")
def an_unconfined_job(f):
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
def a_borrowed_account(f):
    run_under_slurm(f, {"job": {"cluster": "c", "id": "8"}}, {})


@exposed_by("was given other accounts")
def a_time_out_kept_from_custody(f):
    run_under_slurm(f, {"state": "TIMEOUT"}, {})


def test_an_account_may_grow_after_custody_saw_it_running(forger):
    run_under_slurm(forger, {}, {"state": "RUNNING", "elapsed_seconds": 5})
    forger.close(gate=forger.get(f"{GATE}.outcome")["digest"])
    assert forger.audit().faults == []
    assert "GPU time charged</dt><dd>3m00s" in report.page(history.load(forger.store, "first"))


@exposed_by("false size or BLAKE3")
def a_tree_that_lets_other_weights_through(f):
    model = f.get(f"{COUNT}.claim")["detail"]["inputs"][1]["digest"]
    f.rewrite_object(model, lambda tree: tree["entries"][1].update(blake3="0" * 64))


@exposed_by("holdout of attempt split.0.1 was not sealed")
def a_seal_dropped(f):
    edit_evidence(f, lambda evidence: evidence["seals"].clear())
    f.remove(f.seal("split/holdout"))


@exposed_by("the log of attempt gate.0.1 was not sealed")
def a_log_unsealed(f):
    f.remove(f.seal("the log of gate"))


@exposed_by("the output of attempt spill.0.1 was not sealed", "third")
def a_broken_jobs_output_unsealed(f):
    f.remove(f.seal("what spill left unfinished"))


@exposed_by("was not sealed in full", "second")
def a_pin_unsealed(f):
    f.remove(f.seal(f.load("plan.0")["sealed_pins"][0]))


@exposed_by("not a seal of this experiment under its own name")
def a_seal_emptied(f):
    f.detail(f.seal("the log of gate"), files=[])


@exposed_by("no opening records that")
def a_look_without_an_opening(f):
    f.remove(look_of(f, "gate")[0])


@exposed_by("an opening that the plan does not allow")
def a_second_opening(f):
    look = look_of(f, "gate")[1]
    f.put(f"openings/{look.digest}.1", f.get(f"openings/{look.digest}.0"))
    f.close(f"openings/{look.digest}.1")


@exposed_by("an opening that the plan does not allow")
def a_look_called_custody(f):
    f.detail(look_of(f, "gate")[0], kind="custodian")


@exposed_by("follows an opening that the closing leaves out", "third")
def an_earlier_look_dropped(f):
    f.remove(f"openings/{look_of(f, 'spill')[1].digest}.0")


@exposed_by("the look gives no reason", "third")
def a_further_look_without_reason_and_backdated(f):
    f.detail(look_of(f, "spill")[0], reason="", time=LONG_AGO)
    f.close(disclosures=[])


def name_as_pass(f, digest):
    f.rewrite("plan.0", lambda plan: plan["stages"][0]["inputs"][0].update(passed=digest))


@exposed_by("holdout of first, whose PASS is not named", "second")
def a_holdout_opened_without_a_pass(f):
    name_as_pass(f, None)
    f.detail(look_of(f, "g")[0], time=FAR_AHEAD)


@exposed_by("is no PASS", "second")
def a_holdout_opened_on_a_fail(f):
    failed = f.load("experiments/first/closing") | {"verdict": "FAIL"}
    name_as_pass(f, f.store.put_bytes(encode(failed)))


@exposed_by("is no PASS of an experiment that sealed it", "second")
def a_holdout_opened_on_a_strangers_pass(f):
    other = f.load("experiments/third/closing") | {"verdict": "PASS"}
    name_as_pass(f, f.store.put_bytes(encode(other)))


@pytest.mark.parametrize(("forge", "experiment", "fault"), FORGERIES)
def test_forgery(forger, forge, experiment, fault):
    forger.experiment = experiment
    forge(forger)
    forger.close()
    found = forger.audit()
    assert not found.sound
    assert any(fault in each for each in found.faults), found.faults


def leaves(value):
    for key, inner in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        if isinstance(inner, list | dict):
            yield from leaves(inner)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_any_value_in_any_field_ends_in_a_finding_or_a_message(finished, forger, data):
    originals = {
        path: path.read_bytes() for path in forger.root.glob("ledger/**/*") if path.is_file()
    }
    name = data.draw(st.sampled_from([*forger.load("closing")["records"], "closing"]))
    odd = [None, "", "../x", "split", "0" * 64, finished.model, -1, 0, 10**18, [], False]

    def change(value):
        holder, key = data.draw(st.sampled_from(list(leaves(value))))
        holder[key] = data.draw(st.sampled_from(odd))

    if name == "closing":
        closing = forger.load(name)
        change(closing)
        forger.put(name, forger.get(name) | {"digest": forger.store.put_bytes(encode(closing))})
    elif name.endswith((".outcome", "plan.0", "plan.1")):
        forger.rewrite(name, change)
        forger.close()
    else:
        record = forger.get(name)
        change(record["detail"])
        forger.put(name, record)
        forger.close()
    try:
        found = forger.audit(finished.passed), forger.audit()
        assert found[0].sound == (found[1].closing == finished.passed)
    except Error as error:
        assert "closing" in str(error)
    finally:
        for path, original in originals.items():
            path.unlink()
            path.write_bytes(original)
