"""What `freeze` tries first, without torch, so that no attempt goes on a run that cannot pass."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner import Job, read_evidence, stage
from schemas.errors import Invalid
from stages.common.rows import load_rows
from stages.lm.settings import Decoding, Host, Lora
from stages.pcf1 import chain
from stages.pcf1.commit import is_fitted
from stages.pcf1.settings import Commit
from stages.revision.records import Source

# The engine's own limits, which cannot be imported without torch.
FAST_ARCHITECTURES = ("llama", "ministral3", "olmo2", "qwen3")
FAST_CUDA_TORCH = (2, 10)

_TEMPLATE_TOKENS = 32  # allowed for what a chat template writes around the messages


@stage
def precheck(
    job: Job,
    model: Path,
    receipts: Path,
    train: Path,
    board: Path,
    *,
    host: Host,
    lora: Lora,
    commit: Commit,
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

    _check_files(model)
    config = _json(model / "config.json")
    language = config.get("text_config") or config
    if host.loader not in (named := config.get("architectures") or [host.loader]):
        raise Invalid(f"host.loader is {host.loader}, but the model is {named}; write that class")
    if lora.layers > (depth := language.get("num_hidden_layers", lora.layers)):
        raise Invalid(f"lora.layers is {lora.layers}, but the model has {depth} layers; lower it")
    if "fast" in (draft.engine, final.engine):
        _check_engine(language.get("model_type"), cuda_torch)

    prompt = _longest(model, host, load_rows(board, Source))
    room = min(commit.fit.context, language.get("max_position_embeddings", commit.fit.context))
    if prompt + final.max_new_tokens > room:
        raise Invalid(
            f"the board's longest prompt (about {prompt} tokens) and an answer of "
            f"{final.max_new_tokens} exceed the scorer's {room}, and one truncated assessment "
            "fails the gate; raise commit.fit.context, or lower revision.decoding.max_new_tokens"
        )


def _check_files(model: Path) -> None:
    index = model / "model.safetensors.index.json"
    weights = _json(index).get("weight_map", {}).values() if index.is_file() else ()
    needed = ["config.json", "tokenizer.json", *(weights or ["model.safetensors"])]
    options = model / "tokenizer_config.json"
    if not (options.is_file() and _json(options).get("chat_template")):
        needed.append("chat_template.jinja")
    for name in needed:
        if not (model / name).is_file():
            raise Invalid(
                f"the model has no {name}; pin a whole snapshot of an instruction model, in "
                "safetensors, and check model.files"
            )


def _check_engine(architecture: str | None, cuda_torch: str | None) -> None:
    advice = 'set `engine = "reference"`'
    if architecture not in FAST_ARCHITECTURES:
        raise Invalid(f"the fast engine does not run the architecture {architecture}; {advice}")
    if cuda_torch and tuple(map(int, re.findall(r"\d+", cuda_torch))) < FAST_CUDA_TORCH:
        raise Invalid(f"on a GPU the fast engine needs a later torch than {cuda_torch}; {advice}")


def _longest(model: Path, host: Host, sources: Sequence[Source]) -> int:
    """The tokens of the longest prompt."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    except Exception as error:  # the library raises nothing narrower
        raise Invalid(f"the model's tokenizer.json is unusable: {error}; pin a whole one") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    texts = [f"{host.system or ''}\n{source.problem}" for source in sources]
    return _TEMPLATE_TOKENS + max(map(len, tokenizer.encode_batch(texts)))


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise Invalid(f"the model's {path.name} is unusable: {error}; pin a whole one") from None
