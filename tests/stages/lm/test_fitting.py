import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel

from schemas.errors import Invalid
from stages.lm import adapters, packing
from stages.lm.decoding import decode
from stages.lm.fitting import Presentation, Row, fit_lora, shorten, target_losses
from stages.lm.model import load
from stages.lm.settings import Decoding, Lora
from tests.stages import tiny
from tests.stages.lm import plain


def rows_of(model, count=5, most=20):
    pairs = plain.presentations(count, most)
    return [
        Row(model.chat.prompt(prompt), model.chat.answer(target)) for prompt, target, _ in pairs
    ]


def gradient(network):
    flat = torch.cat([weight.grad.flatten() for weight in adapters.parameters(network)])
    network.zero_grad()
    return flat


def packed(network, rows):
    """The update's loss, its gradient and its number of passes."""
    terms = list(target_losses(network, rows))
    sum(terms).backward()
    return sum(terms).item(), gradient(network), len(terms)


def assert_like_batch_one(model, rows):
    loss, found, passes = packed(model.network, rows)
    assert loss == pytest.approx(plain.accumulate(model.network, rows), rel=1e-5)
    expected = gradient(model.network)
    assert (found - expected).norm() < 1e-4 * expected.norm()
    return passes


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_one_pass_has_the_loss_and_gradient_of_batch_one(kind, loaded, device):
    model = plain.adapt(loaded(kind))
    # The long row reaches the positions at which Ministral 3 starts to scale its queries.
    rows = [*rows_of(model), Row([9, 10, 11] * 200, [12, tiny.END]), Row([7], [tiny.END])]
    assert assert_like_batch_one(model, rows) == 1


def test_an_update_too_large_for_one_pass_is_split(loaded, device, monkeypatch):
    model = plain.adapt(loaded("llama"))
    monkeypatch.setitem(packing.PASS_TOKENS, device, 200)
    assert 1 < assert_like_batch_one(model, rows_of(model, 8)) < 8


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("qwen3", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 0}),
        ("granite", {"logits_scaling": 4.0}),
    ],
)
def test_other_architectures_get_a_pass_for_each_row(kind, changes, tmp_path):
    network = transformers.AutoModelForCausalLM.from_config(tiny.config(kind, **changes))
    network.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    model = plain.adapt(load(tmp_path, tiny.host("llama", loader=type(network).__name__)))
    assert assert_like_batch_one(model, rows_of(model, 3)) == 3


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_bfloat16_is_as_close_to_float32_as_batch_one_is(kind, loaded, device):
    exact, rounded = plain.adapt(loaded(kind)), plain.adapt(loaded(kind, dtype="bfloat16"))
    rows = rows_of(exact)
    _, truth, _ = packed(exact.network, rows)
    _, found, _ = packed(rounded.network, rows)
    plain.accumulate(rounded.network, rows)
    assert (found - truth).norm() < 1.5 * (gradient(rounded.network) - truth).norm()


def test_no_graph_below_the_first_trained_layer_and_no_logits_for_prompts(loaded):
    model = plain.adapt(loaded("mistral3"))
    rows, graphs, widths = rows_of(model), [], []
    for layer in model.network.get_decoder().layers:
        layer.register_forward_hook(lambda _, __, out: graphs.append(out.requires_grad))
    head = model.network.get_output_embeddings()
    head.register_forward_hook(lambda _, __, out: widths.append(out.shape[1]))
    packed(model.network, rows)
    assert graphs == [False, False, True, True, True, True]
    assert widths == [sum(len(row.target) for row in rows)]


def test_a_failed_pass_leaves_the_model_as_it_was(loaded):
    model = plain.adapt(loaded("llama"))
    ids = torch.arange(6, 30, device=model.network.device)[None]
    before = model.network(input_ids=ids).logits
    fault = model.network.get_decoder().norm.register_forward_hook(lambda *_: 1 / 0)
    with fault, pytest.raises(ZeroDivisionError):
        packed(model.network, rows_of(model))
    assert torch.equal(model.network(input_ids=ids).logits, before)


def test_exactly_the_language_models_last_attention_projections_are_fitted(loaded, tmp_path):
    model = loaded("mistral3")
    before = {weight: weight.clone() for weight in model.network.parameters()}
    fit = fit_lora(model, plain.presentations(4), Lora(8, 16, 4), plain.recipe(), tmp_path)
    assert fit.modules == [
        f"model.language_model.layers.{layer}.self_attn.{name}_proj"
        for layer in (2, 3, 4, 5)
        for name in "koqv"
    ]
    assert fit.trainables == 4 * 8 * (128 + 96 + 96 + 128)
    assert all(torch.equal(weight, old) for weight, old in before.items())


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_peft_loads_the_saved_adapter(kind, loaded, tmp_path):
    model = loaded(kind)
    fit_lora(model, plain.presentations(4), Lora(2, 6, 4), plain.recipe(), tmp_path)
    ids = torch.arange(6, 30, device=model.network.device)[None]
    base = tiny.build(kind).to(ids.device)
    before = base(ids).logits
    after = PeftModel.from_pretrained(base, tmp_path)(input_ids=ids).logits
    assert not torch.allclose(before, after)
    torch.testing.assert_close(after, model.network(input_ids=ids).logits)


def test_a_fit_teaches_its_target_and_where_to_stop(loaded, tmp_path):
    lesson = [Presentation("A sum?", "17"), Presentation("Which apples?", "half of them")]
    recipe = plain.recipe(updates=40, accumulation=2)
    fit = fit_lora(loaded("llama"), lesson, Lora(8, 16, 4), recipe, tmp_path)
    assert len(fit.curve.losses) == 40
    answers = decode(
        loaded("llama", tmp_path), [p for p, *_ in lesson], Decoding("reference", 2, 768, 0)
    )
    assert [answer.text for answer in answers] == ["17", "half of them"]


def test_the_seeds_decide_the_checkpoints_bytes(loaded, tmp_path, device):
    # Long rows make a GPU split attention's backward pass among several blocks.
    corpus = plain.presentations(9, most=900 if device == "cuda" else 10)

    def checkpoint(name, **changes):
        model = loaded("mistral3", dtype="bfloat16")
        fit_lora(model, corpus, Lora(8, 16, 4), plain.recipe(**changes), tmp_path / name)
        return plain.files(tmp_path / name)

    first = checkpoint("first")
    assert first == checkpoint("again")
    assert first != checkpoint("model", model_seed=7)
    assert first != checkpoint("data", data_seed=7)
    assert not any(bytes(tmp_path.parent) in data for data in first.values())


def test_a_warm_start_continues_from_the_checkpoint(loaded, tmp_path):
    model, corpus = loaded("qwen3"), plain.presentations(4)
    fit_lora(model, corpus, Lora(8, 16, 4), plain.recipe(), tmp_path / "draft")
    reached, _, _ = packed(model.network, rows_of(model, 4))
    warm = loaded("qwen3", tmp_path / "draft")
    fit = fit_lora(warm, corpus, Lora(8, 16, 4), plain.recipe(), tmp_path / "revision")
    assert fit.curve.losses[0] == pytest.approx(reached, rel=1e-5)
    assert fit.curve.losses[-1] < reached
    for other in Lora(4, 16, 4), Lora(8, 8, 4), Lora(8, 16, 3):
        with pytest.raises(Invalid, match="warm-start"):
            fit_lora(warm, corpus, other, plain.recipe(), tmp_path / "other")


def test_long_presentations_are_shortened_and_counted(loaded, tmp_path):
    model, corpus = loaded("llama"), [Presentation("a", "b"), Presentation("a " * 99, "b")]
    fit = fit_lora(model, corpus, Lora(8, 16, 4), plain.recipe(context=64), tmp_path)
    assert (fit.presentations, fit.truncated, fit.target_tokens) == (12, 6, 24)
    assert fit.tokens == 6 * 64 + 6 * (len(model.chat.prompt("a")) + 2)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(2, 60))
def test_shortening_cuts_no_more_than_it_must(prompt_length, target_length, context):
    prompt, target = list(range(prompt_length)), list(range(100, 100 + target_length))
    row = shorten(prompt, target, context)
    assert len(row.prompt + row.target) == min(context, prompt_length + target_length)
    assert row.truncated == (row.prompt + row.target != prompt + target)
    assert row.prompt[-1] == prompt[-1]
    assert row.target == target[: max(1, len(row.target))]
    assert row.target == target or len(row.prompt) <= context // 2


def test_a_fit_without_data_or_layers_is_refused(loaded, tmp_path):
    with pytest.raises(Invalid, match="no presentations"):
        fit_lora(loaded("llama"), [], Lora(8, 16, 4), plain.recipe(), tmp_path)
    with pytest.raises(Invalid, match="7 attention layers"):
        fit_lora(loaded("llama"), plain.presentations(1), Lora(8, 16, 7), plain.recipe(), tmp_path)
