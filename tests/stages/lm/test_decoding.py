import pytest
import torch
import transformers

from schemas.errors import Invalid
from stages.lm.decoding import decode, generate
from stages.lm.model import load
from stages.lm.settings import Decoding
from tests.stages import tiny
from tests.stages.lm import plain

TEXTS = [prompt for prompt, *_ in plain.presentations(5, most=40)]


@torch.no_grad()
def argmax_tokens(model, prompt, most):
    tokens = []
    while len(tokens) < most and not model.stop.intersection(tokens):
        ids = torch.tensor([prompt + tokens], device=model.network.device)
        tokens.append(int(model.network(input_ids=ids).logits[0, -1].argmax()))
    return tokens


@pytest.mark.parametrize("engine", ["reference", "fast"])
@pytest.mark.parametrize("kind", tiny.KINDS)
def test_decoding_is_greedy_whatever_the_generation_config_says(kind, engine, loaded, device):
    model = plain.adapt(loaded(kind))
    prompts = [model.chat.prompt(text) for text in TEXTS]
    model.stop |= {argmax_tokens(model, prompts[0], 3)[-1]}
    expected = [argmax_tokens(model, prompt, 12) for prompt in prompts]
    assert len({len(tokens) for tokens in expected}) > 1
    assert generate(model, prompts, Decoding(engine, 2, 12, 0)) == expected


@pytest.mark.parametrize("engine", ["reference", "fast"])
def test_a_completion_says_how_it_ended(loaded, engine):
    model = loaded("llama")
    prompt = model.chat.prompt("A sum?")
    tokens = argmax_tokens(model, prompt, 2)
    decoding, calls = Decoding(engine, 2, 2, 0), []

    [cut] = decode(model, ["A sum?"], decoding, lambda *call: calls.append(call))
    assert (cut.text, cut.generated_tokens, cut.cut_off) == (model.chat.text(tokens), 2, True)
    assert cut.prompt_tokens == len(prompt)
    assert calls[-1] == (1, 1)

    model.stop |= {tokens[-1]}
    [end] = decode(model, ["A sum?"], decoding)
    assert (end.text, end.generated_tokens, end.cut_off) == (model.chat.text(tokens[:1]), 2, False)
    assert decode(model, [], decoding) == []


def test_a_prompt_that_cannot_fit_is_refused(folder):
    model = load(folder("llama", max_position_embeddings=64), tiny.host("llama"))
    decoding = Decoding("reference", 2, 4, 0)
    assert len(generate(model, [[9] * 60], decoding)) == 1
    with pytest.raises(Invalid, match="prompt 1 has 61 tokens"):
        generate(model, [[9], [9] * 61], decoding)


def test_only_the_reference_engine_takes_other_architectures(tmp_path):
    config = transformers.GPT2Config(vocab_size=tiny.VOCABULARY, n_embd=16, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    model = load(tmp_path, tiny.host("llama", loader="GPT2LMHeadModel"))
    prompt = model.chat.prompt("A sum?")
    reference = generate(model, [prompt], Decoding("reference", 2, 3, 0))
    assert reference == [argmax_tokens(model, prompt, 3)]
    with pytest.raises(Invalid, match="reference engine"):
        generate(model, [prompt], Decoding("fast", 2, 3, 0))
