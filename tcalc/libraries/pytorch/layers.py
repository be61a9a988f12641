"""The layers of `torch.nn.functional` that the calculator lacks, or has with less."""

from __future__ import annotations

import math

from tcalc.dtypes import INT64, Shape
from tcalc.errors import blaming
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.libraries.pytorch.reductions import norm
from tcalc.libraries.pytorch.registry import floating, shared, torch_function
from tcalc.libraries.table import Updating, Value
from tcalc.ops.linalg.einsum import einsum
from tcalc.ops.nn.activations import sigmoid
from tcalc.ops.nn.layers import linear
from tcalc.ops.nn.normalisation import batch_norm, group_norm, layer_norm
from tcalc.ops.pointwise.arithmetic import maximum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, not_equal, where
from tcalc.ops.pointwise.power import rsqrt
from tcalc.ops.pointwise.trigonometric import tanh
from tcalc.ops.reduce.reductions import any_, max_, mean, sum_
from tcalc.ops.reduce.variance import var
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.search.picking import take
from tcalc.ops.shape.axes import broadcast_arrays
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import expand_dims, reshape, take_range
from tcalc.ops.variables import detach

_WINDOWED = " ".join(f"{kind}{rank}d" for kind in ("conv", "conv_transpose", "avg_pool", "max_pool") for rank in "123")
shared("F.", f"{_WINDOWED} group_norm layer_norm rms_norm linear one_hot scaled_dot_product_attention cross_entropy")
shared("", "conv1d conv2d conv3d")


@torch_function()
def _convolution(
    input: Node, weight: Node, bias: Node | None, stride: Shape, padding: Shape, dilation: Shape,
    transposed: bool, output_padding: Shape, groups: int,
) -> Node:  # fmt: skip
    if transposed:
        transpose = FUNCTIONS[f"conv_transpose{input.ndim - 2}d"]
        return transpose.call(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return FUNCTIONS[f"conv{input.ndim - 2}d"].call(input, weight, bias, stride, padding, dilation, groups)


@torch_function("F.bilinear bilinear")
def _bilinear(context: Context, input1: Node, input2: Node, weight: Node, bias: Node | None = None) -> Node:
    product = einsum(context, "...i,kij,...j->...k", input1, weight, input2)
    return product + bias if bias else product


@torch_function("F.embedding")
def _embedding(input: Node, weight: Node, padding_idx: int | None = None) -> Node:
    """The rows of weight at these indices. That at padding_idx gets no gradient."""
    with blaming():
        rows = take(weight, input, 0)
    if padding_idx is None:
        return rows
    is_padding = equal(input, padding_idx + weight.shape[0] if padding_idx < 0 else padding_idx)
    return where(reshape(is_padding, (*input.shape, 1)), detach(rows), rows)


@torch_function()
def _embedding_bag(
    weight: Node, indices: Node, offsets: Node, *, mode: int = 0, per_sample_weights: Node | None = None,
    include_last_offset: bool = False, padding_idx: int | None = None,
) -> tuple[Node, None, None, None]:  # fmt: skip
    """The modes are 0 for the sum, 1 for the mean and 2 for the maximum."""
    bags = sum_(offsets <= expand_dims(counting(indices.size, INT64), (1,)), (1,)) - 1
    belongs = equal(bags, expand_dims(counting(offsets.size - include_last_offset, INT64), (1,)))
    belongs = expand_dims(belongs & not_equal(indices, -1 if padding_idx is None else padding_idx), (-1,))
    rows = take(weight, indices, 0)
    rows = rows * expand_dims(per_sample_weights, (1,)) if per_sample_weights else rows
    if mode == 2:
        return where(any_(belongs, (1,)), max_(where(belongs, rows, -math.inf), (1,)), 0), None, None, None
    total = sum_(where(belongs, rows, 0), (1,))
    return total / cast(maximum(sum_(belongs, (1,)), 1), total.dtype) if mode else total, None, None, None


def _with_statistics(result: Node, olds: tuple[Node | None, ...], news: tuple[Node, ...], momentum: float) -> Updating:
    pairs = [(old, new) for old, new in zip(olds, news, strict=True) if old]
    return Updating(result, {old: cast((1 - momentum) * old + momentum * detach(new), old.dtype) for old, new in pairs})


@torch_function("F.batch_norm")
def _batch_norm(
    context: Context, input: Node, running_mean: Node | None, running_var: Node | None, weight: Node | None = None,
    bias: Node | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Node | Updating:  # fmt: skip
    if not training:
        return batch_norm(context, input, running_mean, running_var, weight, bias, eps=eps)
    result, axes = batch_norm(context, input, None, None, weight, bias, True, eps=eps), (0, *range(2, input.ndim))
    news = mean(input, axes), var(input, axes, ddof=1)
    return _with_statistics(result, (running_mean, running_var), news, momentum)


@torch_function()
def _native_batch_norm(
    context: Context, input: Node, weight: Node | None, bias: Node | None, running_mean: Node | None = None,
    running_var: Node | None = None, *, training: bool, momentum: float, eps: float,
) -> Value:  # fmt: skip
    found = _batch_norm(context, input, running_mean, running_var, weight, bias, training, momentum, eps)
    if not isinstance(found, Updating):
        return found, None, None
    return found._replace(result=(found.result, *_moments(detach(input), (0, *range(2, input.ndim)), eps)))


@torch_function()
def _native_layer_norm(
    input: Node, normalized_shape: Shape, weight: Node | None, bias: Node | None, eps: float
) -> Value:
    axes = tuple(range(-len(normalized_shape), 0))
    return layer_norm(input, normalized_shape, weight, bias, eps), *_moments(input, axes, eps, keepdims=True)


def _moments(x: Node, axes: Axes, eps: float, *, keepdims: bool = False) -> tuple[Node, Node]:
    """As the kernels keep them for the backward pass."""
    return mean(x, axes, keepdims=keepdims), rsqrt(var(x, axes, keepdims=keepdims) + eps)


@torch_function("F.instance_norm")
def _instance_norm(
    context: Context, input: Node, running_mean: Node | None = None, running_var: Node | None = None,
    weight: Node | None = None, bias: Node | None = None, use_input_stats: bool = True, momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node | Updating:  # fmt: skip
    if not use_input_stats:
        return batch_norm(context, input, running_mean, running_var, weight, bias, eps=eps)
    result = group_norm(input, input.shape[checked_axis(1, input.ndim)], weight, bias, eps)
    axes = tuple(range(2, input.ndim))
    news = mean(mean(input, axes), (0,)), mean(var(input, axes, ddof=1), (0,))
    return _with_statistics(result, (running_mean, running_var), news, momentum)


@torch_function("F.normalize")
def _normalize(input: Node, p: float = 2, dim: Axes = (1,), eps: float = 1e-12) -> Node:
    """input divided by its norm along an axis."""
    return input / maximum(norm(input, p, dim, True), eps)


@torch_function("F.cosine_similarity cosine_similarity")
@floating
def _cosine_similarity(x1: Node, x2: Node, dim: Axes = (1,), eps: float = 1e-8) -> Node:
    first, second = (_normalize(x, 2, dim, eps) for x in broadcast_arrays(x1, x2))
    return sum_(first * second, dim)


@torch_function("F.pairwise_distance pairwise_distance")
def _pairwise_distance(x1: Node, x2: Node, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Node:
    return norm(x1 - x2 + eps, p, (-1,), keepdim)


@torch_function()
def _lstm_cell(
    input: Node, hx: list[Node], w_ih: Node, w_hh: Node, b_ih: Node | None = None, b_hh: Node | None = None
) -> tuple[Node, Node]:
    entry, forget, new, leave = _gates(linear(input, w_ih, b_ih) + linear(hx[0], w_hh, b_hh), 4)
    cell = sigmoid(forget) * hx[1] + sigmoid(entry) * tanh(new)
    return sigmoid(leave) * tanh(cell), cell


@torch_function()
def _gru_cell(
    input: Node, hx: Node, w_ih: Node, w_hh: Node, b_ih: Node | None = None, b_hh: Node | None = None
) -> Node:
    given, held = _gates(linear(input, w_ih, b_ih), 3), _gates(linear(hx, w_hh, b_hh), 3)
    new = tanh(given[2] + sigmoid(given[0] + held[0]) * held[2])
    return (hx - new) * sigmoid(given[1] + held[1]) + new


def _gates(x: Node, count: int) -> list[Node]:
    width = x.shape[-1] // count
    return [take_range(x, x.ndim - 1, range(at * width, (at + 1) * width)) for at in range(count)]
