"""The engine's Triton kernels, for layers of a pass that need no gradient."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import functools
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from stages.engine.cuda import _mlp, _norm
from stages.engine.kernels import _rotate


def replacement(module: Any) -> Callable[..., Any] | None:
    if hasattr(module, "variance_epsilon"):
        return partial(_norm, module.weight, module.variance_epsilon)
    if hasattr(module, "gate_proj"):
        return partial(_mlp, module.gate_proj, module.up_proj, module.down_proj)
    if hasattr(module, "q_proj"):
        return partial(_with_rotary(type(module).forward), module)
    return None


@functools.cache
def _with_rotary(forward: Callable[..., Any]) -> Callable[..., Any]:
    """An attention class's own code, with `_rotary` behind the name of its rotary embedding."""
    forward = inspect.unwrap(forward)
    names = forward.__globals__ | {"apply_rotary_pos_emb": _rotary}
    return FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)


def _rotary(queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    rotated = []
    for x in (queries, keys):
        x = x.transpose(1, 2).contiguous()
        _, rows, heads, dim = x.shape
        _rotate_rows[(rows,)](x, cos.contiguous(), sin.contiguous(), heads, dim)
        rotated.append(x.transpose(1, 2))
    return rotated


@triton.jit
def _rotate_rows(x, cosines, sines, HEADS: tl.constexpr, DIM: tl.constexpr):
    """In place, one program per row. The halves of a row of `cosines` or `sines` are equal."""
    half = tl.program_id(0) * DIM + tl.arange(0, DIM // 2)[None, :]
    cos, sin = tl.load(cosines + half).to(tl.float32), tl.load(sines + half).to(tl.float32)
    row = x + tl.program_id(0) * HEADS * DIM
    _rotate(row, row, cos, sin, HEADS, DIM)
