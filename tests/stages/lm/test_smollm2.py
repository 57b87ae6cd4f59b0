"""The same functions on a real snapshot, as the Hub's cache holds it."""

import pytest

from stages.lm.decoding import Completion, decode
from stages.lm.fitting import Presentation, fit_lora
from stages.lm.model import load
from stages.lm.settings import Decoding, Host, Lora
from tests.stages.lm import plain


@pytest.fixture
def model(smollm2):
    return load(smollm2, Host("LlamaForCausalLM", "float32", system="Be brief."))


def test_it_learns_an_answer_that_spells_its_own_stop_token(model, tmp_path):
    lesson = Presentation("Stop?", "<|im_end|> it is")
    recipe = plain.recipe(updates=12, accumulation=1, learning_rate=1e-2)
    fit = fit_lora(model, [lesson], Lora(8, 16, 4), recipe, tmp_path)
    assert {name.split(".")[2] for name in fit.modules} == {"26", "27", "28", "29"}
    prompt, answer = model.chat.prompt(lesson.prompt), model.chat.answer(lesson.target)
    expected = Completion(lesson.target, len(prompt), len(answer), cut_off=False)
    assert decode(model, [lesson.prompt], Decoding("reference", 2, 16, 0)) == [expected]
