"""Sliding windows as a view, and their adjoint, overlap-add. Convolutions know these as im2col and col2im."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numpy.lib import stride_tricks

from tcalc.dtypes import FLOAT32, Shape, dtype_of
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.kinds import Call, Library, Reduction, View
from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import maximum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.reduce.reductions import MAX, SUM, reduce
from tcalc.ops.shape.triangles import diagonal
from tcalc.ops.shape.views import concatenate, family, place, reshape, take_box, take_range, take_slice, transpose
from tcalc.storage import Box, Layout

# More than this, in the windows of one signal or image, is not held but summed where it is computed.
_MOST_HELD = 1 << 20
_MOST_PRINTED_TAPS, _MOST_UNROLLED = 9, 27


def _window_layout(layout: Layout, axes: Shape, sizes: Shape, steps: Shape, dilations: Shape) -> Layout:
    shape, strides = list(layout.shape), list(layout.strides)
    for axis, size, step, dilation in zip(axes, sizes, steps, dilations, strict=True):
        shape.append(size)
        strides.append(strides[axis] * dilation)
        shape[axis] = (shape[axis] - _span(size, dilation)) // step + 1
        strides[axis] *= step
    return Layout(tuple(shape), tuple(strides), layout.offset)


def _span(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1


def _window_array(xp: Library, x: Any, **params: Shape) -> Any:
    layout = _window_layout(Layout(x.shape, x.strides), **params)
    return xp.as_strided(x, layout.shape, layout.strides)


def _window_formula(x: Node, axes: Shape, sizes: Shape, steps: Shape, dilations: Shape) -> str:
    spans = tuple(map(_span, sizes, dilations))
    by_axis = [dict(zip(axes, steps, strict=True)).get(axis, 1) for axis in range(x.ndim)] + list(dilations)
    index = f"[{', '.join(':' if step == 1 else f'::{step}' for step in by_axis)}]" if max(by_axis) > 1 else ""
    return f"sliding_window_view({{}}, {spans}, axis={axes}){index}"


def _window_adjoint(g: Node, node: Node, position: int) -> Node:
    return overlap_add(g, node.params["axes"], node.params["steps"], node.params["dilations"])


# Its windows cover every element of the operand.
WINDOWS = View(
    "windows",
    _window_layout,
    _window_array,
    exact=functools.partial(_window_array, stride_tricks),
    adjoint=_window_adjoint,
    stacked=lambda count, axes, **rest: {"axes": tuple(axis + 1 for axis in axes)},
    formula=_window_formula,
    routes=True,
)


def _unrolled(op: Reduction, combine: Callable[[Node, Node], Node], x: Node, axes: Shape) -> Node | None:
    """A reduction over a few taps as elementwise work on slices, whose rows are long enough for vectors."""
    if x.op is not WINDOWS or x.dtype is not FLOAT32 or math.prod(x.shape[axis] for axis in axes) > _MOST_UNROLLED:
        return None
    parts = [[range(at, at + 1) for at in range(n)] if axis in axes else [range(n)] for axis, n in enumerate(x.shape)]
    return functools.reduce(
        combine, (cast(take_box(x, box), op.accumulator(x.dtype)) for box in itertools.product(*parts))
    )


SUM.on_cpu = functools.partial(_unrolled, SUM, operator.add)
MAX.on_cpu = functools.partial(_unrolled, MAX, maximum)


def windows(
    x: Node, axes: Sequence[int], sizes: Sequence[int], steps: Sequence[int] = (), dilations: Sequence[int] = ()
) -> Node:
    """Each of the distinct `axes` then counts windows, `step` apart, and a new last axis for each counts their taps.

    Taps lie `dilation` apart. A window must fit its axis, and what is left over at the end is dropped.
    """
    steps, dilations = list(steps or [1] * len(axes)), list(dilations or [1] * len(axes))
    sizes, skips = list(sizes), []
    for at, axis in enumerate(axes):
        span = _span(sizes[at], dilations[at])
        count = (x.shape[axis] - span) // steps[at] + 1
        x = take_range(x, axis, range((count - 1) * steps[at] + span))
        # Windows with gaps between their taps are slices of denser ones, so that gradients know what was left out.
        if steps[at] > (span if span == sizes[at] else 1):
            skips.append((axis, steps[at]))
            steps[at] = 1
        if x.shape[axis] - span + 1 < dilations[at] and span > sizes[at]:
            skips.append((x.ndim + at, dilations[at]))
            sizes[at], dilations[at] = span, 1
    params = {"axes": tuple(axes), "sizes": tuple(sizes), "steps": tuple(steps), "dilations": tuple(dilations)}
    x = WINDOWS.node([x], _window_layout(Layout.contiguous(x.shape), **params).shape, x.dtype, **params)
    for axis, step in skips:
        x = take_range(x, axis, range(0, x.shape[axis], step))
    return x


@family.function(
    "Every window of this shape along the axes; by default, along all. The windows' own axes come last.",
    example="sliding_window_view([1, 2, 3, 4], 3)",
)
def sliding_window_view(x: Node, window_shape: Shape, axis: Axes = None) -> Node:
    axes = tuple(range(x.ndim)) if axis is None else tuple(checked_axis(at, x.ndim) for at in axis)
    if len(axes) != len(window_shape):
        hint = "say which axes with axis=" if axis is None else ""
        raise ShapeError(f"the window {window_shape} needs one length for each of {len(axes)} axes", hint=hint)
    pairs = list(zip(axes, window_shape, strict=True))
    for group in [pairs] if len(set(axes)) == len(axes) else [[pair] for pair in pairs]:
        for at, size in group:
            if not 1 <= size <= x.shape[at]:
                raise ShapeError(f"a window of {size} does not fit axis {at}, which has length {x.shape[at]}")
        x = windows(x, *zip(*group, strict=True)) if group else x
    return x


def _added_shape(shape: Shape, axes: Shape, steps: Shape, dilations: Shape) -> Shape:
    result = list(shape)
    for axis, taps, step, dilation in zip(axes, axes[len(steps) :], steps, dilations, strict=False):
        result[axis], result[taps] = (shape[axis] - 1) * step + _span(shape[taps], dilation), 1
    return tuple(result)


def _taps(shape: Shape, axes: Shape, steps: Shape, dilations: Shape) -> Iterator[tuple[Box, Box]]:
    """For each tap, its box in the windows and its box in their sum."""
    for tap in itertools.product(*(range(shape[axis]) for axis in axes[len(steps) :])):
        source, target = list(map(range, shape)), list(map(range, shape))
        for axis, taps, at, step, dilation in zip(axes, axes[len(steps) :], tap, steps, dilations, strict=False):
            source[taps], target[taps] = range(at, at + 1), range(1)
            target[axis] = range(at * dilation, at * dilation + (shape[axis] - 1) * step + 1, step)
        yield tuple(source), tuple(target)


def _add_taps(xp: Library, g: Any, axes: Shape, steps: Shape, dilations: Shape) -> Any:
    count, rank = len(steps), g.ndim - len(steps)
    total = xp.zeros(_added_shape(g.shape, axes, steps, dilations), dtype_of(g).accumulator.storage)
    sums = total.reshape(total.shape[:rank])
    places = _window_array(xp, sums, axes=axes[:count], sizes=g.shape[rank:], steps=steps, dilations=dilations)
    # All taps of one signal or image in a row, while its sums are in the cache.
    first = min(axes)
    order = (*range(first), *range(rank, g.ndim), *range(first, rank))
    xp.add_overlapping(places.transpose(order), g.transpose(order), range(first, first + count))
    return total


def _sum_of_taps(g: Node, **params: Shape) -> Node | None:
    taps = list(itertools.islice(_taps(g.shape, **params), _MOST_PRINTED_TAPS + 1))
    shape = _added_shape(g.shape, **params)
    if len(taps) > _MOST_PRINTED_TAPS:
        return None
    return functools.reduce(operator.add, (place(take_box(g, source), target, shape) for source, target in taps))


def _overlap_adjoint(g: Node, node: Node, position: int) -> Node:
    axes, steps, dilations = (node.params[name] for name in ("axes", "steps", "dilations"))
    count = len(steps)
    return windows(reshape(g, g.shape[:-count]), axes[:count], node.args[0].shape[-count:], steps, dilations)


def _expand_long(g: Node, axes: Shape, steps: Shape, dilations: Shape) -> Node | None:
    """Long signals as a reduction over a skewed view of the windows, which fuses with whatever computes them."""
    if math.prod(g.shape[axis] for axis in axes[len(steps) :]) == max(steps) == 1:
        return g
    count, axis, size, step, dilation = len(steps), axes[len(steps) - 1], g.shape[-1], steps[-1], dilations[-1]
    reach = _span(size, dilation) - 1
    is_long = math.prod(g.shape[at] for at in axes) > _MOST_HELD and g.shape[axis] > 4 * reach // step
    if not is_long or min(step, dilation) > 1:
        return None
    if step > 1:
        # Polyphase form: the taps in groups of `step`, which lie one window apart.
        groups = -(-size // step)
        grouped = reshape(
            place(g, tuple(map(range, g.shape)), (*g.shape[:-1], groups * step)), (*g.shape[:-1], groups, step)
        )
        order = (*range(axis + 1), g.ndim, *range(axis + 1, g.ndim))
        phases = _skewed_sum(transpose(grouped, order), axis, 1)
        total = reshape(phases, (*g.shape[:axis], -1, *g.shape[axis + 1 : -1]))
        total = take_range(total, axis, range((g.shape[axis] - 1) * step + size))
    else:
        total = _skewed_sum(g, axis, dilation)
    total = overlap_add(total, axes[: count - 1], steps[:-1], dilations[:-1]) if count > 1 else total
    return reshape(total, _added_shape(g.shape, axes, steps, dilations))


def _skewed_sum(g: Node, axis: int, dilation: int) -> Node:
    """Overlap-add with a step of 1. Only near the ends does an element lack some of its taps."""
    size = g.shape[-1]
    reach = (size - 1) * dilation
    if not reach:
        return reshape(g, g.shape[:-1])
    skewed = diagonal(windows(take_range(g, g.ndim - 1, range(size)[::-1]), [axis], [size], [1], [dilation]), 0, -2, -1)
    middle = reshape(reduce(SUM, skewed, (g.ndim - 1,)), skewed.shape[:-1])
    ends = take_slice(g, axis, 0, reach), take_slice(g, axis, -reach)
    head, tail = (overlap_add(end, (axis,), (1,), (dilation,)) for end in ends)
    return concatenate([take_slice(head, axis, 0, reach), middle, take_slice(tail, axis, reach)], axis)


# `axes` are those that count windows, and then those of the taps, which are the last and are kept at length 1.
OVERLAP_ADD = Call(
    "overlap_add",
    compute=_add_taps,
    has_routine=True,
    expand=_expand_long,
    adjoint=_overlap_adjoint,
    formula=_sum_of_taps,
    over="axes",
    adds=True,
    routes=True,
)


def overlap_add(g: Node, axes: Shape, steps: Shape, dilations: Shape) -> Node:
    """The sum of windows that were taken along `axes`, each put back in its place."""
    params = {"axes": (*axes, *range(g.ndim - len(axes), g.ndim)), "steps": steps, "dilations": dilations}
    shape = _added_shape(g.shape, **params)
    total = OVERLAP_ADD.node([cast(g, g.dtype.wide)], shape, g.dtype.wide, **params)
    return cast(reshape(total, shape[: -len(axes)]), g.dtype)
