"""LoRA adapters: where they sit, and their two files. They are never merged into the weights."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize

from schemas.canonical import encode
from schemas.errors import Invalid
from stages.lm.settings import LORA_VARIANTS, Lora

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"


def token_mixers(network: Any, layers: int) -> list[str]:
    """Full names of the attention projections in the language model's last `layers` layers.

    They are found by identity, since a vision tower has layers of the same names and numbers.
    """
    base: Any = network.get_base_model() if isinstance(network, PeftModel) else network
    blocks = list(getattr(base.get_decoder(), "layers", []))[-layers:]
    attentions = [block.self_attn for block in blocks if hasattr(block, "self_attn")]
    if len(attentions) != layers:
        raise Invalid(
            f"{type(base).__name__} does not end in {layers} attention layers; lower `layers`"
        )
    wanted = {
        module
        for attention in attentions
        for module in attention.children()
        if isinstance(module, torch.nn.Linear | LoraLayer)
    }
    return sorted(name for name, module in base.named_modules() if module in wanted)


def adapted(network: PeftModel) -> list[str]:
    """Full names of the modules that carry the adapter."""
    modules = network.get_base_model().named_modules()
    return sorted(name for name, module in modules if isinstance(module, LoraLayer))


def prepare(network: Any, lora: Lora) -> PeftModel:
    """Add a new adapter unless there is one; either way it must be exactly what `lora` says."""
    expected = token_mixers(network, lora.layers)
    if not isinstance(network, PeftModel):
        new = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, target_modules=expected, task_type="CAUSAL_LM"
        )
        network = get_peft_model(network, new).eval()
    config, found = network.peft_config["default"], adapted(network)
    if (config.r, config.lora_alpha, found) != (lora.rank, lora.alpha, expected):
        raise Invalid(
            f"the adapter has rank {config.r} and alpha {config.lora_alpha} on {len(found)} "
            f"modules, but the settings ask for rank {lora.rank} and alpha {lora.alpha} on the "
            f"{len(expected)} attention projections of the last {lora.layers} layers; "
            "warm-start with the settings that the adapter was fitted with"
        )
    return network  # type: ignore[no-any-return]


def parameters(network: Any) -> list[torch.nn.Parameter]:
    """The adapter's parameters; none if there is no adapter."""
    return [weight for name, weight in network.named_parameters() if ".lora_" in name]


def save(network: PeftModel, folder: Path) -> None:
    """Write what `PeftModel.from_pretrained` needs. The bytes hold no path, time or version."""
    config: Any = network.peft_config["default"]
    described = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": config.r,
        "lora_alpha": config.lora_alpha,
        "target_modules": adapted(network),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_bytes(encode(described))
    weights = get_peft_model_state_dict(network, save_embedding_layers=False)
    (folder / WEIGHTS).write_bytes(serialize(weights))


def attach(network: Any, folder: Path) -> PeftModel:
    """Put a saved adapter on `network`; raises Invalid unless every weight finds its place."""
    advice = "use an adapter that was fitted on this model"
    try:
        # Opened first because peft, missing either file, would look for a pickle or on the Hub.
        (folder / CONFIG).stat()
        with safe_open(folder / WEIGHTS, "pt") as file:
            stored = set(file.keys())
        wrapped = PeftModel.from_pretrained(network, folder)
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise Invalid(f"the adapter cannot be loaded: {error}; {advice}") from None
    modules = adapted(wrapped)
    plain = {f"base_model.model.{name}.lora_{half}.weight" for name in modules for half in "AB"}
    if strays := stored ^ plain:
        raise Invalid(f"the adapter and the model disagree about {min(strays)}; {advice}")
    for option in LORA_VARIANTS:
        if getattr(wrapped.peft_config["default"], option, None):
            raise Invalid(f"the adapter sets {option}; use plain LoRA")
    return wrapped


def detach(network: Any) -> Any:
    """The model as it was loaded."""
    return network.unload() if isinstance(network, PeftModel) else network
