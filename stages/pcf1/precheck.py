"""What `freeze` tries first, without torch, so that no attempt goes on a run that cannot pass."""

from pathlib import Path

from runner import Job, read_evidence, stage
from schemas.errors import Invalid
from stages.common.rows import load_rows
from stages.lm.settings import Decoding, Host, Lora
from stages.pcf1 import chain
from stages.pcf1.commit import is_fitted
from stages.pcf1.settings import Commit
from stages.revision import snapshot
from stages.revision.records import Source


@stage
def precheck(
    job: Job,
    model: Path,
    receipts: Path,
    train: Path,
    board: Path,
    sources: Path,
    *,
    host: Host,
    lora: Lora,
    commit: Commit,
    prompts: list[str],
    draft: Decoding,
    final: Decoding,
    cuda_torch: str | None,
) -> None:
    """Raises Invalid at the first fault. `cuda_torch` is torch's version if jobs get a GPU."""
    evidence = read_evidence(receipts)
    if evidence.mode == "working":  # from the freeze on, custody counts these
        for access in chain.accesses(evidence):
            raise Invalid(f"{access.what}, so custody would fail; use other banks")
    if not any(is_fitted(commit.split_seed, row.identity) for row in load_rows(train, Source)):
        raise Invalid("no training identity is in the commit's 80% part; add rows to the banks")

    context = snapshot.check_model(model, host, lora, (draft, final), cuda_torch)
    tokenizer = snapshot.tokenizer_of(model)
    second = snapshot.longest_second_pass(tokenizer, host, prompts, load_rows(sources, Source))
    snapshot.check_room(second, draft, final, context)
    prompt = snapshot.longest(tokenizer, host, (row.problem for row in load_rows(board, Source)))
    room = min(commit.fit.context, context or commit.fit.context)
    if prompt + final.max_new_tokens > room:
        raise Invalid(
            f"the board's longest prompt (about {prompt} tokens) and an answer of "
            f"{final.max_new_tokens} exceed the scorer's {room}, and one truncated assessment "
            "fails the gate; raise commit.fit.context, or lower revision.decoding.max_new_tokens"
        )
