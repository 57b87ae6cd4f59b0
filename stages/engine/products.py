"""Matrix products in which a row's bits do not depend on the other rows.

A BLAS library picks its kernel, and with it the order of each sum, by the number of rows. Here the
result is defined as what it gives for tiles of one fixed height. Faster ways mostly give the same
bits, and each is used at a height only after a probe has shown that it does.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

# Rows [count, in] and a weight [out, in] to [count, out].
Way = Callable[[Tensor, Tensor], Tensor]


class Products:
    """Applies linear layers, and remembers what the probes found for each shape of weight."""

    def __init__(self, tile: int, *preferred: Way) -> None:
        self.tile = tile
        self.ways = (*preferred, linear)
        self.uniform: dict[tuple[object, ...], bool] = {}
        self.chosen: dict[tuple[object, ...], Way] = {}

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """[..., in] to [..., out], computed in the weight's dtype and returned in that of `x`."""
        rows = x.flatten(0, -2).to(weight.dtype)
        y = self.choose(rows.shape[0], weight)(rows, weight)
        if bias is not None:
            y += bias
        return y.to(x.dtype).view(*x.shape[:-1], -1)

    def choose(self, count: int, weight: Tensor) -> Way:
        key = (count, weight.shape, weight.dtype)
        if key not in self.chosen:
            self.chosen[key] = self._probe(count, weight)
        return self.chosen[key]

    def _probe(self, count: int, weight: Tensor) -> Way:
        """The first way in which random rows, moved about, give the bits that a tile gives."""
        random = torch.Generator(weight.device).manual_seed(0)
        x = weight.new_empty(self.tile, weight.shape[1]).normal_(generator=random)
        # Zeros, which an untrained adapter has, sum alike in any order and would prove nothing.
        if not weight[0].any():
            weight = torch.empty_like(weight).normal_(generator=random)
        expected = linear(x, weight)

        def agrees(way: Way, height: int) -> bool:
            moved = (torch.arange(height, device=weight.device) + self.tile // 2 + 1) % self.tile
            return torch.equal(way(x[moved], weight), expected[moved])

        # A library that treats the rows of one tile differently gets them one at a time.
        if (key := (weight.shape, weight.dtype)) not in self.uniform:
            self.uniform[key] = agrees(linear, self.tile)
        if not self.uniform[key]:
            return partial(_tiled, 1)
        return next((way for way in self.ways if agrees(way, count)), partial(_tiled, self.tile))


def _tiled(height: int, rows: Tensor, weight: Tensor) -> Tensor:
    tiles = torch.split(pad(rows, (0, 0, 0, -len(rows) % height)), height)
    return torch.cat([linear(tile, weight) for tile in tiles])[: len(rows)]
