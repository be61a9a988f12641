"""A shape cut into numbered boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tcalc.dtypes import Shape
from tcalc.storage.layout import Box


class Tiling:
    """The numbers count along the last of the axes in `order` first."""

    def __init__(self, shape: Shape, tile: Shape, order: Sequence[int] = ()) -> None:
        self.shape = shape
        self.tile = tile
        self.counts = tuple(-(-extent // step) for extent, step in zip(shape, tile, strict=True))
        self._order = order or range(len(shape))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def cell(self, index: int) -> list[int]:
        """The place of a tile along each axis."""
        cell = [0] * len(self.shape)
        for axis in reversed(self._order):
            index, cell[axis] = divmod(index, self.counts[axis])
        return cell

    def box(self, index: int) -> Box:
        places = zip(self.cell(index), self.tile, self.shape, strict=True)
        return tuple(range(at * step, min(at * step + step, extent)) for at, step, extent in places)
