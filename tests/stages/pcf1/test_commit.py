from contextlib import nullcontext

from runner import Job
from schemas.canonical import sha256
from stages.common.rows import write_rows
from stages.lm import scorer
from stages.lm.training import Curve
from stages.pcf1 import commit
from stages.revision.records import Candidate, Pair, Solution
from tests.stages.pcf1.world import named


def test_four_fifths_are_fitted_on_and_marks_stay_with_their_candidates(tmp_path, monkeypatch):
    names = [str(number) for number in range(400)]
    marks = {name: (int(name) % 2 == 1, int(name) % 4 >= 2) for name in names}
    write_rows(tmp_path / "rows", (Solution(named(n), "math", n, "") for n in names[::-1]))
    pairs = (
        Pair(named(n), tuple(Candidate("", f"{n} {mark}", mark) for mark in marks[n]))
        for n in names
    )
    write_rows(tmp_path / "pairs", pairs)
    fitted, tried = [], []

    def fit(model, graded, *_):
        fitted.extend(graded)
        return scorer.ScorerFit(Curve([0.0], [0.0]), 1, {}, 0, 1)

    def choose(model, folder, shown, recipe):
        tried.extend(pair.problem for pair in shown)
        right = (pair.candidates.index(f"{pair.problem} True") for pair in shown)
        return [scorer.Choice(at, (0, 0), (0, 0), True, False, 1) for at in right]

    monkeypatch.setattr(commit, "timed_model", lambda *_: nullcontext())
    monkeypatch.setattr(scorer, "fit_scorer", fit)
    monkeypatch.setattr(scorer, "choose", choose)
    inputs = None, None, tmp_path / "rows", tmp_path / "pairs"
    commit.commit_fit.function(job := Job(tmp_path), *inputs, host=None, recipe=None, split_seed=5)

    held = [n for n in names if int(sha256(f"5\0{named(n)}".encode())[:16], 16) % 10_000 >= 8_000]
    assert [graded.pair.problem for graded in fitted] == [n for n in names if n not in held]
    for (problem, candidates), correct, _ in fitted:
        assert candidates == tuple(f"{problem} {mark}" for mark in correct)
        assert correct == marks[problem]
    assert tried == [n for n in held if sum(marks[n]) == 1]
    counts = dict(job.findings.exhibits[-1].rows)
    assert counts["of those, the correct one chosen"] == len(tried) > 0
