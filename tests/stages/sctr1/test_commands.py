import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.sctr1.commands import parse, spell

pieces = st.sampled_from(["<KEEP>", "<REVISE>", "<REVISE>\n", "\n", "\r\n", " ", "<", "KEEP", "7"])
texts = st.lists(pieces | st.text(max_size=3), max_size=5).map("".join)
answers = texts.filter(lambda text: text.strip() and not re.search("<KEEP>|<REVISE>", text))


@given(texts, texts)
def test_keep_commits_the_draft_byte_for_byte(draft, unused):
    assert parse(spell(True, unused), draft) == ("keep", draft)


@given(answers, texts, st.booleans())
def test_revise_commits_the_replacement_byte_for_byte(replacement, draft, cut_off):
    assert parse(spell(False, replacement), draft, cut_off=cut_off) == ("revise", replacement)


@settings(max_examples=400)
@given(texts, texts)
def test_only_the_grammar_commits_anything(output, draft):
    grammar = r"<KEEP>|<REVISE>\n(?=.*\S)(?!.*<(KEEP|REVISE)>).*"
    command, text = parse(output, draft)
    if re.fullmatch(grammar, output, re.DOTALL):
        assert spell(command == "keep", text) == output
    else:
        assert (command, text) == ("malformed", None)


@pytest.mark.parametrize(
    "output",
    [
        *("", "42", "KEEP", "<keep>", " <KEEP>", "<KEEP>\n", "<KEEP>\n42", "<KEEP><KEEP>"),
        *("<REVISE>", "<REVISE>\n", "<REVISE>\n \n", "<REVISE> 42", "<REVISE>\r\n42"),
        *("Well.\n<REVISE>\n42", "<REVISE>\n<KEEP>", "<REVISE>\n41\n<REVISE>\n42"),
    ],
)
def test_near_misses_fail_closed(output):
    assert parse(output, "draft") == ("malformed", None)


def test_a_keep_that_was_cut_off_fails_closed():
    assert parse("<KEEP>", "draft", cut_off=True) == ("malformed", None)
