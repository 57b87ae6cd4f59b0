import math
import random

import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import load_file, save_file
from torch.nn.functional import gelu

from schemas.errors import Invalid
from stages.lm import adapters, packing, scorer
from stages.lm.scorer import HEAD, GradedPair, Pair, choose, fit_scorer, pair_losses
from stages.lm.settings import CommitRecipe
from tests.stages import tiny
from tests.stages.lm import plain

RECIPE = CommitRecipe(2, 3, 3072, 16, 2e-6, 2e-4, 0.25, 2026080822)


def pairs(count):
    rng = random.Random(count)
    texts = [[f"{part} {plain.text(rng, 12)}" for part in "QAB"] for _ in range(count)]
    return [Pair(problem, (first, second)) for problem, first, second in texts]


def swapped(pairs):
    return [Pair(pair.problem, pair.candidates[::-1]) for pair in pairs]


def fitted(model, out, recipe=RECIPE):
    graded = [GradedPair(pair, (True, False), "math") for pair in pairs(6)]
    return fit_scorer(plain.adapt(model), graded, recipe, out)


def test_the_loss_of_each_outcome():
    margins, toward = torch.tensor([2.0, 2.0, 0.5, -3.0]), torch.tensor([1, -1, 0, 0])
    expected = [math.log1p(math.exp(-2)), math.log1p(math.exp(2)), 0.25 * 0.125, 0.25 * 2.5]
    assert pair_losses(margins, toward, 0.25).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_score_is_the_head_on_the_last_tokens_final_state(kind, loaded, tmp_path, device):
    fitted(trained := loaded(kind), tmp_path)
    head = load_file(tmp_path / HEAD, device=device)
    choices = choose(loaded(kind), tmp_path, pairs(3), RECIPE)
    for pair, choice in zip(pairs(3), choices, strict=True):
        for candidate, score in zip(pair.candidates, choice.scores, strict=True):
            row = trained.chat.prompt(pair.problem) + trained.chat.answer(candidate)
            ids = torch.tensor([row], device=device)
            state = trained.network(input_ids=ids, output_hidden_states=True).hidden_states[-1]
            expected = head["2.weight"] @ gelu(head["0.weight"] @ state[0, -1] + head["0.bias"])
            assert score == pytest.approx(expected.item(), abs=1e-4)
        assert choice.scores[choice.chosen] == max(choice.scores)


def test_an_update_is_the_same_packed_as_row_by_row(loaded, tmp_path, device, monkeypatch):
    together = fitted(loaded("llama"), tmp_path).curve
    monkeypatch.setitem(packing.PASS_TOKENS, device, 1)
    apart = fitted(loaded("llama"), tmp_path).curve
    assert together.losses == pytest.approx(apart.losses, rel=1e-4)
    assert together.gradient_norms == pytest.approx(apart.gradient_norms, rel=1e-4)


def test_the_scorer_learns_which_candidate_is_correct(loaded, tmp_path):
    rng = random.Random(0)
    graded = [GradedPair(p, rng.choice([(True, False), (False, True)]), "math") for p in pairs(12)]
    recipe = replace(RECIPE, updates=20, accumulation=4, head_width=16, head_rate=1e-2)
    model = plain.adapt(loaded("llama"))
    fit_scorer(model, graded, recipe, tmp_path)
    choices = choose(model, tmp_path, pairs(12), recipe)
    assert all(item.correct[choice.chosen] for item, choice in zip(graded, choices, strict=True))


def test_adapter_and_head_move_at_their_own_rates(loaded, tmp_path):
    adapters.save(plain.adapt(loaded("llama")).network, tmp_path / "before")
    fitted(loaded("llama"), tmp_path / "after", replace(RECIPE, updates=1))
    fitted(loaded("llama"), tmp_path / "still", replace(RECIPE, updates=1, head_rate=1e-12))

    def moved(name, start):
        before, after = load_file(tmp_path / start / name), load_file(tmp_path / "after" / name)
        return max((after[key] - before[key]).abs().max().item() for key in before)

    # Adam's first step is the rate itself.
    assert moved(adapters.WEIGHTS, "before") == pytest.approx(2e-6, rel=0.05)
    assert moved(HEAD, "still") == pytest.approx(2e-4, rel=0.05)


def test_the_seed_decides_the_scorers_bytes(loaded, tmp_path, device):
    for name, seed in ("first", 1), ("again", 1), ("other", 2):
        fitted(
            loaded("olmo2", dtype="bfloat16"),
            tmp_path / name,
            replace(RECIPE, accumulation=2, seed=seed),
        )
    first, again, other = (plain.files(tmp_path / name) for name in ("first", "again", "other"))
    assert first == again != other


def test_draws_are_balanced_over_the_strata_that_exist(loaded, tmp_path):
    outcomes = [((False, False), "math")] * 30 + [((True, False), "math"), ((True, True), "code")]
    graded = [GradedPair(pair, *rest) for pair, rest in zip(pairs(32), outcomes, strict=True)]
    model = plain.adapt(loaded("llama"))
    fit = fit_scorer(model, graded, RECIPE, tmp_path)
    assert fit.strata == {"math/neither": 2, "math/first": 2, "code/both": 2}
    twins = GradedPair(Pair("?", ("", "")), (False, False), "math")
    assert fit_scorer(model, [twins], RECIPE, tmp_path).curve.losses == [0, 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_order_changes_no_bit_of_a_score(dtype, loaded, tmp_path, device, monkeypatch):
    fitted(model := loaded("mistral3", dtype=dtype), tmp_path)
    monkeypatch.setitem(packing.PASS_TOKENS, device, 333)
    seen = []
    model.network.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: seen.append(ids[0].numel())
    )
    given = choose(model, tmp_path, pairs(9), RECIPE)
    rows = [model.chat.prompt(p) + model.chat.answer(c) for p, both in pairs(9) for c in both]
    assert sum(seen) == sum(choice.tokens for choice in given) == 2 * sum(map(len, rows))
    for ab, ba in zip(given, choose(model, tmp_path, swapped(pairs(9)), RECIPE), strict=True):
        assert (ab.scores, ab.chosen) == (ba.scores[::-1], 1 - ba.chosen)
        assert ab.swapped == ba.scores
        assert ab.consistent and ba.consistent


def test_an_inconsistent_model_is_reported(loaded, tmp_path, monkeypatch):
    fitted(model := loaded("llama"), tmp_path)
    signs, real = iter([1, -1]), scorer._scores
    monkeypatch.setattr(scorer, "_scores", lambda *arguments: real(*arguments) * next(signs))
    assert [choice.consistent for choice in choose(model, tmp_path, pairs(2), RECIPE)] == [0, 0]


def test_equal_scores_are_settled_by_the_candidates_bytes(loaded, tmp_path):
    fitted(model := loaded("llama"), tmp_path)
    head = load_file(tmp_path / HEAD)
    save_file({name: torch.zeros_like(weight) for name, weight in head.items()}, tmp_path / HEAD)
    tied = [Pair("?", both) for both in [("b", "a"), ("a", "b"), ("é", "z"), ("same", "same")]]
    choices = choose(model, tmp_path, tied, RECIPE)
    assert [choice.chosen for choice in choices] == [1, 0, 1, 0]
    assert all(choice.consistent for choice in choices)


def test_truncation_is_counted(loaded, tmp_path):
    recipe = replace(RECIPE, updates=1, accumulation=2, context=64)
    short, long = Pair("?", ("a", "b")), Pair("?", ("a", "b " * 99))
    graded = [GradedPair(pair, (True, False), "math") for pair in (short, long)]
    model = plain.adapt(loaded("llama"))
    assert fit_scorer(model, graded, recipe, tmp_path).truncated == 1
    assert [c.truncated for c in choose(model, tmp_path, [short, long], recipe)] == [False, True]


def test_what_the_scorer_cannot_work_with_is_refused(loaded, tmp_path):
    model = loaded("llama")
    with pytest.raises(Invalid, match="starts from an adapter"):
        fit_scorer(model, [GradedPair(pairs(1)[0], (True, False), "math")], RECIPE, tmp_path)
    fitted(model, tmp_path)
    with pytest.raises(Invalid, match="no calibration pairs"):
        fit_scorer(model, [], RECIPE, tmp_path)
    with pytest.raises(Invalid, match="head cannot be loaded"):
        choose(model, tmp_path, pairs(1), replace(RECIPE, head_width=8))
