"""The text that a model is given."""

import re
from collections.abc import Sequence

from schemas.errors import Error
from stages.lm import Span
from stages.revision.records import Answer, Source

_SLOTS = ("{problem}", "{draft}")
_SLOT = re.compile("|".join(map(re.escape, _SLOTS)))


def check_prompt(name: str, prompt: str) -> None:
    """For settings: raises ValueError unless the prompt has each slot once."""
    if sorted(_SLOT.findall(prompt)) != sorted(_SLOTS):
        raise ValueError(f"{name} must hold {{problem}} and {{draft}}, once each; correct it")


def fill(prompt: str, problem: str, draft: str) -> str:
    """One pass, so a slot's name inside a problem or a draft stays text."""
    values = dict(zip(_SLOTS, (problem, draft), strict=True))
    return _SLOT.sub(lambda slot: values[slot[0]], prompt)


def draft_span(prompt: str, problem: str, text: str) -> Span:
    """Where the draft lies in `text`, which is `prompt` filled with `problem` and that draft.

    It takes in the prompt's white space on both sides: a tokenizer may join that to the draft's
    first or last characters, and the tokens left in view would then tell of them.
    """
    before, _, after = prompt.partition("{draft}")
    start, rest = (len(fill(part, problem, "")) for part in (before.rstrip(), after.lstrip()))
    return start, len(text) - rest


def with_drafts(prompt: str, sources: Sequence[Source], drafts: Sequence[Answer]) -> list[str]:
    """For each source, `prompt` around its problem and its exact draft."""
    texts = {draft.identity: draft.text for draft in drafts}
    for source in sources:
        if source.identity not in texts:
            raise Error(f"identity {source.identity[:8]} has no draft; collect one for every row")
    return [fill(prompt, source.problem, texts[source.identity]) for source in sources]
