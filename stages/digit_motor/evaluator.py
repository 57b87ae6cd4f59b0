"""The evaluator: the one job that looks at the board.

An experiment has its own copy of this file, which no other stage imports. So it can be patched on
record with `cas-run amend` after the motors are fitted, until the look.
"""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING

from runner import Job, stage
from schemas.canonical import sha256
from stages.common.rows import load_record, load_rows, write_record, write_rows
from stages.digit_motor import records
from stages.digit_motor.grammar import ASK, END, columns_left, transitions
from stages.digit_motor.records import (
    Fitted,
    Kind,
    Problem,
    Rate,
    Reply,
    Result,
    Trial,
    bind_source,
)
from stages.digit_motor.settings import Evaluation
from stages.r12.settings import Trunk

if TYPE_CHECKING:
    from stages.digit_motor.system import System

CYCLE_LENGTH = 2

# A site after which something was written. It is read from the decoded text, and shares nothing
# with the router, which reads token ids as they come.
OPPORTUNITY = re.compile(r"=[0-9]*\|[0-9]*[+-][01]>=.", re.DOTALL)


@stage
def evaluate(
    job: Job,
    model: Path,
    taught: Path,
    motors: dict[str, Path],
    board: Path,
    *,
    trunk: Trunk,
    how: Evaluation,
) -> None:
    from stages.digit_motor.system import Base, System, new_motor, silence
    from stages.r12.modules import count, digest, restore

    base, problems = Base(model, trunk, taught), load_rows(board, Problem)
    fits = {arm: load_record(motors[arm] / records.RECORD, Fitted) for arm in motors}
    fitted = {
        arm: restore(new_motor(base.trunk.width, fit.hidden), motors[arm] / records.WEIGHTS)
        for arm, fit in fits.items()
    }
    arms = {"base": None, **fitted, "dead": silence(deepcopy(fitted["treatment"]))}
    trials: dict[str, list[Trial]] = {}
    plain: dict[str, list[Reply]] = {}
    for arm, motor in arms.items():
        system = System(base, motor, how.batch)
        trials[arm] = [
            *forced(arm, system, problems),
            *rolled(arm, "loop", system, problems, how.slack),
            *rolled(arm, "cycle", system, problems, how.slack),
        ]
        plain[arm] = system.talk(how.prompts, how.new_tokens)
        job.progress(len(trials), len(arms))

    write_rows(job.out / records.TRIALS, (trial for arm in arms for trial in trials[arm]))
    weights = {name: digest(module) for name, module in {"base": base.body, **fitted}.items()}
    result = Result(
        source=bind_source(job),
        training_sources={arm: fit.source for arm, fit in fits.items()},
        loaded={"board": sha256(board.read_bytes()), **weights},
        parameters={"base": count(base.network), "motor": count(fitted["treatment"])},
        rates={arm: tally(trials[arm]) for arm in arms},
        plain=plain,
    )
    write_record(job.out / records.RESULT, result)


def forced(arm: str, system: "System", problems: Sequence[Problem]) -> Iterator[Trial]:
    """One token at every column's site, after the right line and the right start of the reply."""
    columns = [transitions(row.problem) for row in problems]
    leads = [step.lead for steps in columns for step in steps]
    replies = iter(system.write(leads, [1] * len(leads)))
    for row, steps in zip(problems, columns, strict=True):
        expected = tuple(step.digit for step in steps)
        written = tuple(next(replies) for _ in steps)
        yield Trial(arm, "forced", row.regime, row.problem, expected, written)


def rolled(
    arm: str, kind: Kind, system: "System", problems: Sequence[Problem], slack: int
) -> Iterator[Trial]:
    """Each reply is the next prompt, right or wrong, for as long as it is a line with work left.

    A loop starts at the first line. A cycle starts at the right line of the middle column.
    """
    paths = [transitions(row.problem) for row in problems]
    if kind == "cycle":
        paths = [steps[len(steps) // 2 :][:CYCLE_LENGTH] for steps in paths]
    lines = {n: steps[0].line for n, steps in enumerate(paths)}
    written: list[list[Reply]] = [[] for _ in paths]
    while lines:
        # The right reply, with its `;`, is as long as the line that it follows.
        budgets = [len(line) + slack for line in lines.values()]
        replies = system.write([line + ASK for line in lines.values()], budgets)
        going, lines = list(lines), {}
        for n, reply in zip(going, replies, strict=True):
            written[n].append(reply)
            line, ended, _ = reply.text.partition(END)
            if ended and columns_left(line) and len(written[n]) < len(paths[n]):
                lines[n] = line
    for row, steps, replies in zip(problems, paths, written, strict=True):
        expected = tuple(step.reply for step in steps)
        yield Trial(arm, kind, row.regime, row.problem, expected, tuple(replies))


def tally(trials: Sequence[Trial]) -> dict[str, dict[str, Rate]]:
    """One arm's counts, by measure and regime."""
    rates: dict[str, dict[str, Rate]] = {}
    for trial in trials:
        for measure, hits, of in _counts(trial):
            before = rates.setdefault(measure, {}).get(trial.regime, Rate(0, 0))
            rates[measure][trial.regime] = Rate(before.hits + hits, before.of + of)
    return rates


def _counts(trial: Trial) -> Iterator[tuple[str, int, int]]:
    right = [got.text == text for got, text in zip(trial.replies, trial.expected, strict=False)]
    steps = len(trial.expected)
    if trial.kind == "forced":
        yield records.DIGIT, sum(right), steps
    elif trial.kind == "loop":
        yield records.FIRST, right[0], 1
        yield records.LOOP, sum(right) == steps, 1
        yield records.STEPS, sum(right), steps
    else:
        yield records.CYCLE_FIRST, right[0], 1
        yield records.CYCLE, sum(right) == steps, 1
    for reply in trial.replies:
        sites = int(bool(OPPORTUNITY.match(reply.prompt + reply.text)))
        yield records.FIRINGS, reply.fired, sites
        yield records.ROUTED, reply.fired == sites, 1
