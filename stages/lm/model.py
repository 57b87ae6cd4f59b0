"""Loads a pinned model folder: offline, from safetensors, with the class that the settings name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from schemas.errors import Invalid
from stages.lm import adapters
from stages.lm.chat import Chat
from stages.lm.device import device_type
from stages.lm.settings import Host


@dataclass
class Model:
    """`network` is the transformers model, or a PeftModel around it once it has an adapter."""

    network: Any
    chat: Chat
    stop: frozenset[int]

    @property
    def context(self) -> int:
        """The most tokens that one sequence may have."""
        return int(self.network.config.get_text_config().max_position_embeddings)

    def use(self, adapter: Path | None) -> None:
        """Replace the adapter in use, if any, without loading the weights again."""
        self.network = adapters.detach(self.network)
        if adapter is not None:
            self.network = adapters.attach(self.network, adapter)


def load(folder: Path, host: Host, adapter: Path | None = None) -> Model:
    """Load onto the GPU if the job sees one, else the CPU. Nothing in `folder` is written or run.

    Raises Invalid unless the folder holds exactly the weights of `host.loader`.
    """
    chat = Chat(load_tokenizer(folder), host)
    network = load_network(folder, host)
    ends = network.generation_config.eos_token_id
    stop = {chat.end_of_turn, *(ends if isinstance(ends, list) else [ends])} - {None}
    # `generate` fills every option that a call leaves unset from here: penalties, beams, sampling.
    network.generation_config = transformers.GenerationConfig()  # type: ignore[no-untyped-call]
    model = Model(network, chat, frozenset(stop))
    model.use(adapter)
    return model


@contextmanager
def _reading(folder: Path, needed: str) -> Iterator[None]:
    if not (folder / needed).is_file():
        raise Invalid(f"the model folder has no {needed}; pin a whole Hugging Face snapshot")
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise Invalid(
            f"the model folder cannot be loaded: {error}; pin a whole snapshot in safetensors"
        ) from None


def load_tokenizer(folder: Path) -> Any:
    # AutoTokenizer picks a backend by what else is installed; this one reads tokenizer.json.
    with _reading(folder, "tokenizer.json"):
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder, local_files_only=True)


def load_network(folder: Path, host: Host) -> Any:
    """The transformers model alone, with every weight frozen."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with _reading(folder, "config.json"):
        return _from_pretrained(folder, host)


def _from_pretrained(folder: Path, host: Host) -> Any:
    loader: Any = getattr(transformers, host.loader, None)
    if not (hasattr(loader, "config_class") and hasattr(loader, "generate")):
        raise Invalid(
            f"loader {host.loader} is no generating model class of transformers; "
            "name the one under `architectures` in the model's config.json"
        )
    stated, _ = loader.config_class.get_config_dict(folder, local_files_only=True)
    if stated.get("model_type") != loader.config_class.model_type:
        raise Invalid(
            f"loader {host.loader} does not load a model of type {stated.get('model_type')}; "
            f"its config.json names {stated.get('architectures')}"
        )
    network, report = loader.from_pretrained(
        folder,
        dtype=getattr(torch, host.dtype),
        device_map=device_type(torch.cuda.is_available()),
        # Stated here because config.json could otherwise name a kernel to download.
        attn_implementation="sdpa" if loader._supports_sdpa else "eager",
        local_files_only=True,
        use_safetensors=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    # transformers only warns about these, and fills what is missing with random numbers.
    for fault in ("missing", "mismatched", "unexpected"):
        if names := sorted(report[f"{fault}_keys"]):
            raise Invalid(
                f"the model folder has {len(names)} {fault} weights for {host.loader}, "
                f"such as {names[0]}; pin the whole snapshot and check the loader"
            )
    return network.requires_grad_(False)
