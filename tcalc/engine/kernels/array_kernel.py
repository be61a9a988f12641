"""Kernels made of library calls: a region's ops one after the other on a tile that fits the cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tcalc.dtypes import Shape
from tcalc.engine.kernels.library import HOST, apply, resumed
from tcalc.engine.plan.region import Region, single_op
from tcalc.engine.plan.terms import LOAD
from tcalc.engine.run.tiles import Kernel, TileFunction
from tcalc.graph.kinds import Library
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import Elementwise, is_approximate
from tcalc.storage import Layout

_VECTOR = Layout.contiguous((1 << 16,))


class ArrayKernel:
    """With `compiled_math`, an op whose last bit depends on the math library runs as the C of compiled regions."""

    def __init__(self, region: Region, xp: Library, *, compiled_math: bool = False) -> None:
        self._region = region
        self._xp = xp
        instructions = region.instructions
        computed = [(at, step) for at, step in enumerate(instructions) if step.args]
        self._approximate = {at for at, step in computed if is_approximate(step.op, region.operand_dtype(step))}
        self._compiled = {
            at: kernel for at in self._approximate if compiled_math and (kernel := _single_op_kernel(region, at))
        }
        self._varies = region.varying_axes()
        self._direct = {
            output.value: position
            for position, output in enumerate(region.outputs)
            if not output.fold
            and _is_ufunc(instructions[output.value].op)
            and output.value not in self._compiled
            and min(output.layout.strides) >= 0
            and self._varies[output.value] == {axis for axis, stride in enumerate(output.layout.strides) if stride}
        }
        """The values that a ufunc can write straight into an output."""
        self._registers = self._assign_registers()

    def _assign_registers(self) -> dict[int, tuple[Any, int]]:
        """A buffer for each ufunc's result, shared between values whose lives do not overlap."""
        instructions = self._region.instructions
        last_use = {arg: position for position, step in enumerate(instructions) for arg in step.args}
        last_use |= {output.value: len(instructions) for output in self._region.outputs}
        for position, step in reversed(list(enumerate(instructions))):
            if not _is_ufunc(step.op):
                # It may give a view of its operand, which must then live as long.
                for arg in step.args:
                    last_use[arg] = max(last_use[arg], last_use[position])
        registers: dict[int, tuple[Any, int]] = {}
        free: dict[Any, list[int]] = {}
        expiring: dict[int, list[tuple[Any, int]]] = {}
        for position, step in enumerate(instructions):
            for kind, number in expiring.pop(position, ()):
                free[kind].append(number)
            if _is_ufunc(step.op) and position not in self._direct:
                kind = (step.dtype, self._varies[position])
                registers[position] = kind, (free.setdefault(kind, []) or [position]).pop()
                expiring.setdefault(last_use[position], []).append(registers[position])
        return registers

    def for_thread(self) -> TileFunction:
        xp, region = self._xp, self._region
        constants = [np.asarray(step.params["value"]) if step.op is CONSTANT else None for step in region.instructions]
        buffers: dict[Any, Any] = {}
        views: dict[Shape, dict[int, Any]] = {}
        compiled = {position: kernel() for position, kernel in self._compiled.items()}

        def registers_for(shape: Shape) -> dict[int, Any]:
            found = {}
            for position, register in self._registers.items():
                (dtype, varies), _ = register
                own = tuple(extent if axis in varies else 1 for axis, extent in enumerate(shape))
                if register not in buffers or buffers[register].size < math.prod(own):
                    buffers[register] = np.empty(math.prod(own), dtype.storage)
                found[position] = buffers[register][: math.prod(own)].reshape(own)
            return found

        def run(shape: Shape, inputs: list[Any], outputs: list[Any]) -> None:
            if shape not in views:
                views[shape] = registers_for(shape)
            targets = views[shape] | {value: outputs[position] for value, position in self._direct.items()}
            values = constants.copy()
            for position, (op, args, dtype, params) in enumerate(region.instructions):
                operands: list[Any] = [values[arg] for arg in args]
                if position in self._approximate:
                    operands = _plain(operands, scalars=position not in compiled)
                if op is LOAD:
                    values[position] = inputs[params["input"]]
                elif position in compiled:
                    values[position] = result = np.empty(operands[0].shape, dtype.storage)
                    compiled[position]((result.size,), [array.ravel() for array in operands], [result.ravel()])
                elif position in targets:
                    values[position] = op.compute(xp, *operands, out=targets[position])
                elif isinstance(op, Elementwise):
                    values[position] = apply(xp, op, operands, params, dtype)
                elif args and region.carry:
                    totals, outputs[-1] = resumed(xp, op, _spread(operands[0], shape), region.carry, outputs[-1])
                    values[position] = xp.convert(totals, dtype)
                elif args:
                    values[position] = apply(xp, op, [_spread(operands[0], shape)], params, dtype)
            for position, output in enumerate(region.outputs):
                if output.fold:
                    axes = tuple(axis for axis, stride in enumerate(output.layout.strides) if not stride)
                    value = _spread(values[output.value], shape)
                    outputs[position] = output.fold.reduce(xp, value, axes, output.dtype)
                elif self._direct.get(output.value) != position:
                    outputs[position][...] = values[output.value]

        return run


def _single_op_kernel(region: Region, position: int) -> Kernel | None:
    """One instruction as C over vectors, if it has a C form. All programs share these few kernels."""
    from tcalc.engine.kernels.c.kernel import CKernel
    from tcalc.engine.kernels.scalar_code import has_c_form

    op, args, dtype, params = region.instructions[position]
    alone = single_op(op, [region.instructions[arg].dtype for arg in args], dtype, params, _VECTOR)
    return CKernel(alone, alone.shape).for_thread if has_c_form(alone) else None


def _plain(operands: list[Any], *, scalars: bool) -> list[Any]:
    """Contiguous and of one shape, but for `scalars`: NumPy has other algorithms for reversed or repeated operands."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    return [a if scalars and not a.ndim else np.asarray(_spread(a, shape), order="C") for a in operands]


def _is_ufunc(op: Any) -> bool:
    return isinstance(op, Elementwise) and bool(op.ufunc)


def _spread(value: Any, shape: Shape) -> Any:
    return value if value.shape == shape else np.broadcast_to(value, shape)


def multiply_block(shape: Shape, inputs: list[Any], outputs: list[Any]) -> None:
    """The `TileFunction` of a matrix product."""
    *batch, rows, columns, inner = shape
    a = _dense(inputs[0][..., 0, :], rows, inner)
    b = _dense(inputs[1][..., 0, :, :].swapaxes(-1, -2), inner, columns)
    if outputs[0] is not None and _suits_blas(out := outputs[0][..., 0]) and out.shape == (*batch, rows, columns):
        HOST.matmul(a, b, out=out)
        return
    product = HOST.matmul(a, b)
    if product.shape != (*batch, rows, columns):
        product = np.broadcast_to(product, (*batch, rows, columns)).copy()
    if outputs[0] is None:
        outputs[0] = product[..., None]
    else:
        outputs[0][...] = product[..., None]


def _dense(matrices: Any, rows: int, columns: int) -> Any:
    if matrices.shape[-2:] == (rows, columns) and _suits_blas(matrices):
        return matrices
    return np.broadcast_to(matrices, (*matrices.shape[:-2], rows, columns)).copy()


def _suits_blas(matrices: Any) -> bool:
    """It takes no repeated, reversed, scattered or overlapping elements."""
    (rows, columns), (down, across), size = matrices.shape[-2:], matrices.strides[-2:], matrices.itemsize
    by_rows = (columns == 1 or across == size) and (rows == 1 or down >= columns * size)
    return by_rows or ((rows == 1 or down == size) and (columns == 1 or across >= rows * size))
