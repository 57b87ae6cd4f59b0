"""A hidden token is one that transformers' attention mask zeroes, with ids and positions kept."""

import random

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from stages.lm import adapters, packing
from stages.lm.chat import Chat
from stages.lm.decoding import generate
from stages.lm.fitting import Row, shorten, target_losses
from stages.lm.model import load, load_tokenizer
from stages.lm.settings import Decoding
from tests.stages import tiny
from tests.stages.lm import plain

# Length and hidden part. Ministral 3 scales queries from position 512 on, which the last row
# reaches only by counting its hidden tokens.
SHAPES = [(20, range(5, 12)), (9, range(0)), (150, range(30, 80)), (560, range(20, 540))]


def prompts():
    """Pairs of a prompt's true ids and the same with None for the hidden ones."""
    draw = random.Random(0)
    for length, part in SHAPES:
        ids = draw.choices(range(len(tiny.SPECIAL), tiny.VOCABULARY), k=length)
        yield ids, [None if at in part else token for at, token in enumerate(ids)]


def literally(network, ids, hidden, more, **arguments):
    def row(values):
        return torch.tensor([list(values)], device=network.device)

    return network(
        input_ids=row(ids + more),
        attention_mask=row(int(token is not None) for token in hidden + more),
        position_ids=row(range(len(ids + more))),
        **{name: row(values) for name, values in arguments.items()},
    )


def check_fit(network):
    target = [12, 99, tiny.END]
    loss = sum(target_losses(network, [Row(hidden, target) for _, hidden in prompts()]))
    outputs = (
        literally(network, *p, target, labels=[-100] * len(p[0]) + target) for p in prompts()
    )
    expected = sum(output.loss for output in outputs) / len(SHAPES)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    ours, theirs = (
        torch.cat([x.flatten() for x in torch.autograd.grad(each, adapters.parameters(network))])
        for each in (loss, expected)
    )
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_fit_has_the_loss_and_gradient_of_the_mask(kind, loaded, device):
    check_fit(plain.adapt(loaded(kind)).network)


def test_so_has_an_architecture_that_is_not_packed(tmp_path):
    window = {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 0}
    transformers.Qwen3ForCausalLM(tiny.config("qwen3", **window)).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    check_fit(plain.adapt(load(tmp_path, tiny.host("qwen3"))).network)


@pytest.mark.parametrize("kind", tiny.KINDS)
@torch.no_grad()
def test_both_engines_give_the_tokens_of_the_mask(kind, loaded, device):
    model = plain.adapt(loaded(kind))
    pairs = list(prompts())
    made, again = (
        generate(model, [hidden for _, hidden in pairs], Decoding(engine, 2, 6, 0))
        for engine in ("fast", "reference")
    )
    assert made == again
    for (ids, hidden), tokens in zip(pairs, made, strict=True):
        logits = literally(model.network, ids, hidden, tokens[:-1]).logits[0, len(ids) - 1 :]
        assert logits.argmax(-1).tolist() == tokens
    closed_up = [[token for token in hidden if token is not None] for _, hidden in pairs]
    assert generate(model, closed_up, Decoding("fast", 2, 6, 0)) != made


def test_a_shortened_prompt_keeps_its_hidden_tokens_hidden():
    assert shorten([1, None, None, None, None, None, 2, 3], [4], 7).prompt == [1, *[None] * 3, 2, 3]


def test_a_pass_is_told_its_farthest_position(loaded, monkeypatch):
    told, real = [], packing.fused
    monkeypatch.setattr(packing, "fused", lambda *args: told.append(args[-1]) or real(*args))
    packing.logits(loaded("llama").network, [[9, *[None] * 30, 9], [9] * 5], [1, 1])
    assert told == [32]


@pytest.fixture(scope="module")
def chat(folder):
    return Chat(load_tokenizer(folder("llama")), tiny.host("llama"))


texts = st.lists(st.sampled_from([*tiny.SPECIAL, "the", " "]) | st.text(max_size=4)).map("".join)


@given(texts, texts.filter(bool), texts)
def test_every_token_of_the_span_is_hidden_and_no_id_or_position_changes(chat, a, span, b):
    whole = chat.prompt(a + span + b)
    hidden = chat.hiding(a + span + b, (len(a), len(a + span)))
    assert all(x in (None, y) for x, y in zip(hidden, whole, strict=True))
    first, count = hidden.index(None), hidden.count(None)
    assert hidden[first : first + count] == [None] * count
    before, after = chat.text(chat.prompt("@")).split("@")
    assert (before + a).startswith(chat.text(whole[:first]))
    assert (b + after).endswith(chat.text(whole[first + count :]))
    assert hidden[-1] == whole[-1]
