"""Making tensors, whose floats are float32 unless a dtype is given; casts and devices."""

from __future__ import annotations

from tcalc.dtypes import DTYPES, FLOAT32, INT64, DType, Shape
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter import arguments
from tcalc.interpreter.arguments import own
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.library.pytorch_functions.registry import listed, spelled
from tcalc.interpreter.values import Value, as_tensor, dtype_in, name_pairs
from tcalc.ops.guards import guarded
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import astype, stored_into
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.shape.views import broadcast_to, reshape, take_range


@spelled("tensor", "as_tensor", "from_numpy")
def _tensor(data: Node, dtype: DType | None = None) -> Node:
    """A tensor of PyTorch's default dtypes, float32 and int64, as PyTorch prints one."""
    default = {"b": "bool", "i": "int64", "f": "float32", "c": "complex64"}
    if dtype:
        return astype(data, dtype)
    return stored_into(data, DTYPES[default[data.dtype.counts_as]] if data.dtype.bare else data.dtype)


@spelled("Tensor", "FloatTensor")
def _float_tensor(data: Node) -> Node:
    if not data.shape:
        raise DTypeError("this would be a tensor of that length with no values", hint="write torch.zeros(n)")
    return astype(data, FLOAT32)


def _define_filled(name: str, ours: str) -> None:
    @spelled(name)
    def filled(context: Context, size: Shape, *, dtype: DType = FLOAT32) -> Node:
        return astype(own(context, ours, size), dtype)

    @spelled(f"{name}_like")
    def filled_like(context: Context, input: Node, *, dtype: DType | None = None) -> Node:
        return astype(own(context, ours, input.shape), dtype or input.dtype.concrete)

    @spelled(f"x.new_{name}")
    def new_filled(context: Context, input: Node, size: Shape, *, dtype: DType | None = None) -> Node:
        return astype(own(context, ours, size), dtype or input.dtype.concrete)


for _name, _ours in name_pairs("zeros ones empty=zeros rand randn").items():
    _define_filled(_name, _ours)


@spelled()
def _full(size: Shape, fill_value: Node, *, dtype: DType | None = None) -> Node:
    return broadcast_to(_tensor(fill_value, dtype), size)


@spelled()
def _eye(context: Context, n: int, m: int | None = None, *, dtype: DType = FLOAT32) -> Node:
    return own(context, "eye", n, m, dtype=dtype)


@spelled()
def _arange(
    context: Context, start: Node, end: Node | None = None, step: Node | None = None, *, dtype: DType | None = None
) -> Node:
    bounds = [bound for bound in (start, end, step) if bound is not None]
    is_whole = all(bound.dtype.counts_as in "iu" for bound in bounds)
    return astype(own(context, "arange", start, end, step or 1), dtype or (INT64 if is_whole else FLOAT32))


@spelled()
def _linspace(context: Context, start: Node, end: Node, steps: int, *, dtype: DType = FLOAT32) -> Node:
    return astype(own(context, "linspace", start, end, steps), dtype)


@spelled()
def _randint(
    context: Context, low: int, high: Value = None, size: Shape | None = None, *, dtype: DType = INT64
) -> Node:
    if isinstance(high, tuple | list) or (isinstance(high, Node) and high.shape):
        return astype(own(context, "randint", low, None, high), dtype)
    return astype(own(context, "randint", low, high, size or ()), dtype)


@spelled()
def _meshgrid(context: Context, *tensors: Value, indexing: str = "ij") -> Value:
    return own(context, "meshgrid", *listed(tensors), indexing=indexing)


@spelled()
def _polar(context: Context, abs: Node, angle: Node) -> Node:
    return own(context, "complex", abs * own(context, "cos", angle), abs * own(context, "sin", angle))


@spelled()
def _view_as_complex(context: Context, input: Node) -> Node:
    if input.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex needs a last axis of length 2, and the shape is {input.shape}")
    return own(context, "complex", *(subscript(input, (..., bare(part)), context) for part in (0, 1)))


@spelled()
def _view_as_real(context: Context, input: Node) -> Node:
    return own(context, "stack", [own(context, part, input) for part in ("real", "imag")], -1)


@spelled("x.new_full")
def _new_full(input: Node, size: Shape, fill_value: Node, *, dtype: DType | None = None) -> Node:
    return _full(size, fill_value, dtype=dtype or input.dtype.concrete)


@spelled("x.new_tensor")
def _new_tensor(input: Node, data: Node, *, dtype: DType | None = None) -> Node:
    return _tensor(data, dtype or input.dtype.concrete)


@spelled("LongTensor")
def _long_tensor(data: list[Node]) -> Node:
    return astype(as_tensor(data), INT64)


@spelled()
def _randperm(context: Context, n: int, *, dtype: DType = INT64) -> Node:
    return astype(own(context, "permutation", n), dtype)


def _define_triangle(name: str) -> None:
    @spelled(name)
    def indices(context: Context, row: int, col: int, offset: int = 0) -> Node:
        return as_tensor(own(context, name, row, offset, col))


def _define_frequencies(name: str) -> None:
    @spelled(f"fft.{name}")
    def frequencies(context: Context, n: int, d: Value = 1.0, *, dtype: DType = FLOAT32) -> Node:
        return astype(own(context, name, n, d), dtype)


for _name in ("tril_indices", "triu_indices"):
    _define_triangle(_name)
for _name in ("fftfreq", "rfftfreq"):
    _define_frequencies(_name)


@spelled("clone", *(f"x.{name}" for name in ("contiguous", "cpu", "cuda", "numpy", "tolist", "copy")))
def _itself(input: Node, option: Value = None) -> Node:
    return input


@spelled("device")
def _device(name: str) -> str:
    return name


@spelled("x.item")
def _item(input: Node) -> Node:
    """As a Python number, it is bare and has no gradient."""
    if input.size != 1:
        raise ShapeError(f"item takes a tensor of one element, and the shape is {input.shape}")
    number = cast(element := reshape(input, ()), input.dtype.as_bare)
    if input.dtype.is_integer and input.dtype.itemsize == 8:
        hint = "write int(x), which keeps every digit"
        number = guarded(number, (element > 2**53) | (element < -(2**53)), "item would round this integer", hint)
    return FUNCTIONS["detach"].call(number)


@spelled("x.type")
def _type(input: Node, dtype: Value) -> Node:
    return _to(input, dtype)


@spelled("x.to", "x.type_as")
def _to(input: Node, *targets: Value, dtype: DType | None = None) -> Node:
    for target in targets:
        dtype = dtype or (target.dtype.concrete if isinstance(target, Node) else dtype_in(target))
        if not dtype and not (isinstance(target, str) and target.startswith(("cpu", "cuda", "mps"))):
            return FUNCTIONS["astype"].call(input, arguments.CONVERTERS["Format"](target, None))  # type: ignore[arg-type]
    return astype(input, dtype) if dtype else input


_CASTS = name_pairs("float=float32 double=float64 half=float16 long=int64 int=int32 short=int16 byte=uint8")


def _define_cast(name: str, dtype: DType) -> None:
    @spelled(f"x.{name}")
    def cast_to(input: Node) -> Node:
        return astype(input, dtype)


for _name, _ours in _CASTS.items():
    _define_cast(_name, DTYPES[_ours])


@spelled("cuda.is_available")
def _is_available() -> Node:
    """The engine chooses the device, so a program need not."""
    return bare(False)


@spelled("x.is_floating_point", "is_floating_point")
def _is_floating_point(input: Node) -> Node:
    return bare(input.dtype.counts_as == "f")


@spelled("x.element_size")
def _element_size(input: Node) -> Node:
    return bare(input.dtype.itemsize)


@spelled("x.requires_grad_")
def _requires_grad(input: Node, mode: bool = True) -> Node:
    return input


@spelled("Size")
def _size(lengths: Shape) -> tuple[Node, ...]:
    return tuple(map(bare, lengths))


@spelled()
def _logspace(
    context: Context, start: Node, end: Node, steps: int, base: float = 10.0, *, dtype: DType = FLOAT32
) -> Node:
    return astype(own(context, "logspace", start, end, steps, base=base), dtype)


def _define_window(name: str, ours: str) -> None:
    @spelled(f"{name}_window")
    def window(context: Context, window_length: int, periodic: bool = True, *, dtype: DType = FLOAT32) -> Node:
        symmetric = own(context, ours, window_length + (periodic and window_length > 1))
        return astype(take_range(symmetric, 0, range(window_length)), dtype)


for _name, _ours in name_pairs("hann=hanning hamming blackman bartlett").items():
    _define_window(_name, _ours)


@spelled("x.normal_")
def _normal(context: Context, input: Node, mean: float = 0.0, std: float = 1.0) -> Node:
    return own(context, "normal", mean, std, input.shape)


@spelled("x.uniform_")
def _uniform(context: Context, input: Node, a: float = 0.0, b: float = 1.0) -> Node:
    return own(context, "uniform", a, b, input.shape)
