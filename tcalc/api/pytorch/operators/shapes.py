"""Operators that make, view, join, index and scatter."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tcalc.api.pytorch.listing import ASSIGNED
from tcalc.api.pytorch.operators.pointwise import element_of, promoted
from tcalc.api.pytorch.operators.registry import Operand, along, call, cast, counting, rule, templates

templates(
    alias="{0}",
    clone="{0}",
    contiguous="{0}",
    resolve_conj="{0}",
    resolve_neg="{0}",
    diagonal="diagonal({0}, {1}, {2}, {3})",
    tril="tril({0}, {1})",
    triu="triu({0}, {1})",
    embedding="{0}[{1}]",
    nonzero="argwhere({0})",
)


def written_through(view: Callable[[Operand], str], base: Operand, value: Operand) -> str:
    """The base after a write to a view of it."""
    text = view(base)
    if re.fullmatch(rf"{re.escape(base.name)}\[[-\d:,. ]*\]", text):
        return f"{ASSIGNED}({text}, {value})"
    if re.fullmatch(rf"((reshape|detach)\()?{re.escape(base.name)}[-\d(), ]*", text):
        return str(value.reshaped(base.shape))
    return _put(base, view(_positions(base)), value)


def _positions(x: Operand) -> Operand:
    """The flat index of each element."""
    return Operand(counting(x.size), (x.size,), "int64").reshaped(x.shape)._replace(layout=x.layout)


def _put(x: Operand, positions: str, value: Any) -> str:
    indices = f"unravel_index({positions}, {x.shape})" if x.ndim > 1 else positions
    return f"{ASSIGNED}({x}[{indices}], {value})" if x.ndim else f"reshape({value}, ())"


def _default(dtype: str | None, *numbers: Any) -> str:
    return dtype or promoted(numbers)[1]


@rule("full")
def _full(shape: Sequence[int], value: Any, dtype: str | None, *placement: Any) -> str:
    dtype = _default(dtype, value)
    if value in (0, 1) and str(value)[0] != "-" and "float8" not in dtype:
        return f"{'ones' if value else 'zeros'}({tuple(shape)}, dtype={dtype})"
    element = element_of(dtype, value)
    return cast(f"broadcast_to({element}, {shape})" if shape else element, dtype)


for _name, _value in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0), ("full", None)):

    def _like(x: Operand, *rest: Any, value: Any = _value) -> str:
        value, dtype = rest[:2] if value is None else (value, rest[0])
        return _full(x.shape, value, dtype or x.dtype)

    rule(f"{_name}_like")(_like)
    rule(f"new_{_name}")(lambda x, shape, *rest, like=_like: like(x._replace(shape=shape), *rest))
    if _value is not None:
        rule(_name)(lambda shape, dtype, *rest, value=_value: _full(shape, value, dtype))

rule("empty_strided empty_permuted")(lambda shape, strides, dtype, *rest: _full(shape, 0.0, dtype))
rule("scalar_tensor")(lambda value, dtype, *rest: _full((), value, _default(dtype, 0.0)))
rule("zero")(lambda x: _full(x.shape, 0, x.dtype))
rule("eye.m")(lambda n, m, dtype, *rest: f"eye({n}, {m}, dtype={_default(dtype, 0.0)})")
rule("eye")(lambda n, dtype, *rest: f"eye({n}, dtype={_default(dtype, 0.0)})")


def _element(x: Operand, value: Any) -> Operand:
    return value.to(x.dtype) if isinstance(value, Operand) else Operand(_full((), value, x.dtype), (), x.dtype)


@rule("arange")
def _arange(*args: Any) -> str:
    *bounds, dtype, _layout, _device, _pinned = args
    dtype = _default(dtype, *bounds)
    if "int" in dtype:
        return f"arange({', '.join(str(int(bound)) for bound in bounds)}, dtype={dtype})"
    return cast(call("arange", *bounds), dtype)


@rule("linspace.default")
def _linspace(start: Any, end: Any, steps: int, dtype: str | None, *rest: Any) -> Any:
    dtype = _default(dtype, 0.0, start, end)
    return NotImplemented if "int" in dtype else cast(f"linspace({start}, {end}, {steps})", dtype)


@rule("_to_copy")
def _to_copy(x: Operand, dtype: str | None, *placement: Any) -> str:
    if "complex" in x.dtype and dtype and "complex" not in dtype and dtype != "bool":
        return cast(f"real({x})", dtype)
    return str(x.to(dtype))


@rule("view.default _unsafe_view reshape _reshape_alias")
def _reshape(x: Operand, shape: Sequence[int], *strides: Any) -> str:
    known = math.prod(extent for extent in shape if extent != -1)
    return str(x.reshaped([x.size // max(known, 1) if extent == -1 else extent for extent in shape]))


@rule("view.dtype")
def _view_bits(x: Operand, dtype: str) -> Any:
    return NotImplemented if "float8" in x.dtype + dtype else f"{x}.view({dtype})"


@rule("expand")
def _expand(x: Operand, shape: Sequence[int], implicit: bool = False) -> str:
    old = (0,) * (len(shape) - x.ndim) + x.shape
    new = tuple(kept if extent == -1 else extent for kept, extent in zip(old, shape, strict=True))
    return str(x) if new == x.shape else f"broadcast_to({x}, {new})"


rule("fill copy")(lambda x, value, *rest: _expand(_element(x, value), x.shape))


@rule("permute")
def _permute(x: Operand, dims: Sequence[int]) -> str:
    return str(x) if x.ndim < 2 else f"{x}.T" if x.ndim == 2 and dims[0] % 2 else f"transpose({x}, {dims})"


@rule("transpose")
def _transpose(x: Operand, first: int, second: int) -> str:
    if x.ndim < 2 or first % x.ndim == second % x.ndim:
        return str(x)
    return f"{x}.T" if x.ndim == 2 else f"swapaxes({x}, {first}, {second})"


rule("t")(lambda x: _transpose(x, 0, -1))


@rule("squeeze")
def _squeeze(x: Operand, dims: Any = None) -> str:
    chosen = range(x.ndim) if dims is None else [dim % max(x.ndim, 1) for dim in np.ravel(dims)]
    return str(x.reshaped([extent for dim, extent in enumerate(x.shape) if extent != 1 or dim not in chosen]))


@rule("unsqueeze")
def _unsqueeze(x: Operand, dim: int) -> str:
    dim %= x.ndim + 1
    return str(x.reshaped((*x.shape[:dim], 1, *x.shape[dim:])))


@rule("select")
def _select(x: Operand, dim: int, index: int) -> str:
    return f"{x}{along(dim, x.ndim, index)}"


def _range(x: Operand, dim: int, start: int | None, end: int | None, step: int = 1) -> str:
    start, end, _ = slice(start, end).indices(x.shape[dim])
    index = f"{start or ''}:{'' if end == x.shape[dim] else end}{'' if step == 1 else f':{step}'}"
    return f"{x}{along(dim, x.ndim, index)}"


@rule("slice")
def _slice(x: Operand, dim: int, start: int | None, end: int | None, step: int = 1) -> str:
    is_whole = len(range(x.shape[dim])[start:end:step]) == x.shape[dim]
    return str(x) if is_whole else _range(x, dim, start, end, step)


@rule("split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(x: Operand, sizes: Sequence[int], dim: int) -> list[str]:
    return [_slice(x, dim, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@rule("split.Tensor unsafe_split")
def _split(x: Operand, size: int, dim: int) -> list[str]:
    return [_slice(x, dim, start, start + size) for start in range(0, max(x.shape[dim], 1), max(size, 1))]


rule("unbind")(lambda x, dim: [_select(x, dim, index) for index in range(x.shape[dim])])
rule("select_scatter")(lambda x, src, dim, index: f"{ASSIGNED}({_select(x, dim, index)}, {src.to(x.dtype)})")
rule("slice_scatter")(lambda x, src, *where: f"{ASSIGNED}({_range(x, *where)}, {src.to(x.dtype)})")
rule("flip")(lambda x, dims: f"flip({x}, {dims})" if x.ndim and dims else str(x))
rule("roll")(lambda x, shifts, dims: call("roll", x, shifts, dims or None) if x.size > 1 else str(x))
rule("repeat")(lambda x, counts: f"tile({x}, {counts})")


@rule("unfold")
def _unfold(x: Operand, dim: int, size: int, step: int) -> str:
    if not x.ndim:
        return f"reshape({x}, (1,))[:{size}]"
    return f"sliding_window_view({x}, {size}, {dim})" + (f"[{':, ' * (dim % x.ndim)}::{step}]" if step > 1 else "")


@rule("as_strided")
def _as_strided(x: Operand, shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Any:
    """For an operand that fills a run of its storage, and a view that stays inside that."""
    start, *own = x.layout
    order = sorted(range(x.ndim), key=lambda dim: -own[dim])
    first = 0 if offset is None else offset - start
    last = first + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    dense = [math.prod(x.shape[inner] for inner in order[at + 1 :]) for at in range(x.ndim)]
    if first < 0 or last >= x.size or any(x.shape[dim] > 1 and own[dim] != dense[at] for at, dim in enumerate(order)):
        return NotImplemented
    terms = [f"{stride} * {counting(shape[dim], dim, len(shape))}" for dim, stride in enumerate(strides)]
    stored = x if order == sorted(order) else f"transpose({x}, {tuple(order)})"
    return f"flatten({stored})[{' + '.join([str(first), *terms])}]"


def _joined(function: str, tensors: Sequence[Operand], dim: int) -> str:
    dtype = promoted(tuple(x._replace(shape=(1,)) for x in tensors))[1]
    # An empty vector joins tensors of any shape.
    parts = tuple(x.to(dtype) for x in tensors if x.shape != (0,) or function == "stack")
    if function != "stack" and len(parts) < 2:
        return str((parts or tensors)[0].to(dtype))
    return f"{function}({parts}, {dim})"


rule("cat")(lambda tensors, dim: _joined("concatenate", tensors, dim))
rule("stack")(lambda tensors, dim: _joined("stack", tensors, dim))


def _pad(x: Operand, widths: Sequence[int], mode: str, value: Any = 0) -> Any:
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
    added = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    constant = "" if not value else f", constant_values={element_of(x.dtype, value)}"
    padded = f"pad({x}, {added}{constant if mode == 'constant' else f', mode={mode!r}'})" if x.ndim else str(x)
    cuts = [f"{-before if before < 0 else ''}:{after if after < 0 else ''}" for before, after in pairs]
    return padded if min(widths, default=0) >= 0 else f"{padded}[{', '.join(cuts)}]"


rule("constant_pad_nd")(lambda x, widths, value: _pad(x, widths, "constant", value))
rule("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda x, widths: _pad(x, widths, "reflect"))
rule("replication_pad1d replication_pad2d replication_pad3d")(lambda x, widths: _pad(x, widths, "edge"))


def _subscript(indices: Sequence[Operand | None]) -> str:
    masked = [index and index.to("bool" if index.dtype == "uint8" else None) for index in indices]
    return f"[{', '.join(str(index or ':') for index in masked)}]"


rule("index _unsafe_index")(lambda x, indices: f"{x}{_subscript(indices)}")


@rule("index_select")
def _index_select(x: Operand, dim: int, index: Operand) -> str:
    return f"{x}{along(dim, x.ndim, index.reshaped((index.size,)))}" if x.ndim else str(x)


def _grid(x: Operand, dim: int, index: Operand) -> str:
    """The subscript of `gather` and `scatter`."""
    if not x.ndim or not index.ndim:
        return "[()]" if not x.ndim else f"[{index}]"
    axes = [index if at == dim % x.ndim else counting(index.shape[at], at, x.ndim) for at in range(x.ndim)]
    return f"[{', '.join(map(str, axes))}]"


@rule("gather")
def _gather(x: Operand, dim: int, index: Operand, sparse_grad: bool) -> str:
    if not index.size:
        return _full(index.shape, 0, x.dtype)
    others = [[extent for at, extent in enumerate(y.shape) if at != dim % max(x.ndim, 1)] for y in (x, index)]
    if x.ndim == index.ndim > 0 and others[0] == others[1]:
        return f"take_along_axis({x}, {index}, {dim})"
    return f"{x}{_grid(x, dim, index)}" if x.ndim else f"broadcast_to({x}, {index.shape})"


def _corner(x: Operand, src: Any, index: Operand) -> str:
    """The part of `src` that a scatter reads."""
    if not isinstance(src, Operand) or src.shape == index.shape or not src.ndim:
        return element_of(x.dtype, src)
    return f"{src}[{', '.join(f':{extent}' for extent in index.shape) or 0}]"


def _combined(x: Operand, subscript: str, values: str, how: str, include_self: bool = True) -> str:
    """`x` with `values` folded into the elements that a subscript names, perhaps more than once."""
    places = f"{_positions(x)}{subscript}"
    at, values = f"flatten({places})", f"flatten(broadcast_to({values}, {places}.shape))"
    flat = x.reshaped((x.size,))
    counts = f"index_add(zeros({x.size}, dtype=int64), 0, {at}, ones_like({at}))"
    if how in ("sum", "add", "mean"):
        total = f"index_add({flat if include_self else f'where({counts} > 0, 0, {flat})'}, 0, {at}, {values})"
        divisor = cast(f"{counts} + 1" if include_self else f"maximum({counts}, 1)", x.dtype)
        total = f"{total} {'/' if x.is_inexact else '//'} {divisor}" if how == "mean" else total
        return f"reshape({total}, {x.shape})"
    # Each element folds a column of all the values, in which those for other elements are neutral.
    fold = {"multiply": "prod", "amax": "max", "amin": "min"}.get(how, how)
    limits = np.iinfo(x.dtype) if "int" in x.dtype else None
    lowest, highest = (
        (limits.min, limits.max) if limits else (False, True) if x.dtype == "bool" else (-math.inf, math.inf)
    )
    neutral = {"prod": 1, "max": lowest, "min": highest}[fold]
    table = f"where({at}[:, None] == {counting(x.size)}, {values}[:, None], {neutral})"
    own = flat if include_self else f"where({counts} > 0, {neutral}, {flat})"
    return f"reshape({fold}(concatenate((({own})[None], {table})), axis=0), {x.shape})"


@rule("scatter scatter_reduce")
def _scatter(x: Operand, dim: int, index: Operand, src: Any, how: str = "", include_self: bool = True) -> str:
    if not index.size:
        return str(x)
    subscript, values = _grid(x, dim, index), _corner(x, src, index)
    return _combined(x, subscript, values, how, include_self) if how else f"{ASSIGNED}({x}{subscript}, {values})"


rule("scatter_add")(lambda x, dim, index, src: _scatter(x, dim, index, src, "sum"))


@rule("index_put _unsafe_index_put")
def _index_put(x: Operand, indices: Sequence[Operand | None], values: Operand, accumulate: bool) -> str:
    if accumulate:
        return _combined(x, _subscript(indices), str(values), "sum")
    if (
        len(indices) == 1
        and indices[0]
        and indices[0].dtype == "bool"
        and indices[0].shape == x.shape
        and not values.ndim
    ):
        return f"where({indices[0]}, {values.to(x.dtype)}, {x})"
    return f"{ASSIGNED}({x}{_subscript(indices)}, {values.to(x.dtype)})"


@rule("index_add")
def _index_add(x: Operand, dim: int, index: Operand, source: Operand, alpha: Any) -> Any:
    if not x.ndim or not source.ndim:
        return NotImplemented
    return call("index_add", x, dim, index.reshaped((index.size,)), source, alpha=(alpha, 1))


@rule("masked_scatter")
def _masked_scatter(x: Operand, mask: Operand, source: Operand) -> str:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    order = f"reshape(maximum(cumsum({_expand(mask, shape)}) - 1, 0), {shape})"
    return f"where({mask}, flatten({source})[{order}], {x})" if source.size else _expand(x, shape)


rule("masked_select")(
    lambda x, mask: f"{_expand(x, s := np.broadcast_shapes(x.shape, mask.shape))}[{_expand(mask, s)}]"
)
rule("repeat_interleave.Tensor")(lambda counts, size: f"repeat({counting(counts.size)}, {counts})")
rule("one_hot")(lambda x, classes: f"one_hot({x}, {classes})")
