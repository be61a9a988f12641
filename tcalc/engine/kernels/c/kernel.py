"""A region as compiled C, called through ctypes, which lets other threads run meanwhile."""

from __future__ import annotations

import copy
import struct
from typing import Any

import numpy as np

from tcalc.dtypes import Array, Shape
from tcalc.engine.kernels import compiler, scalar_code
from tcalc.engine.kernels.c.source import KernelSource
from tcalc.engine.kernels.c.transposer import Transposer
from tcalc.engine.plan.region import Region
from tcalc.engine.run.tiles import TileFunction

_WIDE_BLOCK, _NARROW_BLOCK = 64, 16


class CKernel:
    """Raises `compiler.BuildError` if it cannot be built."""

    def __init__(self, region: Region, tile: Shape) -> None:
        axes = list(range(len(tile)))
        if tile[-1] < _NARROW_BLOCK and not region.whole_rows:
            # Rows this short would leave most lanes idle, so the longest axis goes innermost.
            axes.append(axes.pop(tile.index(max(tile))))
        self._axes = axes
        self._region = region
        turned = region._replace(
            inputs=tuple(access._replace(layout=access.layout.transposed(axes)) for access in region.inputs),
            outputs=tuple(access._replace(layout=access.layout.transposed(axes)) for access in region.outputs),
        )
        width = tile[axes[-1]]
        source = KernelSource(turned, _WIDE_BLOCK if width % _WIDE_BLOCK == 0 or width > 512 else _NARROW_BLOCK)
        self._function = compiler.load(source.text())
        self._constants = scalar_code.constants(region).tobytes()
        crossings = [access.layout.crossing if axes == sorted(axes) else None for access in region.inputs]
        self._transposers = {
            position: Transposer(region.inputs[position].dtype, axis)
            for position, axis in enumerate(crossings)
            if axis is not None and tile[axis] >= _NARROW_BLOCK
        }
        self._row_values = len(source.saved) * (width + _WIDE_BLOCK)

    def for_thread(self) -> TileFunction:
        rows = np.empty(self._row_values, np.float64)
        axes = self._axes
        transposers = {position: copy.copy(transposer) for position, transposer in self._transposers.items()}

        def run(shape: Shape, inputs: list[Array], outputs: list[Any]) -> None:
            for position, transposer in transposers.items():
                inputs[position] = transposer(inputs[position])
            for position, output in enumerate(self._region.outputs):
                if output.fold:
                    dtype = output.fold.accumulator(output.dtype)
                    extents = [shape[axis] if output.layout.strides[axis] else 1 for axis in axes]
                    partial = np.full(extents, output.fold.identity(dtype), dtype.storage)
                    outputs[position] = partial.transpose([axes.index(axis) for axis in range(len(axes))])
            arguments = [shape[axis] for axis in axes]
            for array in (*inputs, *outputs):
                arguments.append(array.ctypes.data)
                extents, strides = array.shape, array.strides
                arguments += [strides[axis] if extents[axis] > 1 else 0 for axis in axes]
            self._function(struct.pack(f"{len(arguments)}q", *arguments), self._constants, rows.ctypes.data)

        return run
