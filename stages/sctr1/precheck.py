"""What `freeze` tries first, without torch, so that no attempt goes on a run that cannot pass."""

from pathlib import Path
from typing import Any

from runner import Job, stage
from schemas.errors import Invalid
from stages.common.rows import load_rows
from stages.lm import overlap
from stages.lm.settings import Decoding, Host, Lora, Recipe
from stages.revision import snapshot
from stages.revision.prompts import draft_span, fill
from stages.revision.records import Source
from stages.sctr1.commands import spell
from stages.sctr1.settings import Prompts

# They start and end in the ways that a tokenizer may join to the prompt's own characters.
_DRAFTS = ("", "7", "It is.", "(a)\n", "\n\nIt is", " 7 ", "```\nx\n```")


@stage
def precheck(
    job: Job,
    model: Path,
    sources: Path,
    warm_start: Path | None = None,
    *,
    host: Host,
    lora: Lora,
    recipe: Recipe,
    prompts: Prompts,
    draft: Decoding,
    final: Decoding,
    cuda_torch: str | None,
) -> None:
    """Raises Invalid at the first fault. `cuda_torch` is torch's version if jobs get a GPU."""
    context = snapshot.check_model(model, host, lora, (draft, final), cuda_torch)
    if warm_start:
        snapshot.check_warm_start(warm_start, model, lora)
    tokenizer, rows = snapshot.tokenizer_of(model), load_rows(sources, Source)
    prompt = snapshot.longest_second_pass(tokenizer, host, (prompts.select, prompts.revise), rows)
    snapshot.check_room(prompt, draft, final, context)
    # A fit would cut the very draft that its command is about, and more of it before a REVISE.
    snapshot.check_room(prompt, draft, final, recipe.context, "fit.context")
    if len({_in_view(tokenizer, prompts.select, each) for each in _DRAFTS}) > 1:
        raise Invalid(
            "with this tokenizer, the tokens around {draft} in prompts.select depend on the draft, "
            "so it cannot be hidden; give it a line of its own, after a word or a single colon"
        )
    for output in (spell(True, ""), spell(False, "1")):
        tokens = tokenizer.encode(output, add_special_tokens=False).ids
        if (spelt := tokenizer.decode(tokens, skip_special_tokens=False)) != output:
            raise Invalid(
                f"the tokenizer turns {output!r} into {spelt!r}, so every such command would be "
                "malformed; use another model"
            )
        if len(tokens) >= final.max_new_tokens:
            raise Invalid(
                f"{output!r} and a stop token are {len(tokens) + 1} tokens, and an arm may write "
                f"{final.max_new_tokens}; raise arms.decoding.max_new_tokens"
            )


def _in_view(tokenizer: Any, prompt: str, draft: str) -> tuple[int, ...]:
    """The tokens that the independent arm can attend to."""
    text = fill(prompt, "x", draft)
    hidden, encoded = draft_span(prompt, "x", text), tokenizer.encode(text)
    pairs = zip(encoded.ids, encoded.offsets, strict=True)
    return tuple(token for token, span in pairs if not overlap(span, hidden))
