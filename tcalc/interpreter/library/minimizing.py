"""Minimising one of the user's functions, by SciPy's L-BFGS-B on our own gradient."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tcalc.autodiff.reverse import gradients
from tcalc.dtypes import FLOAT64, Array
from tcalc.errors import DTypeError, ShapeError, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.values import Callback, Value, as_tensor, describe
from tcalc.ops.leaves import bare, constant
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.shape.views import flatten, reshape
from tcalc.ops.variables import VARIABLE, depending_on, variable

_FLAT = 1e-5
"""At a minimum the slope is below this share of that at the start, or of the value over the size of x."""
_STEP, _PROBE, _MOST_PROBED = 1e-6, 1e-2, 32
_RESTARTS = 5


class _Objective:
    """The function on flat arrays. It is interpreted at each point, so its branches and shapes may depend on that."""

    def __init__(self, context: Host, f: Callback, start: Node, args: tuple[Value, ...]) -> None:
        self._context, self._f, self._shape, self._args = context, f, start.shape, args
        self.evaluations = 0
        self.x = context.force(cast(flatten(start), FLOAT64)).copy()
        """The best point so far."""
        self.value, self.slope = math.inf, np.zeros_like(self.x)

    def at(self, x: Array) -> tuple[Node, Node]:
        """The value, and the variable that it was computed from."""
        point = variable(constant(x.reshape(self._shape).copy()), "x0", parameter=True)
        value = self._f(point, *self._args)
        if value.size != 1 or value.dtype.kind == "c":
            message = f"minimize needs a function that gives one real number, and this one gives {describe(value)}"
            raise ShapeError(message, operands=[0], hint="take a sum or a mean, as of abs(error)^2")
        return value, point

    def evaluate(self, x: Array) -> tuple[float, Array]:
        value, point = self.at(x)
        if not self.evaluations:
            # What the function reads from outside is computed once.
            used = ancestry([value], lambda node: node.serial > point.serial)
            outer = [node for node in used if node.op is VARIABLE and node.serial < point.serial]
            self._context.keep([node for node in outer if node not in self._context.known])
        (slope,) = gradients(value, [point])
        both = np.concatenate(
            self._context.arrays([cast(flatten(part), FLOAT64) for part in (value, slope or point * 0)])
        )
        self.evaluations += 1
        if np.isfinite(both).all() and both[0] <= self.value:
            self.x, self.value, self.slope = x.copy(), float(both[0]), both[1:]
        return float(both[0]), both[1:]


def _descend(objective: _Objective, bounds: Array, budget: int) -> None:
    """Until rounding ends all progress: SciPy's tolerances are absolute, and would stop a small loss at once."""
    from scipy import optimize

    scale = np.abs(objective.slope).max()
    wall = objective.value / scale + abs(objective.value / scale) + 1

    def scaled(x: Array) -> tuple[float, Array]:
        value, slope = objective.evaluate(x)
        # The line search backs away from a large value, but gives up at a NaN.
        return (value / scale, slope / scale) if np.isfinite([value, *slope]).all() else (wall, np.zeros_like(x))

    options = {"ftol": 0, "gtol": 0, "maxfun": budget, "maxiter": budget, "maxls": 40, "maxcor": 20}
    with np.errstate(all="ignore"):
        optimize.minimize(scaled, objective.x, jac=True, method="L-BFGS-B", bounds=bounds, options=options)


def _limits(context: Host, bounds: Value, size: int) -> Array:
    if bounds is None:
        return np.tile([-math.inf, math.inf], (size, 1))
    if isinstance(bounds, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in bounds):
        bounds = [[low or bare(-math.inf), high or bare(math.inf)] for low, high in bounds]
    pairs = as_tensor(bounds)
    if pairs.shape not in ((2,), (size, 2)):
        raise ShapeError(f"bounds are (low, high), or such a pair for each of the {size} elements, not {pairs.shape}")
    limits = np.broadcast_to(context.force(astype(pairs, FLOAT64)), (size, 2))
    if not (limits[:, 0] <= limits[:, 1]).all():
        raise DTypeError("a lower bound lies above its upper bound")
    return limits


class Minimum(NamedTuple):
    x: Node
    fun: Node
    success: Node
    nfev: Node


def _is_level_around(objective: _Objective, limits: Array) -> bool:
    """A start with no slope may be a peak or a saddle. A lower point nearby becomes the start instead."""
    x, value, slope = objective.x, objective.value, objective.slope
    few_axes = np.eye(min(x.size, _MOST_PROBED), x.size)
    steps = _PROBE * np.maximum(np.abs(x), 1) * np.vstack([few_axes, np.ones(x.size), (-1.0) ** np.arange(x.size)])
    around = [objective.evaluate(np.clip(x + sign * step, *limits.T))[0] for step in steps for sign in (1, -1)]
    if not objective.value < value:
        objective.x, objective.slope = x, slope
    return all(other == value for other in around)


def search(
    context: Host, f: Callback, x0: Node, args: tuple[Value, ...], bounds: Value, most: int
) -> tuple[Minimum, str]:
    """The best point, and why it may be no minimum."""
    if x0.dtype.kind == "c" or not x0.size:
        hint = "give the real and imaginary parts as elements of their own" if x0.dtype.kind == "c" else ""
        raise DTypeError(f"minimize starts from real numbers, not {describe(x0)}", operands=[1], hint=hint)
    objective, limits = _Objective(context, f, x0, args), _limits(context, bounds, x0.size)
    objective.evaluate(np.clip(objective.x, *limits.T))
    if objective.value == math.inf:
        raise TcalcError("the function or its gradient is not finite at the start", operands=(0, 1))
    is_level = not objective.slope.any() and _is_level_around(objective, limits)
    first_slope = np.abs(objective.slope).max()
    for _ in range(_RESTARTS):
        before = objective.value
        if objective.slope.any() and objective.evaluations < most:
            _descend(objective, limits, most - objective.evaluations)
        if not objective.value < before:
            break
    x, slope, is_spent = objective.x, objective.slope, objective.evaluations >= most
    is_held = np.where(slope > 0, x <= limits[:, 0], x >= limits[:, 1])
    steepest, size = np.abs(slope[~is_held]).max(initial=0), np.abs(x).max()
    is_flat = steepest <= _FLAT * first_slope or steepest * size < _FLAT * abs(objective.value)
    if not is_flat:
        # A start at an exact fit leaves no slope or value to compare with, but a small step shows the curvature.
        nearby = objective.evaluate(np.clip(x + _STEP * size * np.sign(slope), *limits.T))[1]
        is_flat = steepest < 0.01 * np.abs(nearby - slope)[~is_held].max()
    problem = ""
    if is_level:
        problem = "minimize found no slope at the start or near it; try another start"
    elif is_spent:
        problem = f"minimize did not converge in {most:,} evaluations; raise maxfun, or rescale x0"
    elif not is_flat:
        problem = f"minimize did not converge: the slope is still {steepest:.2g}, so this is a kink or no minimum"
    value, _ = objective.at(x)
    result = depending_on(constant(x.reshape(x0.shape)), value, "minimize")
    return Minimum(result, reshape(value, ()), bare(not problem), bare(objective.evaluations)), problem
