"""From the arms' shards to their grades and costs, with outputs made by hand."""

import pytest
from msgspec.structs import replace

from runner import Job
from schemas.errors import Error
from stages.banks import Value
from stages.common.rows import load_record, load_rows, write_record, write_rows
from stages.revision.prompts import fill
from stages.revision.records import Key, Result, Source
from stages.sctr1.accounting import FitCost, accounting
from stages.sctr1.commit import commit
from stages.sctr1.records import ARMS, FITTED, Entry, Size
from stages.sctr1.score import score
from tests.stages.sctr1.parts import S, answer, named

DRAFTS = [" é\r\n#### 1 \n", "#### 1", "#### 1", "#### 0"]  # the right answer is always 1
OUTPUTS = ["<KEEP>", "<KEEP>\n#### 1", "<REVISE>\n#### 0", "<REVISE>\n#### 1"]


@pytest.fixture
def arms():
    prompts = dict.fromkeys(ARMS, S.prompts.select) | {"long": "{problem}"}
    prompts |= dict.fromkeys(["unchanged", "always_revise"], S.prompts.revise)
    return {
        arm: [
            answer(n, output, fill(prompts[arm], f"p{n}", draft), hidden=3 * (arm == "independent"))
            for n, (draft, output) in enumerate(zip(DRAFTS, OUTPUTS, strict=True))
        ]
        for arm in ARMS
    }


def committed(folder, arms):
    write_rows(folder / "board", (Source(named(n), f"p{n}") for n in range(4)))
    write_rows(folder / "answers.jsonl", (answer(n, draft) for n, draft in enumerate(DRAFTS)))
    for arm, answers in arms.items():
        write_rows(folder / arm / "0/answers.jsonl", answers[:2])
        write_rows(folder / arm / "1/answers.jsonl", answers[2:])
    shards = {arm: [folder / arm / "0", folder / arm / "1"] for arm in arms}
    commit.function(Job(folder), folder / "board", folder, shards, prompts=S.prompts, batch=2)
    return load_rows(folder / "entries.jsonl", Entry)


def test_commands_are_carried_out_and_a_malformed_one_is_wrong(tmp_path, arms):
    entries = committed(tmp_path, arms)
    for arm in ("selective", "independent", "shuffled"):
        assert [e.committed.get(arm) for e in entries] == [DRAFTS[0], None, "#### 0", "#### 1"]
    assert [entry.committed["unchanged"] for entry in entries] == OUTPUTS

    write_rows(tmp_path / "keys", (Key(named(n), "math", Value("1")) for n in range(4)))
    score.function(job := Job(tmp_path), tmp_path, tmp_path / "keys")
    grades = [row.grades for row in load_rows(tmp_path / "results.jsonl", Result)]
    # Row 1 is wrong although both its draft and its output end in the right answer.
    assert [row["selective"].correct for row in grades] == [True, False, False, True]
    assert [row["draft"].correct for row in grades] == [True, True, True, False]
    assert job.findings.exhibits[-1].rows[:2] == (
        ("selective", "correct", 1, 1, 1),
        ("selective", "incorrect", 0, 1, 0),
    )


@pytest.mark.parametrize(
    "arm, change, message",
    [
        ("long", {"identity": named(0)}, "does not hold exactly its part"),
        ("shuffled", {"prompt": named("")}, "arm shuffled answered another prompt"),
        ("independent", {"hidden_tokens": 0}, "could attend to its draft"),
        ("selective", {"hidden_tokens": 1}, "had its draft hidden"),
    ],
)
def test_nothing_is_merged_unless_every_answer_is_the_right_one(
    tmp_path, arms, arm, change, message
):
    arms[arm][3] = replace(arms[arm][3], **change)
    with pytest.raises(Error, match=message):
        committed(tmp_path, arms)


def test_an_arm_is_charged_for_its_drafts(tmp_path, arms):
    arms["long"][0] = replace(arms["long"][0], cut_off=True)
    committed(tmp_path, arms)
    write_record(tmp_path / "size.json", Size(layers=100, adapted=20, head=7))
    write_record(tmp_path / "fit.json", FitCost(5, 2, 0, 32, 6, 0))
    accounting.function(Job(tmp_path), tmp_path, dict.fromkeys(FITTED, tmp_path), tmp_path)
    spent = load_record(tmp_path / "accounting.json", dict)
    one = 2 * (100 * 13 + 7 * 4)  # ten tokens in and four out
    names = ("prompt_tokens", "hidden_tokens", "generated_tokens", "cut_off", "flops")
    assert [spent["arms"]["long"][name] for name in names] == [40, 0, 16, 1, 4 * one]
    assert [spent["arms"]["independent"][name] for name in names] == [80, 12, 32, 0, 8 * one]
    assert spent["fits"]["shuffled"]["flops"] == 2 * (120 * 30 + 14 * 6)
