"""What `owner.name` means. The owner's library decides, and for the calculator's tensors the spelling."""

from __future__ import annotations

import math

from tcalc.dtypes import DType
from tcalc.errors import DTypeError, blaming, shorten, suggest
from tcalc.graph.node import Node
from tcalc.interpreter import arguments, pitfalls
from tcalc.interpreter.library import dispatch, missing, python
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.library.modules import at_path, member, of_pytorch
from tcalc.interpreter.sequences import KEYED
from tcalc.interpreter.values import PYTHON, Builtin, Module, Value, dense_or_sparse, describe, dtype_in, is_number
from tcalc.libraries.mutable import NUMPY, PYTORCH, Mutable, Sharing
from tcalc.libraries.numpy_rules import SHARING, SHARING_OF_METHODS
from tcalc.ops.leaves import bare
from tcalc.ops.registry import FUNCTIONS

PROPERTIES = ("T", "mT", "shape", "ndim", "size", "dtype", "real", "imag", "itemsize", "nbytes")
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
_VIEWS = {
    "T": ["transpose"],
    "mT": ["matrix_transpose"],
    "mH": ["matrix_transpose", "conj"],
    "real": ["real"],
    "imag": ["imag"],
    "flat": ["flatten"],
    "data": ["detach"],
}
_PYTORCHS_KEYWORDS = {"dim", "dims", "keepdim", "unbiased", "start_dim", "end_dim", "dim0", "dim1"}


def attribute(owner: Value, name: str, host: Host, *, is_called: bool = False) -> Value:
    if isinstance(owner, Module):
        return member(owner.name, name)
    if isinstance(owner, tuple) and (fields := getattr(owner, "_fields", ())):
        if name not in fields:
            raise missing.UnknownName(f"this result has no part {shorten(name)}", hint=f"it has {', '.join(fields)}")
        return getattr(owner, name)
    if isinstance(owner, list) and name in python.LIST_METHODS:
        return Builtin(python.LIST_METHODS[name], library=PYTHON, owner=owner)
    if isinstance(owner, (*KEYED, str)):
        methods = python.STRING_METHODS if isinstance(owner, str) else python.MAPPING_METHODS
        if name in methods:
            return Builtin(methods[name], library=PYTHON, owner=owner)
        if isinstance(owner, dict | str):
            kind = "dict" if isinstance(owner, dict) else "string"
            raise missing.UnknownName(f"a {kind} has no method {shorten(name)} here", hint=suggest(name, methods))
    if isinstance(owner, Builtin) and name in _UFUNC_METHODS:
        if found := at_path(f"numpy.{owner.function.name}.{name}"):
            return found
        raise missing.UnknownName(f"tcalc has no np.{owner.function.name}.{name}")
    if isinstance(owner, DType | Builtin) and (dtype := dtype_in(owner)):
        if name not in ("itemsize", "name", "type"):
            raise missing.UnknownName(f"{describe(dtype)} has no attribute {shorten(name)}")
        return {"itemsize": bare(dtype.itemsize), "name": dtype.name, "type": member(NUMPY, dtype.name)}[name]
    if name in _VIEWS:
        for function in _VIEWS[name]:
            owner = dispatch.call(Builtin(FUNCTIONS[function], Sharing.VIEW), [owner], {}, host)
        if name == "data" and isinstance(owner, Mutable):
            host.libraries.expose(owner)
        return owner
    with blaming(0):
        tensor = owner if isinstance(owner, Mutable) else dense_or_sparse(owner)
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
        case "requires_grad" | "is_leaf" | "grad_fn":
            return _of_autograd(tensor, name)
        case "grad" if not is_called and isinstance(tensor, Mutable):
            return tensor.grad
        case "grad" if not is_called:
            hint = "write grad(y, x), or make it with torch.tensor(..., requires_grad=True)"
            raise missing.UnknownName("only a tensor of PyTorch's has a .grad", hint=hint)
    return _method(owner if isinstance(owner, list) else tensor, name)


def _of_autograd(tensor: Value, name: str) -> Value:
    requires_grad = isinstance(tensor, Mutable) and tensor.requires_grad
    is_leaf = not requires_grad or bool(tensor.leaf)
    if name != "grad_fn":
        return bare(is_leaf if name == "is_leaf" else requires_grad)
    node = tensor.node.args[0] if not is_leaf and "name" in tensor.node.params else None if is_leaf else tensor.node
    return node and f"<backward of {node.origin.function if node.origin else 'a view'}>"


def _method(owner: Value, name: str) -> Builtin:
    library = owner.library if isinstance(owner, Mutable) else ""
    if name in python.TENSOR_METHODS:
        return Builtin(python.TENSOR_METHODS[name], library=PYTHON, owner=owner)
    if name == "numpy" and library == PYTORCH and owner.requires_grad:
        raise DTypeError("a tensor that requires a gradient cannot become NumPy's", hint="write x.detach().numpy()")
    if name == "fill" and library != PYTORCH:
        return at_path("numpy.ndarray.fill", owner)  # type: ignore[return-value]
    if name in FUNCTIONS and not (library == PYTORCH and name in missing.names_in("torch.Tensor")):
        sharing = (SHARING_OF_METHODS if library == NUMPY else SHARING).get(name, Sharing.COPY)
        return Builtin(FUNCTIONS[name], sharing, owner=owner, spelling=name)
    if name in missing.names_in("torch.Tensor") and (found := of_pytorch(f"torch.Tensor.{name}", owner)):
        return found
    for module in ("torch.Tensor", "numpy.ndarray")[:: 1 if library == PYTORCH else -1]:
        missing.refuse_member(module, name)
    hint = pitfalls.hint_for(name, [*FUNCTIONS, *PROPERTIES], is_attribute=True)
    raise missing.UnknownName(f"a tensor has no attribute {shorten(name)}", hint=hint)


def as_spelled(callee: Builtin, positional: list[Value], named: dict[str, Value]) -> Builtin:
    """A call without a prefix is PyTorch's if only PyTorch has its method, its keywords or its kind of arguments."""
    name, owner = callee.spelling, callee.owner
    if callee.library or not name or not (named or isinstance(owner, Node | Mutable | list)):
        return callee
    has_keyword = not _PYTORCHS_KEYWORDS.isdisjoint(named.keys() - callee.function.signature.parameters.keys())
    if owner is None:
        entry = dispatch.pytorch().function(name) if has_keyword else None
        return Builtin(entry.function, entry.sharing, PYTORCH, spelling=name) if entry else callee
    if name not in missing.names_in("torch.Tensor"):
        return callee
    if has_keyword or _only_pytorch_takes(name, owner, positional):
        return of_pytorch(f"torch.Tensor.{name}", owner) or callee
    if name in missing.names_in("numpy.ndarray") or not named.keys().isdisjoint({"axis", "keepdims", "ord"}):
        return callee
    if not (found := of_pytorch(f"torch.Tensor.{name}", owner)):
        raise missing.lacking("torch.Tensor", name)
    required = [p for p in found.function.signature.parameters.values() if p.default is p.empty]
    return found if len(required) <= 1 + len(positional) + len(named) else callee


def _only_pytorch_takes(name: str, owner: Value, given: list[Value]) -> bool:
    count = len(given) if all(map(is_number, given)) else 0
    match name:
        case "size":
            return True
        case "flatten":
            return count > 0
        case "view":
            return bool(given) and not dtype_in(given[0])
        case "sum" | "mean" | "prod":
            return count == 2
        case "repeat":
            return count > 2
        case "transpose":
            return count == 2 and len(dense_or_sparse(owner).shape) != 2
    return False


def set_attribute(owner: Value, name: str, value: Value, host: Host) -> Value:
    """Gives the owner, which is a new tensor where it was the calculator's."""
    if name not in ("grad", "data", "requires_grad") or not isinstance(owner, Node | Mutable):
        hint = "write x = x.reshape(...), and so on"
        raise DTypeError("only a tensor's grad, data and requires_grad can be assigned to", hint=hint)
    from tcalc.interpreter.library import autograd

    tensor = autograd.as_pytorchs(owner)
    if name == "requires_grad":
        return autograd.set_requires_grad(host, tensor, arguments.CONVERTERS["bool"](value, host))
    new = None if value is None and name == "grad" else autograd.as_pytorchs(value)
    if new and (new.shape, new.dtype) != (tensor.shape, tensor.dtype):
        raise DTypeError(f"the {name} of {describe(tensor)} cannot be {describe(new)}")
    if name == "grad":
        tensor.grad = new
    elif new:
        host.libraries.replace_data(tensor, new)
    if new and name == "grad":
        new.name("grad", parameter=False)
    return tensor
