"""The executor for CUDA: Triton kernels for everything but the large products, in CUDA graphs."""

# mypy: disable-error-code="import-not-found, import-untyped, no-untyped-call"

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any, Self

import torch
import triton
from torch import Tensor, nn

from stages.engine import kernels
from stages.engine.executor import Attend, Batch, Executor, Launch, Layer
from stages.engine.products import Products
from stages.engine.schedule import PAGE, Capacity, Step

_ROWS = 2048
_SLOTS = 512
# Query heads in one attention program. More would speed up prompts and slow down every later token.
_LANES = 16


class _Postponed:
    """Stands in for an attention module's rotary embedding and Ministral's scaling of queries.

    It notes what the module asks for, and one kernel then does both on the way into the cache.
    """

    cos: Tensor
    sin: Tensor
    factors: Tensor | None = None

    def within(self, forward: Layer) -> Layer:
        """The `forward` of an attention class, calling this object."""
        scale = partial(self.scale, inspect.unwrap(forward).__globals__)
        return rebound(forward, apply_rotary_pos_emb=self.rotate, get_llama_4_attn_scale=scale)

    def rotate(self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        self.cos, self.sin = cos.contiguous(), sin.contiguous()
        return q, k

    def scale(self, names: dict[str, Any], *arguments: object) -> Self:
        if self.factors is None:  # they are alike in every layer
            self.factors = names["get_llama_4_attn_scale"](*arguments)
        return self

    def to(self, dtype: torch.dtype) -> Self:
        return self

    def __rmul__(self, queries: Tensor) -> Tensor:
        return queries


class CudaExecutor(Executor):
    # 464 stands for 448, where cuBLAS picks kernels that are a fifth slower on Hopper.
    heights = (64, 128, 192, 256, 320, 384, 464, 512, 640, 768, 1024, 1280, 1536, 1792, _ROWS)
    ahead = 1

    def __init__(self, model: Any) -> None:
        self.products = Products(256)
        self.postponed = _Postponed()
        super().__init__(model)
        self.lanes = max(_LANES, triton.next_power_of_2(self.sharing))
        self.capacity = Capacity(_ROWS, _SLOTS, span=self.lanes // self.sharing)
        self.pool = torch.cuda.graph_pool_handle()
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self.compiled = False

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        # Room for activations, which graphs keep as well, for logits, and for the libraries.
        widths = 8 * _ROWS * self.config.intermediate_size + 4 * _SLOTS * self.config.vocab_size
        reserve: int = widths * self.dtype.itemsize + 3 * 2**29
        return torch.cuda.mem_get_info(self.device)[0] - reserve

    def replacement(self, module: Any) -> Layer | None:
        if isinstance(module, nn.Linear):
            return partial(self.products, weight=module.weight, bias=module.bias)
        if hasattr(module, "lora_A") and not (module.merged or module.disable_adapters):
            # A proxy, or the twin would be a cycle that keeps the weights alive.
            return partial(_lora, weakref.proxy(module))
        if hasattr(module, "q_proj"):
            return partial(self.postponed.within(type(module).forward), weakref.proxy(module))
        return fused(module)

    def attention(self, batch: Batch) -> Attend:
        rows = len(batch.tokens)
        spans = min(rows, _SLOTS + rows // self.capacity.span)
        (heads, dim), cells, postponed = self.cell, batch.cells(), self.postponed
        postponed.factors = None

        def attend(q: Tensor, k: Tensor, v: Tensor, cache: Tensor, scale: float) -> Tensor:
            q, (keys, values) = q.contiguous(), cache
            kernels.place[(rows,)](
                *(q, k.contiguous(), v.contiguous(), keys, values, cells),
                *(postponed.cos, postponed.sin, postponed.factors, q.shape[1], heads, dim),
            )
            kernels.attention[(spans * heads,)](
                *(q, keys, values, self.table, self.table.shape[1]),
                *(batch.starts, batch.counts, batch.slots, batch.positions, scale),
                *(heads, self.sharing, dim, PAGE, self.lanes),
                num_warps=2,
            )
            return q

        return attend

    def launch(self, step: Step) -> Launch:
        with torch.cuda.device(self.device), _whole_sums():
            return super().launch(step)

    def fetch(self, tokens: Tensor) -> Callable[[], list[int]]:
        copied, arrival = tokens.to("cpu", non_blocking=True), torch.cuda.Event()
        arrival.record()

        def wait() -> list[int]:
            arrival.synchronize()
            return copied.tolist()

        return wait

    def run(self, packed: Tensor) -> Tensor:
        rows, packed = packed.shape[1], packed.pin_memory()
        if not self.compiled:
            self.compiled = True
            return super().run(packed.to(self.device))
        if rows not in self.graphs:
            self.graphs[rows] = self._capture(packed.to(self.device, non_blocking=True))
        graph, inputs, hidden = self.graphs[rows]
        inputs.copy_(packed, non_blocking=True)
        graph.replay()
        return hidden

    def _capture(self, inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        # A probe waits for its result, which it cannot do inside a graph.
        for name, module in self.decoder.named_modules():
            if isinstance(module, nn.Linear) and "lora_" not in name:
                self.products.choose(inputs.shape[1], module.weight)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(_capture_stream(self.device)):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                return graph, inputs, super().run(inputs)
            finally:
                graph.capture_end()


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all calls: cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _whole_sums() -> Iterator[None]:
    """Keep cuBLAS from splitting a sum among blocks, so that all heights pass their probes."""
    matmul = torch.backends.cuda.matmul
    names = [f"allow_{dtype}_reduced_precision_reduction" for dtype in ("bf16", "fp16")]
    before = {name: (getattr(matmul, name), getattr(matmul, f"{name}_split_k")) for name in names}
    library = torch.backends.cuda.preferred_blas_library()
    try:
        torch.backends.cuda.preferred_blas_library("cublaslt")
        for name in names:
            setattr(matmul, name, (False, False))
        yield
    finally:
        torch.backends.cuda.preferred_blas_library(library)
        for name, value in before.items():
            setattr(matmul, name, value)


def rebound(forward: Layer, **names: object) -> Layer:
    """The code of `forward`, with other values behind some of its global names."""
    forward = inspect.unwrap(forward)
    return FunctionType(forward.__code__, forward.__globals__ | names, None, forward.__defaults__)


def fused(module: Any) -> Layer | None:
    """A faster `forward`, without gradients, for a norm or a gated MLP."""
    if hasattr(module, "variance_epsilon"):
        return partial(_norm, module.weight, module.variance_epsilon)
    if hasattr(module, "gate_proj"):
        return partial(_mlp, module.gate_proj, module.up_proj, module.down_proj)
    return None


def _norm(weight: Tensor, epsilon: float, x: Tensor) -> Tensor:
    x, width = x.contiguous(), x.shape[-1]
    out, block = torch.empty_like(x), triton.next_power_of_2(width)
    warps = min(max(block // 512, 1), 8)
    kernels.rms_norm[(x.numel() // width,)](x, weight, out, epsilon, width, block, num_warps=warps)
    return out


def _mlp(gate: Layer, up: Layer, down: Layer, x: Tensor) -> Any:
    gates, block = gate(x), 2048
    rows, width = gates.shape[-2:]
    kernels.gate[rows, triton.cdiv(width, block)](gates, up(x), width, block)
    return down(gates)


def _lora(layer: Any, x: Tensor) -> Any:
    out, (rows, width) = layer.base_layer(x), x.shape[-2:]
    for name in filter(layer.lora_A.__contains__, layer.active_adapters):
        down, up, scale = layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]
        kernels.lora[(rows,)](x.contiguous(), down, up, out, scale, width, *up.shape, num_warps=8)
    return out
