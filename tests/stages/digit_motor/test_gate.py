import json
from copy import deepcopy

import pytest
from msgspec.structs import replace

from runner import Job
from schemas.canonical import digest_of, sha256
from schemas.jobs import Account, Claim, Evidence, Process, Read, Receipt, SlurmJob
from stages.common.rows import write_record
from stages.common.settings import read_settings
from stages.digit_motor import records
from stages.digit_motor.gate import STAGES, gate
from stages.digit_motor.records import (
    ARMS,
    CYCLE_FIRST,
    DIGIT,
    FIRINGS,
    FIRST,
    FITTED,
    LOOP,
    ROUTED,
    Fitted,
    Rate,
    Reply,
    Result,
    Size,
    Summary,
)
from stages.digit_motor.settings import PROTOCOL, Settings

THRESHOLDS = read_settings(PROTOCOL, Settings).thresholds
PLAN, OTHER = sha256(b"plan"), sha256(b"other")
SLURM = SlurmJob("cluster", "7")
JOBS = "1 mechanical: faults in exit status and accounting"
HASHES = "1 mechanical: bound hashes that differ"
GAPS = "1 mechanical: gaps in the output"
CANONICAL = "1 mechanical: output files not in canonical JSON"

# Of 4,000 digits and 1,000 problems: treatment, base, shuffled. Each is exactly on its threshold.
HITS = {
    DIGIT: (3960, 3840, 3560),
    FIRST: (550, 500, 500),
    LOOP: (120, 100, 100),
    CYCLE_FIRST: (650, 600, 600),
    records.CYCLE: (100, 100, 100),
    records.STEPS: (400, 400, 400),
}


class World:
    """The gate's inputs, passing with no room to spare. The small regime is all but unsolved."""

    def __init__(self, folder):
        self.folder = folder
        rates = {arm: {} for arm in ARMS}
        for measure, hits in HITS.items():
            scale = 4 if measure in (DIGIT, records.STEPS) else 1
            for arm, n in zip(("treatment", "base", "shuffled"), hits, strict=True):
                rates[arm][measure] = {
                    "large": Rate(n - 1, 995 * scale),
                    "small": Rate(1, 5 * scale),
                }
                for counted in (FIRINGS, ROUTED):
                    rates[arm][counted] = {"large": Rate(900, 900), "small": Rate(9, 9)}
        rates["dead"] = deepcopy(rates["base"])
        self.result = Result(
            source="evaluator",
            training_sources=dict.fromkeys(FITTED, "source"),
            loaded={name: name for name in ("board", "base", *FITTED)},
            parameters={"base": 130_814_325, "motor": 19_185_674},
            rates=rates,
            plain={arm: [Reply("Hello", (1,), " there", 0)] for arm in ARMS},
        )
        self.made = {"base": "base", "features": "base"} | {
            arm: Fitted("source", "base", "features", "initial", arm, 4096, (5, 5), 100, 9)
            for arm in FITTED
        }
        self.receipts = {}
        for stage in STAGES:
            claim = Claim(stage, 0, 1, "frozen", "", Process("", "", "", 1, 1), ())
            self.receipts[stage] = Receipt("x", PLAN, claim, "done", "", "", PLAN, None)
        self.account, self.rewrite = None, lambda data: data

    def add(self, arm, measure, hits, regime="large"):
        rate = self.result.rates[arm][measure][regime]
        self.result.rates[arm][measure][regime] = Rate(rate.hits + hits, rate.of)

    def claim(self, **changes):
        receipt = self.receipts["evaluate"]
        self.receipts["evaluate"] = replace(receipt, claim=replace(receipt.claim, **changes))

    def failed(self):
        folder, self.job = self.folder, Job(self.folder)
        receipts = {digest_of(receipt): receipt for receipt in self.receipts.values()}
        accounts = {digest_of(self.receipts["evaluate"]): self.account} if self.account else {}
        files = self.made | {
            "evidence": Evidence("frozen", (PLAN,), receipts, accounts, {}, ()),
            "summary": Summary("board", {"large": Size(995, 3980), "small": Size(5, 20)}),
            records.RESULT: self.result,
        }
        for name, record in files.items():
            write_record(folder / name, record)
        (folder / records.RESULT).write_bytes(self.rewrite((folder / records.RESULT).read_bytes()))
        made = {name: folder / name for name in self.made}
        inputs = folder / "evidence", folder / "summary", made, folder
        checks = gate.function(self.job, *inputs, prompts=("Hello",), thresholds=THRESHOLDS)
        assert len({check.group for check in checks}) == 6
        return {f"{check.group}: {check.name}" for check in checks if not check.passed}


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_pooled_rates_on_every_threshold_pass_and_only_advance(world):
    assert world.failed() == set()
    status = next(e for e in world.job.findings.exhibits if e.title == "Status: exploratory")
    assert status.headline
    assert "PASS advances" in status.rows[0][0] and "promotes no" in status.rows[1][0]


def test_one_digit_under_99_percent_fails(world):
    for arm in ARMS:
        world.add(arm, DIGIT, -1)
    assert world.failed() == {"2 held-out actuator: treatment"}


@pytest.mark.parametrize("control", ["base", "shuffled"])
@pytest.mark.parametrize(
    ("measure", "group"),
    [
        (DIGIT, "2 held-out actuator"),
        (FIRST, "3 first transition"),
        (LOOP, "4 state loop"),
        (CYCLE_FIRST, "5 frozen cycle"),
    ],
)
def test_one_more_for_a_control_fails(world, control, measure, group):
    for arm in ("base", "dead") if control == "base" else [control]:
        world.add(arm, measure, 1)
    assert world.failed() == {f"{group}: treatment - {control}"}


@pytest.mark.parametrize("measure", [DIGIT, *records.ROLLED])
def test_dead_must_equal_base_in_each_regime(world, measure):
    world.add("dead", measure, -1)
    world.add("dead", measure, 1, "small")
    where = "1 mechanical: teacher-forced" if measure == DIGIT else "6 routing: rollout"
    assert world.failed() == {f"{where} counts where dead is not base"}


@pytest.mark.parametrize("arm", FITTED)
@pytest.mark.parametrize("change", [-1, 1])
def test_one_firing_too_few_or_too_many_fails(world, arm, change):
    world.add(arm, FIRINGS, change)
    assert world.failed() == {f"6 routing: {arm} fires at each site"}


@pytest.mark.parametrize("arm", FITTED)
def test_a_stray_firing_does_not_cancel_a_missed_site(world, arm):
    world.add(arm, ROUTED, -2)
    assert world.failed() == {f"6 routing: {arm}'s misrouted replies"}


@pytest.mark.parametrize("arm", ARMS[1:])
def test_non_dws_prompts(world, arm):
    world.result.plain[arm] = [Reply("Hello", (1,), " there", 1)]
    assert world.failed() == {"1 mechanical: firings on non-DWS prompts"}
    world.result.plain[arm] = [Reply("Hello", (2,), " here", 0)]
    assert world.failed() == {"1 mechanical: non-DWS replies unlike the base's"}
    world.result.plain[arm] = []
    assert world.failed() == {GAPS}


def test_the_ceiling_is_strict(world):
    world.result.parameters["base"] += 1
    assert world.failed() == {"1 mechanical: parameters of the system"}


@pytest.mark.parametrize("measure", [DIGIT, LOOP, records.CYCLE, FIRINGS])
def test_a_regime_cannot_be_left_out(world, measure):
    del world.result.rates["shuffled"][measure]["small"]
    assert GAPS in world.failed()


def test_the_output_must_be_canonical_and_whole(world):
    world.rewrite = lambda data: json.dumps(json.loads(data)).encode()
    assert world.failed() == {CANONICAL}
    world.rewrite = lambda data: data[:-9]
    assert {CANONICAL, GAPS} < world.failed()


@pytest.mark.parametrize("name", ["board", "base", *FITTED])
def test_the_evaluator_must_have_loaded_what_was_made(world, name):
    world.result.loaded[name] = "another"
    assert world.failed() == {HASHES}


def test_the_training_source_is_not_the_evaluators(world):
    world.result.training_sources["treatment"] = world.result.source
    assert world.failed() == {HASHES}


@pytest.mark.parametrize(
    "change",
    [{name: "another"} for name in ("source", "base", "features", "initial")]
    + [{"label_counts": (4, 6)}, {"presentations": 99}],
)
def test_the_two_motors_must_be_matched(world, change):
    world.made["shuffled"] = replace(world.made["shuffled"], **change)
    assert world.failed() == {HASHES}


def test_features_must_come_from_the_taught_base(world):
    world.made["features"] = "untaught"
    assert world.failed() == {HASHES}


def test_a_job_must_have_read_what_its_maker_wrote(world):
    maker = digest_of(world.receipts["teach"])
    world.claim(inputs=(Read("taught", PLAN, "", maker),))
    assert world.failed() == set()
    world.claim(inputs=(Read("taught", OTHER, "", maker),))
    assert world.failed() == {HASHES}


def test_every_job_must_have_ended_well(world):
    world.receipts["teach"] = replace(world.receipts["teach"], status="lost")
    assert world.failed() == {JOBS}
    del world.receipts["teach"]
    assert world.failed() == {JOBS}


@pytest.mark.parametrize(
    ("ending", "failed"),
    [
        (("COMPLETED", "0:0"), set()),
        (("TIMEOUT", "0:0"), {JOBS}),
        (("FAILED", "1:0"), {JOBS}),
        (None, {JOBS}),
    ],
)
def test_slurm_must_say_so_too(world, ending, failed):
    world.claim(slurm=SLURM, submitted=True)
    world.account = ending and Account(SLURM, *ending, 5, 0, "node")
    assert world.failed() == failed
