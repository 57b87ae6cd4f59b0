"""The engine's Triton kernels, for layers of a pass that need no gradient."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import triton
import triton.language as tl
from torch import Tensor

from stages.engine.cuda import fused, rebound
from stages.engine.kernels import rotate


def replacement(module: Any, longest: int) -> Callable[..., Any] | None:
    if hasattr(module, "q_proj"):
        own = type(module).forward
        scale = partial(_query_scale, inspect.unwrap(own).__globals__, longest)
        forward = rebound(own, apply_rotary_pos_emb=_rotary, get_llama_4_attn_scale=scale)
        return partial(forward, module)
    return fused(module)


class _One:
    """A factor that costs no pass over memory."""

    def to(self, dtype: object) -> Self:
        return self

    def __rmul__(self, x: Tensor) -> Tensor:
        return x


def _query_scale(
    names: dict[str, Any], longest: int, positions: Tensor, beta: float, start: int
) -> Any:
    """Ministral scales queries from position `start` on, which shorter sequences do not have."""
    if longest <= start:
        return _One()
    return names["get_llama_4_attn_scale"](positions, beta, start)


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
    rotate(row, row, cos, sin, HEADS, DIM)
