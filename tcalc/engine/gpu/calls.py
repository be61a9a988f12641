"""Ops that no fused kernel computes: each has kernels of its own, or else goes to CuPy's library."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tcalc.dtypes import BOOL, COMPLEX64, DType, dtype_of
from tcalc.engine.gpu.cuda import fourier, sorting
from tcalc.engine.gpu.cuda.fused import add_copy, add_scan, contiguous, copied
from tcalc.engine.gpu.cuda.indexing import add_alarm, add_positions, add_scatter
from tcalc.engine.gpu.device import DeviceArray
from tcalc.engine.gpu.launches import COUNTING, Launches, SlotView
from tcalc.engine.gpu.library import device_library
from tcalc.engine.kernels.library import results_of
from tcalc.engine.plan.region import Carry
from tcalc.graph.kinds import Scan
from tcalc.ops.pointwise.elementwise import Elementwise

_LONGEST_MERGED_VECTOR = 1 << 18
"""Beyond this, CuPy's radix sort is quicker. It has none for several lines."""


class Invocation(NamedTuple):
    """`picks` says which of the op's results each view of `results` takes."""

    op: Any
    params: Mapping[str, Any]
    operands: Sequence[SlotView]
    results: Sequence[SlotView]
    picks: Sequence[int] = (0,)


def working_dtype(op: Any, dtype: DType) -> DType:
    """What an op takes its operands in. Kernels of our own widen them as they load."""
    return dtype if isinstance(op, Scan) or op.name in _OWN else _library_dtype(op, dtype)


def _library_dtype(op: Any, dtype: DType) -> DType:
    """Double precision, unless the op only moves elements: CuPy's own kernels flush float32's subnormals."""
    return dtype.accumulator if dtype.is_inexact and not op.routes else dtype.wide


def add_call(launches: Launches, call: Invocation) -> None:
    if isinstance(call.op, Scan):
        carry = Carry(call.params["axis"] % len(call.results[0].shape), call.params.get("backward", False))
        add_scan(launches, [*call.operands, *call.results], call.op, carry)
    else:
        _OWN.get(call.op.name, _by_library)(launches, call)


def _by_library(launches: Launches, call: Invocation) -> None:
    xp, count = device_library(launches.gpu), len(call.operands)
    # CuPy's ufuncs take `out`, and those that the library puts right do not.
    fills_its_result = isinstance(call.op, Elementwise) and call.op.ufunc and not hasattr(type(xp), call.op.ufunc)

    def compute(*arrays: DeviceArray) -> None:
        if fills_its_result:
            call.op.compute(xp, *arrays[:count], out=arrays[count])
            return
        found = results_of(xp, call.op, arrays[:count], call.params)
        for pick, out, view in zip(call.picks, arrays[count:], call.results, strict=True):
            result = xp.asarray(found[pick])
            xp.convert_into(result, out, dtype_of(result), view.dtype)

    operands = [_for_library(launches, view, _library_dtype(call.op, view.dtype)) for view in call.operands]
    launches.compute(compute, [*operands, *call.results])


def _for_library(launches: Launches, view: SlotView, dtype: DType) -> SlotView:
    """CuPy needs memory behind a view, and 1 for True."""
    if view.dtype is dtype is not BOOL and view.slot != COUNTING:
        return view
    return copied(launches, view.in_layout(view.layout.unbroadcast()), dtype).broadcast(view.shape)


def _guarded(launches: Launches, call: Invocation, operand: SlotView) -> None:
    """If the kernel meets bad data, the op itself says what is wrong with it."""
    xp = device_library(launches.gpu)
    launches.guard(lambda array: results_of(xp, call.op, [array], call.params), [operand])


def _positions(launches: Launches, call: Invocation) -> None:
    index, (out,) = contiguous(launches, call.operands[0]), call.results

    def fill(room: SlotView) -> None:
        add_positions(launches, index, room, call.params["length"])
        _guarded(launches, call, index)

    _with_result(launches, out, fill)


def _report(launches: Launches, call: Invocation, *, is_error: bool) -> None:
    add_alarm(launches, *call.operands, *call.results, is_handed_on=is_error)
    _guarded(launches, call, call.operands[0])


def _with_result(launches: Launches, out: SlotView, fill: Callable[[SlotView], object]) -> None:
    """For kernels that write contiguous results."""
    fill(room := out if out.layout.is_contiguous else launches.temporary(out.shape, out.dtype))
    if room is not out:
        add_copy(launches, room, out)


def _along_lines(launches: Launches, call: Invocation, fill: Callable[[SlotView, SlotView], object]) -> None:
    """`fill` gets the operand and the result with the op's axis last, and both contiguous."""
    rank = len(call.results[0].shape)
    axis = call.params["axis"] % rank
    order = [*range(axis), *range(axis + 1, rank), axis]
    x, out = (view.in_layout(view.layout.transposed(order)) for view in (*call.operands, *call.results))
    _with_result(launches, out, partial(fill, contiguous(launches, _for_library(launches, x, x.dtype))))


def _sort(launches: Launches, call: Invocation, *, gives_order: bool = False) -> None:
    x, rank = call.operands[0], call.params.get("rank")
    length = x.shape[call.params["axis"]]
    if rank is not None and length > sorting.SPAN:
        _along_lines(launches, call, lambda x, out: sorting.selected(launches, x, out, rank))
    elif x.dtype.kind == "c" or x.shape == (length,) > (_LONGEST_MERGED_VECTOR,):
        _by_library(launches, call)
    elif gives_order:
        # The order of bare numbers is bare too, and so no integer.
        (out,) = call.results
        order = out if out.dtype.is_integer else launches.temporary(out.shape, BOOL.accumulator)
        ordering = call._replace(results=[order])
        _along_lines(launches, ordering, lambda x, to: sorting.sorted_lines(launches, x, None, to))
        if order is not out:
            add_copy(launches, order, out)
    else:
        _along_lines(launches, call, lambda x, out: sorting.sorted_lines(launches, x, out, None))


def _scatter(launches: Launches, call: Invocation) -> None:
    terms, index, *rows = call.operands
    if call.params["distinct"]:
        _by_library(launches, call)
    else:
        axis = call.params["axis"]
        _with_result(launches, call.results[0], lambda out: add_scatter(launches, [terms, index, out], axis, *rows))


def _transform(launches: Launches, call: Invocation, *, inverse: bool) -> None:
    x = call.operands[0]
    if x.dtype is COMPLEX64 and fourier.has_kernel(x.shape[call.params["axis"]]):
        _along_lines(launches, call, partial(fourier.transformed, launches, inverse=inverse, norm=call.params["norm"]))
    else:
        _by_library(launches, call)


_OWN: dict[str, Callable[[Launches, Invocation], None]] = {
    "positions": _positions,
    "raise_if": partial(_report, is_error=True),
    "note_if": partial(_report, is_error=False),
    "sort": _sort,
    "sort_at": _sort,
    "argsort": partial(_sort, gives_order=True),
    "scatter": _scatter,
    "scatter_rows": _scatter,
    "fft": partial(_transform, inverse=False),
    "ifft": partial(_transform, inverse=True),
}
