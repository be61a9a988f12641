"""Regions and calls that need CuPy's library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import DType, Shape
from tcalc.engine.gpu.cuda_kernel import CudaKernel, fold_kernel, stored_dtype
from tcalc.engine.gpu.device import DeviceArray
from tcalc.engine.gpu.library import DeviceLibrary
from tcalc.engine.kernels.array_kernel import ProductKernel
from tcalc.engine.kernels.library import results_of, resumed
from tcalc.engine.kernels.scalar_code import has_c_form
from tcalc.engine.plan.region import Region, single_op
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise


def called(
    xp: DeviceLibrary, op: Any, operands: Sequence[DeviceArray], dtypes: Sequence[DType], params: Mapping[str, Any]
) -> list[DeviceArray]:
    """An op's results, in double precision unless it only moves elements: CuPy flushes float32's subnormals."""
    working = [own.accumulator if own.is_inexact and not op.routes else own.wide for own in dtypes]
    arrays = [xp.convert(array, wide, own) for array, wide, own in zip(operands, working, dtypes, strict=True)]
    return [xp.asarray(result) for result in results_of(xp, op, arrays, params)]


class LibraryKernel:
    """A region in which some op has no C form, one op at a time. Those that have one still use it."""

    def __init__(self, xp: DeviceLibrary, region: Region) -> None:
        self._xp = xp
        self._region = region
        steps = region.instructions
        self._constants = {
            at: xp.gpu.upload(step.params["value"]) for at, step in enumerate(steps) if step.op is CONSTANT
        }
        self._kernels: dict[int, CudaKernel] = {}
        for at, (op, args, dtype, params) in enumerate(steps):
            if isinstance(op, Elementwise) and op is not CONVERT:
                alone = single_op(op, [steps[arg].dtype for arg in args], dtype, params)
                if has_c_form(alone):
                    self._kernels[at] = CudaKernel(xp.gpu, alone)
        self._last_use = {arg: at for at, step in enumerate(steps) for arg in step.args}
        self._last_use |= {output.value: len(steps) for output in region.outputs}

    def __call__(self, shape: Shape, inputs: Sequence[DeviceArray], outputs: list[DeviceArray]) -> None:
        steps, carry = self._region.instructions, self._region.carry
        values = dict(self._constants)
        for at, step in enumerate(steps):
            if step.op is LOAD:
                values[at] = inputs[step.params["input"]]
            elif carry and step is steps[-1]:
                xp, operand = self._xp, steps[step.args[0]].dtype
                wide = xp.broadcast_to(xp.convert(values[step.args[0]], operand.accumulator), shape)
                totals, outputs[-1] = resumed(xp, step.op, wide, carry, outputs[-1])
                values[at] = xp.convert(totals, step.dtype)
            elif step.args:
                values[at] = self._computed(at, [values[arg] for arg in step.args], shape)
                for arg in {arg for arg in step.args if self._last_use[arg] == at}:
                    del values[arg]
        for output, array in zip(self._region.outputs, outputs, strict=False):
            if output.fold:
                dtype = stored_dtype(output, array)
                self._fold(output.fold, values[output.value], steps[output.value].dtype, shape, array, dtype)
            else:
                array[...] = values[output.value]

    def _computed(self, at: int, operands: list[DeviceArray], shape: Shape) -> DeviceArray:
        xp, (op, args, dtype, params) = self._xp, self._region.instructions[at]
        dtypes = [self._region.instructions[arg].dtype for arg in args]
        if op is CONVERT:
            return xp.convert(operands[0], dtype, dtypes[0])
        if at in self._kernels:
            result = xp.gpu.empty(np.broadcast_shapes(*(operand.shape for operand in operands)), dtype)
            self._kernels[at](result.shape, operands, [result])
            return result
        if isinstance(op, Reduction):
            result = xp.gpu.empty((*shape[:-1], 1), dtype)
            self._fold(op, operands[0], dtypes[0], shape, result, dtype)
            return result
        if not isinstance(op, Elementwise):
            operands = [xp.broadcast_to(operand, shape) for operand in operands]
        return xp.convert(called(xp, op, operands, dtypes, params)[0], dtype)

    def _fold(
        self, fold: Reduction, value: DeviceArray, operand: DType, shape: Shape, out: DeviceArray, dtype: DType
    ) -> None:
        xp = self._xp
        if operand.kind != "c":
            fold_kernel(xp.gpu, fold, operand, dtype)(shape, [value], [out])
            return
        axes = tuple(axis for axis, extent in enumerate(out.shape) if extent == 1)
        value = xp.broadcast_to(xp.convert(value, operand.accumulator), shape)
        out[...] = xp.convert(fold.reduce(xp, value, axes, dtype) if axes else value, dtype)


class MatmulKernel:
    """One block of a matrix product."""

    def __init__(self, xp: DeviceLibrary, region: Region) -> None:
        self._xp = xp
        self._multiply = ProductKernel(xp).for_thread()
        (self._output,) = region.outputs

    def __call__(self, shape: Shape, inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray]) -> None:
        products: list[DeviceArray] = [None]
        self._multiply(shape, list(inputs), products)
        outputs[0][...] = self._xp.convert(products[0], stored_dtype(self._output, outputs[0]))
