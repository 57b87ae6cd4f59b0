"""Forged seals, openings and holdouts, whose checksums and digests all hold."""

from schemas.canonical import encode
from schemas.seals import Opening
from tests.runner.finished import finished, forger  # noqa: F401
from tests.runner.forgeries import (
    FAR_AHEAD,
    LONG_AGO,
    edit_evidence,
    exposed_by,
)


def look_of(f, stage):
    claim = f.full(f"jobs/{stage}.0.1.claim")
    return next((name, o) for name, o in f.store.seals.openings() if o.claim == claim)


@exposed_by("holdout of attempt split.0.1 was not sealed")
def test_a_seal_dropped(f):
    edit_evidence(f, lambda evidence: evidence["seals"].clear())
    f.remove(f.seal("split/holdout"))


@exposed_by("the log of attempt gate.0.1 was not sealed")
def test_a_log_unsealed(f):
    f.remove(f.seal("the log of gate"))


@exposed_by("the output of attempt spill.0.1 was not sealed", "third")
def test_a_broken_jobs_output_unsealed(f):
    f.remove(f.seal("what spill left unfinished"))


@exposed_by("was not sealed in full", "second")
def test_a_pin_unsealed(f):
    f.remove(f.seal(f.load("plan.0")["sealed_pins"][0]))


@exposed_by("not a seal of this experiment under its own name")
def test_a_seal_emptied(f):
    f.detail(f.seal("the log of gate"), files=[])


@exposed_by("no opening records that")
def test_a_look_without_an_opening(f):
    f.remove(look_of(f, "gate")[0])


@exposed_by("an opening that the plan does not allow")
def test_a_second_opening(f):
    look = look_of(f, "gate")[1]
    f.put(f"openings/{look.digest}.1", f.get(f"openings/{look.digest}.0"))
    f.close(f"openings/{look.digest}.1")


@exposed_by("an opening that the plan does not allow")
def test_a_look_called_custody(f):
    f.detail(look_of(f, "gate")[0], kind="custodian")


@exposed_by("follows an opening that the closing leaves out", "third")
def test_an_earlier_look_dropped(f):
    f.remove(f"openings/{look_of(f, 'spill')[1].digest}.0")


@exposed_by("the look gives no reason", "third")
def test_a_further_look_without_reason_and_backdated(f):
    f.detail(look_of(f, "spill")[0], reason="", time=LONG_AGO)
    f.close(disclosures=[])


def name_as_pass(f, digest):
    f.rewrite("plan.0", lambda plan: plan["stages"][0]["inputs"][0].update(passed=digest))


@exposed_by("holdout of first, whose PASS is not named", "second")
def test_a_holdout_opened_without_a_pass(f):
    name_as_pass(f, None)
    f.detail(look_of(f, "g")[0], time=FAR_AHEAD)


@exposed_by("is no PASS", "second")
def test_a_holdout_opened_on_a_fail(f):
    failed = f.load("experiments/first/closing") | {"verdict": "FAIL"}
    name_as_pass(f, f.store.put_bytes(encode(failed)))


@exposed_by("is no PASS of an experiment that sealed it", "second")
def test_a_holdout_opened_on_a_strangers_pass(f):
    other = f.load("experiments/third/closing") | {"verdict": "PASS"}
    name_as_pass(f, f.store.put_bytes(encode(other)))


@exposed_by("is not the closing that first has on record", "second")
def test_a_holdout_opened_on_a_pass_that_was_made_up(f):
    failed = f.load("experiments/first/closing") | {"verdict": "FAIL"}
    closing = f.get("experiments/first/closing") | {"digest": f.store.put_bytes(encode(failed))}
    f.put("experiments/first/closing", closing)


@exposed_by("is older than the closing, which leaves it out")
def test_a_broken_seal_left_out_of_the_closing(f):
    bank = f.load("plan.0")["sealed_pins"][0]
    f.store.seals.open(Opening(bank, "broken", LONG_AGO, reason="a peek"), 1)
    f.close(time=LONG_AGO)
