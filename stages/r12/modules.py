"""Builds, fits, counts, stores and names the modules that sit on a trunk."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch
from safetensors.torch import load_model, save_model
from torch import nn
from torch.nn.attention import sdpa_kernel

from runner import Curve, Job
from stages.lm.device import device_type
from stages.lm.packing import KERNELS
from stages.lm.training import train
from stages.r12.settings import Fit

M = TypeVar("M", bound=nn.Module)
T = TypeVar("T")


def device() -> torch.device:
    return torch.device(device_type(torch.cuda.is_available()))


@contextmanager
def autocast(dtype: str) -> Iterator[None]:
    """For a forward pass. It leaves out cuDNN's attention, which plans anew for every length."""
    enabled = dtype == "bfloat16"
    with torch.autocast(device().type, torch.bfloat16, enabled=enabled), sdpa_kernel(KERNELS):
        yield


def seeded(build: Callable[[], M], seed: int) -> M:
    """Drawn on the CPU, so that a seed gives the same initial weights on every device."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build().to(device())


def count(module: nn.Module) -> int:
    """Unique parameters: a tied one counts once."""
    return sum(weight.numel() for weight in module.parameters())


def digest(module: nn.Module) -> str:
    """SHA-256 of the names, types, shapes and bytes of the weights, as they are in memory."""
    total = hashlib.sha256()
    for name, weight in sorted(module.state_dict().items()):
        total.update(f"{name} {weight.dtype} {list(weight.shape)}\n".encode())
        total.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def save(module: nn.Module, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_model(module, str(path))


def restore(module: M, path: Path) -> M:
    """Raises unless the file has exactly the module's weights."""
    load_model(module, path)
    return module.to(device())


def fit(
    job: Job,
    title: str,
    module: nn.Module,
    updates: Sequence[T],
    losses: Callable[[T], Iterable[torch.Tensor]],
    how: Fit,
) -> list[float]:
    """Fit all of `module`, offer the curve to the report, and return each update's loss."""
    groups = [(list(module.train().parameters()), how.learning_rate)]
    curve = train(groups, updates, losses, job.progress, how)
    module.eval()
    job.show(Curve(title, "update", "loss", tuple(curve.losses)))
    return curve.losses
