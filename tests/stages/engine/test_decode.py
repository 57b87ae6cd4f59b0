import copy
import random

import peft
import pytest
import torch
import transformers

from schemas.errors import Invalid
from stages import engine
from stages.engine.decode import executor_for, steps
from stages.engine.schedule import Request, Scheduler, pages_for
from tests.stages import tiny

no_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
CUDA = pytest.param("cuda", marks=[pytest.mark.gpu, no_cuda])
devices = pytest.mark.parametrize("device", ["cpu", CUDA])
kinds = pytest.mark.parametrize("kind", tiny.KINDS)


def build(kind, device="cpu", dtype=torch.float32, **changes):
    """A tiny model whose norms, biases and adapter all matter."""
    model = tiny.build(kind, num_hidden_layers=2, **changes)
    torch.manual_seed(1)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    for parameter in model.parameters():  # as from_pretrained does: rotary buffers stay float32
        parameter.data = parameter.data.to(dtype)
    return adapt(model, r".*(?<!transformer)\.layers\.1\..*_proj").to(device)


def adapt(model, targets, **changes):
    lora = peft.LoraConfig(r=8, lora_alpha=16, lora_dropout=0.5, target_modules=targets, **changes)
    adapted = peft.get_peft_model(model, lora).eval()
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.03)
    return adapted


def prompts(*lengths):
    draw = random.Random(0)
    return [draw.choices(range(len(tiny.SPECIAL), tiny.VOCABULARY), k=n) for n in lengths]


def reference(model, prompt, limit, stop):
    ids = torch.tensor([prompt], device=model.device)
    out = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=limit,
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=list(stop),
    )
    return out[0, len(prompt) :].tolist()


def logits(model, work, pages=None):
    """For each (prompt, limit), the logits behind each of its tokens: [limit, vocabulary]."""
    requests = {Request(prompt, limit): [] for prompt, limit in work}
    executor = executor_for(model)
    scheduler = Scheduler(list(requests), (), executor.capacity, pages or executor.free_pages())
    for step, rows, _ in steps(executor, scheduler):
        for request, row in zip(step.requests, rows, strict=True):
            requests[request].append(row)
    return [torch.stack(rows) for rows in requests.values()]


@devices
@kinds
def test_float32_tokens_are_those_of_generate(kind, device):
    # Mistral's queries are rescaled from position 512 on, and again from 1,024.
    model, todo = build(kind, device), prompts(1, 7, 63, 64, 65, 500, 1100)
    stop = range(20, 50)
    expected = [reference(model, prompt, 24, stop) for prompt in todo]
    assert engine.generate(model, todo, max_new_tokens=24, stop=stop) == expected
    assert len({tokens[-1] for tokens in expected} & set(stop)) > 1


@devices
@pytest.mark.parametrize(
    "changes",
    [
        {"attention_bias": True, "mlp_bias": True},
        {"tie_word_embeddings": True, "num_key_value_heads": 4},
        {"hidden_size": 96, "num_attention_heads": 6},
    ],
    ids=["biases", "tied-ungrouped", "three-heads-a-group"],
)
def test_other_shapes_and_a_disabled_adapter(changes, device):
    model, todo = build("llama", device, **changes), prompts(3, 90)
    adapted = engine.generate(model, todo, max_new_tokens=12, stop=[tiny.EOS])
    assert adapted == [reference(model, prompt, 12, [tiny.EOS]) for prompt in todo]
    with model.disable_adapter():
        plain = engine.generate(model, todo, max_new_tokens=12, stop=[tiny.EOS])
        assert plain == [reference(model, prompt, 12, [tiny.EOS]) for prompt in todo]
    assert plain != adapted


@devices
@kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_logits_do_not_depend_on_neighbours_order_shards_or_memory(kind, dtype, device):
    check_invariance(build(kind, device, dtype), requests=80, longest=12)


def check_invariance(model, requests, longest):
    draw = random.Random(1)
    lengths = [700, 64, 1, *(draw.randint(1, 140) for _ in range(requests - 3))]
    work = [(prompt, draw.randint(1, longest)) for prompt in prompts(*lengths)]
    together = logits(model, work)
    for chosen, pages in [
        (draw.sample(range(requests), 60), pages_for(700 + longest) + 2),
        (range(0, requests, 3), None),
        *(([n], None) for n in range(4)),
    ]:
        for n, rows in zip(chosen, logits(model, [work[n] for n in chosen], pages), strict=True):
            assert torch.equal(rows, together[n])


@devices
@kinds
def test_bf16_logits_are_as_close_to_float32_as_those_of_transformers(kind, device):
    check_accuracy(build(kind, device, torch.bfloat16))


def check_accuracy(model):
    exact = copy.deepcopy(model).float()
    todo = prompts(*range(5, 640, 45))
    ours, theirs = [], []
    for prompt, rows in zip(todo, logits(model, [(prompt, 16) for prompt in todo]), strict=True):
        ids = torch.tensor([prompt + rows.argmax(-1).tolist()[:-1]], device=model.device)
        with torch.no_grad():
            truth = exact(input_ids=ids, logits_to_keep=16).logits[0]
            theirs.append(model(input_ids=ids, logits_to_keep=16).logits[0] - truth)
        ours.append(rows - truth)
    ratio = torch.cat(ours).norm() / torch.cat(theirs).norm()
    print(f"our error is {ratio:.2f} of transformers'")
    assert ratio < 1.1


@pytest.mark.gpu
@no_cuda
def test_invariance_and_accuracy_at_the_width_of_ministral_8b():
    """cuBLAS has other kernels for these layers, and there are more prompts than slots."""
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    widths = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 131072}
    with torch.device("cuda"):
        model = build("mistral3", "cuda", torch.bfloat16, initializer_range=0.02, **heads, **widths)
    check_invariance(model, requests=600, longest=100)
    check_accuracy(model)


@pytest.mark.gpu
@no_cuda
def test_the_cublas_settings_and_the_memory_are_given_back():
    def state():
        matmul = torch.backends.cuda.matmul
        return (
            torch.backends.cuda.preferred_blas_library(),
            matmul.allow_bf16_reduced_precision_reduction,
            matmul.allow_bf16_reduced_precision_reduction_split_k,
        )

    model, before = build("llama", "cuda", torch.bfloat16), state()
    held = []
    for _ in range(3):
        engine.generate(model, prompts(*[500] * 200), max_new_tokens=8, stop=())
        held.append(torch.cuda.memory_allocated())
    assert state() == before
    assert held[2] <= held[0]


@pytest.fixture(scope="module")
def smol(smollm2):
    model = transformers.LlamaForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    questions = ["Say yes.", "What is 12 + 30?", "Sum up: " + "The cat sat on the mat. " * 20]
    chats = [[{"role": "user", "content": question}] for question in questions]
    todo = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    torch.manual_seed(0)
    return adapt(model, r".*\.2[6-9]\.self_attn\..*_proj"), todo, tokenizer.encode(".<|im_end|>")


def test_smollm2_gives_the_tokens_of_generate(smol):
    model, todo, stop = smol
    expected = [reference(model, prompt, 16, stop) for prompt in todo]
    assert engine.generate(model, todo, max_new_tokens=16, stop=stop) == expected


def test_smollm2_logits_do_not_depend_on_neighbours_or_threads(smol):
    model, todo, _ = smol
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        together = logits(model, [(prompt, 2) for prompt in todo])
        torch.set_num_threads(3)
        (alone,) = logits(model, [(todo[1], 2)])
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(alone, together[1])


@devices
def test_the_model_is_left_as_it_was_even_in_training_mode_and_after_an_error(device):
    model, todo = build("mistral3", device), prompts(5, 9)
    expected = engine.generate(model, todo, max_new_tokens=[2, 6], stop=())

    def state():
        modules = [(id(m), type(m), dict(vars(m)), dict(m._modules)) for m in model.modules()]
        attention = model.get_decoder().config._attn_implementation
        weights = [(p.data_ptr(), p._version, p.requires_grad) for p in model.parameters()]
        return modules, attention, weights, torch.get_rng_state().tolist()

    def interrupt(done, total):
        raise KeyboardInterrupt

    model.train()
    before = state()
    with pytest.raises(KeyboardInterrupt):
        engine.generate(model, todo, max_new_tokens=[2, 6], stop=(), progress=interrupt)
    assert engine.generate(model, todo, max_new_tokens=[2, 6], stop=()) == expected
    assert state() == before
    ids = torch.tensor(todo[:1], device=device)
    model(input_ids=ids, labels=ids).loss.backward()


def test_progress_counts_finished_prompts():
    model, calls = build("llama"), []
    out = engine.generate(
        model,
        prompts(3, 3, 3),
        max_new_tokens=[4, 1, 4],
        stop=(),
        progress=lambda *call: calls.append(call),
    )
    assert [len(tokens) for tokens in out] == [4, 1, 4]
    assert calls == [(1, 3), (3, 3)]
    assert engine.generate(model, [], max_new_tokens=4, stop=()) == []


@pytest.mark.parametrize(
    ("second", "limit", "message"),
    [
        ([], 1, "prompt 1 is empty"),
        ([9] * 61, 4, "prompt 1 has 61 tokens and may get 4 more, but the model's context is 64"),
        ([tiny.VOCABULARY], 1, "prompt 1 has a token outside"),
        ([9, None], 1, "prompt 1 ends in a hidden token"),
        ([None] * 60 + [9], 4, "prompt 1 has 61 tokens"),
        ([-1], 1, "prompt 1 has a token outside"),
        ([9], [4, 0], "max_new_tokens is 0 for prompt 1"),
        ([9], [4], "1 entries for 2 prompts"),
    ],
)
def test_a_prompt_that_cannot_run_is_an_error(second, limit, message):
    model = build("llama", max_position_embeddings=64)
    with pytest.raises(Invalid, match=message):
        engine.generate(model, [[9] * 60, second], max_new_tokens=limit, stop=())


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: tiny.build("qwen3", use_sliding_window=True), "sliding-window"),
        (lambda: tiny.build("llama", hidden_act="gelu"), "activation is gelu"),
        (
            lambda: tiny.build("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0}),
            "type dynamic",
        ),
        (lambda: transformers.GemmaForCausalLM(tiny.config("gemma")), "architecture is gemma"),
        (lambda: tiny.build("llama").model, "no language-model head"),
        (lambda: adapt(tiny.build("llama"), ["q_proj"], use_dora=True), "not plain LoRA"),
        (lambda: adapt(tiny.build("llama"), ["embed_tokens"]), "not plain LoRA"),
        (lambda: adapt(tiny.build("llama"), ["q_proj"], trainable_token_indices=[9]), "not plain"),
        (lambda: tiny.build("llama").to("meta"), "lies on meta"),
    ],
)
def test_other_models_are_refused_with_the_reason(make, reason):
    model = make()
    assert not engine.supports(model)
    with pytest.raises(Invalid, match=reason):
        engine.generate(model, [[9]], max_new_tokens=1, stop=())
