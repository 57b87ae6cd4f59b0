"""Lends transformers' modules forward methods that do less work, for the length of a pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn.functional import linear, rms_norm

from stages import engine

Forward = Callable[..., Any]


@contextmanager
def fused(network: Any, keep: Tensor, longest: int) -> Iterator[None]:
    """Inside the block, only the positions `keep` get their true final states.

    Every position id of the pass is below `longest`.
    """
    forwards = dict(_forwards(network, longest))
    # No attention follows the last layer's MLP, so nothing reads its other positions.
    last = network.get_decoder().layers[-1].mlp
    forwards[last] = partial(_only_at, keep, forwards.get(last, last.forward))
    try:
        for module, forward in forwards.items():
            module.forward = forward
        yield
    finally:
        for module in forwards:
            del module.forward


def _forwards(network: Any, longest: int) -> Iterator[tuple[Any, Forward]]:
    """The engine's GPU kernels have no gradient, so they stop at the first layer that needs one."""
    kernels = network.device.type == "cuda" and engine.supports(network)
    if kernels:
        from stages.lm import cuda  # CPU builds of torch come without Triton
    decoder = network.get_decoder()
    for layer in (decoder.embed_tokens, *decoder.layers, decoder.norm):
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in layer.parameters()):
            kernels = False
        for module in layer.modules():
            kernel = cuda.replacement(module, longest) if kernels else None
            if forward := kernel or _differentiable(module):
                yield module, forward


def _only_at(keep: Tensor, forward: Forward, x: Tensor) -> Tensor:
    out = torch.zeros_like(x)
    out[:, keep] = forward(x[:, keep])
    return out


def _differentiable(module: Any) -> Forward | None:
    if hasattr(module, "variance_epsilon"):
        weight = module.weight
        return lambda x: rms_norm(x, weight.shape, weight, module.variance_epsilon)
    if isinstance(module, LoraLayer) and not (module.disable_adapters or module.merged):
        return partial(_lora, module)
    return None


def _lora(layer: Any, x: Tensor) -> Tensor:
    """Mixed precision: the float32 adapter is cast to the activations' type, not the reverse."""
    down, up = (part["default"].weight.to(x.dtype) for part in (layer.lora_A, layer.lora_B))
    rows = x.flatten(0, -2)
    out = torch.addmm(
        layer.base_layer(rows), linear(rows, down), up.T, alpha=layer.scaling["default"]
    )
    return out.view(*x.shape[:-1], -1)
