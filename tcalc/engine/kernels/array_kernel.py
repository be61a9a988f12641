"""Kernels made of library calls: a region's ops one after the other on a tile that fits the cache."""

from __future__ import annotations

import math
from typing import Any

from tcalc.dtypes import Shape
from tcalc.engine.kernels.library import apply, resumed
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
        self._approximate = {
            at
            for at, step in enumerate(instructions)
            if step.args and is_approximate(step.op, instructions[step.args[-1]].dtype)
        }
        self._compiled = {
            at: kernel for at in self._approximate if compiled_math and (kernel := _single_op_kernel(region, at))
        }
        self._varies: list[tuple[bool, ...]] = []
        for step in instructions:
            if step.op is LOAD:
                varies = tuple(stride != 0 for stride in region.inputs[step.params["input"]].layout.strides)
            elif step.op is CONSTANT or isinstance(step.op, Elementwise):
                varies = tuple(any(self._varies[arg][axis] for arg in step.args) for axis in range(len(region.shape)))
            else:
                varies = (True,) * (len(region.shape) - 1) + ("axes" not in step.params,)
            self._varies.append(varies)
        self._direct = {
            output.value: position
            for position, output in enumerate(region.outputs)
            if not output.fold
            and _is_ufunc(instructions[output.value].op)
            and output.value not in self._compiled
            and min(output.layout.strides) >= 0
            and self._varies[output.value] == tuple(stride != 0 for stride in output.layout.strides)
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
        constants = [xp.asarray(step.params["value"]) if step.op is CONSTANT else None for step in region.instructions]
        buffers: dict[Any, Any] = {}
        views: dict[Shape, dict[int, Any]] = {}
        compiled = {position: kernel.for_thread() for position, kernel in self._compiled.items()}

        def registers_for(shape: Shape) -> dict[int, Any]:
            found = {}
            for position, register in self._registers.items():
                (dtype, varies), _ = register
                own = tuple(extent if along else 1 for extent, along in zip(shape, varies, strict=True))
                if register not in buffers or buffers[register].size < math.prod(own):
                    buffers[register] = xp.empty(math.prod(own), dtype.storage)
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
                    operands = _plain(xp, operands, scalars=position not in compiled)
                if op is LOAD:
                    values[position] = inputs[params["input"]]
                elif position in compiled:
                    values[position] = result = xp.empty(operands[0].shape, dtype.storage)
                    compiled[position]((result.size,), [array.ravel() for array in operands], [result.ravel()])
                elif position in targets:
                    values[position] = op.compute(xp, *operands, out=targets[position])
                elif isinstance(op, Elementwise):
                    values[position] = apply(xp, op, operands, params, dtype)
                elif args and region.carry:
                    totals, outputs[-1] = resumed(xp, op, _spread(xp, operands[0], shape), region.carry, outputs[-1])
                    values[position] = xp.convert(totals, dtype)
                elif args:
                    values[position] = apply(xp, op, [_spread(xp, operands[0], shape)], params, dtype)
            for position, output in enumerate(region.outputs):
                if output.fold:
                    axes = tuple(axis for axis, stride in enumerate(output.layout.strides) if not stride)
                    value = _spread(xp, values[output.value], shape)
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
    return CKernel(alone, alone.shape) if has_c_form(alone) else None


def _plain(xp: Library, operands: list[Any], *, scalars: bool) -> list[Any]:
    """Contiguous and of one shape, but for `scalars`: NumPy has other algorithms for reversed or repeated operands."""
    shape = xp.broadcast_shapes(*(operand.shape for operand in operands))
    return [a if scalars and not a.ndim else xp.asarray(_spread(xp, a, shape), order="C") for a in operands]


def _is_ufunc(op: Any) -> bool:
    return isinstance(op, Elementwise) and bool(op.ufunc)


def _spread(xp: Library, value: Any, shape: Shape) -> Any:
    return value if value.shape == shape else xp.broadcast_to(value, shape)


class ProductKernel:
    """One block of a matrix product."""

    def __init__(self, xp: Library) -> None:
        self._xp = xp

    def for_thread(self) -> TileFunction:
        return self._run

    def _run(self, shape: Shape, inputs: list[Any], outputs: list[Any]) -> None:
        *batch, rows, columns, inner = shape
        a = self._dense(inputs[0][..., 0, :], rows, inner)
        b = self._dense(inputs[1][..., 0, :, :].swapaxes(-1, -2), inner, columns)
        if outputs[0] is not None and _suits_blas(out := outputs[0][..., 0]) and out.shape == (*batch, rows, columns):
            self._xp.matmul(a, b, out=out)
            return
        product = self._xp.matmul(a, b)
        if product.shape != (*batch, rows, columns):
            product = self._xp.broadcast_to(product, (*batch, rows, columns)).copy()
        if outputs[0] is None:
            outputs[0] = product[..., None]
        else:
            outputs[0][...] = product[..., None]

    def _dense(self, matrices: Any, rows: int, columns: int) -> Any:
        if matrices.shape[-2:] == (rows, columns) and _suits_blas(matrices):
            return matrices
        return self._xp.broadcast_to(matrices, (*matrices.shape[:-2], rows, columns)).copy()


def _suits_blas(matrices: Any) -> bool:
    """It takes no repeated, reversed, scattered or overlapping elements."""
    (rows, columns), (down, across), size = matrices.shape[-2:], matrices.strides[-2:], matrices.itemsize
    by_rows = (columns == 1 or across == size) and (rows == 1 or down >= columns * size)
    return by_rows or ((rows == 1 or down == size) and (columns == 1 or across >= rows * size))
