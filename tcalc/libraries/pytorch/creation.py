"""Making tensors, whose floats are float32 unless a dtype is given; casts and devices."""

from __future__ import annotations

from tcalc.dtypes import DTYPES, FLOAT32, INT64, SPELLINGS, DType, Shape
from tcalc.errors import DTypeError
from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch.registry import DEFAULTS, Several, converted, shared, torch_function, torch_functions
from tcalc.libraries.table import Value
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import Format, stored_into
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.shape import random
from tcalc.ops.shape.creation import arange, eye, linspace
from tcalc.ops.shape.grids import logspace, meshgrid
from tcalc.ops.shape.views import broadcast_to, stack, take_range

DTYPE_NAMES = """float=float32 double=float64 half=float16 long=int64 int=int32 short=int16 cfloat=complex64
    cdouble=complex128"""
_FILLED = "zeros ones empty=zeros rand randn"
Target = Format | Node | None
"""What `to` takes. A device is None."""
shared("", "finfo iinfo", Sharing.PYTHON)
shared("", "detach", Sharing.VIEW)


@torch_function("as_tensor asarray from_numpy", Sharing.UNLESS_COMPUTED)
@torch_function("tensor")
def _tensor(data: Node, dtype: Format | None = None) -> Node:
    """A tensor of PyTorch's default dtypes, float32 and int64, as PyTorch prints one."""
    return converted(data, dtype) if dtype or not data.dtype.bare else cast(data, DEFAULTS[data.dtype.counts_as])


@torch_functions("Tensor=f32 FloatTensor=f32 DoubleTensor=f64 LongTensor=int64", sharing=Sharing.UNLESS_COMPUTED)
def _typed(dtype: str, data: Node) -> Node:
    if not data.shape:
        raise DTypeError("this would be a tensor of that length with no values", hint="write torch.zeros(n)")
    return converted(data, SPELLINGS[dtype])


@torch_function()
def _full(size: Shape, fill_value: Node, *, dtype: Format | None = None) -> Node:
    if isinstance(dtype, DType):
        return broadcast_to(cast(fill_value, dtype) if dtype.is_inexact else stored_into(fill_value, dtype), size)
    return broadcast_to(_tensor(fill_value, dtype), size)


@torch_function()
def _full_like(input: Node, fill_value: Node, *, dtype: Format | None = None) -> Node:
    return _full(input.shape, fill_value, dtype=dtype or input.dtype.concrete)


@torch_function("x.new_full")
def _new_full(input: Node, size: Shape, fill_value: Node, *, dtype: Format | None = None) -> Node:
    return _full(size, fill_value, dtype=dtype or input.dtype.concrete)


@torch_function("x.new_tensor")
def _new_tensor(input: Node, data: Node, *, dtype: Format | None = None) -> Node:
    return _tensor(data, dtype or input.dtype.concrete)


@torch_function("x.fill_ x.copy_", Sharing.IN_PLACE)
@torch_function("fill")
def _fill(input: Node, value: Node) -> Node:
    return broadcast_to(converted(value, input.dtype.concrete), input.shape)


@torch_function("x.zero_", Sharing.IN_PLACE)
def _zero(input: Node) -> Node:
    return _full_like(input, bare(0))


@torch_functions(_FILLED)
def _filled(ours: str, context: Context, size: Shape, *, dtype: Format = FLOAT32) -> Node:
    if ours in ("zeros", "ones"):
        return _full(size, bare(int(ours == "ones")), dtype=dtype)
    return converted(FUNCTIONS[ours].call(context, size), dtype)


@torch_functions(_FILLED, "{}_like")
def _filled_like(ours: str, context: Context, input: Node, *, dtype: Format | None = None) -> Node:
    return _new_filled(ours, context, input, input.shape, dtype=dtype)


@torch_functions(_FILLED, "x.new_{}")
def _new_filled(ours: str, context: Context, input: Node, size: Shape, *, dtype: Format | None = None) -> Node:
    return _filled(ours, context, size, dtype=dtype or input.dtype.concrete)


@torch_function()
def _scalar_tensor(s: Node, *, dtype: DType = FLOAT32) -> Node:
    return _full((), s, dtype=dtype)


@torch_function()
def _eye(n: int, m: int | None = None, *, dtype: DType = FLOAT32) -> Node:
    return eye(n, m, dtype=dtype)


@torch_function()
def _arange(
    context: Context,
    start: Node | None = None,
    end: Node | None = None,
    step: Node | None = None,
    *,
    dtype: DType | None = None,
) -> Node:
    if not (bounds := [bound for bound in (start, end) if bound]):
        raise DTypeError("arange needs an end")
    first, last = [bare(0), *bounds][-2:]
    is_whole = all(bound.dtype.counts_as in "iu" for bound in (first, last, step or first))
    return arange(context, first, last, step or 1, dtype or (INT64 if is_whole else FLOAT32))


@torch_function()
def _linspace(start: Node, end: Node, steps: int, *, dtype: DType = FLOAT32) -> Node:
    return converted(linspace(start, end, steps), dtype)  # type: ignore[arg-type]


@torch_function()
def _logspace(start: Node, end: Node, steps: int, base: float = 10.0, *, dtype: DType = FLOAT32) -> Node:
    return converted(logspace(start, end, steps, base=base), dtype)


@torch_function()
def _meshgrid(tensors: Several, *, indexing: str = "ij") -> Value:
    return meshgrid(*tensors, indexing=indexing)


@torch_function()
def _randint(
    context: Context,
    low: int | None = None,
    high: Shape | None = None,
    size: Shape | None = None,
    *,
    dtype: DType = INT64,
) -> Node:
    """Of two arguments, the second is the size."""
    if size is None or high is None:
        return random.randint(context, low or 0, None, size or high or (), dtype=dtype)
    return random.randint(context, low or 0, high[0], size, dtype=dtype)


@torch_function()
def _randperm(context: Context, n: int, *, dtype: DType = INT64) -> Node:
    return converted(random.permutation(context, bare(n)), dtype)


@torch_function("x.normal_", Sharing.IN_PLACE)
def _normal(context: Context, input: Node, mean: float = 0.0, std: float = 1.0) -> Node:
    return random.normal(context, mean, std, input.shape)


@torch_function("x.uniform_", Sharing.IN_PLACE)
def _uniform(context: Context, input: Node, a: float = 0.0, b: float = 1.0) -> Node:
    return random.uniform(context, a, b, input.shape)


@torch_functions("tril_indices triu_indices")
def _triangle(ours: str, row: int, col: int, offset: int = 0, *, dtype: DType = INT64) -> Node:
    return converted(stack(list(FUNCTIONS[ours].call(row, offset, col))), dtype)


@torch_functions("fftfreq rfftfreq", "fft.{}")
def _frequencies(ours: str, n: int, d: float = 1.0, *, dtype: DType = FLOAT32) -> Node:
    return converted(FUNCTIONS[ours].call(n, d), dtype)


@torch_functions("hann=hanning hamming blackman bartlett", "{}_window")
def _window(ours: str, window_length: int, periodic: bool = True, *, dtype: DType = FLOAT32) -> Node:
    symmetric = FUNCTIONS[ours].call(window_length + (periodic and window_length > 1))
    return converted(take_range(symmetric, 0, range(window_length)), dtype)


@torch_functions(f"{DTYPE_NAMES} byte=uint8 char=int8 bfloat16 bool", "x.{}", Sharing.UNLESS_COMPUTED)
def _cast(dtype: str, input: Node) -> Node:
    return converted(input, DTYPES[dtype])


@torch_function("x.to x.type x.type_as", Sharing.UNLESS_COMPUTED)
def _to(input: Node, *targets: Target, dtype: Format | None = None) -> Node:
    for target in targets:
        dtype = dtype or (target.dtype.concrete if isinstance(target, Node) else target)
    return converted(input, dtype)


@torch_function("clone x.copy")
@torch_function("x.contiguous", Sharing.CONTIGUOUS)
@torch_function("x.cpu x.cuda x.numpy resolve_conj resolve_neg", Sharing.UNLESS_COMPUTED)
def _itself(input: Node) -> Node:
    return input


@torch_function("device", Sharing.PYTHON)
def _device(name: str, index: int = 0) -> str:
    return name


@torch_function("cuda.is_available accelerator.is_available", Sharing.PYTHON)
def _is_available() -> Node:
    """The engine chooses the device, so a program need not."""
    return bare(False)


@torch_function(sharing=Sharing.PYTHON)
def _set_default_device(device: str) -> None:
    """The engine chooses the device."""


@torch_function(sharing=Sharing.PYTHON)
def _is_floating_point(input: Node) -> Node:
    return bare(input.dtype.counts_as == "f")


@torch_function("x.element_size", Sharing.PYTHON)
def _element_size(input: Node) -> Node:
    return bare(input.dtype.itemsize)


@torch_function("Size", Sharing.PYTHON)
def _size(lengths: Shape) -> tuple[Node, ...]:
    return tuple(map(bare, lengths))
