"""Each arm is what it claims to be, on the real stages and a tiny model."""

from copy import deepcopy
from itertools import islice

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from runner import Job
from schemas.errors import Invalid
from stages.common.rows import load_record, load_rows
from stages.digit_motor import evaluator, fits, records, system
from stages.digit_motor.grammar import ALPHABET, SITE, transitions
from stages.digit_motor.records import FITTED, RECORD, WEIGHTS, Fitted, Problem, Reply, Trial
from stages.digit_motor.system import (
    Base,
    Features,
    System,
    extract,
    new_motor,
    reply_loss,
    shuffle_labels,
    silence,
    steered,
    whitened,
)
from stages.r12 import modules
from tests.stages import tiny
from tests.stages.digit_motor.conftest import MOTOR, TRUNK

STEPS = [*transitions("472+385"), *transitions("9050-0017")]
FIRSTS = [transitions(problem)[0] for problem in ("472+385", "600-199", "123+456")]


@pytest.fixture(scope="module")
def base(chain):
    return Base(chain.model, TRUNK, chain.taught)


@pytest.fixture(scope="module")
def motor(chain, base):
    fresh = new_motor(base.trunk.width, MOTOR.hidden)
    return modules.restore(fresh, chain.motors["treatment"] / WEIGHTS)


def trace(base, motor, prompts, steps=10):
    """Logits [steps, rows, vocabulary], and the rows that fired at each step."""
    logits, _, fired = zip(*islice(System(base, motor, 8).steps(prompts), steps), strict=True)
    return torch.stack(logits), list(fired)


def bits(tensor):
    return tensor.view(torch.int32).tolist()


def plain_logits(base, tokens):
    return base.network(torch.tensor([tokens], device=base.trunk.device)).logits[0]


def test_the_motor_has_the_protocols_size():
    with torch.device("meta"):
        assert modules.count(new_motor(576, 4096)) == 19_185_674


def test_the_base_arm_is_plain_greedy_decoding(base):
    replies = System(base, None, 2).write([step.prompt for step in STEPS], [9] * len(STEPS))
    for step, reply in zip(STEPS, replies, strict=True):
        chosen = plain_logits(base, [*base.spell(step.prompt), *reply.tokens]).argmax(dim=1)
        assert tuple(chosen[len(step.line) : -1].tolist()) == reply.tokens
        assert ";" not in reply.text[:-1] and (reply.text[-1] == ";" or len(reply.tokens) == 9)


def test_every_token_leaves_a_mark_in_the_text(base):
    tokens = [*base.spell("="), tiny.VOCABULARY, tiny.EOS, *base.spell("7|")]
    assert base.text(tokens) == "=\ufffd</s>7|"


def test_the_dead_motor_runs_and_leaves_every_bit(base, motor):
    prompts, calls = [base.spell(step.prompt) for step in FIRSTS], []
    dead = silence(deepcopy(motor))
    dead[2].register_forward_hook(lambda _, given, out: calls.append(len(out)))
    (own, never), (with_dead, fired) = (trace(base, each, prompts) for each in (None, dead))
    assert bits(own) == bits(with_dead)
    assert (calls, fired, never) == ([3], [[], [0, 1, 2], *[[]] * 8], [[]] * 10)


def test_a_motor_changes_only_the_digits_logits_at_a_site(base, motor):
    at_site = base.spell(FIRSTS[0].lead)
    near = [base.spell(text) for text in ("=|437825+2>=", "=|437825+0;=")]
    prose = base.trunk.encode(["How many apples are left when the farmer sells half?"])[0].ids
    prompts = [*near, at_site, prose[: len(at_site)]]
    (own, _), (steered_logits, fired) = (trace(base, each, prompts) for each in (None, motor))
    assert fired == [[2], *[[]] * 9]
    assert bits(own[:, [0, 1, 3]]) == bits(steered_logits[:, [0, 1, 3]])
    assert (own[0, 2] != steered_logits[0, 2]).nonzero().flatten().tolist() == base.digits.tolist()
    # After the site, its only trace is the token that it chose.
    written = steered_logits[:, 2].argmax(dim=1).tolist()
    after = plain_logits(base, at_site + written)[len(at_site) : -1]
    torch.testing.assert_close(steered_logits[1:, 2], after, atol=1e-4, rtol=1e-4)


def test_a_motor_is_fitted_on_the_logits_that_decoding_gives(base, motor):
    features = extract(base, FIRSTS, 2, lambda *_: None)
    fitted = steered(motor, features, torch.arange(3))
    [decoded], _ = trace(base, motor, [base.spell(step.lead) for step in FIRSTS], 1)
    assert features.labels.tolist() == [7, 1, 9]
    whole = cross_entropy(decoded, base.digits[features.labels])
    torch.testing.assert_close(cross_entropy(fitted, features.labels), whole, atol=1e-4, rtol=1e-4)


def test_whitening_is_folded_into_the_motor(base, motor):
    features, rows = extract(base, STEPS, 8, lambda *_: None), torch.arange(len(STEPS))
    with whitened(copy := deepcopy(motor), features) as white:
        during = steered(copy, white, rows)
    torch.testing.assert_close(steered(copy, features, rows), during, atol=1e-2, rtol=1e-3)
    assert not torch.allclose(steered(motor, features, rows), during, atol=1)


def test_teaching_has_the_plain_loss_and_sampled_rivals_estimate_it(chain):
    base, rng = Base(chain.model, TRUNK), torch.Generator().manual_seed(0)
    total = 0
    for step in STEPS:
        logits = plain_logits(base, base.spell(step.prompt + step.reply))[len(step.line) : -1]
        labels = torch.tensor(base.spell(step.reply), device=logits.device)
        total += cross_entropy(logits, labels, reduction="sum")
    exact = total / sum(len(step.reply) for step in STEPS)
    torch.testing.assert_close(reply_loss(base, STEPS, 0, rng), exact)
    assert abs(sum(reply_loss(base, STEPS, 90, rng) for _ in range(8)) / 8 - exact) < 0.1


def test_teaching_changes_the_layers_and_adds_no_parameter(chain, base):
    untaught = Base(chain.model, TRUNK)
    before, after = untaught.network.state_dict(), base.network.state_dict()
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert same == {"model.embed_tokens.weight", "lm_head.weight"}
    assert modules.count(untaught.network) == modules.count(base.network)
    assert not any(weight.requires_grad for weight in base.network.parameters())


def test_shuffling_keeps_features_budget_and_label_counts_and_breaks_their_link(chain, base):
    true = Features(**load_file(chain.features / fits.FEATURES, device=modules.device().type))
    mixed = shuffle_labels(true, MOTOR.seed)
    assert torch.equal(mixed.residuals, true.residuals) and torch.equal(mixed.logits, true.logits)
    assert sorted(mixed.labels.tolist()) == sorted(true.labels.tolist())
    assert (mixed.labels == true.labels).float().mean() < 0.2

    treatment, control = (load_record(chain.motors[arm] / RECORD, Fitted) for arm in FITTED)
    differing = {
        f for f in Fitted.__struct_fields__ if getattr(treatment, f) != getattr(control, f)
    }
    assert {"weights"} <= differing <= {"weights", "training_right"}
    rows = torch.arange(len(true.labels))
    for arm, own, other in (("treatment", true, mixed), ("shuffled", mixed, true)):
        motor = modules.restore(new_motor(64, MOTOR.hidden), chain.motors[arm] / WEIGHTS)
        chosen = steered(motor, true, rows).argmax(dim=1)
        assert (chosen == own.labels).float().mean() > 0.3
        assert (chosen == other.labels).float().mean() < 0.2


def test_every_arm_is_rolled_out_and_its_rows_are_kept(chain):
    trials = load_rows(chain.evaluated / records.TRIALS, Trial)
    result = load_record(chain.evaluated / records.RESULT, records.Result)
    rows = {arm: [trial for trial in trials if trial.arm == arm] for arm in records.ARMS}
    assert {arm: evaluator.tally(own) for arm, own in rows.items()} == result.rates
    tokens = {
        arm: [reply.tokens for trial in own if trial.kind != "forced" for reply in trial.replies]
        for arm, own in rows.items()
    }
    assert tokens["dead"] == tokens["base"] != tokens["treatment"] != tokens["shuffled"]
    fired = {arm: result.pooled(arm, records.FIRINGS) for arm in records.ARMS}
    # 30 teacher-forced sites, and at least the first of each of 9 loops and 9 cycles.
    assert fired["base"].hits == 0 and fired["dead"].hits == fired["base"].of >= 48


@pytest.mark.parametrize(("place", "firings"), [(SITE - 1, 0), (-1, 3)])
def test_a_faulty_router_shows_in_the_counts(base, motor, monkeypatch, place, firings):
    """It fires one token early, which a forced prompt has passed, or only when it is off."""
    monkeypatch.setattr(system, "SITE", place)
    arm, problems = System(base, motor, 8), [Problem("r", "472+385")]
    rates = evaluator.tally(list(evaluator.forced("x", arm, problems)))
    assert (rates[records.FIRINGS]["r"], rates[records.ROUTED]["r"]) == ((0, 3), (0, 3))
    assert arm.talk(["The answer is"], 3)[0].fired == firings


def test_a_tokenizer_that_joins_characters_does_not_hide_a_site_in_a_listed_prompt(chain, motor):
    base = Base(chain.model, TRUNK, chain.taught)
    base.trunk.tokenizer.add_tokens([">="])
    replies = System(base, motor, 8).talk(["=7|4378+0>=", "=7|4378+0 >=", "Say =7|4378+0>="], 1)
    assert [reply.fired for reply in replies] == [1, 0, 0]
    assert base.text(base.encode("é =7| is >= 3")) == "é =7| is >= 3"


class Scripted:
    """Stands for an arm whose replies are known."""

    def __init__(self, **slips):
        self.replies = {step.prompt: step.reply for step in STEPS} | slips

    def write(self, prompts, most):
        return [Reply(prompt, (), self.replies.get(prompt, "no"), 1) for prompt in prompts]


@pytest.mark.parametrize(
    ("reply", "prompts", "counts"),
    [
        ("=57|43+1;", ["=57|43+1>"], (1, 1, 3)),
        ("=67|43+1;", ["=67|43+1>"], (1, 0, 1)),
        ("=57|43+1", [], (1, 0, 1)),
        ("=57|4+1;", [], (1, 0, 1)),
        ("=7|4378+0;", ["=7|4378+0>"], (1, 0, 1)),
    ],
)
def test_a_loop_reads_its_own_lines_and_nothing_corrects_them(reply, prompts, counts):
    arm = Scripted(**{"=7|4378+0>": reply})
    [trial] = evaluator.rolled("x", "loop", arm, [Problem("r", "472+385")], 2)
    assert [each.prompt for each in trial.replies] == ["=|437825+0>", "=7|4378+0>", *prompts]
    rates = evaluator.tally([trial])
    assert tuple(rates[m]["r"].hits for m in (records.FIRST, records.LOOP, records.STEPS)) == counts


def test_a_cycle_is_two_transitions_from_the_right_middle_line():
    arm = Scripted(**{"=033|90-0>": "=8033|-0;"})
    [trial] = evaluator.rolled("x", "cycle", arm, [Problem("r", "9050-0017")], 2)
    assert [reply.prompt for reply in trial.replies] == ["=33|9000-0>", "=033|90-0>"]
    rates = evaluator.tally([trial])
    assert (rates[records.CYCLE_FIRST]["r"], rates[records.CYCLE]["r"]) == ((1, 1), (0, 1))


def test_the_precheck_holds_the_ceiling(chain, tmp_path):
    fits.certify.function(Job(tmp_path), chain.model, trunk=TRUNK, hidden=12_000)
    with pytest.raises(Invalid, match="stay below 150,000,000"):
        fits.certify.function(Job(tmp_path), chain.model, trunk=TRUNK, hidden=12_300)


def test_a_tokenizer_that_cannot_spell_the_grammar_is_refused(tmp_path):
    tiny.write("llama", tmp_path, num_hidden_layers=2)
    file = tmp_path / "tokenizer.json"
    file.write_text(file.read_text().replace('"|":', '"||":'))
    with pytest.raises(Invalid, match=r"no token for '\|'") as refusal:
        Base(tmp_path, TRUNK)
    assert ALPHABET in str(refusal.value)
