"""What can be learnt of a model's folder without torch, and so before the freeze."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from schemas.errors import Invalid
from stages.lm.settings import LORA_VARIANTS, Decoding, Host, Lora
from stages.revision.prompts import fill
from stages.revision.records import Source

# The engine's own limits, which cannot be imported without torch.
FAST_ARCHITECTURES = ("llama", "ministral3", "olmo2", "qwen3")
FAST_CUDA_TORCH = (2, 10)

_TEMPLATE_TOKENS = 32  # allowed for what a chat template writes around the messages


def check_model(
    model: Path, host: Host, lora: Lora, decodings: Sequence[Decoding], cuda_torch: str | None
) -> int | None:
    """The model's context, if it states one. Raises Invalid unless these settings can run on it.

    `cuda_torch` is torch's version if jobs get a GPU.
    """
    _check_files(model)
    config, language = _configs(model)
    if host.loader not in (named := config.get("architectures") or [host.loader]):
        raise Invalid(f"host.loader is {host.loader}, but the model is {named}; write that class")
    if lora.layers > (depth := language.get("num_hidden_layers", lora.layers)):
        raise Invalid(f"lora.layers is {lora.layers}, but the model has {depth} layers; lower it")
    if any(decoding.engine == "fast" for decoding in decodings):
        _check_engine(language.get("model_type"), cuda_torch)
    context: int | None = language.get("max_position_embeddings")
    return context


def check_room(
    prompt: int, draft: Decoding, final: Decoding, context: int | None, limit: str = ""
) -> None:
    """Raises Invalid unless a second pass fits `context`: the model's, or the setting `limit`."""
    if context and prompt + draft.max_new_tokens + final.max_new_tokens > context:
        whose, cure = (limit, f"raise {limit}, ") if limit else ("the model's context", "")
        raise Invalid(
            f"the longest prompt (about {prompt} tokens), a draft of {draft.max_new_tokens} and an "
            f"answer of {final.max_new_tokens} exceed {whose} of {context}; {cure}remove "
            "the longest problems or lower `max_new_tokens`"
        )


def check_warm_start(folder: Path, model: Path, lora: Lora) -> None:
    """Raises Invalid unless `folder` holds the adapter that `lora` describes. Widths go unread."""
    from safetensors import SafetensorError, safe_open

    try:
        options = dict(json.loads((folder / "adapter_config.json").read_bytes()))
        with safe_open(folder / "adapter_model.safetensors", "numpy") as file:
            names = list(file.keys())
    except (OSError, TypeError, ValueError, SafetensorError):
        raise Invalid(
            "warm_start is no LoRA adapter; pin a folder with adapter_config.json and "
            "adapter_model.safetensors"
        ) from None
    if (found := (options.get("r"), options.get("lora_alpha"))) != (lora.rank, lora.alpha):
        raise Invalid(
            f"warm_start has rank {found[0]} and alpha {found[1]}, but [lora] has "
            f"{lora.rank} and {lora.alpha}; make them agree"
        )
    for option in filter(options.get, LORA_VARIANTS):
        raise Invalid(f"warm_start sets {option}; use plain LoRA")
    language = _configs(model)[1]
    if language.get("model_type") in FAST_ARCHITECTURES:  # whose modules' names are known
        depth = language["num_hidden_layers"]
        wanted = product(range(depth - lora.layers, depth), "qkvo", "AB")
        ends = {"{}.self_attn.{}_proj.lora_{}.weight".format(*parts) for parts in wanted}
        if strays := ends ^ {name.rpartition(".layers.")[2] for name in names}:
            raise Invalid(
                f"warm_start {'lacks' if min(strays) in ends else 'has'} layers.{min(strays)}; it "
                f"must adapt just the attention projections of the last {lora.layers} layers, so "
                "correct lora.layers or pin another adapter"
            )


def tokenizer_of(model: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    except Exception as error:  # the library raises nothing narrower
        raise Invalid(f"the model's tokenizer.json is unusable: {error}; pin a whole one") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def longest(tokenizer: Any, host: Host, texts: Iterable[str]) -> int:
    """About how many tokens the longest of these prompts has."""
    turns = [f"{host.system or ''}\n{text}" for text in texts]
    return _TEMPLATE_TOKENS + max(map(len, tokenizer.encode_batch(turns)))


def longest_second_pass(
    tokenizer: Any, host: Host, prompts: Sequence[str], sources: Sequence[Source]
) -> int:
    """The same for each of `prompts` around each problem, before the draft is put in."""
    return longest(tokenizer, host, (fill(p, row.problem, "") for p in prompts for row in sources))


def _configs(model: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The whole model's, and its language model's."""
    config = _json(model / "config.json")
    return config, config.get("text_config") or config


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


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise Invalid(f"the model's {path.name} is unusable: {error}; pin a whole one") from None
