"""PyTorch's names, and how its keywords become ours. A function that is not listed is an error, never NumPy's."""

from __future__ import annotations

import functools

from tcalc.dtypes import DTYPES, FLOAT32, promote
from tcalc.graph.node import Node
from tcalc.interpreter.library import numpy_functions, prefixed, pytorch_functions  # noqa: F401 (they fill the table)
from tcalc.interpreter.values import Builtin, Value, name_pairs, unlisted
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import FUNCTIONS, Function

# What means the same in both. `a=b` is PyTorch's name for our function.
_SHARED = {
    "torch": """abs absolute acos acosh all allclose amax amin angle any arccos arccosh arcsin arcsinh arctan
        arctan2 arctanh argmax argmin argwhere asin asinh atan atan2 atanh atleast_1d atleast_2d bincount
        bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bmm=matmul broadcast_to
        cat=concatenate ceil clamp=clip clip column_stack complex concat concatenate conj copysign cos cosh
        cumprod cumsum deg2rad det detach diag diagonal diff digamma dot dstack eq=equal
        erf erfc erfinv exp exp2 expm1 finfo flip fliplr flipud floor floor_divide fmax fmin fmod frexp full_like
        ge=greater_equal greater greater_equal gt=greater hstack hypot i0 iinfo imag index_add inner inverse=inv isclose
        isfinite isin isinf isnan kron ldexp le=less_equal less less_equal lgamma log log10 log1p log2 logaddexp
        logical_and logical_not logical_or logical_xor logsumexp lt=less matmul matrix_power maximum minimum mm=matmul
        moveaxis movedim=moveaxis mul multiply mv=matmul nan_to_num ne=not_equal neg negative nextafter not_equal
        ones_like outer permute=transpose pow quantile rad2deg ravel real reciprocal relu remainder
        repeat_interleave=repeat reshape roll round rsqrt rot90 sigmoid signbit sin sinc sinh slogdet sqrt
        square stack swapaxes take_along_dim=take_along_axis tan tanh tensor_split=array_split tile topk
        trace tril triu true_divide trunc unbind=unstack unsqueeze=expand_dims vdot vstack where zeros_like
        conv1d conv2d conv3d diagflat dsplit float_power gcd heaviside hsplit isneginf isposinf isreal lcm nanquantile
        positive vsplit""",
    "torch.Tensor": "bfloat16 bool cholesky qr",
    "torch.linalg": """cholesky cond det eig eigh eigvals eigvalsh inv matmul matrix_norm matrix_power norm qr slogdet
        svdvals vecdot""",
    "torch.fft": """fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift
        ifftshift""",
    "torch.special": """digamma erf erfc erfinv exp2 expit=sigmoid expm1 gammaln=lgamma i0 i0e i1 i1e log1p log_softmax
        logsumexp polygamma psi=digamma sinc softmax""",
    "torch.nn.functional": """avg_pool1d avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d conv_transpose1d
        conv_transpose2d conv_transpose3d cross_entropy elu gelu group_norm layer_norm leaky_relu linear
        logsigmoid=log_sigmoid max_pool1d max_pool2d max_pool3d one_hot relu rms_norm scaled_dot_product_attention
        sigmoid silu tanh""",
}
_DTYPES = name_pairs("float=float32 double=float64 half=float16 long=int64 int=int32 short=int16 cfloat=complex64")
_RENAMED = {
    **dict.fromkeys(("dim", "dims"), ("axis", "axes")),
    "keepdim": ("keepdims",),
    "diagonal": ("k",),
    "shifts": ("shift",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "axis": ("dim",),
    "keepdims": ("keepdim",),
    "size": ("shape",),
}
_WITHOUT_EFFECT = {"device", "requires_grad", "grad_fn", "layout", "pin_memory", "non_blocking", "memory_format"}
_WITHOUT_EFFECT |= {"inplace", "generator", "stable", "copy"}
_PROMOTING = {*name_pairs("add subtract sub multiply divide div floor_divide mod pow outer where maximum minimum clip")}
_PROMOTING |= {*name_pairs("sqrt rsqrt exp log log2 log10 log1p sin cos tanh sigmoid reciprocal")}


@functools.cache
def _in(module: str, name: str) -> Function | None:
    if own := prefixed.TABLE.get(f"{module}.{name}"):
        return unlisted(own, name)
    return FUNCTIONS.get(name_pairs(_SHARED.get(module, "")).get(name, ""))


def function(name: str) -> Function | None:
    return _in("torch", name) or _in("torch.nn.functional", name) or _in("torch.linalg", name) or _in("torch.fft", name)


def method(name: str) -> Function | None:
    return _in("torch.Tensor", name) or _in("torch", name)


def in_place(name: str) -> Function | None:
    """What gives the new value, for a method such as `mul_`."""
    return None if name == "requires_grad_" else method(name) or method(name[:-1])


def member(module: str, name: str) -> Value:
    """Raises KeyError for what tcalc lacks."""
    if module == "torch" and (dtype := DTYPES.get(_DTYPES.get(name, name))):
        return dtype
    if found := _in(module, name) or (name.startswith("float8_") and FUNCTIONS.get(name)):
        return Builtin(found, numpy_style=True, spelling=f"{module}.{name}")
    raise KeyError(name)


def members_of(module: str) -> list[str]:
    return [name for name in (*prefixed.names_under(module), *name_pairs(_SHARED.get(module, ""))) if _in(module, name)]


def keywords(called: Function, named: dict[str, Value]) -> dict[str, Value]:
    parameters = list(called.signature.parameters)
    places = {"input": parameters[:1], "other": parameters[1:2], "exponent": parameters[1:2]}
    renamed = {}
    for name, value in named.items():
        if name in parameters or name not in _WITHOUT_EFFECT:
            own = (each for each in (name, *_RENAMED.get(name, ()), *places.get(name, ())) if each in parameters)
            renamed[name if (found := next(own, name)) in named else found] = value
    return renamed


def promoted(called: Function, operands: list[Value], result: Value) -> Value:
    """The result in PyTorch's dtype: integers do not widen a float, nor does a tensor with no axes."""
    if called.name not in _PROMOTING or not isinstance(result, Node) or result.dtype.bare or result.dtype.kind != "f":
        return result
    floats = [x for x in operands if isinstance(x, Node) and x.dtype.kind == "f" and not x.dtype.bare]
    deciding = [x.dtype for x in floats if x.shape] or [x.dtype for x in floats] or [FLOAT32]
    return cast(result, functools.reduce(promote, deciding))
