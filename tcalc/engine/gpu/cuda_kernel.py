"""A region as generated CUDA. A reduction that blocks share takes a second launch, so that it needs no atomics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import Array, DType, Shape
from tcalc.engine.gpu import geometry
from tcalc.engine.gpu.cuda_source import Access, CudaSource, Variant
from tcalc.engine.gpu.device import DeviceArray, Gpu, device_storage
from tcalc.engine.gpu.geometry import Keeps
from tcalc.engine.kernels import scalar_code
from tcalc.engine.plan.region import ANY_LAYOUT, Input, Instruction, Output, Region, simplified
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction
from tcalc.ops.leaves import CONSTANT
from tcalc.storage import Layout

_WORD = 16
_COSTLIEST_PACKED = 400
"""Memory is no limit for a longer body, and a copy of it for each lane would only slow the build."""


class _Partial(NamedTuple):
    """Partial results, and the layout over their shape of the output that they are folded into."""

    output: int
    layout: Layout
    dtype: DType


class Launch(NamedTuple):
    variant: Variant
    blocks: int
    threads: tuple[int, int, int]
    arguments: Array
    """All but the addresses."""
    partials: list[_Partial]


class CudaKernel:
    """Call it with a tile's shape and arrays, which have length 1 on the axes that they do not vary along.

    It fills every output. The array for a folded one has either its dtype or that of its accumulator.
    """

    def __init__(self, gpu: Gpu, region: Region, *, final: bool = False) -> None:
        self._gpu = gpu
        self._region = region
        self._final = final
        has_constants = any(step.op is CONSTANT for step in region.instructions)
        self._constants = gpu.upload(scalar_code.constants(region)) if has_constants else None
        self._launches: dict[Any, tuple[Launch, Any]] = {}

    def __call__(self, shape: Shape, inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray]) -> None:
        stored = tuple(map(stored_dtype, self._region.outputs, outputs))
        arrays = [*inputs, *outputs]
        layouts = [Layout(a.shape, tuple(s // a.itemsize for s in a.strides)).broadcast(shape) for a in arrays]
        if 0 not in shape:
            self._run(layouts, [array.data.ptr for array in arrays], stored)

    def _run(self, layouts: list[Layout], addresses: list[int], stored: tuple[DType, ...]) -> None:
        gpu, region = self._gpu, self._region
        misalignments = [address % _WORD for address in addresses]
        key = (*layouts, *misalignments, stored)
        if (known := self._launches.get(key)) is None:
            if len(self._launches) > 256:
                self._launches.clear()
            launch = plan_launch(region, layouts, misalignments, stored, final=self._final)
            known = self._launches[key] = launch, gpu.load(CudaSource(region, launch.variant).text())
        launch, function = known
        buffers = {len(region.inputs) + p.output: gpu.empty(p.layout.shape, p.dtype) for p in launch.partials}
        arguments = launch.arguments.copy()
        arguments[launch.variant.address_at(0) :: launch.variant.rank + 1] = [
            buffers[at].data.ptr if at in buffers else address for at, address in enumerate(addresses)
        ]
        # CuPy passes a NumPy array of one element by value, whatever the size of that element.
        table = arguments.view(f"V{arguments.nbytes}") if launch.variant.by_value else gpu.upload(arguments)
        function((launch.blocks,), launch.threads, (table, self._constants))
        for (output, layout, dtype), (at, buffer) in zip(launch.partials, buffers.items(), strict=True):
            second_stage = fold_kernel(gpu, region.outputs[output].fold, dtype, stored[output], final=True)
            second_stage._run(
                [Layout.contiguous(layout.shape).broadcast(layout.shape), layout],
                [buffer.data.ptr, addresses[at]],
                (stored[output],),
            )


def stored_dtype(output: Output, array: DeviceArray) -> DType:
    is_partial = array.dtype != device_storage(output.dtype)
    return output.fold.accumulator(output.dtype) if output.fold and is_partial else output.dtype


def plan_launch(
    region: Region, layouts: list[Layout], misalignments: list[int], stored: tuple[DType, ...], *, final: bool = False
) -> Launch:
    """For the inputs and outputs in these layouts, at addresses that lie so many bytes past a multiple of 16."""
    first_output = len(region.inputs)
    layouts = simplified(layouts, region.whole_rows)
    folded = [first_output + at for at, output in enumerate(region.outputs) if output.fold]
    batch_axes, row_axes = geometry.batch_and_row_axes(layouts[0].shape, [layouts[at] for at in folded])
    layouts = [layout.transposed([*batch_axes, *row_axes, -1]) for layout in layouts]
    shape = layouts[0].shape
    batch_shape, row_shape, columns = shape[: len(batch_axes)], shape[len(batch_axes) : -1], shape[-1]
    keeps = {at: Keeps(bool(row_axes and layouts[at].strides[-2]), bool(layouts[at].strides[-1])) for at in folded}
    sizes = [dtype.itemsize for dtype in (*(access.dtype for access in region.inputs), *stored)]
    lanes, accesses = _accesses(region, layouts, sizes, misalignments)
    cut = geometry.cut(
        math.prod(batch_shape),
        math.prod(row_shape),
        columns,
        lanes,
        list(keeps.values()),
        whole_rows=region.whole_rows,
        transposing=bool(row_axes) and any(0 < abs(part.strides[-2]) < abs(part.strides[-1]) for part in layouts),
        final=final,
    )

    partials, dtypes = [], list(stored)
    for at, kept in keeps.items():
        output = region.outputs[at - first_output]
        assert output.fold
        in_memory = region.whole_rows and kept.only_columns
        slots = cut.row_blocks * (cut.threads[1] if in_memory else 1)
        rows = row_shape if kept.rows or not row_axes else (*[1] * (len(row_axes) - 1), slots)
        layout = layouts[at]._replace(shape=(*batch_shape, *rows, columns if kept.columns else cut.column_blocks))
        if in_memory or layout.size > layout.unbroadcast().size:
            dtypes[at - first_output] = output.fold.accumulator(output.dtype)
            partials.append(_Partial(at - first_output, layout, dtypes[at - first_output]))
            layouts[at] = Layout.contiguous(layout.shape)

    kept_by_output = tuple(keeps.get(at) for at in range(first_output, len(layouts)))
    variant = Variant(len(batch_axes), len(row_axes), lanes, accesses, kept_by_output, tuple(dtypes))
    rectangles = math.prod(batch_shape) * cut.row_blocks * cut.column_blocks
    arguments = [rectangles, math.prod(row_shape), *cut[1:], *shape]
    for layout in layouts:
        arguments += [0, *layout.strides]
    return Launch(variant, -(-rectangles // cut.threads[2]), cut.threads, np.array(arguments, np.int64), partials)


def _accesses(
    region: Region, layouts: list[Layout], sizes: list[int], misalignments: list[int]
) -> tuple[int, tuple[Access, ...]]:
    """How many neighbours a thread takes at once, and how it gets at each operand."""
    is_folded = [False] * len(region.inputs) + [bool(output.fold) for output in region.outputs]
    moving = [at for at, layout in enumerate(layouts) if layout.strides[-1] and not is_folded[at]]
    lanes = _WORD // max((sizes[at] for at in moving), default=_WORD)
    packed = {
        at
        for at in moving
        if layouts[at].strides[-1] == 1
        and misalignments[at] % (lanes * sizes[at]) == 0
        and all(stride % lanes == 0 for stride in layouts[at].strides[:-1])
    }
    # The cache makes up for scattered loads, but not for scattered stores.
    scatters = any(at >= len(region.inputs) and at not in packed for at in moving)
    cost = sum(step.op.cost for step in region.instructions if step.args)
    if scatters or not packed or cost > _COSTLIEST_PACKED:
        lanes, packed = 1, set()
    return lanes, tuple(
        "packed" if at in packed else "spaced" if at in moving or is_folded[at] else "fixed"
        for at in range(len(layouts))
    )


@cache
def fold_kernel(gpu: Gpu, fold: Reduction, operand: DType, dtype: DType, *, final: bool = False) -> CudaKernel:
    """Reduces its input over the axes that its output does not vary along."""
    load = Instruction(LOAD, (), operand, {"input": 0})
    region = Region((), (Input(operand, ANY_LAYOUT),), (load,), (Output(dtype, ANY_LAYOUT, 0, fold),))
    return CudaKernel(gpu, region, final=final)
