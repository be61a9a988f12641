"""Regions and calls that need CuPy's library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import DType, Shape
from tcalc.engine.gpu.cuda_kernel import CudaKernel, stored_dtype
from tcalc.engine.gpu.device import DeviceArray
from tcalc.engine.gpu.library import DeviceLibrary
from tcalc.engine.gpu.segments import Segment, segments_and_calls, with_casts, working_dtype
from tcalc.engine.kernels.array_kernel import ProductKernel
from tcalc.engine.kernels.library import results_of, resumed
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction, Scan
from tcalc.ops.pointwise.elementwise import Elementwise


def called(
    xp: DeviceLibrary, op: Any, operands: Sequence[DeviceArray], dtypes: Sequence[DType], params: Mapping[str, Any]
) -> list[DeviceArray]:
    """An op's results, not yet converted."""
    arrays = [xp.convert(array, working_dtype(op, own), own) for array, own in zip(operands, dtypes, strict=True)]
    return [xp.asarray(result) for result in results_of(xp, op, arrays, params)]


class LibraryKernel:
    """A region in which some op has no CUDA form: library calls, with fused kernels between them."""

    def __init__(self, xp: DeviceLibrary, region: Region) -> None:
        self._xp = xp
        self._region = region = with_casts(region)
        self._steps = segments_and_calls(region)
        self._kernels = {
            at: CudaKernel(xp.gpu, step.region) for at, step in enumerate(self._steps) if isinstance(step, Segment)
        }
        operands = [(step if isinstance(step, Segment) else region.instructions[step]).args for step in self._steps]
        self._last_use = {arg: at for at, args in enumerate(operands) for arg in args}

    def __call__(self, shape: Shape, inputs: Sequence[DeviceArray], outputs: list[DeviceArray]) -> None:
        steps = self._region.instructions
        values = {at: inputs[step.params["input"]] for at, step in enumerate(steps) if step.op is LOAD}
        for at, step in enumerate(self._steps):
            if isinstance(step, Segment):
                operands = [values[arg] for arg in step.args]
                saved = self._room_for(step, shape, operands)
                self._kernels[at](shape, operands, [*saved, *(outputs[position] for position in step.outputs)])
                values.update(zip(step.saved, saved, strict=True))
            else:
                values[step] = self._call(step, shape, [values[arg] for arg in steps[step].args], outputs)
            values = {value: array for value, array in values.items() if self._last_use.get(value, at) > at}

    def _room_for(self, segment: Segment, shape: Shape, operands: list[DeviceArray]) -> list[DeviceArray]:
        """An array for each saved value, with length 1 on the axes that it does not vary along."""
        shapes: list[Shape] = []
        for step in segment.region.instructions:
            if step.op is LOAD:
                shapes.append(operands[step.params["input"]].shape)
            elif isinstance(step.op, Reduction):
                shapes.append((*shape[:-1], 1))
            else:
                shapes.append(np.broadcast_shapes((1,) * len(shape), *(shapes[arg] for arg in step.args)))
        return [
            self._xp.gpu.empty(shapes[out.value], out.dtype) for out in segment.region.outputs[: len(segment.saved)]
        ]

    def _call(self, at: int, shape: Shape, operands: list[DeviceArray], outputs: list[DeviceArray]) -> DeviceArray:
        xp, carry, (op, _, dtype, params) = self._xp, self._region.carry, self._region.instructions[at]
        if not isinstance(op, Elementwise):
            operands = [xp.broadcast_to(operand, shape) for operand in operands]
        if carry and isinstance(op, Scan):
            result, outputs[-1] = resumed(xp, op, operands[0], carry, outputs[-1])
        else:
            result = results_of(xp, op, operands, params)[0]
        return xp.convert(xp.asarray(result), dtype)


class MatmulKernel:
    """One block of a matrix product."""

    def __init__(self, xp: DeviceLibrary, region: Region) -> None:
        self._xp = xp
        self._multiply = ProductKernel(xp).for_thread()
        (self._output,) = region.outputs

    def __call__(self, shape: Shape, inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray]) -> None:
        dtype = stored_dtype(self._output, outputs[0])
        products: list[DeviceArray] = [outputs[0] if dtype is self._output.dtype else None]
        self._multiply(shape, list(inputs), products)
        if products[0] is not outputs[0]:
            self._xp.convert_into(products[0], outputs[0], self._output.dtype, dtype)
