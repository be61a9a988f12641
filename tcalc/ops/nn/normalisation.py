"""Normalisation layers, with PyTorch's names and arguments. All divide by a root mean square that cannot overflow."""

from __future__ import annotations

import math
from operator import truediv

from tcalc.dtypes import Shape, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.kinds import Composite
from tcalc.graph.node import Node
from tcalc.ops.nn.layers import family, layer, require_shape
from tcalc.ops.pointwise.elementwise import cast, require_kind
from tcalc.ops.pointwise.power import hypot, sqrt
from tcalc.ops.reduce.reductions import Fold, count_along, mean
from tcalc.ops.reduce.variance import DEVIATION, scaled_squares
from tcalc.ops.registry import Context
from tcalc.ops.shape.views import reshape

Along = tuple[int, ...]


def _quotient(x: Node, axes: Along, eps: float, centred: bool) -> tuple[Node, Node]:
    """The deviations and their root mean square. Centred ones are halved, so that they cannot overflow."""
    if centred:
        x, eps = DEVIATION.node([x * 0.5], x.shape, x.dtype, axes=axes), eps / 4
    total, scale = scaled_squares(x, axes)
    square = total / count_along(x, axes)
    root = hypot(sqrt(square) / scale, math.sqrt(eps)) if isinstance(scale, Node) else sqrt(square + eps)
    return x, cast(root, x.dtype)


def _textbook(x: Node, axes: Along, eps: float, centred: bool) -> tuple[Node, Node]:
    x = x - mean(x, axes, keepdims=True) if centred else x
    return x, sqrt(mean(x * x, axes, keepdims=True) + eps)


def _normalised(x: Node, axes: Along, eps: float, centred: bool = True) -> Node:
    return _NORMALISED.node([x], x.shape, x.dtype, axes=axes, eps=eps, centred=centred)


def _normalised_adjoint(g: Node, y: Node, position: int) -> Node:
    axes = y.params["axes"]
    across = g - y * mean(g * y, axes, keepdims=True)
    across = across - mean(g, axes, keepdims=True) if y.params["centred"] else across
    return across / _SCALE(y.args[0], dtype=y.dtype, **y.params)


def _scale_adjoint(g: Node, scale: Node, position: int) -> Node:
    (x,) = scale.args
    return _normalised(x, **scale.params) * (g / count_along(x, scale.params["axes"]))


_NORMALISED = Composite(
    "normalised",
    expand=lambda x, **params: truediv(*_quotient(x, **params)),
    adjoint=_normalised_adjoint,
    over="axes",
    textbook=lambda x, **params: truediv(*_textbook(x, **params)),
)
_SCALE = Fold(
    "normalising_scale",
    expand=lambda x, **params: _quotient(x, **params)[1] * (2 if params["centred"] else 1),
    adjoint=_scale_adjoint,
    textbook=lambda x, **params: _textbook(x, **params)[1],
)


def _affine(x: Node, weight: Node | None, bias: Node | None, trailing: int = 0) -> Node:
    """The parameters line up with the axes of x before the `trailing` ones."""
    if weight is not None:
        x = x * reshape(weight, weight.shape + (1,) * trailing)
    return x if bias is None else x + reshape(bias, bias.shape + (1,) * trailing)


def _check(function: str, eps: float, x: Node, shape: Shape, **parameters: tuple[int, Node | None]) -> None:
    """Each of the parameters comes with its position in the call."""
    if not eps >= 0:
        raise DTypeError(f"the eps of {function} must be at least 0, not {eps}")
    for name, (position, parameter) in parameters.items():
        require_shape(name, parameter, shape, position)
    dtype = promote(x.dtype, *(parameter.dtype for _, parameter in parameters.values() if parameter))
    require_kind(function, dtype, "biuf", [x])


def _last_axes(x: Node, shape: Shape) -> Along:
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"normalized_shape is {shape}, and must be how {x.shape} ends", operands=(0, 1))
    return tuple(range(x.ndim - len(shape), x.ndim))


def _channels(function: str, x: Node) -> int:
    if x.ndim < 2:
        raise ShapeError(f"{function} needs the axes (batch, channels, ...), not {x.shape}", operands=[0])
    return x.shape[1]


@family.function(
    "(x - mean)/sqrt(var + eps)*weight + bias, over the last axes, whose lengths are normalized_shape.",
    example="layer_norm([[1, 2, 6]], 3)",
)
def layer_norm(
    input: Node, normalized_shape: Shape, weight: Node | None = None, bias: Node | None = None, eps: float = 1e-5
) -> Node:
    axes = _last_axes(input, normalized_shape)
    _check("layer_norm", eps, input, normalized_shape, weight=(2, weight), bias=(3, bias))
    return layer(lambda x, w, b: _affine(_normalised(x, axes, eps), w, b), input, weight, bias)


@family.function(
    "x/sqrt(mean(x^2) + eps)*weight, over the last axes. By default eps is the epsilon of float32 or float64.",
    example="rms_norm([[3, 4]], 2)",
)
def rms_norm(input: Node, normalized_shape: Shape, weight: Node | None = None, eps: float | None = None) -> Node:
    axes, floor = _last_axes(input, normalized_shape), input.dtype.floating.wide.epsilon if eps is None else eps
    _check("rms_norm", floor, input, normalized_shape, weight=(2, weight))
    return layer(lambda x, w: _affine(_normalised(x, axes, floor, centred=False), w, None), input, weight)


@family.function(
    "layer_norm over each group of channels of each item, with a weight and a bias for each channel.",
    example="group_norm([[1, 3, 10, 30]], 2)",
)
def group_norm(
    input: Node, num_groups: int, weight: Node | None = None, bias: Node | None = None, eps: float = 1e-5
) -> Node:
    channels = _channels("group_norm", input)
    if num_groups < 1 or channels % num_groups:
        raise ShapeError(f"{channels} channels do not make {num_groups} equal groups", operands=(0, 1))
    _check("group_norm", eps, input, (channels,), weight=(2, weight), bias=(3, bias))

    def formula(x: Node, weight: Node | None, bias: Node | None) -> Node:
        groups = reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
        return _affine(reshape(_normalised(groups, (2,), eps), x.shape), weight, bias, x.ndim - 2)

    return layer(formula, input, weight, bias)


@family.function(
    "(x - mean)/sqrt(var + eps)*weight + bias for each channel, by the running statistics or those of the batch.",
    example="batch_norm([[1, 10], [3, 30]], None, None, training=True)",
)
def batch_norm(
    context: Context,
    input: Node,
    running_mean: Node | None,
    running_var: Node | None,
    weight: Node | None = None,
    bias: Node | None = None,
    training: bool = False,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
) -> Node:
    statistics = {"running_mean": (1, running_mean), "running_var": (2, running_var)}
    _check(
        "batch_norm", eps, input, (_channels("batch_norm", input),), **statistics, weight=(3, weight), bias=(4, bias)
    )
    trailing = input.ndim - 2
    if training:
        if running_mean or running_var:
            context.notify("batch_norm does not update the running statistics here; pass None for them in training")
        axes = (0, *range(2, input.ndim))
        return layer(lambda x, w, b: _affine(_normalised(x, axes, eps), w, b, trailing), input, weight, bias)
    if running_mean is None or running_var is None:
        raise DTypeError("batch_norm needs running statistics", hint="for those of the batch, pass training=True")

    def formula(x: Node, centre: Node, variance: Node, weight: Node | None, bias: Node | None) -> Node:
        centre, variance = (reshape(each, each.shape + (1,) * trailing) for each in (centre, variance))
        return _affine((x - centre) / sqrt(variance + eps), weight, bias, trailing)

    return layer(formula, input, running_mean, running_var, weight, bias)
