"""Runs several sequences as one row without padding; none of them sees another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

Tokens = Sequence[int]

# The most tokens in one pass. It bounds memory, and on a CPU keeps activations near the caches.
PASS_TOKENS = {"cuda": 16_384, "cpu": 2_048}

# In these, tokens meet only in plain causal attention. A recurrence or a convolution would carry
# one sequence into the next, so every other architecture gets a pass for each sequence.
_PACKABLE = {"llama", "ministral3", "olmo2", "qwen3"}

# cuDNN's attention plans anew for every length, which costs more than it saves.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def passes(network: Any, lengths: Sequence[int]) -> Iterator[slice]:
    """Split items of these lengths, in order, into the fewest runs that each fit one pass."""
    limit = PASS_TOKENS[network.device.type]
    start = filled = 0
    for index, length in enumerate(lengths):
        if filled and (filled + length > limit or not _packable(network)):
            yield slice(start, index)
            start, filled = index, 0
        filled += length
    if filled:
        yield slice(start, len(lengths))


def logits(network: Any, rows: Sequence[Tokens], last: Sequence[int]) -> Tensor:
    """Logits of each row's `last` positions only: [sum(last), vocabulary]. `rows` is one pass."""
    with _packed(network, rows) as inputs:
        keep = _tails(network, rows, last)
        return network(**inputs, logits_to_keep=keep).logits[0]  # type: ignore[no-any-return]


def final_states(network: Any, rows: Sequence[Tokens]) -> Tensor:
    """The final hidden state of each row's last token: [rows, hidden]."""
    states = []
    for part in passes(network, [len(row) for row in rows]):
        with _packed(network, rows[part]) as inputs:
            keep = _tails(network, rows[part], [1] * len(rows[part]))
            states.append(network.get_decoder()(**inputs).last_hidden_state[0, keep])
    return torch.cat(states)


def _packable(network: Any) -> bool:
    config = network.config.get_text_config()
    return config.model_type in _PACKABLE and getattr(config, "sliding_window", None) is None


def _tails(network: Any, rows: Sequence[Tokens], last: Sequence[int]) -> Tensor:
    ends = torch.tensor([len(row) for row in rows]).cumsum(0).tolist()
    spans = [torch.arange(end - count, end) for end, count in zip(ends, last, strict=True)]
    return torch.cat(spans).to(network.device)


@contextmanager
def _packed(network: Any, rows: Sequence[Tokens]) -> Iterator[dict[str, Any]]:
    """The arguments of a forward pass over `rows`, valid inside the block."""
    lengths = [len(row) for row in rows]
    ids = torch.tensor([token for row in rows for token in row])
    positions = torch.cat([torch.arange(length) for length in lengths])
    inputs = {
        "input_ids": ids[None].to(network.device),
        "position_ids": positions[None].to(network.device),
        "use_cache": False,
    }
    config = network.config.get_text_config()
    own = config._attn_implementation
    if _packable(network):
        AttentionInterface.register("packed", _attention)
        config._attn_implementation = "packed"
        inputs["packed_lengths"] = lengths
    try:
        with sdpa_kernel(KERNELS):
            yield inputs
    finally:
        config._attn_implementation = own


def _attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, tokens, head size]
    key: Tensor,  # [1, key heads, tokens, head size]
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    packed_lengths: list[int],
    **_: Any,
) -> tuple[Tensor, None]:
    """Causal attention within each sequence, so time and memory never depend on tokens squared."""
    pieces = zip(*(x.split(packed_lengths, dim=2) for x in (query, key, value)), strict=True)  # type: ignore[no-untyped-call]
    mixed = [
        scaled_dot_product_attention(q, k, v, is_causal=True, scale=scaling, enable_gqa=True)
        for q, k, v in pieces
    ]
    return torch.cat([piece.transpose(1, 2) for piece in mixed], dim=1), None
