"""Which models the engine can run with its guarantees."""

from typing import Any

import torch

ARCHITECTURES = ("llama", "ministral3", "olmo2", "qwen3")
# The others change their frequencies with the longest sequence in the batch.
_FIXED_ROTARY = ("default", "linear", "llama3", "yarn")


def supports(model: Any) -> bool:
    return obstacle(model) is None


def obstacle(model: Any) -> str | None:
    """Why the engine cannot run this model, if it cannot."""
    config = model.config.get_text_config()
    wrapper = model.config.model_type
    if config.model_type not in ARCHITECTURES or wrapper not in (config.model_type, "mistral3"):
        return f"its architecture is {wrapper}, not one of {', '.join(ARCHITECTURES)}"
    if model.get_output_embeddings() is None:
        return "it has no language-model head"
    if getattr(config, "sliding_window", None) is not None:
        return "it has sliding-window attention"
    if (rotary := config.rope_parameters["rope_type"]) not in _FIXED_ROTARY:
        return f"its rotary embedding is of the type {rotary}"
    if config.hidden_act != "silu":
        return f"its activation is {config.hidden_act}"
    if getattr(model, "is_quantized", False):
        return "it is quantized"
    if not _plain_lora(model):
        return "its adapter is not plain LoRA on linear layers"
    return _device_obstacle(model.get_decoder())


def _plain_lora(model: Any) -> bool:
    """Other adapters multiply matrices by themselves, out of the engine's reach."""
    extras = ("lora_bias", "target_parameters", "trainable_token_indices")
    for adapter in getattr(model, "peft_config", {}).values():
        if adapter.peft_type != "LORA" or any(getattr(adapter, name) for name in extras):
            return False
    marks = ("lora_variant", "lora_embedding_A")
    return not any(getattr(module, name, None) for module in model.modules() for name in marks)


def _device_obstacle(decoder: Any) -> str | None:
    if decoder.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        return f"its weights are {decoder.dtype}"
    devices = {parameter.device for parameter in decoder.parameters()}
    if len(devices) > 1 or decoder.device.type not in ("cpu", "cuda"):
        return (
            f"it lies on {' and '.join(sorted(map(str, devices)))}, not on one CPU or CUDA device"
        )
    if decoder.device.type == "cuda":
        if (dim := decoder.layers[0].self_attn.head_dim) not in (16, 32, 64, 128):
            return f"its heads are {dim} wide, and on CUDA they must be 16, 32, 64 or 128"
        if torch.__version__ < "2.10":
            return f"on CUDA it needs torch 2.10 or later, and this is {torch.__version__}"
    return None
