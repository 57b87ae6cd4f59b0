"""The protocol's settings, and rows made by hand."""

from runner import Job
from schemas.canonical import sha256
from stages.banks import Value
from stages.common.rows import load_rows, write_rows
from stages.common.settings import read_settings
from stages.revision.records import Answer, Candidate, Key, Lesson, Pair, Solution
from stages.sctr1.lessons import supervise
from stages.sctr1.records import FITTED
from stages.sctr1.settings import PROTOCOL, Settings

S = read_settings(PROTOCOL, Settings)


def named(name):
    return sha256(str(name).encode())


def answer(number, text, prompt="", *, hidden=0, cut_off=False):
    return Answer(named(number), text, named(prompt), 10, 4, cut_off, hidden)


def supervised(folder, size, *, paired=True, padding=""):
    """Row n's answer is n. Its draft is right if 3 divides n; one candidate is if n is odd."""
    numbers = range(size)
    rows = (Solution(named(n), "math", f"What is {n}?", f"Bank.\n#### {n}") for n in numbers)
    write_rows(folder / "solutions", rows)
    write_rows(folder / "keys", (Key(named(n), "math", Value(str(n))) for n in numbers))
    drafts = (answer(n, f"{padding}#### {n if n % 3 == 0 else -1}") for n in numbers)
    write_rows(folder / "answers.jsonl", drafts)
    wrong = Candidate("b", "No.", False)
    pairs = (
        Pair(named(n), (Candidate("a", f"Pair.\n#### {n}", n % 2 == 1), wrong)) for n in numbers
    )
    write_rows(folder / "pairs", pairs)
    inputs = folder / "solutions", folder / "keys", folder, folder / "pairs" if paired else None
    supervise.function(job := Job(folder / "lessons"), *inputs, prompts=S.prompts, seed=1)
    return job, {arm: load_rows(job.out / f"{arm}.jsonl", Lesson) for arm in FITTED}
