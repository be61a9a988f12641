"""The layers and losses of `torch.nn`, and their backward operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tcalc.api.pytorch.operators.registry import Operand, along, call, counting, rule, updates

Sizes = tuple[int, ...]


def _each(sizes: Any, rank: int, default: Any = None) -> Any:
    """One for each axis, written once if they are all the same."""
    sizes = tuple(np.broadcast_to(default if sizes == () else sizes, rank).tolist())
    return sizes[0] if len(set(sizes)) == 1 else sizes


@rule("convolution")
def _convolution(
    x: Operand, w: Operand, b: Operand | None, stride: Sizes, padding: Sizes, dilation: Sizes,
    transposed: bool, extra: Sizes, groups: int,
) -> str:  # fmt: skip
    rank = w.ndim - 2
    sizes = {"stride": (stride, 1), "padding": (padding, 0), "dilation": (dilation, 1)}
    sizes |= {"output_padding": (extra, 0)} if transposed else {}
    options = {name: (_each(value, rank), default) for name, (value, default) in sizes.items()}
    return call(f"conv{'_transpose' * transposed}{rank}d", x, w, b, **options, groups=(groups, 1))


def _gradients(forward: str, upstream: Operand, *targets: Operand) -> list[str]:
    return [f"grad({forward}, {target}, {upstream})" for target in targets]


@rule("convolution_backward")
def _convolution_backward(g: Operand, x: Operand, w: Operand, bias_shape: Any, *options: Any) -> list[str | None]:
    return [*_gradients(_convolution(x, w, None, *options[:-1]), g, x, w), f"sum({g}, axis={(0, *range(2, g.ndim))})"]


def _window(rank: int, kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool) -> dict[str, tuple[Any, Any]]:
    strides = _each(stride, rank, kernel), _each(kernel, rank)
    return {"stride": strides, "padding": (_each(padding, rank), 0), "ceil_mode": (ceil_mode, False)}


def _max_pool(rank: int, x: Operand, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool) -> str:
    options = _window(rank, kernel, stride, padding, ceil)
    return call(f"max_pool{rank}d", x, _each(kernel, rank), **options, dilation=(_each(dilation, rank), 1))


def _max_pool_with_indices(rank: int, x: Operand, kernel: Sizes, *options: Any) -> tuple[str, str]:
    values = _max_pool(rank, x, kernel, *options)
    return values, f"{values[:-1]}, return_indices=True)[1]"


def _avg_pool(
    rank: int, x: Operand, kernel: Sizes, stride: Sizes, padding: Sizes, ceil: bool, counts_padding: bool,
    divisor: int | None = None,
) -> str:  # fmt: skip
    options = _window(rank, kernel, stride, padding, ceil)
    options |= {"count_include_pad": (counts_padding, True), "divisor_override": (divisor, None)}
    return call(f"avg_pool{rank}d", x, _each(kernel, rank), **options)


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(x: Operand, sizes: Sizes) -> str:
    """One axis at a time. Windows that are uneven are taken one by one."""
    text, shape = str(x), list(x.shape)
    for dim, count in zip(range(x.ndim - len(sizes), x.ndim), sizes, strict=True):
        length = shape[dim]
        if count and length % count == 0:
            split = (*shape[:dim], count, length // count, *shape[dim + 1 :])
            text = text if length == count else f"mean(reshape({text}, {split}), axis={dim + 1})"
        else:
            window = along(dim, x.ndim, f"_i * {length} // {count}:-(-(_i + 1) * {length} // {count})")
            text = f"stack([mean({text}{window}, axis={dim}) for _i in range({count})], {dim})"
        shape[dim] = count
    return text


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(x: Operand, sizes: Sizes) -> tuple[str, str]:
    """Every window as a row of flat indices. A short one repeats its last, which changes no maximum."""
    rank, extents = len(sizes), x.shape[-len(sizes) :]
    terms = []
    for dim, (length, count) in enumerate(zip(extents, sizes, strict=True)):
        window, taps = counting(count, dim, 2 * rank), counting(-(-length // count) + 1, rank + dim, 2 * rank)
        index = f"minimum({window} * {length} // {count} + {taps}, (({window} + 1) * {length} - 1) // {count})"
        terms.append(f"{index} * {math.prod(extents[dim + 1 :])}")
    windows = f"reshape({' + '.join(terms)}, {(math.prod(sizes), -1)})"
    flat = x.reshaped((*x.shape[:-rank], math.prod(extents)))
    best = f"{windows}[{counting(math.prod(sizes))}, argmax({flat}[..., {windows}], axis=-1)]"
    shape = (*x.shape[:-rank], *sizes)
    return f"reshape(take_along_axis({flat}, {best}, -1), {shape})", f"reshape({best}, {shape})"


for _rank in (1, 2, 3):
    rule(f"max_pool{_rank}d")(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool_with_indices, _rank))
    rule(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
rule("avg_pool2d_backward")(lambda g, x, *options: _gradients(_avg_pool(2, x, *options), g, x))
rule("max_pool2d_with_indices_backward")(lambda g, x, *options: _gradients(_max_pool(2, x, *options[:-1]), g, x))
rule("_adaptive_avg_pool2d_backward")(lambda g, x: _gradients(_adaptive_avg_pool(x, g.shape[-2:]), g, x))


@rule("layer_norm")
def _layer_norm(x: Operand, shape: Sizes, w: Operand | None, b: Operand | None, eps: float, cudnn: bool = False) -> str:
    return call("layer_norm", x, shape, w, b, eps=(eps, 1e-5))


@rule("group_norm")
def _group_norm(x: Operand, groups: int, w: Operand | None, b: Operand | None, eps: float, cudnn: bool = False) -> str:
    return call("group_norm", x, groups, w, b, eps=(eps, 1e-5))


rule("rms_norm")(lambda x, shape, w, eps: call("rms_norm", x, shape, w, eps=(eps, None)))


def _moments(x: Any, axes: Any, eps: float, keepdims: bool = False) -> tuple[str, str]:
    options = f"{x}, axis={axes}" + ", keepdims=True" * keepdims
    return f"mean({options})", f"rsqrt(var({options}) + {eps})"


@rule("native_layer_norm")
def _native_layer_norm(x: Operand, shape: Sizes, w: Operand | None, b: Operand | None, eps: float) -> Sequence[str]:
    return _layer_norm(x, shape, w, b, eps), *_moments(x, tuple(range(-len(shape), 0)), eps, keepdims=True)


@rule("native_group_norm")
def _native_group_norm(x: Operand, w: Any, b: Any, n: int, c: int, area: int, groups: int, eps: float) -> Sequence[str]:
    return _group_norm(x, groups, w, b, eps), *_moments(x.reshaped((n, groups, c * area // groups)), 2, eps)


@rule("batch_norm")
def _batch_norm(
    x: Operand, w: Any, b: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float, cudnn: bool = False
) -> str:
    statistics = "None, None" if training else f"{mean}, {var}"
    return call("batch_norm", x, statistics, w, b, training=(training, False), eps=(eps, 1e-5))


@rule("native_batch_norm")
def _native_batch_norm(x: Operand, w: Any, b: Any, mean: Any, var: Any, training: bool, *rest: float) -> Sequence[Any]:
    moments = _moments(x, (0, *range(2, x.ndim)), rest[1]) if training else [f"zeros(0, dtype={x.dtype})"] * 2
    return _batch_norm(x, w, b, mean, var, training, *rest), *moments  # type: ignore[arg-type]


rule("_native_batch_norm_legit.no_stats")(lambda x, w, b, *rest: _native_batch_norm(x, w, b, None, None, *rest))
rule("_native_batch_norm_legit_no_training")(lambda *args: _native_batch_norm(*args[:5], False, *args[5:]))


def _running(mean: Any, var: Any, momentum: float, statistic: Callable[[str], str]) -> dict[int, str]:
    news = {3: (mean, statistic("mean")), 4: (var, statistic("var"))}
    return {at: f"{1 - momentum} * {old} + {momentum} * {new}" for at, (old, new) in news.items() if old}


def _unbiased(function: str, x: Operand, axes: Sizes) -> str:
    return call(function, x, axis=(axes, None), ddof=(int(function == "var"), 0))


@updates(_batch_norm, _native_batch_norm)
def _batch_statistics(x: Operand, w: Any, b: Any, mean: Any, var: Any, training: bool, momentum: float, *_: Any) -> Any:
    return _running(mean, var, momentum, lambda f: _unbiased(f, x, (0, *range(2, x.ndim)))) if training else {}


@rule("instance_norm")
def _instance_norm(
    x: Operand, w: Any, b: Any, mean: Any, var: Any, own: bool, momentum: float, eps: float, _: bool
) -> str:
    return _group_norm(x, x.shape[1], w, b, eps) if own else _batch_norm(x, w, b, mean, var, False, momentum, eps)


@updates(_instance_norm)
def _instance_statistics(x: Operand, w: Any, b: Any, mean: Any, var: Any, own: bool, momentum: float, *_: Any) -> Any:
    axes = tuple(range(2, x.ndim))
    return _running(mean, var, momentum, lambda f: f"mean({_unbiased(f, x, axes)}, axis=0)") if own else {}


@rule("bilinear")
def _bilinear(x: Operand, y: Operand, w: Operand, b: Operand | None) -> str:
    return f"einsum('...i,kij,...j->...k', {x}, {w}, {y})" + (f" + {b}" if b else "")


@rule("scaled_dot_product_attention")
def _attention(q: Operand, k: Operand, v: Operand, mask: Any, p: float, causal: bool, scale: Any, grouped: bool) -> Any:
    options = {"is_causal": (causal, False), "scale": (scale, None), "enable_gqa": (grouped, False)}
    return NotImplemented if p else call("scaled_dot_product_attention", q, k, v, mask, **options)


_REDUCTIONS = ("none", "mean", "sum")


@rule("cross_entropy_loss")
def _cross_entropy(x: Operand, target: Operand, weight: Any, reduction: int, ignored: int, smoothing: float) -> str:
    options = {"ignore_index": (ignored, -100), "reduction": (_REDUCTIONS[reduction], "mean")}
    return call("cross_entropy", x, target, weight, **options, label_smoothing=(smoothing, 0))


def _reduced(losses: str, reduction: int) -> str:
    return f"{_REDUCTIONS[reduction]}({losses})" if reduction else losses


rule("mse_loss")(lambda x, y, reduction: _reduced(f"({x} - {y}) ** 2", reduction))


@rule("binary_cross_entropy_with_logits")
def _logistic_loss(x: Operand, y: Operand, weight: Any, positive: Any, reduction: int) -> str:
    # PyTorch's own formula, which cancels where the prediction is confident.
    losses = f"(1 - {y}) * {x} - {f'(1 + ({positive} - 1) * {y}) * ' if positive else ''}log_sigmoid({x})"
    return _reduced(f"{weight} * ({losses})" if weight else losses, reduction)


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Operand, indices: Operand, offsets: Operand, by_frequency: bool, mode: int, sparse: bool,
    weights: Operand | None, has_end: bool, padding: int,
) -> Sequence[str | None]:  # fmt: skip
    bags = offsets.size - has_end
    bag = f"(sum({offsets} <= {counting(indices.size, 0, 2)}, axis=1) - 1)"
    member = f"logical_and({bag} == {counting(bags, 0, 2)}, {indices} != {padding})"
    rows = f"{table}[{indices}]" + (f" * {weights}[:, None]" if weights else "")
    if mode == 2:
        greatest = f"max(where({member}[..., None], {rows}, -inf), axis=1)"
        pooled = f"where(any({member}, axis=1, keepdims=True), {greatest}, 0)"
    else:
        pooled = f"sum(where({member}[..., None], {rows}, 0), axis=1)"
        pooled += f" / {table.dtype}(maximum(sum({member}, axis=1, keepdims=True), 1))" * (mode == 1)
    return pooled, None, None, None
