"""What `owner.name` means."""

from __future__ import annotations

import math

from tcalc.dtypes import DType
from tcalc.errors import shorten, suggest
from tcalc.graph.node import Node
from tcalc.interpreter import arguments, pitfalls
from tcalc.interpreter.library import dialect, missing, python
from tcalc.interpreter.library.modules import at_path, member
from tcalc.interpreter.values import Builtin, Module, Value, blaming, dense_or_sparse, describe, dtype_in
from tcalc.io import Container
from tcalc.ops.leaves import bare
from tcalc.ops.registry import FUNCTIONS, Context

PROPERTIES = ("T", "mT", "shape", "ndim", "size", "dtype", "real", "imag", "itemsize", "nbytes")
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
_COMPUTED = {
    "T": ["transpose"],
    "mT": ["matrix_transpose"],
    "mH": ["matrix_transpose", "conj"],
    "real": ["real"],
    "imag": ["imag"],
    "flat": ["flatten"],
    "data": ["detach"],
}


def attribute(owner: Value, name: str, context: Context, *, is_called: bool = False) -> Value:
    if isinstance(owner, Module):
        return member(owner.name, name)
    if isinstance(owner, tuple) and (fields := getattr(owner, "_fields", ())):
        if name not in fields:
            raise missing.UnknownName(f"this result has no part {shorten(name)}", hint=f"it has {', '.join(fields)}")
        return getattr(owner, name)
    if isinstance(owner, dict | Container | str):
        methods = python.STRING_METHODS if isinstance(owner, str) else python.MAPPING_METHODS
        if name in methods:
            return Builtin(methods[name], numpy_style=True, owner=owner)
        if not isinstance(owner, Container):
            kind = "dict" if isinstance(owner, dict) else "string"
            raise missing.UnknownName(f"a {kind} has no method {shorten(name)} here", hint=suggest(name, methods))
    if isinstance(owner, Builtin) and name in _UFUNC_METHODS:
        if found := at_path(f"numpy.{owner.function.name}.{name}"):
            return found
        raise missing.UnknownName(f"tcalc has no np.{owner.function.name}.{name}")
    if isinstance(owner, DType | Builtin) and (dtype := dtype_in(owner)):
        if name not in ("itemsize", "name", "type"):
            raise missing.UnknownName(f"{describe(dtype)} has no attribute {shorten(name)}")
        return {"itemsize": bare(dtype.itemsize), "name": dtype.name, "type": dtype}[name]
    if name in _COMPUTED:
        for function in _COMPUTED[name]:
            owner = arguments.call(FUNCTIONS[function], [owner], {}, context)
        return owner
    with blaming(0):
        tensor = dense_or_sparse(owner)
    size = math.prod(tensor.shape)
    match name:
        case "shape":
            return tuple(bare(extent) for extent in tensor.shape)
        case "ndim":
            return bare(len(tensor.shape))
        case "size" if not is_called:
            return bare(size)
        case "itemsize" | "nbytes":
            return bare(tensor.dtype.itemsize * (size if name == "nbytes" else 1))
        case "dtype":
            return tensor.dtype.concrete
        case "device":
            return "cpu"
    if name in ("fill", "fill_diagonal_"):
        return at_path(f"numpy.ndarray.{name}", tensor)
    if name.endswith("_") and name in missing.names_in("torch.Tensor") and (pure := dialect.pytorch().in_place(name)):
        return Builtin(pure, numpy_style=True, owner=tensor, spelling=f"torch.{name}", in_place=True)
    if not (method := dialect.method_named(name)):
        missing.refuse_method(name)
        hint = pitfalls.hint_for(name, [*FUNCTIONS, *PROPERTIES], is_attribute=True)
        raise missing.UnknownName(f"a tensor has no attribute {shorten(name)}", hint=hint)
    return Builtin(method, numpy_style=True, owner=tensor, spelling=name if isinstance(tensor, Node) else "")
