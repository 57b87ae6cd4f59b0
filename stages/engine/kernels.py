"""Triton kernels. None lets one row affect another, and each has one block shape for all batches.

No argument that varies with the batch is specialized on, so each kernel compiles once per model.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def rms_norm(x, weight, out, epsilon, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """One program per row."""
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    at = tl.program_id(0) * WIDTH + columns
    row = tl.load(x + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / WIDTH + epsilon)
    tl.store(out + at, row * scale * tl.load(weight + columns, inside).to(tl.float32), inside)


@triton.jit
def gate(gates, ups, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """silu(gates) * ups, into `gates`. One program per row and block of columns."""
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    at = tl.program_id(0) * WIDTH + columns
    x = tl.load(gates + at, inside).to(tl.float32)
    tl.store(gates + at, x * tl.sigmoid(x) * tl.load(ups + at, inside).to(tl.float32), inside)


@triton.jit
def rotate(source, target, cos, sin, HEADS: tl.constexpr, DIM: tl.constexpr):
    """The rotary embedding of one row's heads. `target` may be `source`."""
    heads = tl.arange(0, triton.next_power_of_2(HEADS))[:, None]
    at = heads * DIM + tl.arange(0, DIM // 2)
    low = tl.load(source + at, heads < HEADS).to(tl.float32)
    high = tl.load(source + at + DIM // 2, heads < HEADS).to(tl.float32)
    tl.store(target + at, low * cos - high * sin, heads < HEADS)
    tl.store(target + at + DIM // 2, high * cos + low * sin, heads < HEADS)


@triton.jit
def place(
    queries,
    keys,
    values,
    cached_keys,
    cached_values,
    cells,
    cosines,  # [rows, DIM], with equal halves
    sines,
    factors,  # [rows], or None
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
):
    """Rotate and scale queries in place; store rotated keys, and values. One program per row."""
    row = tl.program_id(0)
    half = row * DIM + tl.arange(0, DIM // 2)[None, :]
    cos, sin = tl.load(cosines + half).to(tl.float32), tl.load(sines + half).to(tl.float32)
    factor = 1.0 if factors is None else tl.load(factors + row)
    mine = queries + row * HEADS * DIM
    rotate(mine, mine, cos * factor, sin * factor, HEADS, DIM)

    source, target = row * KV_HEADS * DIM, tl.load(cells + row) * KV_HEADS * DIM
    rotate(keys + source, cached_keys + target, cos, sin, KV_HEADS, DIM)
    at = tl.arange(0, triton.next_power_of_2(KV_HEADS * DIM))
    inside = at < KV_HEADS * DIM
    tl.store(cached_values + target + at, tl.load(values + source + at, inside), inside)


@triton.jit
def lora(
    x,
    down,  # [RANK, IN]
    up,  # [OUT, RANK]
    out,
    scale,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    RANK: tl.constexpr,
):
    """out += scale * x @ down.T @ up.T, in float32. One program per row."""
    ranks = tl.arange(0, triton.next_power_of_2(RANK))[:, None]
    columns = tl.arange(0, 8192 // triton.next_power_of_2(RANK))[None, :]
    terms = tl.zeros((ranks.shape[0], columns.shape[1]), tl.float32)
    for first in range(0, IN, columns.shape[1]):
        at = first + columns
        row = tl.load(x + tl.program_id(0) * IN + at, at < IN, 0.0)
        weights = tl.load(down + ranks * IN + at, (ranks < RANK) & (at < IN), 0.0)
        terms += row.to(tl.float32) * weights.to(tl.float32)
    narrow = tl.sum(terms, 1, keep_dims=True) * scale
    for first in range(0, OUT, columns.shape[1]):
        at = first + columns
        weights = tl.load(up + at * RANK + ranks, (ranks < RANK) & (at < OUT), 0.0)
        mine = out + tl.program_id(0) * OUT + at
        delta = tl.sum(narrow * weights.to(tl.float32), 0, keep_dims=True)
        tl.store(mine, tl.load(mine, at < OUT).to(tl.float32) + delta, at < OUT)


@triton.jit(do_not_specialize=["width"])
def attention(
    queries,  # [rows, KV_HEADS * SHARING, DIM]; the result replaces them
    keys,  # [cells, KV_HEADS, DIM]
    values,
    table,  # [slots, width]
    width,
    starts,
    counts,
    slots,
    positions,
    scale,
    KV_HEADS: tl.constexpr,
    SHARING: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Causal attention by online softmax, page by page. One program per span and kv head."""
    span, head = tl.program_id(0) // KV_HEADS, tl.program_id(0) % KV_HEADS
    count = tl.load(counts + span).to(tl.int32)
    if count == 0:
        return
    start = tl.load(starts + span)
    first = tl.load(positions + start).to(tl.int32)
    pages = table + tl.load(slots + start) * width

    lanes, dims, cells = tl.arange(0, BLOCK)[:, None], tl.arange(0, DIM), tl.arange(0, PAGE)
    row = lanes // SHARING
    mine = queries + (((start + row) * KV_HEADS + head) * SHARING + lanes % SHARING) * DIM + dims
    q = tl.load(mine, row < count, 0.0)
    within = (cells[:, None] * KV_HEADS + head) * DIM + dims

    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, DIM), tl.float32)
    for page in range(tl.cdiv(first + count, PAGE)):
        at = tl.load(pages + page) * (PAGE * KV_HEADS * DIM)
        seen = page * PAGE + cells
        written = seen[:, None] < first + count
        k = tl.load(keys + at + within, written, 0.0)
        v = tl.load(values + at + within, written, 0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * 1.4426950408889634)
        scores = tl.where(seen <= first + row, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
        decay = tl.exp2(peak - higher)
        total = total * decay + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * decay[:, None], input_precision="ieee")
        peak = higher
    tl.store(mine, mixed / total[:, None], row < count)
