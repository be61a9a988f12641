"""Linear layers, attention and losses, with PyTorch's names and arguments."""

from __future__ import annotations

import math
from collections.abc import Callable

from tcalc.dtypes import INT64, Shape, numeric, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.ops.checks import checked
from tcalc.ops.linalg.products import as_column, matmul, transposed
from tcalc.ops.nn.softmax import log_softmax, softmax
from tcalc.ops.pointwise.arithmetic import floor
from tcalc.ops.pointwise.elementwise import DTypeRule, cast, floating, in_wide, require_kind, same
from tcalc.ops.pointwise.logic import equal, not_equal, where
from tcalc.ops.reduce.reductions import all_, max_, mean, sum_
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape.creation import counting, counting_along
from tcalc.ops.shape.views import broadcast_to, broadcasts_to, expand_dims, reshape

family = Family("neural networks")


def layer(formula: Callable[..., Node], *operands: Node | None, rule: DTypeRule = floating) -> Node:
    """`in_wide`, where some operands may be left out."""

    def with_gaps(*given: Node) -> Node:
        rest = iter(given)
        return formula(*(operand and next(rest) for operand in operands))

    return in_wide(with_gaps, *filter(None, operands), rule=rule)


def require_shape(what: str, x: Node | None, shape: Shape, position: int) -> None:
    if x is not None and x.shape != shape:
        raise ShapeError(f"the {what} has shape {x.shape}, and must have {shape}", operands=[position])


@family.function("input @ weight.T + bias.", example="linear([1, 2], [[1, 0], [3, 4]], [10, 20])")
def linear(input: Node, weight: Node, bias: Node | None = None) -> Node:
    if not input.ndim or weight.ndim not in (1, 2) or weight.shape[-1] != input.shape[-1]:
        hint = "this weight is stored the other way round: try <1>.T" if weight.shape[:1] == input.shape[-1:] else ""
        message = f"a weight of shape {weight.shape} is no (out_features, in_features) for an input of {input.shape}"
        raise ShapeError(message, operands=(0, 1), hint=hint if weight.ndim == 2 else "")
    shape = input.shape[:-1] + weight.shape[:-1]
    if bias is not None and not broadcasts_to(bias.shape, shape):
        raise ShapeError(f"a bias of shape {bias.shape} does not fit a result of {shape}", operands=[2])

    def formula(x: Node, w: Node, b: Node | None) -> Node:
        product = matmul(x, transposed(w) if w.ndim == 2 else w)
        return product if b is None else product + b

    return layer(formula, input, weight, bias, rule=same)


@family.function(
    "softmax(query @ key.mT * scale + mask) @ value. A boolean mask is True where a query may attend, and a query "
    "that may attend nowhere gives zeros.",
    example="scaled_dot_product_attention(eye(2), eye(2), [[1], [3]], is_causal=True)",
)
def scaled_dot_product_attention(
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Node | None = None,
    enable_gqa: bool = False,
) -> Node:
    if dropout_p:
        raise DTypeError("dropout is random, so no kernel's result could be matched", operands=[4], hint="pass 0")
    for position, x in enumerate((query, key, value)):
        require_kind("scaled_dot_product_attention", x.dtype.floating, "f", [query, key, value])
        if x.ndim < 2 + enable_gqa:
            axes = "heads, positions, features" if enable_gqa else "positions, features"
            raise ShapeError(f"attention needs the axes (..., {axes}), not {x.shape}", operands=[position])
    if query.shape[-1] != key.shape[-1]:
        raise ShapeError(f"queries have {query.shape[-1]} features, and keys {key.shape[-1]}", operands=(0, 1))
    if key.shape[-2] != value.shape[-2]:
        raise ShapeError(f"there are {key.shape[-2]} keys, and {value.shape[-2]} values", operands=(1, 2))
    if attn_mask is not None and attn_mask.dtype.kind not in "bf":
        message = f"a mask is boolean, or floats to add to the scores, not {attn_mask.dtype}"
        raise DTypeError(message, operands=[3], hint="write <3> != 0")
    if enable_gqa:
        key, value = (_for_each_head(x, query.shape[-3], position) for position, x in ((1, key), (2, value)))

    def formula(q: Node, k: Node, v: Node) -> Node:
        scores = q @ transposed(k)
        scores = scores * (1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else cast(scale, scores.dtype))
        return _attended(scores, v, attn_mask, is_causal)

    return in_wide(formula, query, key, value)


def _for_each_head(x: Node, heads: int, position: int) -> Node:
    """Grouped-query attention: neighbouring heads of the queries share one of the keys or values."""
    stack, own, rest = x.shape[:-3], x.shape[-3], x.shape[-2:]
    if not own or heads % own:
        raise ShapeError(f"{heads} heads of queries cannot share {own} heads evenly", operands=(0, position))
    return reshape(broadcast_to(expand_dims(x, (-3,)), (*stack, own, heads // own, *rest)), (*stack, heads, *rest))


def _attended(scores: Node, value: Node, mask: Node | None, is_causal: bool) -> Node:
    allowed = as_column(counting(scores.shape[-2])) >= counting(scores.shape[-1]) if is_causal else None
    if not scores.shape[-1]:
        return scores @ value
    if mask is None:
        return softmax(scores if allowed is None else where(allowed, scores, -math.inf)) @ value
    if not broadcasts_to(mask.shape, scores.shape):
        raise ShapeError(f"a mask of shape {mask.shape} does not fit scores of {scores.shape}", operands=[3])
    if mask.dtype.kind == "f":
        mask = cast(mask, scores.dtype)
        scores, mask = scores + mask, not_equal(mask, -math.inf)
    allowed = mask if allowed is None else mask & allowed
    is_idle = all_(~allowed, (-1,)[: allowed.ndim], keepdims=True)
    return where(is_idle, 0, softmax(where(allowed, scores, where(is_idle, cast(0, scores.dtype), -math.inf))) @ value)


def _checked_classes(labels: Node, count: int, ignored: int | None = None) -> Node:
    """Labels may be floats, as those from a table are."""
    labels = cast(labels, labels.dtype.accumulator)
    wrong = ~((labels >= 0) & (labels < count) & equal(labels, floor(labels)))
    wrong = wrong if ignored is None else wrong & ~_is(labels, ignored)
    return checked(labels, wrong, f"a class must be a whole number from 0 to {count - 1}")


def _weighted(surprise: Node, weight: Node) -> Node:
    """A class that is masked with -inf adds nothing where its weight is 0."""
    return where(equal(weight, 0) & equal(surprise, math.inf), 0, surprise) * weight


def _is(labels: Node, label: int) -> Node:
    return equal(labels, float(label))


@family.function(
    "A new last axis that is 1 at each element's class, and 0 elsewhere. By default it ends at the largest class.",
    example="one_hot([0, 2, 1])",
)
def one_hot(context: Context, tensor: Node, num_classes: int = -1) -> Node:
    require_kind("one_hot", tensor.dtype, "biuf", [tensor])
    if num_classes == -1 and tensor.size:
        top = numeric(context.force(max_(tensor))).item()
        num_classes = int(top) + 1 if 0 <= top < math.inf else 1
    if num_classes < 1:
        raise ShapeError("one_hot needs at least one class", hint="give num_classes")
    return cast(equal(as_column(_checked_classes(tensor, num_classes)), counting(num_classes)), INT64)


@family.function(
    "The loss of logits with their classes along axis 1. The target holds a class for each, or has probabilities.",
    example="cross_entropy([[2, 0], [0, 0]], [0, 1])",
)
def cross_entropy(
    input: Node,
    target: Node,
    weight: Node | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Node:
    require_kind("cross_entropy", promote(input.dtype, target.dtype), "biuf", [input, target])
    if reduction not in ("mean", "sum", "none"):
        raise DTypeError('the reduction must be "mean", "sum" or "none"', operands=[4])
    if not 0 <= label_smoothing <= 1:
        raise DTypeError("label_smoothing must lie between 0 and 1", operands=[5])
    axis = min(input.ndim - 1, 1)
    items = input.shape[:axis] + input.shape[axis + 1 :]
    if not input.ndim or target.shape not in (input.shape, items):
        is_last = input.ndim > 2 and target.shape == input.shape[:-1]
        hint = "the classes go along axis 1: reshape the logits to (-1, classes), and flatten the target"
        message = f"logits of shape {input.shape} need classes of shape {items} or probabilities, not {target.shape}"
        raise ShapeError(message, operands=(0, 1), hint=hint if is_last else "")
    count = input.shape[axis]
    require_shape("weight", weight, (count,), 2)

    def formula(logits: Node, weight: Node | None, shares: Node | None) -> Node:
        if shares is None:
            labels = expand_dims(_checked_classes(target, count, ignore_index), (axis,))
            # A row that is ignored may hold anything, such as the -inf of padding.
            logits = where(counted := ~_is(labels, ignore_index), logits, 0)
        surprise = 0 - log_softmax(logits, (axis,))
        if weight is not None:
            weight = reshape(weight, (count,) + (1,) * (input.ndim - axis - 1))
            surprise = _weighted(surprise, weight)
        if shares is not None:
            losses = sum_(_weighted(surprise, shares), (axis,))
        else:
            chosen = equal(labels, counting_along(input.shape, axis)) & counted
            losses = sum_(where(chosen, surprise, 0), (axis,))
        if label_smoothing:
            uniform = mean(surprise if shares is not None else where(counted, surprise, 0), (axis,))
            losses = (1 - label_smoothing) * losses + label_smoothing * uniform if label_smoothing < 1 else uniform
        if reduction != "mean":
            return sum_(losses) if reduction == "sum" else losses
        if shares is not None:
            return mean(losses)
        # A ratio of means, since a sum of losses can overflow.
        weights = cast(counted, losses.dtype) if weight is None else sum_(where(chosen, weight, 0), (axis,))
        return mean(losses) / mean(weights)

    return layer(formula, input, weight, target if target.shape == input.shape else None)
