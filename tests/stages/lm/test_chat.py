import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import Invalid
from stages.lm.chat import Chat
from stages.lm.model import load_tokenizer
from tests.stages import tiny


@pytest.fixture(scope="module")
def chat(folder):
    return Chat(load_tokenizer(folder("llama")), tiny.host("llama", system="Be brief."))


def with_template(folder, template, **host):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return Chat(load_tokenizer(folder), tiny.host("llama", **host))


def test_a_prompt_is_what_transformers_makes_of_it_with_one_bos(chat):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "\nA sum?"}]
    expected = tiny.tokenizer().apply_chat_template(
        turns, add_generation_prompt=True, enable_thinking=False, return_dict=False
    )
    assert chat.prompt("\nA sum?") == expected
    assert expected.count(tiny.BOS) == 1


def test_thinking_is_switched_off_by_the_option_and_the_system_message(chat, folder):
    assert "Think" not in chat.text(chat.prompt("?"))
    bare = Chat(load_tokenizer(folder("llama")), tiny.host("llama", template_options={}))
    assert bare.text(bare.prompt("?")).count("Think") == 2


pieces = st.sampled_from([*tiny.SPECIAL, "<|", "end|>", "{{ 1 }}", "\ue000slot\ue000"])


@given(st.lists(pieces | st.text(max_size=5)).map("".join))
def test_any_text_stays_text(chat, text):
    def special(tokens):
        return [token for token in tokens if token < len(tiny.SPECIAL)]

    prompt, answer = chat.prompt(text), chat.answer(text)
    assert special(prompt) == special(chat.prompt(""))
    assert chat.text(prompt).endswith(f"user\n{text}<|end|>\n<|start|>assistant\n")
    assert special(answer) == [tiny.END]
    assert chat.text(answer[:-1]) == text


def test_an_answer_ends_in_eos_where_the_template_has_no_token_for_it(tmp_path):
    chat = with_template(tmp_path, "{% for m in messages %}{{ m.content }}\n\n{% endfor %}")
    assert chat.answer("")[-1] == tiny.EOS


def test_a_prompt_does_not_depend_on_the_day(tmp_path):
    chat = with_template(tmp_path, "{{ strftime_now('%F') }} {{ messages[-1].content }}")
    assert chat.text(chat.prompt("x")) == "2026-01-01 x"


@pytest.mark.parametrize("template", [None, "{{ raise_exception('no system role') }}", "nothing"])
def test_an_unusable_template_is_refused(tmp_path, template):
    with pytest.raises(Invalid, match="chat template"):
        with_template(tmp_path, template)
