"""gradcheck: gradients against central finite differences.

No one step size suits every function, so each slope is measured with a series of growing steps. Each measurement has a
margin for rounding error, which is worked out from the graph, and for truncation error, which the next step shows. It
counts only while the shorter steps agree with each other: a longer one may pass over what the function does nearby.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tcalc.autodiff.reverse import gradients, tangent
from tcalc.autodiff.vmap import batched, dependents
from tcalc.dtypes import BOOL, FLOAT64, Array, Shape, convert
from tcalc.errors import LimitError, TcalcError, plural
from tcalc.graph.kinds import Product, View
from tcalc.graph.node import Node
from tcalc.ops.leaves import stored
from tcalc.ops.linalg.products import MatrixCall
from tcalc.ops.pointwise.arithmetic import abs_, floor
from tcalc.ops.pointwise.complex_numbers import real
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import isfinite, truth, where
from tcalc.ops.rebuild import double, rebuilt
from tcalc.ops.reduce.reductions import max_, sum_
from tcalc.ops.registry import Context
from tcalc.ops.shape.creation import full
from tcalc.ops.variables import VARIABLE, variable
from tcalc.storage import ArrayStore
from tcalc.storage.generated import Random

_RTOL = 1e-6
_ROUNDING = 16 * np.finfo(np.float64).eps
_TINIEST = math.ulp(0.0)
_MOST_ELEMENTS = 1 << 22
_SLOPES_AT_ONCE, _ELEMENTS_IN_A_PASS = 1 << 21, 1 << 24

# The steps, as powers of 2: first relative to the element, then out to where they stand clear of any rounding.
_NEAR, _FAR, _FAR_AT_LEAST = (-42, -36, -30, -24, -20, -16, -12, -8, -4, 0), (4, 8, 16, 32), (-24, -12, 0, 16)
_FROM_ZERO = (-160, -120, -90, -70, -56, -44, -34, -26, -18, -10, -4, 0, 8, 24)
_SHORT_STEPS = 8


class _Difference(NamedTuple):
    """Measurements with one step, each with a row for a direction and a column for an element of the value."""

    moves: Array
    """Forwards along each direction, and then backwards."""
    slope: Array
    bend: Array
    """The slope to the right, less that to the left."""
    rounding: Array


class _Findings(NamedTuple):
    measured: Array
    margin: Array
    wrong: Array
    kinks: Array


class _Probe:
    """An expression in double precision, as a function of x that runs on stacks of flat points."""

    def __init__(self, context: Context, e: Node, x: Node) -> None:
        self.context = context
        dtype = double(x.dtype.concrete)
        self.point = convert(context.force(x), dtype).reshape(-1)
        self.x = variable(_stored_array(self.point, x.shape), "x")
        self.e = cast(rebuilt([e], {x: self.x}, widen=True)[e], e.dtype.floating.accumulator)
        self.value = context.force(self.e).reshape(-1)
        self.nodes = [self.x, *dependents(self.e, {self.x})]
        self.direction = variable(full(x.shape, 1, dtype), "direction")
        self.tangent = tangent(self.e, self.x, self.direction, truth(self.direction))
        self._seed = variable(full((), 0, FLOAT64), "seed")
        self._disturbance = self._disturbed()

    def run(self, root: Node, stacks: dict[Node, Array]) -> Array:
        held = {node: _stored_array(array, (len(array), *node.shape)) for node, array in stacks.items()}
        result = self.context.force(batched(root, held))
        return result.reshape(len(result), root.size)

    def rounding_at(self, point: Array) -> Array:
        """How far each element of the value moves when every step of its computation is a little off."""
        draws = self.run(self._disturbance, {self.x: np.stack([point] * 4), self._seed: np.array([0, 1, 1e3, 1e6])})
        return np.nan_to_num(np.abs(draws), posinf=0).max(axis=0)

    def _disturbed(self) -> Node:
        """To first order, so that no comparison in the graph comes out another way."""
        rounded = [n for n in self.nodes[1:] if n.dtype.is_inexact and n.op is not VARIABLE]
        rounded = [self.x, *(node for node in rounded if not isinstance(node.op, View))]
        upstream = variable(full(self.e.shape, 1, self.e.dtype), "upstream")
        total = cast(0, FLOAT64)
        for number, (node, g) in enumerate(zip(rounded, gradients(self.e, rounded, upstream), strict=True)):
            if g is not None:
                # Each seed brings other digits of the same random numbers to the front. With 0, all errors add up.
                digits = stored(Random(node.shape, FLOAT64, (0, number), "random")) * self._seed
                share = digits - floor(digits) - 0.5
                size = _rounded_size(node)
                total = total + sum_(real(g) * where(isfinite(size), size * (2 * _ROUNDING * share), 0))
        return gradients(total, [upstream])[0] or full(self.e.shape, 0, FLOAT64)


def _rounded_size(node: Node) -> Node:
    """What the rounding of each element is in proportion to."""
    if isinstance(node.op, Product):
        return abs_(node.args[0]) @ abs_(node.args[1])
    if isinstance(node.op, MatrixCall) and node.size and node.ndim >= node.args[0].ndim - 1:
        return max_(abs_(node), (-1,), keepdims=True)
    return abs_(node)


def _stored_array(array: Array, shape: Shape) -> Node:
    return stored(ArrayStore(np.ascontiguousarray(array).reshape(shape)))


def _directions(point: Array, count: int) -> tuple[Array, Array]:
    """Directions that share out the elements, and the series of steps along each."""
    places = np.arange(point.size)
    sizes = np.nan_to_num(np.abs(point), posinf=0)
    scales = np.where(sizes > 0, sizes, 1.0)
    if count < point.size:
        generator = np.random.default_rng(0)
        scales = scales * generator.uniform(0.5, 1, point.size) * generator.choice([-1, 1], point.size)
    directions = np.zeros((count, point.size))
    directions[places % count, places] = scales
    longest = np.abs(directions).max(axis=1)
    own = np.frexp(longest)[1][:, None]
    powers = np.hstack([own + _NEAR, np.maximum(own + _FAR, _FAR_AT_LEAST)])
    if count == point.size:
        powers[sizes == 0] = _FROM_ZERO
    directions, steps = directions / longest[:, None], np.ldexp(1.0, powers.clip(-1074, 1023).T)
    if point.dtype.kind == "c":
        return np.vstack([directions, 1j * directions]), np.hstack([steps, steps])
    return directions, steps


def _differences(probe: _Probe, directions: Array, series: Array) -> Iterator[_Difference]:
    at_rest = probe.rounding_at(probe.point)
    for level, steps in enumerate(series[:, :, None]):
        moves = np.vstack([steps * directions, -steps * directions])
        try:
            ahead, behind = np.split(probe.run(probe.e, {probe.x: probe.point + moves}), 2)
            noise = np.maximum(at_rest, probe.rounding_at(probe.point + moves[: len(steps)].sum(axis=0)))
        except TcalcError as error:
            if level < 2 or isinstance(error, LimitError):
                raise
            return  # The step has left the domain of a function such as cholesky.
        noise = noise + _ROUNDING * np.maximum(np.abs(ahead), np.abs(behind)) + 4 * _TINIEST
        bend = (ahead - probe.value) - (probe.value - behind)
        yield _Difference(moves, (ahead - behind) / steps / 2, bend / steps, noise / steps)


class _Onset:
    """Watches a quantity for the first step at which it stands clear of rounding."""

    def __init__(self) -> None:
        self.unseen: Any = True
        self.bound: Any = np.inf

    def stalls(self, now: Array, later: Array, noise: Array, growth: float) -> Array:
        """Where this is that step, the quantity may have been as large all along, and it grows less than `growth`."""
        size = np.abs(now)
        found = self.unseen & (size > noise) & (size <= self.bound) & (np.abs(later) < growth * size)
        self.unseen, self.bound = self.unseen & ~(size > noise), 2 * (size + noise)
        return found


def _compare(probe: _Probe, directions: Array, series: Array, claimed: Array) -> _Findings:
    measured, margin = np.zeros_like(claimed), np.full(claimed.shape, np.inf)
    wrong, kinks = np.zeros((2, *claimed.shape), bool)
    trusted = np.broadcast_to(np.isfinite(probe.value), claimed.shape)
    bends, slopes, variation = _Onset(), _Onset(), np.zeros(claimed.shape)
    for level, (here, longer) in enumerate(itertools.pairwise(_differences(probe, directions, series))):
        drift, width = np.abs(longer.slope - here.slope), here.rounding + _RTOL * np.abs(here.slope)
        if level == 0:
            kinks |= trusted & ~np.isfinite(drift)
        trusted = trusted & np.isfinite(drift)
        if level < _SHORT_STEPS:
            # A smooth function bends in proportion to the step. Across a jump or a cusp, slopes fall as steps grow.
            kinks |= trusted & bends.stalls(here.bend, longer.bend, 4 * width, 2)
            kinks |= trusted & slopes.stalls(here.slope, longer.slope, 4 * width, 0.7)
        allowed = width + drift / 8
        excess = np.abs(claimed - here.slope) - allowed
        if (suspects := trusted & ~kinks & ~wrong & ~(excess <= 0)).any():
            # A difference is a mean slope over its step, and the true one may vary there by less than rounding shows.
            ends = {probe.x: probe.point + here.moves, probe.direction: np.vstack([directions] * 2)}
            at_ends = np.mean(np.split(probe.run(probe.tangent, ends), 2), axis=0)
            variation = np.maximum(variation, np.nan_to_num(np.abs(at_ends - claimed), posinf=0))
            wrong |= suspects & ~(excess <= 4 * variation)
        allowed += 4 * variation
        better = trusted & (allowed < margin)
        measured, margin = np.where(better, here.slope, measured), np.where(better, allowed, margin)
        trusted = trusted & (drift <= width + longer.rounding)
        if not (trusted & ~kinks & (margin > 4 * _RTOL * np.abs(measured))).any():
            break
    return _Findings(measured, margin, wrong & ~kinks, kinks)


def gradient_holds(context: Context, e: Node, x: Node) -> bool:
    """Whether the slope of every element of `e` in every element of `x` is the measured one. Notes say the rest."""
    size = max(e.size, x.size)
    if size > _MOST_ELEMENTS:
        message = f"{size:,} elements are too many for gradcheck: the limit is {_MOST_ELEMENTS:,}"
        raise LimitError(message, hint="check a slice of the input")
    if not e.size or not x.size:
        return True
    probe = _Probe(context, e, x)
    if (undefined := np.isnan(probe.value)).any():
        context.notify(f"gradcheck: {_element('the value', e, undefined.argmax())} is NaN, so it has no slope to check")
        return False
    largest = max(node.size for node in probe.nodes)
    count = max(1, min(x.size, _SLOPES_AT_ONCE // size, _ELEMENTS_IN_A_PASS // largest))
    with np.errstate(all="ignore"):
        directions, series = _directions(probe.point, count)
        claimed = probe.run(probe.tangent, {probe.direction: directions})
        found = _compare(probe, directions, series, claimed)
        claimed, wrong = _with_backward_nans(probe, directions, claimed, found)
        for note in _notes(e, x, count, claimed, found._replace(wrong=wrong)):
            context.notify(f"gradcheck: {note}")
    return not wrong.any()


def _with_backward_nans(probe: _Probe, directions: Array, claimed: Array, found: _Findings) -> tuple[Array, Array]:
    """Where 0 meets infinity, a forward and a backward pass can differ in their NaNs. The backward one counts."""
    (gradient,) = gradients(probe.e, [probe.x])
    broken = np.isnan(probe.context.force(gradient or full(probe.x.shape, False, BOOL))).reshape(-1)
    broken = ((directions != 0) & broken).any(axis=1, keepdims=True)
    only_backward = broken & ~(found.kinks | ~np.isfinite(claimed)).any(axis=1, keepdims=True)
    wrong = (found.wrong & (broken | ~np.isnan(claimed))) | (only_backward & np.isfinite(probe.value).all())
    return np.where(only_backward, np.nan, claimed), wrong


def _element(name: str, node: Node, flat: Any) -> str:
    index = [int(at) for at in np.unravel_index(flat, node.shape)]
    return f"{name}{index}" if name.isidentifier() and index else f"{name} at {index}" if index else name


def _notes(e: Node, x: Node, count: int, claimed: Array, found: _Findings) -> Iterator[str]:
    name, grouped = x.params["name"], count < x.size

    def place(row: Any) -> str:
        part = "" if x.dtype.kind != "c" else "the real part of " if row < count else "the imaginary part of "
        return part + ("the group of " if grouped else "") + _element(name, x, row % count)

    def tally(rows: Any) -> str:
        total = int(rows.reshape(-1, count).any(axis=0).sum())
        return f"{total:,} of {count:,} {plural('group' if grouped else 'element', count)}"

    if grouped:
        yield f"{name} is too large to move each element alone, so they moved in {count:,} {plural('group', count)}"
    if found.wrong.any():
        gaps = np.nan_to_num(np.abs(claimed - found.measured) / found.margin, nan=np.inf)
        row, column = np.unravel_index(np.where(found.wrong, gaps, -1).argmax(), gaps.shape)
        subject = _element(e.params["name"] if e.op is VARIABLE else "the value", e, column)
        yield (
            f"the gradient is wrong for {tally(found.wrong.any(axis=1))} of {name}: the slope of {subject} in "
            f"{place(row)} is {claimed[row, column]:.7g} by grad, and {found.measured[row, column]:.7g} by differences"
        )
    if (kinks := found.kinks.any(axis=1)).any():
        yield (
            f"set aside {tally(kinks)} of {name} at a kink, a jump or the edge of a domain, where no slope exists; "
            f"the first is {place(kinks.argmax())}"
        )
    sloped = (np.abs(claimed) > 0) & ~found.kinks
    faint = sloped.any(axis=1) & ~(found.wrong | (sloped & (found.margin < 0.01 * np.abs(claimed)))).any(axis=1)
    if faint.any():
        yield f"rounding hides the slope for {tally(faint)} of {name}; the first is {place(faint.argmax())}"
