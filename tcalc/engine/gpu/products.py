"""Matrix products: cuBLAS where it pays, on tensor cores for half operands, and else a fused sum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tcalc.dtypes import BFLOAT16, DType
from tcalc.engine.gpu.cuda.fused import add_copy, add_fused, copied
from tcalc.engine.gpu.launches import COUNTING, Launches, SlotView
from tcalc.engine.plan.region import Instruction, Region, simplified
from tcalc.graph.node import OPS
from tcalc.ops.pointwise.elementwise import CONVERT
from tcalc.storage import Layout

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_COMPUTE_TYPES = {"float32": 68, "float64": 70}
"""cuBLAS's numbers for sums in these precisions. The first rules out TF32."""
_DEFAULT_ALGORITHM, _DEFAULT_MATH, _NO_HALF_PARTIAL_SUMS = -1, 0, 16
_FIRST_WITH_BFLOAT16 = 80
_TINY_PRODUCT, _MANY_MATRICES = 512, 256
_MOST_CALLS = 16
_LONGEST_STEP = (1 << 31) - 1


def add_product(launches: Launches, region: Region, views: Sequence[SlotView]) -> None:
    """The views span the batch, the rows, the columns and the inner axis."""
    *batch, rows, columns, inner = views[0].shape
    is_tiny = rows * columns * inner <= _TINY_PRODUCT and math.prod(batch) >= _MANY_MATRICES
    if is_tiny or rows == columns == 1 or not views[0].dtype.is_inexact:
        _add_fused_sum(launches, region, views)
        return
    # Each is a stack of matrices without the axis that it does not vary along.
    rank, dtype = len(batch), views[0].dtype
    sides = (rank, rank + 2), (rank + 2, rank + 1), (rank, rank + 1)
    a, b, out = (v.in_layout(v.layout.transposed([*range(rank), *two])) for v, two in zip(views, sides, strict=True))
    dtype = dtype.wide if dtype is BFLOAT16 and launches.gpu.architecture < _FIRST_WITH_BFLOAT16 else dtype
    is_direct = out.dtype in (dtype, dtype.wide) and _pitch(out.layout) and not _is_scattered([out])
    total = out if is_direct else launches.temporary(out.shape, dtype.wide)
    a, b = (_for_blas(launches, factor, dtype) for factor in (a, b))
    if _is_scattered([a, b, total]):
        a, b = (copied(launches, x, dtype) if _is_scattered([x, total]) else x for x in (a, b))
    stacks = _stacks([a, b, total])
    for place in itertools.product(*map(range, stacks[0].shape[:-1])):
        operands = []
        for view, stack in zip((a, b, total), stacks, strict=True):
            offset = stack.offset + sum(at * stride for at, stride in zip(place, stack.strides, strict=False))
            layout = Layout((stack.shape[-1], *view.shape[-2:]), (stack.strides[-1], *view.layout.strides[-2:]), offset)
            operands.append(view.in_layout(layout))
        _add_gemm(launches, *operands)
    if total is not out:
        add_copy(launches, total, out)


def _add_fused_sum(launches: Launches, region: Region, views: Sequence[SlotView]) -> None:
    first, second, product = region.instructions
    widened = [Instruction(CONVERT, (at,), product.dtype, {}) for at in range(2)]
    steps = (first, second, *widened, Instruction(OPS["multiply"], (2, 3), product.dtype, {}))
    right = views[1].layout
    if right.shape[-2] > 1 and abs(right.strides[-2]) <= abs(right.strides[-1]):
        views = [view.in_layout(_flipped(view.layout)) for view in views]
    add_fused(launches, region._replace(instructions=steps, outputs=(region.outputs[0]._replace(value=4),)), views)


def _pitch(layout: Layout) -> int:
    """The step between the rows of matrices whose rows are contiguous and apart, or else 0."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    pitch = down if rows > 1 else columns
    return pitch if (columns == 1 or across == 1) and columns <= pitch <= _LONGEST_STEP else 0


def _flipped(layout: Layout) -> Layout:
    rank = len(layout.shape)
    return layout.transposed([*range(rank - 2), rank - 1, rank - 2])


def _for_blas(launches: Launches, view: SlotView, dtype: DType) -> SlotView:
    layout = view.layout
    is_dense = (_pitch(layout) or _pitch(_flipped(layout))) and min(layout.strides[:-2], default=0) >= 0
    if is_dense and view.dtype is dtype and view.slot != COUNTING:
        return view
    distinct = layout._replace(shape=layout.unbroadcast().shape[:-2] + layout.shape[-2:])
    return copied(launches, view.in_layout(distinct), dtype).broadcast(view.shape)


def _stacks(views: Sequence[SlotView]) -> list[Layout]:
    """Where the matrices start, on as few axes as will do."""
    return simplified([Layout(view.shape[:-2], view.layout.strides[:-2], view.layout.offset) for view in views], False)


def _is_scattered(views: Sequence[SlotView]) -> bool:
    """One call takes matrices that lie evenly apart."""
    return math.prod(_stacks(views)[0].shape[:-1]) > _MOST_CALLS


def _add_gemm(launches: Launches, a: SlotView, b: SlotView, out: SlotView) -> None:
    """cuBLAS has its matrices by columns, so it computes the transposed product from the factors in reverse."""
    cuda = launches.gpu.cupy.cuda
    blas, handle_of_thread = cuda.cublas, cuda.device.get_cublas_handle
    (count, rows, inner), columns, wide = a.shape, b.shape[-1], a.dtype.wide
    turns = [int(not _pitch(view.layout)) for view in (b, a)]
    left, right, result = (
        (_DATA_TYPES[view.dtype.name], _pitch(view.layout) or _pitch(_flipped(view.layout)), view.layout.strides[0])
        for view in (b, a, out)
    )
    factors = np.array([1, 0], wide.storage)
    one, zero = factors.ctypes.data, factors.ctypes.data + wide.itemsize
    options = count, _COMPUTE_TYPES[wide.real.name], _DEFAULT_ALGORITHM
    is_half = out.dtype.is_half

    def multiply(a: int, b: int, out: int, kept_alive: object = factors) -> None:
        handle = handle_of_thread()
        if is_half:
            blas.setMathMode(handle, _NO_HALF_PARTIAL_SUMS)
        try:
            blas.gemmStridedBatchedEx(
                handle, *turns, columns, rows, inner, one, b, *left, a, *right, zero, out, *result, *options
            )
        finally:
            if is_half:
                blas.setMathMode(handle, _DEFAULT_MATH)

    launches.call(multiply, [a, b, out])
