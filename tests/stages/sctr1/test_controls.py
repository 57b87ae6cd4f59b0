"""Each control removes what it claims to, and nothing else."""

from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from torch.utils.flop_counter import FlopCounterMode

from runner import Job
from stages.banks import DOMAINS
from stages.common.rows import load_record, load_rows, write_rows
from stages.lm import packing
from stages.lm.chat import Chat
from stages.lm.fitting import Presentation, fit_lora
from stages.lm.model import Model, load
from stages.lm.settings import Decoding
from stages.revision.modelling import collect, fit
from stages.revision.prompts import draft_span, fill
from stages.revision.records import Answer, Lesson, Source
from stages.sctr1 import trials
from stages.sctr1.accounting import FitCost, decoding_flops, fitting_flops
from stages.sctr1.lessons import shuffle
from stages.sctr1.records import FITTED, Label
from tests.stages import tiny
from tests.stages.sctr1.parts import S, answer, named, supervised

HOST = tiny.host("olmo2")
BRIEF = replace(S.fit, updates=2, accumulation=3, learning_rate=1e-2)
# As many tokens each, since a hidden draft keeps its positions.
PROBLEM, DRAFTS = "What is the sum?", ("3 + 5 = 8", "9 - 6 = 0")


def test_what_each_fit_is_taught(tmp_path):
    job, lessons = supervised(tmp_path, 4)
    # Rows 1 and 3 have one correct candidate, and rows 0 and 3 a correct draft.
    targets = ["Bank.\n#### 0", *["Pair.\n#### 1"] * 4, "Bank.\n#### 2", *["Pair.\n#### 3"] * 4]
    assert [lesson.target for lesson in lessons["always_revise"]] == targets
    commands = ["<KEEP>", *(f"<REVISE>\n{target}" for target in targets[1:6]), *["<KEEP>"] * 4]
    assert [lesson.target for lesson in lessons["selective"]] == commands
    assert lessons["selective"][1].prompt == fill(S.prompts.select, "What is 1?", "#### -1")
    assert lessons["always_revise"][1].prompt == fill(S.prompts.revise, "What is 1?", "#### -1")
    assert [replace(each, hidden=None) for each in lessons["independent"]] == lessons["selective"]
    hiding = lessons["independent"][1]
    assert hiding.prompt[slice(*hiding.hidden)] == "\n#### -1\n\n"
    assert job.findings.counters["presentations"] == 10


def test_without_a_pair_bank_each_solution_is_taught_once(tmp_path):
    _, lessons = supervised(tmp_path, 3, paired=False)
    assert [each.target for each in lessons["always_revise"]] == [
        f"Bank.\n#### {n}" for n in range(3)
    ]


def test_the_shuffled_fit_gets_other_commands_but_its_own_prompts_and_answers(tmp_path):
    job, lessons = supervised(tmp_path, 60)
    kept = Counter()
    for real, control, plain in zip(
        *map(lessons.get, ("selective", "shuffled", "always_revise")), strict=True
    ):
        assert (control.prompt, control.hidden) == (real.prompt, None)
        assert control.target in ("<KEEP>", f"<REVISE>\n{plain.target}")
        kept[real.target == "<KEEP>", control.target == "<KEEP>"] += 1
    assert kept[True, False] == kept[False, True] > 0
    assert [row[:4] for row in job.findings.exhibits[0].rows] == [
        ("math", 1, 30, 10),
        ("math", 4, 30, 10),
    ]


marks = st.tuples(st.sampled_from(DOMAINS), st.sampled_from([1, 4]), st.booleans())


@given(st.lists(marks, max_size=60), st.integers(0, 2**63 - 1), st.randoms(use_true_random=False))
def test_the_shuffle_keeps_each_stratums_counts_whatever_the_order(marks, seed, draw):
    labels = [Label(named(n), *mark) for n, mark in enumerate(marks)]
    permuted = shuffle(labels, seed)
    assert Counter((x.task, x.count, x.keep) for x in permuted) == Counter(marks)
    assert [replace(x, keep=y.keep) for x, y in zip(permuted, labels, strict=True)] == labels
    assert set(shuffle(draw.sample(labels, len(labels)), seed)) == set(permuted)


def test_the_shuffle_breaks_the_link_between_draft_and_command():
    labels = [Label(named(n), DOMAINS[n % 3], 1 + 3 * (n % 2), n % 5 == 0) for n in range(5824)]
    permuted = shuffle(labels, S.shuffle.seed)
    for correct in (True, False):
        told = [y.keep for x, y in zip(labels, permuted, strict=True) if x.keep == correct]
        assert sum(told) / len(told) == pytest.approx(1 / 5, abs=0.035)  # three standard errors
    assert shuffle(labels, S.shuffle.seed + 1) != permuted


def lesson(draft, hide):
    text = fill(S.prompts.select, PROBLEM, draft)
    return Lesson(
        text, "<REVISE>\n17", draft_span(S.prompts.select, PROBLEM, text) if hide else None
    )


@pytest.mark.parametrize("hide", [True, False])
def test_the_drafts_tokens_reach_target_logits_and_weights_only_without_the_mask(
    olmo, tmp_path, hide
):
    model, logits, weights = load(olmo, HOST), [], []
    for draft in DRAFTS:
        row = lesson(draft, hide)
        target = model.chat.answer(row.target)
        fed = [*model.chat.hiding(row.prompt, row.hidden), *target[:-1]]
        logits.append(packing.logits(model.network, [fed], [len(target)]))
        write_rows(tmp_path / "lessons", [row])
        fit.function(
            Job(tmp_path), olmo, tmp_path / "lessons", host=HOST, lora=S.lora, recipe=BRIEF
        )
        weights.append((tmp_path / "adapter_model.safetensors").read_bytes())
    assert torch.equal(*logits) == hide
    assert (weights[0] == weights[1]) == hide


@pytest.mark.parametrize("engine", ["reference", "fast"])
def test_the_drafts_tokens_reach_generated_ones_only_without_the_mask(olmo, tmp_path, engine):
    def generated(draft, hide, problem=PROBLEM):
        write_rows(tmp_path / "sources", [Source(named(0), problem)])
        write_rows(tmp_path / "answers.jsonl", [answer(0, draft)])
        how = {"decoding": Decoding(engine, 2, 12, 0), "prompt": S.prompts.select}
        inputs = olmo, tmp_path / "sources", None, tmp_path
        collect.function(Job(tmp_path / "out"), *inputs, host=HOST, hide_draft=hide, **how)
        return load_rows(tmp_path / "out/answers.jsonl", Answer)[0]

    hidden, seen = ([generated(draft, hide) for draft in DRAFTS] for hide in (True, False))
    assert len({made.prompt_tokens for made in hidden + seen}) == 1
    assert hidden[0].text == hidden[1].text
    assert seen[0].text != seen[1].text
    assert generated(DRAFTS[0], True, "What is the box?").text != hidden[0].text
    assert (hidden[0].hidden_tokens > 0, seen[0].hidden_tokens) == (True, 0)


def test_the_four_fits_have_one_budget_and_meet_the_same_identities_in_order(
    olmo, tmp_path, monkeypatch
):
    lessons, real = supervised(tmp_path, 12)[0].out, Chat.hiding
    met, costs = {arm: [] for arm in FITTED}, {}

    def noted(chat, text, span):
        met[arm].append(text.partition("?")[0])
        return real(chat, text, span)

    monkeypatch.setattr(Chat, "hiding", noted)
    for arm in FITTED:
        job = Job(tmp_path / arm)
        fit.function(job, olmo, lessons / f"{arm}.jsonl", host=HOST, lora=S.lora, recipe=BRIEF)
        costs[arm] = load_record(job.out / "fit.json", FitCost)
        assert len(job.findings.exhibits[0].values) == BRIEF.updates
    assert len({tuple(order) for order in met.values()}) == 1 < len(set(met["selective"]))
    assert {(cost.presentations, cost.trainables) for cost in costs.values()} == {(6, 14336)}
    assert costs["independent"].hidden_tokens > 0
    assert replace(costs["independent"], hidden_tokens=0) == costs["selective"]


def products(work):
    with FlopCounterMode(display=False) as counter:
        work()
    counts = counter.get_flop_counts()["Global"]
    # The rotary embedding's angles are a small product too.
    return pytest.approx(counts[torch.ops.aten.mm] + counts.get(torch.ops.aten.bmm, 0), abs=256)


def test_nominal_flops_are_those_that_torch_counts(olmo):
    model = load(olmo, HOST)
    size, ids = trials.size_of(model, S.lora), torch.arange(10, 23)[None]
    counted = products(lambda: model.network(input_ids=ids, logits_to_keep=4))
    assert decoding_flops(size, answer(0, "ten tokens in, four out")) == counted

    def step():
        entry = model.network.get_decoder().layers[-S.lora.layers]
        with entry.register_forward_pre_hook(lambda _, inputs: inputs[0].requires_grad_()):
            model.network(input_ids=ids, logits_to_keep=4).logits.sum().backward()

    assert fitting_flops(size, FitCost(0, 1, 0, 14, 4, 0)) == products(step)


def first_updates(network, folder, recipe, words):
    """Two updates of each fit, on drafts long enough to fill `recipe`'s context."""
    network.generation_config = transformers.GenerationConfig()
    model = Model(
        network.requires_grad_(False), Chat(tiny.tokenizer(), HOST), frozenset([tiny.END])
    )
    for arm, lessons in supervised(folder, 12, padding="7 " * words)[1].items():
        model.use(None)
        rows = [Presentation(row.prompt, row.target, row.hidden) for row in lessons]
        done = fit_lora(model, rows, S.lora, replace(recipe, updates=2), folder / arm)
        assert done.tokens == 2 * recipe.accumulation * recipe.context
        assert min(done.curve.gradient_norms) > 0
        assert (done.hidden_tokens > 0) == (arm == "independent")
    assert trials.fits_as_masked(model, S.prompts.select)
    for engine in ("reference", "fast"):
        assert trials.decodes_as_masked(model, S.prompts.select, Decoding(engine, 2, 8, 0))


def test_the_first_updates_of_each_fit(tmp_path):
    network = tiny.build("olmo2", num_hidden_layers=4).bfloat16()
    first_updates(network, tmp_path, replace(S.fit, context=160, accumulation=2), 100)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
def test_the_first_updates_of_each_fit_in_the_shape_of_olmo_7b(tmp_path):
    heads = {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128}
    widths = {"hidden_size": 4096, "intermediate_size": 11008, "vocab_size": 100352}
    depth = {"num_hidden_layers": 32, "max_position_embeddings": 4096, "initializer_range": 0.02}
    config = tiny.config("olmo2", **heads, **widths, **depth)
    with torch.device("cuda"):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    first_updates(network.eval(), tmp_path, S.fit, 2100)
