"""A region as compiled C, called through ctypes, which releases the GIL meanwhile."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType, Shape
from tcalc.engine.kernels import compiler, scalar_code
from tcalc.engine.kernels.c.long_rows import LongRows, patch_of
from tcalc.engine.kernels.c.short_rows import ShortRows
from tcalc.engine.kernels.c.source import KernelSource, short_strides
from tcalc.engine.kernels.compiler import address_of
from tcalc.engine.plan.region import Region
from tcalc.engine.run.tiles import TileFunction
from tcalc.storage import Layout

_WIDE_BLOCK, _NARROW_BLOCK = 64, 16
# The columns of a block of short rows lie on the stack, which for a thread may be as small as 512 kB.
_MOST_STACK = 1 << 17
_MOST_REMEMBERED = 1024
_sources: dict[Any, tuple[str, KernelSource]] = {}


class CKernel:
    """Raises `compiler.BuildError` if it cannot be built."""

    def __init__(self, region: Region, tile: Shape) -> None:
        self._region = region
        self._axes, is_short = _loop_order(region, tile)
        self._back = [self._axes.index(axis) for axis in range(len(tile))]
        """The transposition from the order of the loops to that of the region."""
        turned, sides = region.transposed(self._axes), tuple(tile[axis] for axis in self._axes)
        self._lanes = _WIDE_BLOCK if -sides[-1] % _WIDE_BLOCK <= sides[-1] // 8 else _NARROW_BLOCK
        if is_short:
            self._function, source = _built(ShortRows, turned, LANES=self._lanes, WIDTH=sides[-2])
        else:
            self._function, source = _built(LongRows, turned, LANES=self._lanes, **patch_of(turned, sides))
        self._scratch = source.scratch(sides[-1])
        self._constants = scalar_code.constants(region).tobytes()
        self._accumulator_layouts: dict[Any, tuple[int, Layout]] = {}
        self._reordered = [
            position
            for position, (_, layout) in enumerate(turned.inputs)
            if is_short and all(layout.strides[-2:]) and _is_repeated(layout.strides, turned.shape)
        ]

    def for_thread(self) -> TileFunction:
        rows = _aligned(self._scratch)
        region, axes, carry = self._region, self._axes, self._region.carry
        folds = [
            (position, layout.strides, fold.accumulator(dtype), fold.identity(fold.accumulator(dtype)))
            for position, (dtype, layout, _, fold) in enumerate(region.outputs)
            if fold
        ]

        def run(shape: Shape, inputs: list[Array], outputs: list[Any]) -> None:
            for position in self._reordered:
                inputs[position] = np.ascontiguousarray(inputs[position].transpose(axes)).transpose(self._back)
            for position, kept, dtype, start in folds:
                outputs[position] = self._accumulators(shape, kept, dtype, start)
            if carry and outputs[-1] is None:
                scan, kept = region.instructions[-1], tuple(axis != carry.axis for axis in range(len(shape)))
                outputs[-1] = self._accumulators(shape, kept, scan.dtype.accumulator, scan.op.start)
            arrays = [*inputs, *outputs]
            if carry and carry.backward and carry.axis != axes[-1]:
                arrays = [np.flip(array, carry.axis) for array in arrays]
            arguments = [shape[axis] for axis in axes]
            for array in arrays:
                arguments.append(address_of(array))
                extents, strides = array.shape, array.strides
                for axis in axes:
                    arguments.append(strides[axis] if extents[axis] > 1 else 0)
            self._function(struct.pack(f"{len(arguments)}q", *arguments), self._constants, address_of(rows))

        return run

    def _accumulators(self, shape: Shape, kept: tuple[int, ...], dtype: DType, start: Any) -> Array:
        """For the `kept` axes of a tile. Along the lanes they are contiguous, and have room for whole blocks."""
        if (key := (shape, kept, dtype)) not in self._accumulator_layouts:
            *outer, length = (shape[axis] if kept[axis] else 1 for axis in self._axes)
            padded = Layout.contiguous((*outer, -(-length // self._lanes) * self._lanes if kept[self._axes[-1]] else 1))
            layout = padded._replace(shape=(*outer, length)).transposed(self._back)
            self._accumulator_layouts[key] = padded.size, layout
        size, layout = self._accumulator_layouts[key]
        room = _aligned(size * dtype.itemsize).view(dtype.storage)
        room.fill(start)
        return layout.view(room)


def _loop_order(region: Region, tile: Shape) -> tuple[list[int], bool]:
    """The axes from the outermost loop to the lanes, and whether the last but one is that of short rows."""
    axes, last, crossing = list(range(len(tile))), len(tile) - 1, region.crossing
    if not last:
        return axes, False
    # The neighbour in memory gets the lanes, unless it is too short itself.
    across = last - 1 if tile[last - 1] >= _WIDE_BLOCK else max(reversed(axes[:last]), key=tile.__getitem__)
    if _has_short_rows(region, tile[last]) and tile[across] > tile[last]:
        short, lanes = last, across
    elif crossing is not None and tile[crossing] < _NARROW_BLOCK <= tile[last] and not region.whole_rows:
        short, lanes = crossing, last
    else:
        return sorted(axes, key=lambda axis: (axis == last, axis == crossing)), False
    turned = [*(axis for axis in axes if axis not in (short, lanes)), short, lanes]
    stack = (len(region.inputs) + len(region.outputs)) * tile[short] * _WIDE_BLOCK * scalar_code.WIDEST
    if region.carry or stack > _MOST_STACK:
        return (axes if region.whole_rows else turned), False
    return turned, True


def _has_short_rows(region: Region, width: int) -> bool:
    """Whether de-interleaving costs less than idle lanes, and than combining the lanes at the end of each row."""
    if width < _NARROW_BLOCK:
        return True
    stored = [access.layout for access in region.inputs] + [out.layout for out in region.outputs if not out.fold]
    streamed = [layout for layout in stored if layout.strides[-1] and not _is_repeated(layout.strides, region.shape)]
    are_close = all(0 <= layout.strides[-2] <= width for layout in streamed)
    return region.whole_rows and are_close and width <= 2 * _NARROW_BLOCK


def _is_repeated(strides: Shape, shape: Shape) -> bool:
    """Whether each element is used so often that turning the operand beforehand costs next to nothing."""
    return any(not stride and extent >= _NARROW_BLOCK for stride, extent in zip(strides, shape, strict=True))


def _built(nest: type[KernelSource], region: Region, **defines: int) -> tuple[Callable[..., None], KernelSource]:
    """Writing a kernel's text again would take as long as a short run."""
    steps = [(op, args, dtype, p.get("input"), p.get("backward")) for op, args, dtype, p in region.instructions]
    inputs = [(dtype, layout.crossing, *short_strides(layout)) for dtype, layout in region.inputs]
    outputs = [(dtype, value, fold, *short_strides(layout)) for dtype, layout, value, fold in region.outputs]
    key = (nest, *defines.items(), region.carry, region.whole_rows, *steps, *inputs, *outputs)
    if (known := _sources.get(key)) is None:
        if len(_sources) > _MOST_REMEMBERED:
            _sources.clear()
        source = nest(region, **defines)
        known = _sources[key] = source.text(), source
    return compiler.load(known[0]), known[1]


def _aligned(size: int) -> Array:
    """Bytes that start on a cache line."""
    room = np.empty(size + 64, np.uint8)
    return room[-address_of(room) % 64 :][:size]
