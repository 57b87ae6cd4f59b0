"""Matrix products in which a row's bits do not depend on the other rows.

A BLAS library picks its kernel, and with it the order of each sum, by the number of rows. Here the
result is defined as what it gives for tiles of one fixed height. Most other heights give the same
bits in one faster call, and each is used only after a probe has shown that it does.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear, pad


class Products:
    """Applies linear layers, and remembers what the probes found for each shape of weight."""

    def __init__(self, tile: int) -> None:
        self.tile = tile
        self.heights: dict[tuple[object, ...], int] = {}

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """[..., in] to [..., out], computed in the weight's dtype and returned in that of `x`."""
        rows = x.flatten(0, -2).to(weight.dtype)
        count = rows.shape[0]
        height = self.height(count, weight)
        if height == count:
            y = linear(rows, weight)
        else:
            tiles = torch.split(pad(rows, (0, 0, 0, -count % height)), height)
            y = torch.cat([linear(tile, weight) for tile in tiles])[:count]
        if bias is not None:
            y += bias
        return y.to(x.dtype).view(*x.shape[:-1], -1)

    def height(self, count: int, weight: Tensor) -> int:
        """How many of `count` rows may go into one call."""
        key = (count, weight.shape, weight.dtype)
        if key not in self.heights:
            if count == self.tile:
                # A library that treats the rows of one tile differently gets them one at a time.
                self.heights[key] = count if self._agrees(count, weight) else 1
            else:
                tile = self.height(self.tile, weight)
                self.heights[key] = count if tile > 1 and self._agrees(count, weight) else tile
        return self.heights[key]

    def _agrees(self, count: int, weight: Tensor) -> bool:
        """Whether random rows give the same bits in a tile and, moved about, among `count`."""
        random = torch.Generator(weight.device).manual_seed(0)
        x = weight.new_empty(self.tile, weight.shape[1]).normal_(generator=random)
        moved = (torch.arange(count, device=weight.device) + self.tile // 2 + 1) % self.tile
        # Zeros, which an untrained adapter has, sum alike in any order and would prove nothing.
        if not weight[0].any():
            weight = torch.empty_like(weight).normal_(generator=random)
        return torch.equal(linear(x[moved], weight), linear(x, weight)[moved])
