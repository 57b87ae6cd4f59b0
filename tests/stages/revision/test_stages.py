import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from runner import Experiment, Job, pin
from sandbox import probe
from schemas.canonical import sha256
from schemas.errors import Damaged, Error, Invalid
from stages.banks import Value, load_bank
from stages.common.rows import load_record, load_rows, write_rows
from stages.grading import grade
from stages.lm.settings import Decoding
from stages.revision.easy import easy_banks
from stages.revision.firewall import check_firewall
from stages.revision.marking import grade_pairs
from stages.revision.modelling import collect
from stages.revision.prompts import draft_span, fill
from stages.revision.records import Answer, Candidate, Key, Lesson, Pair, Solution, Source
from stages.revision.shards import merge, merged
from stages.revision.source import BOARD_KEYS, Bank, Data, freeze_sources
from stages.revision.targets import repeats_of, revision_data, target_of
from tests.stages import tiny


def identity(number):
    return sha256(str(number).encode())


def answer(number, text="text"):
    return Answer(identity(number), text, identity("prompt"), 1, 1, False)


def shards(folder, parts):
    for number, part in enumerate(parts):
        write_rows(folder / str(number) / "answers.jsonl", part)
    return [folder / str(number) for number in range(len(parts))]


def sources(count):
    return [Source(identity(number), f"problem {number}") for number in range(count)]


@given(st.integers(0, 40), st.integers(1, 17), st.integers(1, 4))
def test_the_shares_of_all_shards_merge(tmp_path_factory, count, many, batch):
    answers = [answer(number) for number in range(count)]
    parts = [Job(None, shard=k, shards=many).share(answers, align=batch) for k in range(many)]
    assert merged(shards(tmp_path_factory.mktemp("s"), parts), sources(count), batch) == answers


@pytest.mark.parametrize(
    "parts",
    [[[0, 1], [2]], [[0, 1], [2, 3, 3]], [[1, 0], [2, 3]], [[2, 3], [0, 1]], [[0, 1, 2], [3]]],
    ids=["missing", "twice", "out of order", "shards swapped", "from the wrong shard"],
)
def test_a_merge_without_exact_coverage_fails(tmp_path, parts):
    folders = shards(tmp_path, [map(answer, part) for part in parts])
    write_rows(tmp_path / "sources", sources(4))
    with pytest.raises(Error, match="does not hold exactly its part"):
        merge.function(Job(tmp_path / "out"), folders, tmp_path / "sources", batch=2)


@pytest.mark.parametrize(
    "first, second, target, repeats",
    [
        (("a", "longer", True), ("b", "short", False), "longer", 4),
        (("a", "longer", True), ("b", "short", True), "short", 1),
        (("a", "two", True), ("b", "one", True), "two", 1),
        (("a", "longer", False), ("b", "short", False), "the bank's", 1),
    ],
)
def test_the_pair_rule_in_both_orders(first, second, target, repeats):
    candidates = Candidate(*first), Candidate(*second)
    for pair in (Pair(identity(0), candidates), Pair(identity(0), candidates[::-1])):
        assert (target_of(pair, "the bank's"), repeats_of(pair)) == (target, repeats)


def test_the_protocols_geometry(tmp_path):
    # 5,824 identities make 9,655 presentations when 1,277 of them have one correct candidate.
    marks = [(True, False)] * 600 + [(False, True)] * 677 + [(True, True)] * 1000
    marks += [(False, False)] * (5824 - len(marks))
    pairs = (
        Pair(identity(n), (Candidate("a", "A", a), Candidate("b", "BB", b)))
        for n, (a, b) in enumerate(marks)
    )
    write_rows(tmp_path / "pairs", pairs)
    write_rows(
        tmp_path / "rows", (Solution(identity(n), "math", f"p{n}", "S") for n in range(5824))
    )
    write_rows(tmp_path / "answers.jsonl", (answer(n, f" d{n}\n") for n in range(7113)))
    job = Job(tmp_path / "out")
    revision_data.function(
        job, tmp_path / "rows", tmp_path / "pairs", tmp_path, prompt="{problem}|{draft}|"
    )
    lessons = load_rows(job.out / "lessons.jsonl", Lesson)
    assert (len(lessons), len(set(lessons))) == (9655, 5824)
    assert (lessons[0], lessons[-1]) == (Lesson("p0| d0\n|", "A"), Lesson("p5823| d5823\n|", "S"))


@given(st.lists(st.sampled_from(["{draft}", "{problem}", "\\1", "{", " \n"])).map("".join))
def test_a_problem_and_a_draft_stay_text(text):
    assert fill("<{problem}|{draft}> {x}", text, text[::-1]) == f"<{text}|{text[::-1]}> {{x}}"
    for prompt, before, after in [
        ("{problem}: \n{draft}\n.", f"{text}:", "."),
        ("<{draft} {problem}", "<", text),
    ]:
        whole = fill(prompt, text, text[::-1])
        start, end = draft_span(prompt, text, whole)
        assert (whole[:start], whole[end:]) == (before, after)


def test_pairs_are_graded_by_identity(tmp_path):
    write_rows(tmp_path / "sources", sources(2))
    write_rows(tmp_path / "keys", [Key(identity(n), "math", Value(str(n))) for n in (1, 0)])
    base = shards(tmp_path, [[answer(0, "#### 0")], [answer(1, "#### 0")]])
    write_rows(tmp_path / "answers.jsonl", [answer(n, "#### 1") for n in (2, 1, 0)])
    inputs = tmp_path / "sources", tmp_path / "keys", base, tmp_path
    grade_pairs.function(Job(tmp_path / "out"), *inputs, lineages=("base", "draft"), batch=1)
    pairs = load_rows(tmp_path / "out/pairs.jsonl", Pair)
    assert [[c.lineage for c in p.candidates if c.correct] for p in pairs] == [["base"], ["draft"]]


@pytest.mark.parametrize("as_targets", [True, False])
def test_a_cut_off_answer_is_graded_but_is_never_a_target(tmp_path, as_targets):
    write_rows(tmp_path / "sources", sources(1))
    write_rows(tmp_path / "keys", [Key(identity(0), "math", Value("1"))])
    base = shards(tmp_path, [[replace(answer(0, "#### 1"), cut_off=True)]])
    write_rows(tmp_path / "answers.jsonl", [answer(0, "It is one.\n#### 1")])
    inputs = tmp_path / "sources", tmp_path / "keys", base, tmp_path
    job = Job(tmp_path / "out")
    grade_pairs.function(job, *inputs, lineages=("a", "b"), batch=1, as_targets=as_targets)
    [pair] = load_rows(job.out / "pairs.jsonl", Pair)
    assert target_of(pair, "") == ("It is one.\n#### 1" if as_targets else "#### 1")
    assert load_record(job.out / "probe.json", str) == probe()


def test_where_a_bank_came_from_is_no_parameter_of_its_split():
    one, other = (Data(1, (Bank(identity(0), source),)) for source in ("a.jsonl", None))
    x = Experiment("x")
    assert freeze_sources(x, one).parameters == freeze_sources(x, other).parameters


def test_a_source_with_any_further_field_never_reaches_a_model(tmp_path):
    write_rows(tmp_path / "sources", [{"identity": identity(0), "problem": "p", "domain": "math"}])
    with pytest.raises(Damaged, match="unknown field `domain`"):
        collect.function(
            Job(tmp_path),
            None,
            tmp_path / "sources",
            host=None,
            decoding=Decoding("fast", 2, 768, 0),
        )


def test_a_shard_with_no_sources_loads_no_model(tmp_path):
    write_rows(tmp_path / "sources", sources(2))
    job = Job(tmp_path, shard=0, shards=4)
    collect.function(
        job, None, tmp_path / "sources", host=None, decoding=Decoding("fast", 2, 768, 0)
    )
    assert load_rows(tmp_path / "answers.jsonl", Answer) == []


@pytest.mark.parametrize(
    "name, path, message",
    [
        ("arm", "inputs/development.jsonl", None),
        ("arm_Holdout", "inputs/development.jsonl", "'holdout'"),
        ("arm", "inputs/public.jsonl", "'public'"),
        ("arm", "product/rows.jsonl", "'product'"),
        ("arm", "assessors/train.jsonl", "assessors"),
        ("arm", None, "assessors"),
    ],
)
def test_the_firewall(name, path, message):
    x = Experiment("product")
    data = Data(1, (Bank(identity(0), "product_reasoning/public.jsonl"),))
    source = x.add("source_freeze", freeze_sources(x, data), seal=[BOARD_KEYS])
    rows = source / path if path else source
    x.add(
        name,
        collect(
            pin(identity(1)), rows, host=tiny.host("llama"), decoding=Decoding("fast", 2, 768, 0)
        ),
    )
    if message:
        with pytest.raises(Invalid, match=message):
            check_firewall(x)
    else:
        check_firewall(x)


def test_the_generated_banks_solutions_are_right(tmp_path):
    for domain, text in easy_banks(1, {"train": 4, "development": 4, "holdout": 2}).items():
        (tmp_path / domain).write_text(text)
        problems = load_bank(tmp_path / domain)
        assert [problem.domain for problem in problems] == [domain] * 10
        assert all(each.correct for each in grade([(p.assessor, p.solution) for p in problems]))
