"""PyTorch's functions that differ from NumPy's, or that NumPy lacks, as a few lines over the language's own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tcalc.dtypes import DTYPES, FLOAT32, INT64, DType, Shape
from tcalc.errors import DTypeError, ShapeError, TcalcError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter import arguments, sequences
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.values import Value, as_tensor, blaming, dtype_in, name_pairs
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import where
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.shape.views import broadcast_to, flatten, reshape, swapaxes, take_range

TABLE: dict[str, Callable[..., Value]] = {}
"""By dotted path. A function of `torch` is also a method."""


def _as(*paths: str) -> Callable[[Any], Any]:
    """By default it is `torch.` and its own name. `F.` and `x.` are short for functional and for a method."""

    def register(call: Any) -> Any:
        for path in paths or (call.__name__.strip("_"),):
            path = path.replace("F.", "nn.functional.") if not path.startswith("x.") else f"Tensor{path[1:]}"
            TABLE[f"torch.{path}"] = call
        return call

    return register


def _own(context: Context, name: str, *positional: Any, **named: Any) -> Any:
    """A call of one of the language's functions, with Python's numbers as bare ones."""

    def value(given: Any) -> Value:
        if type(given) is tuple:
            return tuple(map(value, given))
        return bare(given) if type(given) in (bool, int, float) else given

    with blaming():
        keywords = {key: value(given) for key, given in named.items()}
        return arguments.call(FUNCTIONS[name], [*map(value, positional)], keywords, context)


class Selection(NamedTuple):
    values: Node
    indices: Node


def _selected(context: Context, x: Node, indices: Node, dim: int, *, keepdim: bool) -> Selection:
    parts = _own(context, "take_along_axis", x, indices, axis=dim), cast(indices, INT64)
    return Selection(*(part if keepdim else _own(context, "squeeze", part, dim) for part in parts))


# Making tensors. Floats are float32 unless a dtype is given.


@_as("tensor", "as_tensor", "from_numpy")
def _tensor(data: Node, dtype: DType | None = None) -> Node:
    """A tensor of PyTorch's default dtypes, float32 and int64, as PyTorch prints one."""
    default = {"b": "bool", "i": "int64", "f": "float32", "c": "complex64"}
    return astype(data, dtype or (DTYPES[default[data.dtype.counts_as]] if data.dtype.bare else data.dtype))


@_as("Tensor", "FloatTensor")
def _float_tensor(data: Node) -> Node:
    if not data.shape:
        raise DTypeError("this would be a tensor of that length with no values", hint="write torch.zeros(n)")
    return astype(data, FLOAT32)


def _define_filled(name: str, ours: str) -> None:
    @_as(name)
    def filled(context: Context, size: Shape, *, dtype: DType = FLOAT32) -> Node:
        return astype(_own(context, ours, size), dtype)

    @_as(f"{name}_like")
    def filled_like(context: Context, input: Node, *, dtype: DType | None = None) -> Node:
        return astype(_own(context, ours, input.shape), dtype or input.dtype.concrete)

    @_as(f"x.new_{name}")
    def new_filled(context: Context, input: Node, size: Shape, *, dtype: DType | None = None) -> Node:
        return astype(_own(context, ours, size), dtype or input.dtype.concrete)


for _name, _ours in name_pairs("zeros ones empty=zeros rand randn").items():
    _define_filled(_name, _ours)


@_as()
def _full(size: Shape, fill_value: Node, *, dtype: DType | None = None) -> Node:
    return broadcast_to(_tensor(fill_value, dtype), size)


@_as()
def _eye(context: Context, n: int, m: int | None = None, *, dtype: DType = FLOAT32) -> Node:
    return _own(context, "eye", n, m, dtype=dtype)


@_as()
def _arange(
    context: Context, start: Node, end: Node | None = None, step: Node | None = None, *, dtype: DType | None = None
) -> Node:
    bounds = [bound for bound in (start, end, step) if bound is not None]
    is_whole = all(bound.dtype.counts_as in "iu" for bound in bounds)
    return astype(_own(context, "arange", start, end, step or 1), dtype or (INT64 if is_whole else FLOAT32))


@_as()
def _linspace(context: Context, start: Node, end: Node, steps: int, *, dtype: DType = FLOAT32) -> Node:
    return astype(_own(context, "linspace", start, end, steps), dtype)


@_as()
def _randint(
    context: Context, low: int, high: Value = None, size: Shape | None = None, *, dtype: DType = INT64
) -> Node:
    if isinstance(high, tuple | list) or (isinstance(high, Node) and high.shape):
        return astype(_own(context, "randint", low, None, high), dtype)
    return astype(_own(context, "randint", low, high, size or ()), dtype)


@_as()
def _meshgrid(context: Context, *tensors: Node, indexing: str = "ij") -> Value:
    return _own(context, "meshgrid", *tensors, indexing=indexing)


@_as()
def _polar(context: Context, abs: Node, angle: Node) -> Node:
    return _own(context, "complex", abs * _own(context, "cos", angle), abs * _own(context, "sin", angle))


@_as()
def _view_as_complex(context: Context, input: Node) -> Node:
    if input.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex needs a last axis of length 2, and the shape is {input.shape}")
    return _own(context, "complex", *(subscript(input, (..., bare(part)), context) for part in (0, 1)))


@_as()
def _view_as_real(context: Context, input: Node) -> Node:
    return _own(context, "stack", [_own(context, part, input) for part in ("real", "imag")], -1)


# Dtypes and devices.


@_as("clone", *(f"x.{name}" for name in ("contiguous", "cpu", "cuda", "numpy", "requires_grad_", "tolist", "copy")))
def _itself(input: Node, option: Value = None) -> Node:
    return input


@_as("device")
def _device(name: str) -> str:
    return name


@_as("x.item")
def _item(input: Node) -> Node:
    """As a Python number, it is bare and has no gradient."""
    if input.size != 1:
        raise ShapeError(f"item takes a tensor of one element, and the shape is {input.shape}")
    kind = {"b": True, "i": 1, "u": 1, "f": 1.0, "c": 1j}[input.dtype.counts_as]
    return FUNCTIONS["detach"].call(cast(reshape(input, ()), bare(kind).dtype))


@_as("x.to", "x.type", "x.type_as")
def _to(input: Node, *targets: Value, dtype: DType | None = None) -> Node:
    for target in targets:
        dtype = dtype or (target.dtype.concrete if isinstance(target, Node) else dtype_in(target))
        if not dtype and not (isinstance(target, str) and target.startswith(("cpu", "cuda", "mps"))):
            return FUNCTIONS["astype"].call(input, arguments.CONVERTERS["Format"](target, None))  # type: ignore[arg-type]
    return astype(input, dtype) if dtype else input


def _define_cast(name: str, dtype: DType) -> None:
    @_as(f"x.{name}")
    def cast_to(input: Node) -> Node:
        return astype(input, dtype)


for _name, _ours in name_pairs("float=float32 double=float64 half=float16 long=int64 int=int32 byte=uint8").items():
    _define_cast(_name, DTYPES[_ours])


# Shapes.


@_as("x.size")
def _size(input: Node, dim: int | None = None) -> Value:
    return tuple(map(bare, input.shape)) if dim is None else bare(input.shape[checked_axis(dim, input.ndim)])


@_as("numel", "x.nelement")
def _numel(input: Node) -> Node:
    return bare(input.size)


@_as("x.dim")
def _dim(input: Node) -> Node:
    return bare(input.ndim)


@_as("x.view")
def _view(input: Node, shape: Shape) -> Node:
    return reshape(input, shape)


@_as("x.view_as", "x.reshape_as")
def _view_as(input: Node, other: Node) -> Node:
    return reshape(input, other.shape)


@_as("x.expand")
def _expand(input: Node, size: Shape) -> Node:
    new = len(size) - input.ndim
    return broadcast_to(
        input, tuple(input.shape[at - new] if n == -1 and at >= new >= 0 else n for at, n in enumerate(size))
    )


@_as("x.expand_as")
def _expand_as(input: Node, other: Node) -> Node:
    return broadcast_to(input, other.shape)


@_as("x.repeat", "repeat")
def _repeat(context: Context, input: Node, repeats: Shape) -> Node:
    if len(repeats) < input.ndim:
        raise ShapeError(f"PyTorch's repeat takes a count for each of the {input.ndim} axes")
    return _own(context, "tile", input, repeats)


@_as()
def _transpose(input: Node, dim0: int, dim1: int) -> Node:
    return swapaxes(input, dim0, dim1)


@_as()
def _t(input: Node) -> Node:
    if input.ndim > 2:
        raise ShapeError(f"t takes at most a matrix, and the shape is {input.shape}", hint="write x.mT")
    return swapaxes(input, 0, 1) if input.ndim == 2 else input


@_as()
def _flatten(input: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    shape = input.shape or (1,)
    first, last = checked_axis(start_dim, len(shape)), checked_axis(end_dim, len(shape))
    if first > last:
        raise ShapeError("start_dim comes after end_dim")
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@_as()
def _unflatten(input: Node, dim: int, sizes: Shape) -> Node:
    dim = checked_axis(dim, input.ndim)
    return reshape(input, (*input.shape[:dim], *sizes, *input.shape[dim + 1 :]))


@_as()
def _squeeze(input: Node, dim: Axes = None) -> Node:
    axes = range(input.ndim) if dim is None else [checked_axis(axis, input.ndim) for axis in dim]
    return reshape(input, tuple(n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes))


@_as()
def _narrow(input: Node, dim: int, start: int, length: int) -> Node:
    extent = input.shape[dim := checked_axis(dim, input.ndim)]
    start += extent * (start < 0)
    if not 0 <= start <= start + length <= extent:
        raise ShapeError(f"{length} elements from {start} on do not fit an axis of length {extent}")
    return take_range(input, dim, range(start, start + length))


def _pieces(x: Node, sizes: list[int], dim: int) -> tuple[Node, ...]:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[dim]:
        raise ShapeError(f"the sizes add up to {sum(sizes)}, and axis {dim} has length {x.shape[dim]}")
    return tuple(take_range(x, dim, range(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)]))


def _pieces_of(x: Node, size: int, dim: int) -> tuple[Node, ...]:
    if size < 1:
        raise ShapeError("a size or a count of pieces must be at least 1")
    starts = sequences.limited(range(0, x.shape[dim], size))
    return _pieces(x, [min(size, x.shape[dim] - start) for start in starts], dim)


@_as()
def _split(context: Context, tensor: Node, split_size_or_sections: Value, dim: int = 0) -> Value:
    sizes, dim = arguments.CONVERTERS["Shape"](split_size_or_sections, context), checked_axis(dim, tensor.ndim)
    is_list = as_tensor(split_size_or_sections).shape
    return _pieces(tensor, list(sizes), dim) if is_list else _pieces_of(tensor, sizes[0], dim)


@_as()
def _chunk(input: Node, chunks: int, dim: int = 0) -> Value:
    """At most so many pieces of one size, but for the last."""
    dim = checked_axis(dim, input.ndim)
    return _pieces_of(input, -(-input.shape[dim] // chunks) if chunks > 0 else 0, dim)


@_as("F.pad")
def _pad(context: Context, input: Node, pad: Shape, mode: str = "constant", value: Node | None = None) -> Node:
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError("F.pad takes two lengths for each axis, from the last axis backwards")
    pairs = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    for axis, (before, after) in enumerate(pairs):
        input = take_range(input, axis, range(max(-before, 0), input.shape[axis] + min(after, 0)))
    widths = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    options = {} if value is None else {"constant_values": value}
    return _own(context, "pad", input, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode), **options)


# Selecting.


@_as()
def _masked_fill(input: Node, mask: Node, value: Node) -> Node:
    """input, with the value where the mask holds."""
    if mask.dtype.kind != "b":
        raise DTypeError(f"a mask is of booleans, not {mask.dtype}", operands=[1], hint="write <1> != 0")
    return where(mask, value if input.dtype.bare else astype(value, input.dtype), input)


@_as("x.where")
def _where(input: Node, condition: Node, other: Node) -> Node:
    if condition.dtype.kind != "b":
        raise DTypeError("the condition of x.where is its first argument, and is of booleans", operands=[1])
    return where(condition, input, other)


@_as()
def _gather(context: Context, input: Node, dim: int, index: Node) -> Node:
    """The elements at these indices along one axis."""
    dim = checked_axis(dim, input.ndim)
    if index.ndim != input.ndim or any(n > input.shape[at] for at, n in enumerate(index.shape) if at != dim):
        raise ShapeError(f"an index of shape {index.shape} does not fit {input.shape}", operands=(0, 2))
    for axis, length in enumerate(index.shape):
        input = input if axis == dim else take_range(input, axis, range(length))
    return _own(context, "take_along_axis", input, index, axis=dim)


@_as()
def _index_select(context: Context, input: Node, dim: int, index: Node) -> Node:
    with blaming():
        return subscript(input, (slice(None),) * checked_axis(dim, input.ndim) + (flatten(index),), context)


@_as()
def _take(context: Context, input: Node, index: Node) -> Node:
    return subscript(flatten(input), (index,), context)


@_as("F.embedding")
def _embedding(context: Context, input: Node, weight: Node) -> Node:
    """The rows of weight at these indices."""
    with blaming():
        return subscript(weight, (input,), context)


@_as()
def _nonzero(context: Context, input: Node, *, as_tuple: bool = False) -> Value:
    return _own(context, "nonzero" if as_tuple else "argwhere", input)


@_as()
def _sort(context: Context, input: Node, dim: int = -1, descending: bool = False) -> Selection:
    return _selected(context, input, _own(context, "argsort", input, dim, descending=descending), dim, keepdim=True)


# Reductions.


def _define_total(name: str) -> None:
    @_as(name)
    def total(
        context: Context, input: Node, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
    ) -> Node:
        return _own(context, name, input, dim, dtype, keepdim)


def _define_spread(name: str) -> None:
    @_as(name)
    def spread(
        context: Context,
        input: Node,
        dim: Value = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Node | None = None,
    ) -> Node:
        if isinstance(dim, Node) and dim.dtype.kind == "b":
            dim, unbiased = None, bool(context.force(dim))
        return _own(context, name, input, dim, ddof=correction or int(unbiased), keepdims=keepdim)


def _define_extreme(name: str) -> None:
    @_as(name)
    def extreme(context: Context, input: Node, dim: Node | None = None, keepdim: bool = False) -> Value:
        if dim is None:
            return _own(context, name, input)
        if dim.shape or not dim.dtype.is_bare_int:
            return _own(context, f"{name}imum", input, dim)
        axis = arguments.CONVERTERS["int"](dim, context)
        return _selected(context, input, _own(context, f"arg{name}", input, axis, True), axis, keepdim=keepdim)


for _name in ("sum", "mean", "prod", "nansum", "nanmean"):
    _define_total(_name)
for _name in ("std", "var"):
    _define_spread(_name)
for _name in ("max", "min"):
    _define_extreme(_name)


@_as()
def _median(context: Context, input: Node, dim: int | None = None, keepdim: bool = False) -> Value:
    """The lower of two middle values, or a NaN if there is one."""
    x, axis = (flatten(input), 0) if dim is None else (input, checked_axis(dim, input.ndim))
    is_nan, middle = _own(context, "isnan", x), (x.shape[axis] - 1) // 2
    first_nan = _own(context, "argmax", is_nan, axis, True)
    lower = take_range(_own(context, "argsort", x, axis), axis, range(middle, middle + 1))
    found = _selected(
        context, x, where(_own(context, "any", is_nan, axis, True), first_nan, lower), axis, keepdim=keepdim
    )
    return found.values if dim is None else found


@_as()
def _norm(context: Context, input: Node, p: Value = "fro", dim: Axes = None, keepdim: bool = False) -> Node:
    if p == "nuc":
        return _own(context, "norm", input, p, dim, keepdim)
    return _own(context, "vector_norm", input, axis=dim, keepdims=keepdim, ord=2 if p in ("fro", None) else p)


@_as("linalg.vector_norm")
def _vector_norm(context: Context, x: Node, ord: Value = None, dim: Axes = None, keepdim: bool = False) -> Node:
    return _norm(context, x, ord, dim, keepdim)


@_as()
def _equal(context: Context, input: Node, other: Node) -> Node:
    return _own(context, "all", _own(context, "equal", input, other)) if input.shape == other.shape else bare(False)


@_as()
def _tensordot(context: Context, a: Node, b: Node, dims: Value = 2) -> Node:
    return _own(context, "tensordot", a, b, dims)


@_as("linalg.svd")
def _svd(context: Context, A: Node, full_matrices: bool = True) -> Value:
    return _own(context, "svd", A, full_matrices)


@_as("linalg.pinv")
def _pinv(context: Context, A: Node) -> Node:
    return _own(context, "pinv", A, rtol=max(A.shape[-2:], default=1) * A.dtype.floating.epsilon)


@_as("linalg.matrix_rank")
def _matrix_rank(context: Context, A: Node) -> Node:
    return _own(context, "matrix_rank", A)


@_as("linalg.cross")
def _cross(context: Context, input: Node, other: Node, *, dim: int = -1) -> Node:
    return _own(context, "cross", input, other, axis=dim)


# Layers.


def _define_softmax(name: str) -> None:
    @_as(name, f"F.{name}")
    def normalised(context: Context, input: Node, dim: int, dtype: DType | None = None) -> Node:
        return _own(context, name, astype(input, dtype) if dtype else input, dim)


for _name in ("softmax", "log_softmax"):
    _define_softmax(_name)


@_as("F.normalize")
def _normalize(context: Context, input: Node, p: Value = 2, dim: Axes = (1,), eps: Value = 1e-12) -> Node:
    """input divided by its norm along an axis."""
    return input / _own(context, "maximum", _norm(context, input, p, dim, True), eps)


@_as("F.cosine_similarity", "cosine_similarity")
def _cosine_similarity(context: Context, x1: Node, x2: Node, dim: Axes = (1,), eps: Value = 1e-8) -> Node:
    both = _own(context, "broadcast_arrays", x1, x2)
    first, second = (_normalize(context, x, 2, dim, eps) for x in both)
    return _own(context, "sum", first * second, dim)


@_as("F.dropout")
def _dropout(input: Node, p: float = 0.5, training: bool = True) -> Node:
    if training and p:
        raise TcalcError(
            "dropout is random, so it has no reference value", hint="give training=False, or a mask of yours"
        )
    return input


def _define_loss(name: str, of_error: str) -> None:
    @_as(f"F.{name}")
    def loss(context: Context, input: Node, target: Node, *, reduction: str = "mean") -> Node:
        """The mean, or by `reduction` the sum or each, of the errors."""
        if reduction not in ("none", "mean", "sum"):
            raise DTypeError('the reduction is "mean", "sum" or "none"')
        if input.shape != target.shape:
            context.notify(f"{name} broadcasts an input of {input.shape} with a target of {target.shape}")
        errors = _own(context, of_error, input - target)
        return errors if reduction == "none" else _own(context, reduction, errors)


_define_loss("mse_loss", "square")
_define_loss("l1_loss", "abs")
