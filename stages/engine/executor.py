"""Runs steps through transformers' own modules, over a paged cache. Devices fill in the rest."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from stages.engine.schedule import PAGE, Capacity, Scheduler, Step

ATTENTION = "cas_run_paged"

Layer = Callable[..., Any]
# New queries, keys and values, each [rows, heads, dim]; one layer's cache; the scale of the scores.
Attend = Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor]


class Batch(NamedTuple):
    """The lists of a `Step` on the device, all padded to one length."""

    tokens: Tensor
    positions: Tensor
    places: Tensor
    slots: Tensor
    pages: Tensor
    starts: Tensor
    counts: Tensor
    picks: Tensor

    def cells(self) -> Tensor:
        """Where each row's key and value go in a layer's cache: [2, cells, kv heads, dim]."""
        return self.pages * PAGE + self.positions % PAGE


class Launch(NamedTuple):
    """A step that the device may still be working on."""

    step: Step
    logits: Tensor  # [picks, vocabulary]
    tokens: Callable[[], list[int]]  # waits for it


class Executor(ABC):
    """Holds a twin of the model: the same classes and weights, with some operations replaced.

    The model itself is never changed, so there is nothing to undo after an error.
    """

    capacity: Capacity
    heights: Sequence[int]  # rows are padded to one of these: few heights, few probes and graphs
    ahead: int  # steps launched while an earlier one is still running

    def __init__(self, model: Any) -> None:
        AttentionInterface.register(ATTENTION, _attention)
        decoder = model.get_decoder()
        self.device: torch.device = decoder.device
        self.dtype: torch.dtype = decoder.dtype
        self.config = copy.deepcopy(decoder.config)
        self.config._attn_implementation = ATTENTION
        self.decoder = self._twin(decoder)
        self.head = self._twin(model.get_output_embeddings())
        self.cell = (self.config.num_key_value_heads, decoder.layers[0].self_attn.head_dim)
        self.sharing: int = self.config.num_attention_heads // self.config.num_key_value_heads

    @abstractmethod
    def free_bytes(self) -> int:
        """The memory that the cache may take."""

    @abstractmethod
    def attention(self, batch: Batch) -> Attend:
        """Stores keys and values, then attends causally, each span without regard to others."""

    @abstractmethod
    def replacement(self, module: Any) -> Layer | None:
        """This device's `forward` for a module of the twin, or None to keep the module's own."""

    def free_pages(self) -> int:
        layers: int = self.config.num_hidden_layers
        heads, dim = self.cell
        page: int = layers * 2 * PAGE * heads * dim * self.dtype.itemsize
        return max(self.free_bytes() // page - 1, 0)

    def allocate(self, scheduler: Scheduler) -> None:
        """Make the cache, with a spare slot and page that the padding rows write to."""
        self.spare_slot, self.spare_page = scheduler.slots, scheduler.pages
        shape = (self.config.num_hidden_layers, 2, (scheduler.pages + 1) * PAGE, *self.cell)
        self.cache = torch.empty(shape, dtype=self.dtype, device=self.device)
        self.table = self.cache.new_zeros(scheduler.slots + 1, scheduler.width, dtype=torch.int64)
        self.picked = self.table.new_zeros(scheduler.slots)

    def launch(self, step: Step) -> Launch:
        packed = np.zeros((len(Batch._fields), self._padded(len(step.tokens))), np.int64)
        packed[Batch._fields.index("slots")] = self.spare_slot
        packed[Batch._fields.index("pages")] = self.spare_page
        for line, name in zip(packed, Batch._fields, strict=True):
            values = getattr(step, name)
            line[: len(values)] = values
        picks = len(step.picks)
        logits = self.head(self.run(torch.from_numpy(packed))[: self._padded(picks)])[:picks]
        self.picked[:picks] = tokens = logits.argmax(-1)
        return Launch(step, logits, self.fetch(tokens))

    def fetch(self, tokens: Tensor) -> Callable[[], list[int]]:
        return tokens.tolist

    def run(self, packed: Tensor) -> Tensor:
        """A packed batch to the final hidden states [rows, hidden], those of the picks first."""
        batch = Batch(*packed)
        self.table[batch.slots, batch.positions // PAGE] = batch.pages
        tokens = batch.tokens.where(batch.tokens >= 0, self.picked[(~batch.tokens).clamp(min=0)])
        hidden: Tensor = self.decoder(
            input_ids=tokens[None],
            position_ids=batch.places[None],
            use_cache=False,
            paged=(self.cache, self.attention(batch)),
        ).last_hidden_state
        return hidden[0, batch.picks]

    def _padded(self, rows: int) -> int:
        return next(height for height in self.heights if height >= rows)

    def _twin(self, module: Any) -> Any:
        twin = copy.copy(module)
        vars(twin).pop("forward", None)  # a wrapper put there would call the original
        twin.training = False
        twin._modules = {name: self._twin(child) for name, child in module._modules.items()}
        if "config" in vars(twin):
            twin.config = self.config
        if forward := self.replacement(twin):
            twin.forward = forward
        return twin


def _attention(
    module: Any,
    query: Tensor,  # [1, heads, rows, dim]
    key: Tensor,  # [1, kv heads, rows, dim]
    value: Tensor,
    mask: None,
    *,
    scaling: float,
    paged: tuple[Tensor, Attend],
    **_: Any,
) -> tuple[Tensor, None]:
    cache, attend = paged
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    return attend(q, k, v, cache[module.layer_idx], scaling), None
