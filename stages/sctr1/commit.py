"""Merges the six arms and carries out their commands, before any score exists."""

from pathlib import Path

from runner import Job, stage
from schemas.canonical import sha256
from schemas.errors import Error
from stages.common.rows import load_rows, write_rows
from stages.revision.prompts import fill
from stages.revision.records import ANSWERS, Answer, Source
from stages.revision.shards import merged
from stages.sctr1.commands import parse
from stages.sctr1.records import ARMS, COMMANDING, ENTRIES, Entry
from stages.sctr1.settings import Prompts


@stage
def commit(
    job: Job,
    sources: Path,
    drafts: Path,
    arms: dict[str, list[Path]],
    *,
    prompts: Prompts,
    batch: int,
) -> None:
    """Raises Error unless each arm answered every identity once, in order, and as it should."""
    board = load_rows(sources, Source)
    drafted = {answer.identity: answer for answer in load_rows(drafts / ANSWERS, Answer)}
    made = {arm: merged(arms[arm], board, batch) for arm in ARMS}
    entries = []
    for at, source in enumerate(board):
        draft, answers = drafted[source.identity], {arm: made[arm][at] for arm in ARMS}
        for arm, answer in answers.items():
            _check(arm, answer, _asked(arm, prompts, source.problem, draft.text))
        texts: dict[str, str | None] = {arm: answer.text for arm, answer in answers.items()}
        commands = {}
        for arm in COMMANDING:
            output = answers[arm]
            commands[arm], texts[arm] = parse(output.text, draft.text, cut_off=output.cut_off)
        committed = {arm: text for arm, text in texts.items() if text is not None}
        entries.append(Entry(source.identity, draft, answers, commands, committed))
    write_rows(job.out / ENTRIES, entries)
    job.count("identities", len(entries))


def _asked(arm: str, prompts: Prompts, problem: str, draft: str) -> str:
    """The text that the protocol says this arm reads."""
    if arm == "long":
        return problem
    return fill(prompts.select if arm in COMMANDING else prompts.revise, problem, draft)


def _check(arm: str, answer: Answer, asked: str) -> None:
    if answer.prompt != sha256(asked.encode()):
        fault = "answered another prompt than its own"
    elif (hidden := answer.hidden_tokens > 0) != (arm == "independent"):
        fault = "had its draft hidden" if hidden else "could attend to its draft"
    else:
        return
    raise Error(f"arm {arm} {fault}, for identity {answer.identity[:8]}; correct the graph")
