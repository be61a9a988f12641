"""Cutting a region into tiles. The grid never depends on the number of threads, so neither do the sums."""

from __future__ import annotations

import math

from tcalc.dtypes import Shape
from tcalc.engine.plan.region import Region
from tcalc.storage import Layout
from tcalc.storage.tiling import Tiling

# Partial sums along the last axis should stay in the cache while the rows go by.
_WIDEST_PARTIAL = 1 << 13
# A scan down the columns is shared among threads by strips of them.
_WIDEST_CARRY = 1 << 11
_ROW_WORTH = 256
# Rows are cut between whole blocks of a kernel, which keeps its vectors aligned.
_BLOCK = 64


class Grid(Tiling):
    def __init__(self, region: Region, elements: int, *, is_cached: bool = True) -> None:
        """Tiles of about that many elements, or for a product, with about that many in each matrix.

        Where no cache has to hold the partial results, a region that is no larger stays whole.
        """
        self.region = region
        tile = region.shape
        if is_cached or region.size > elements:
            tile = _product_tile(region, elements) if region.is_product else _tile(region, elements)
        # The tiles of one sum follow each other, so that the largest output is finished a part at a time.
        folds = [output.layout for output in region.outputs if output.fold]
        largest = max(folds, key=lambda layout: layout.unbroadcast().size, default=None)
        # Tiles that are cut from the same rows would have two threads fault on the same fresh pages.
        crossing, carry = region.crossing, region.carry
        scanned = carry.axis if carry else None
        order = sorted(
            range(len(tile)),
            key=lambda axis: (axis == scanned, largest is not None and not largest.strides[axis], axis == crossing),
        )
        super().__init__(region.shape, tile, order)
        self.chain = self.counts[carry.axis] if carry else 1
        """How many tiles in a row one worker must take, since a scan runs through them."""
        is_whole = region.is_product and self.counts[-1] == 1
        self.folded = [at for at, output in enumerate(region.outputs) if output.fold and not is_whole]
        """The outputs of which a CPU's kernel gives partial results. A product with its inner axis uncut has none."""

    def cell(self, index: int) -> list[int]:
        cell = super().cell(index)
        if (carry := self.region.carry) and carry.backward:
            cell[carry.axis] = self.chain - 1 - cell[carry.axis]
        return cell

    def elements_of(self, layout: Layout) -> int:
        """How many distinct elements of a layout a whole tile holds."""
        return math.prod(step for step, stride in zip(self.tile, layout.strides, strict=True) if stride)

    def share(self, index: int, layout: Layout) -> tuple[tuple[int, ...], int, int]:
        """Which part of a folded output a tile adds to, its number among the tiles that do, and their count."""
        cell = self.cell(index)
        number, count = 0, 1
        for axis in self._order:
            if not layout.strides[axis]:
                number, count = number * self.counts[axis] + cell[axis], count * self.counts[axis]
        return tuple(at for at, stride in zip(cell, layout.strides, strict=True) if stride), number, count


def _tile(region: Region, elements: int) -> Shape:
    shape, last = region.shape, len(region.shape) - 1
    crossing = region.crossing
    if region.whole_rows:
        width = shape[last]
    elif crossing is not None:
        width = max(math.isqrt(elements), elements // shape[crossing])
    elif region.carry and region.carry.axis != last:
        width = min(elements, _WIDEST_CARRY)
    elif any(output.fold and output.layout.strides[last] for output in region.outputs):
        width = max(min(elements, _WIDEST_PARTIAL), elements * shape[last] // region.size)
    else:
        width = elements
    tile = [1] * last + [_evened(shape[last], width, _BLOCK if width >= 4 * _BLOCK else 1)]
    for axis in sorted(range(last), key=lambda axis: (axis != crossing, -axis)):
        tile[axis] = _evened(shape[axis], max(1, elements // math.prod(tile)))
    return tuple(tile)


def _evened(extent: int, most: int, multiple: int = 1) -> int:
    """A step that cuts an extent into nearly equal parts."""
    if extent <= most:
        return extent
    count = -(-extent // (most - most % multiple))
    return -(-extent // (count * multiple)) * multiple


def _product_tile(region: Region, elements: int) -> Shape:
    """Halves the longest side until each of the three matrices fits. A thin product keeps the rows of its largest."""
    shape, sides = region.shape, list(region.shape[-3:])
    layouts = [access.layout for access in region.inputs + region.outputs]
    strides = max(layouts, key=lambda layout: layout.unbroadcast().size).strides[-3:]
    worth = [_ROW_WORTH if stride == 1 and region.is_thin_product else 1 for stride in strides]
    while (largest := math.prod(sides) // min(sides)) > elements:
        longest = max(range(3), key=lambda side: (sides[side] > 1, sides[side] / worth[side]))
        sides[longest] = -(-sides[longest] // 2)
    batch: list[int] = []
    for extent in reversed(shape[:-3]):
        batch.insert(0, max(1, min(extent, elements // (largest * math.prod(batch)))))
    return (*batch, *sides)
