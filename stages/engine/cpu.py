"""The executor for CPUs, on torch's own operations."""

import os
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, scaled_dot_product_attention
from transformers.activations import SiLUActivation

from stages.engine.executor import Attend, Batch, Executor, Layer
from stages.engine.products import Products
from stages.engine.schedule import PAGE, Capacity, pages_for


class _Group(NamedTuple):
    """Spans of one shape. A span's shape follows from its own request and from nothing else."""

    rows: Tensor  # [spans, count]
    cells: Tensor  # [spans * length]
    mask: Tensor  # [spans, 1, count * heads per kv head, length]


class CpuExecutor(Executor):
    capacity = Capacity(rows=512, slots=64, span=PAGE)
    heights = (*range(4, 64, 4), *range(64, 256, 16), *range(256, 513, 32))
    ahead = 0

    def __init__(self, model: Any) -> None:
        self.products = Products(32, _by_columns)
        super().__init__(model)

    def free_bytes(self) -> int:
        # The cache is address space until a page is first written.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2

    def replacement(self, module: Any) -> Layer | None:
        if isinstance(module, nn.Linear):
            # Without bf16 units a 16-bit product is many times slower than a float32 one.
            return partial(self.products, weight=module.weight.float(), bias=module.bias)
        return _silu if isinstance(module, nn.SiLU | SiLUActivation) else None

    def attention(self, batch: Batch) -> Attend:
        positions = batch.positions.tolist()
        shapes = defaultdict(list)
        for start, count in zip(batch.starts.tolist(), batch.counts.tolist(), strict=True):
            if count:
                shapes[count, pages_for(positions[start] + count) * PAGE].append(start)
        groups = [self._group(batch, starts, *shape) for shape, starts in shapes.items()]
        return partial(_attend, batch.cells(), groups)

    def _group(self, batch: Batch, starts: list[int], count: int, length: int) -> _Group:
        rows = torch.tensor(starts)[:, None] + torch.arange(count)
        positions = batch.positions[rows]
        seen = torch.arange(length)
        # Past its end a span reads its last cell again: an unwritten one might hold a NaN.
        read = torch.minimum(seen, positions[:, -1:])
        cells = self.table[batch.slots[rows[:, :1]], read // PAGE] * PAGE + read % PAGE
        mask = torch.where(seen <= positions[:, None, :, None], 0.0, -torch.inf)
        return _Group(rows, cells.flatten(), _fours(mask.repeat_interleave(self.sharing, dim=2)))


def _by_columns(rows: Tensor, weight: Tensor) -> Tensor:
    """Give each thread a part of the weight. MKL shares out the rows, and each thread reads all."""
    threads = torch.get_num_threads()
    if threads == 1 or rows.shape[0] > 128 or weight.shape[0] % threads:
        return linear(rows, weight)
    parts = torch.unflatten(weight, 0, (threads, -1)).mT
    return torch.bmm(rows.expand(threads, -1, -1), parts).transpose(0, 1).flatten(1)


def _attend(
    written: Tensor,
    groups: list[_Group],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    cache: Tensor,
    scale: float,
) -> Tensor:
    cache[0].index_copy_(0, written, keys)
    cache[1].index_copy_(0, written, values)
    _, heads, dim = keys.shape
    shared = torch.unflatten(queries.float(), 1, (heads, -1))  # [rows, kv heads, sharing, dim]
    out = torch.zeros(shared.shape)
    for rows, cells, mask in groups:
        spans, count = rows.shape
        k, v = (
            half.index_select(0, cells).float().view(spans, -1, heads, dim).transpose(1, 2)
            for half in cache
        )
        q = shared[rows].transpose(1, 2).flatten(2, 3)
        mixed = scaled_dot_product_attention(_fours(q), k, v, mask, scale=scale)[:, :, : q.shape[2]]
        out[rows] = torch.unflatten(mixed, 2, (count, -1)).transpose(1, 2)
    return out.to(queries.dtype)


def _fours(x: Tensor) -> Tensor:
    """Pad the queries to a multiple of four: with fewer, MKL's sums vary from thread to thread."""
    return pad(x, (0, 0, 0, -x.shape[2] % 4))


def _silu(x: Tensor) -> Tensor:
    """torch's own rounds the last few elements of each thread's share differently; exp does not."""
    wide = x.float()
    divisor = wide.neg().exp_().add_(1)
    return torch.div(wide, divisor, out=divisor).to(x.dtype)
