"""What `freeze` tries first, without torch, so that no attempt goes on a run that cannot pass."""

from pathlib import Path

from msgspec import Struct

from runner import Job, stage
from schemas.errors import Damaged, Invalid
from stages.common.rows import load_record, load_rows
from stages.lm.settings import Decoding, Host, Lora
from stages.revision.prompts import fill
from stages.revision.records import Source
from stages.revision.snapshot import check_model, longest, tokenizer_of
from stages.sctr1.commands import spell
from stages.sctr1.settings import Prompts


class _Adapter(Struct):
    r: int
    lora_alpha: float


@stage
def precheck(
    job: Job,
    model: Path,
    sources: Path,
    warm_start: Path | None = None,
    *,
    host: Host,
    lora: Lora,
    prompts: Prompts,
    draft: Decoding,
    final: Decoding,
    cuda_torch: str | None,
) -> None:
    """Raises Invalid at the first fault. `cuda_torch` is torch's version if jobs get a GPU."""
    context = check_model(model, host, lora, (draft, final), cuda_torch)
    tokenizer, rows = tokenizer_of(model), load_rows(sources, Source)
    texts = (
        fill(each, row.problem, "") for each in (prompts.select, prompts.revise) for row in rows
    )
    prompt = longest(tokenizer, host, texts)
    if context and prompt + draft.max_new_tokens + final.max_new_tokens > context:
        raise Invalid(
            f"the longest prompt (about {prompt} tokens), a draft of {draft.max_new_tokens} and an "
            f"answer of {final.max_new_tokens} exceed the model's context of {context}; remove "
            "the longest problems or lower `max_new_tokens`"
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
    if warm_start:
        _check_adapter(warm_start, lora)


def _check_adapter(folder: Path, lora: Lora) -> None:
    try:
        (folder / "adapter_model.safetensors").stat()
        found = load_record(folder / "adapter_config.json", _Adapter)
    except (OSError, Damaged):
        raise Invalid(
            "warm_start is no LoRA adapter; pin a folder with adapter_config.json and "
            "adapter_model.safetensors"
        ) from None
    if (found.r, found.lora_alpha) != (lora.rank, lora.alpha):
        raise Invalid(
            f"warm_start has rank {found.r} and alpha {found.lora_alpha:g}, but [lora] has "
            f"{lora.rank} and {lora.alpha}; make them agree"
        )
