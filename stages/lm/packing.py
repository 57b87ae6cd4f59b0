"""Runs several sequences as one row without padding; none of them sees another.

A hidden token (None) is left out of the row, and the tokens after it keep their positions.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from stages.engine import Tokens
from stages.lm.fusing import fused

# The most tokens in one pass. It bounds memory, and on a CPU more would be no faster.
PASS_TOKENS = {"cuda": 16_384, "cpu": 2_048}

# cuDNN's attention plans anew for every length, which costs more than it saves.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# In these, tokens meet only in plain causal attention. A recurrence or a convolution would carry
# one sequence into the next, so every other architecture gets a pass for each sequence.
_PACKABLE = {"llama", "ministral3", "olmo2", "qwen3"}


def passes(network: Any, lengths: Sequence[int]) -> Iterator[slice]:
    """Split items of these lengths, in order, into the fewest runs that each fit one pass."""
    limit = PASS_TOKENS[network.device.type] if _packable(network) else 0
    start = filled = 0
    for index, length in enumerate(lengths):
        if filled and filled + length > limit:
            yield slice(start, index)
            start, filled = index, 0
        filled += length
    if filled:
        yield slice(start, len(lengths))


def logits(network: Any, rows: Sequence[Tokens], last: Sequence[int]) -> Tensor:
    """Logits of each row's `last` positions only: [sum(last), vocabulary]. `rows` is one pass."""
    ends = accumulate(_lengths(network, rows))
    spans = [range(end - count, end) for end, count in zip(ends, last, strict=True)]
    keep = send(list(chain(*spans)), network)
    with _packed(network, rows, keep) as inputs:
        found: Tensor = network(**inputs, logits_to_keep=keep).logits
    return found.squeeze(0)


def final_states(network: Any, rows: Sequence[Tokens]) -> Tensor:
    """The final hidden state of each row's last token: [rows, hidden]."""
    states = []
    for part in passes(network, [len(row) for row in rows]):
        keep = send([end - 1 for end in accumulate(_lengths(network, rows[part]))], network)
        with _packed(network, rows[part], keep) as inputs:
            states.append(network.get_decoder()(**inputs).last_hidden_state[0, keep])
    return torch.cat(states)


def send(values: Sequence[Any], network: Any) -> Tensor:
    """`values` on the network's device, without waiting for the work that is queued there."""
    tensor = torch.tensor(values)
    if network.device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(network.device, non_blocking=True)


def masked(network: Any, rows: Sequence[Tokens], pad: int) -> dict[str, Tensor]:
    """transformers' own arguments for these rows, padded on the left: each is [rows, longest]."""
    width = max(map(len, rows))
    padded = [[*[None] * (width - len(row)), *row] for row in rows]
    inputs = {
        "input_ids": [[pad if token is None else token for token in row] for row in padded],
        "attention_mask": [[int(token is not None) for token in row] for row in padded],
    }
    if any(None in row for row in rows):  # or `generate` would number the visible tokens only
        inputs["position_ids"] = [[*[0] * (width - len(row)), *range(len(row))] for row in rows]
    return {name: send(values, network) for name, values in inputs.items()}


def _lengths(network: Any, rows: Sequence[Tokens]) -> list[int]:
    """How much of a pass each row takes."""
    return [len(row) - (row.count(None) if _packable(network) else 0) for row in rows]


def _packable(network: Any) -> bool:
    config = network.config.get_text_config()
    return config.model_type in _PACKABLE and getattr(config, "sliding_window", None) is None


@contextmanager
def _packed(network: Any, rows: Sequence[Tokens], keep: Tensor) -> Iterator[dict[str, Any]]:
    """The arguments of a forward pass over `rows` that is read at the positions `keep`."""
    if not _packable(network):
        [row] = rows
        inputs = masked(network, rows, 0) if None in row else {"input_ids": send(rows, network)}
        with sdpa_kernel(KERNELS):
            yield inputs | {"use_cache": False}
        return
    lengths = _lengths(network, rows)
    seen = [(token, at) for row in rows for at, token in enumerate(row) if token is not None]
    tokens, positions = zip(*seen, strict=True)
    AttentionInterface.register("packed", _attention)
    config = network.config.get_text_config()
    own, config._attn_implementation = config._attn_implementation, "packed"
    try:
        with sdpa_kernel(KERNELS), fused(network, keep, max(map(len, rows))):
            yield {
                "input_ids": send([tokens], network),
                "position_ids": send([positions], network),
                "use_cache": False,
                "packed": (lengths, send([0, *accumulate(lengths)], network).int()),
            }
    finally:
        config._attn_implementation = own


def _attention(
    module: Any,
    query: Tensor,  # [1, heads, tokens, head size]
    key: Tensor,  # [1, key heads, tokens, head size]
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    packed: tuple[list[int], Tensor],
    **_: Any,
) -> tuple[Tensor, None]:
    """Causal attention within each sequence, with no mask over the whole row."""
    lengths, bounds = packed
    request = torch.backends.cuda.SDPAParams(query, key, value, None, 0.0, True, True)
    if (
        query.is_cuda
        and query.shape[-1] % 8 == 0
        and torch.backends.cuda.can_use_flash_attention(request)
    ):
        # One call for all sequences. torch 2.6 has the operator, but no public wrapper for it.
        q, k, v = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
        longest = max(lengths)
        mixed = torch.ops.aten._flash_attention_forward(
            q, k, v, bounds, bounds, longest, longest, 0.0, True, False, scale=scaling
        )[0]
        return mixed[None], None
    key, value = (x.repeat_interleave(module.num_key_value_groups, dim=1) for x in (key, value))
    pieces = zip(*(torch.split(x, lengths, dim=2) for x in (query, key, value)), strict=True)
    each = [
        scaled_dot_product_attention(q, k, v, is_causal=True, scale=scaling) for q, k, v in pieces
    ]
    return torch.cat([piece.transpose(1, 2) for piece in each], dim=1), None
