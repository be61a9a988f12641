"""A call of a function that is not the user's, for scripts and for traced references alike."""

from __future__ import annotations

from types import ModuleType

from tcalc.dtypes import DTYPES
from tcalc.errors import DTypeError, ShapeError, blaming
from tcalc.graph.node import Node
from tcalc.interpreter import arguments
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.ownership import Operation, adopted, kept_like, library_of, python_numbers
from tcalc.interpreter.sequences import taken
from tcalc.interpreter.values import MATH, PYTHON, Builtin, Value, as_tensor, frozen, mapped, mutables_in, nodes_in
from tcalc.io import Container
from tcalc.libraries import numpy_rules
from tcalc.libraries.mutable import NUMPY, PYTORCH, Mutable, Sharing
from tcalc.libraries.table import Updating
from tcalc.ops.pointwise.logic import where
from tcalc.ops.registry import Function
from tcalc.ops.shape.views import broadcast_to
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import copied, detach

_READING_DATA = {"tensor", "new_tensor", "Tensor", "full", "full_like", "new_full", "arange", "linspace", "logspace"}
"""PyTorch reads the numbers in their arguments, and no gradient passes."""
_COPYING = ("astype", "flatten", "repeat")
"""Methods that copy in Python, so that a change of their result must not count as one of their operand."""
_IN_ANY_ORDER = ("linalg", "fourier")
"""The modules whose results may lie in memory column by column."""


def pytorch() -> ModuleType:
    """Its table is imported on use."""
    from tcalc.libraries import pytorch

    return pytorch


def call(callee: Builtin, positional: list[Value], named: dict[str, Value], host: Host) -> Value:
    """`positional` starts with a method's owner. A change in place gives the new value, which a name may need."""
    function = callee.function
    if callee.library == PYTHON or callee.sharing is Sharing.ITERATOR:
        return arguments.call(function, positional, named, host)
    positional = [*map(taken, positional)]
    operands = mutables_in([*positional, *named.values()])
    if callee.library == MATH:
        return arguments.call(function, [mapped(x, _for_math) for x in positional], frozen(named), host)
    named = dict(named)
    out, mask = (None if key in function.signature.parameters else named.pop(key, None) for key in ("out", "where"))
    named |= {"where": mask} if out is None and mask is not None else {}
    requires_grad = callee.library == PYTORCH and _takes_flag(named, "requires_grad", host)
    library, sharing = callee.library or library_of(operands), sharing_of(callee, named, host)
    if library == NUMPY and library_of(operands) == PYTORCH and numpy_rules.ufunc_for(function):
        library = PYTORCH  # A tensor wraps the result of a ufunc.
    if callee.library == PYTORCH:
        named = _in_our_words(function, named)
    elif library == PYTORCH and not callee.library and not any(isinstance(x, Sparse) for x in positional):
        function = pytorch().pointwise.PROMOTING.get(function.name, function)
        sharing = Sharing.UNLESS_COMPUTED if function.name == "positive" else sharing
    operation = Operation(host.libraries, operands, library)
    if library == NUMPY and (callee.library or callee.owner is not None or numpy_rules.ufunc_for(function)):
        result = arguments.call(function, [*map(_for_numpy, positional)], frozen(named), host, numpy_rules.prepared)
    else:
        result = arguments.call(function, [*map(frozen, positional)], frozen(named), host)
    first = next((x for x in (*positional, *named.values()) if not isinstance(x, str)), None)
    if out is not None:
        return changed(operation, out, _into(as_tensor(out), result, mask), "out")
    if sharing is Sharing.IN_PLACE:
        return changed(operation, first, result, callee.spelling)
    if sharing is Sharing.REARRANGING and isinstance(first, Mutable):
        first.rearrange(result)
        return first
    if isinstance(result, Updating):
        result = _updated(result, operands, host)
    if not library:
        if host.libraries.imported and callee.owner and callee.spelling in _COPYING and sharing is Sharing.COPY:
            result = copied(result) if isinstance(result, Node) else result
        return adopted(result, host.libraries) if function.name == "load" else operation.result(result)
    if isinstance(result, Container) and host.libraries.imported:
        return Checkpoint(result, hands_out_copies=True)
    if callee.library == NUMPY and function.name in DTYPES and isinstance(first, Mutable) and first.shape:
        sharing = Sharing.UNLESS_COMPUTED
    if library == PYTORCH and _reads_data(callee, first) and any(x.requires_grad for x in operands):
        result = detach(result)
    if library == NUMPY and function.module.endswith("random") and isinstance(result, Node) and not result.shape:
        return python_numbers(result)
    result = _owned(operation, callee.function, sharing, result, first, is_ordered="order" in named)
    if requires_grad:
        require_grad(result, host)
    return result


def sharing_of(callee: Builtin, named: dict[str, Value], host: Host) -> Sharing:
    """With `inplace=` and `copy=`, which it takes out of `named`."""
    name, sharing = callee.function.name, callee.sharing
    if callee.library == PYTORCH and _takes_flag(named, "inplace", host):
        return Sharing.IN_PLACE
    if "copy" not in named or not (callee.library == PYTORCH or name in ("array", "astype", "reshape", "nan_to_num")):
        return sharing
    if named["copy"] is not None and _takes_flag(named, "copy", host):
        return Sharing.COPY
    if name == "nan_to_num":
        return Sharing.IN_PLACE
    return Sharing.UNLESS_COMPUTED if sharing is Sharing.COPY else sharing


def _owned(
    operation: Operation, function: Function, sharing: Sharing, value: Value, first: Value, *, is_ordered: bool
) -> Value:
    """`is_ordered` if the call has named an order of the memory."""
    is_regular = not is_ordered and (
        function.name in ("matmul", "dot", "outer") or not any(word in function.module for word in _IN_ANY_ORDER)
    )
    may_share = sharing not in (Sharing.COPY, Sharing.PYTHON)
    result = operation.result(
        value, Sharing.COPY if may_share and not mutables_in([first]) else sharing, is_regular=is_regular
    )
    may_borrow = may_share and operation.libraries.imported and isinstance(first, Node) and not first.dtype.bare
    is_borrowed = may_borrow and any(_is_view(node, first, sharing) for node in nodes_in([value]))
    for tensor in mutables_in([result]):
        tensor.is_scalar &= function.name not in numpy_rules.MAKING_ARRAYS
        if is_borrowed:
            tensor.memory.is_borrowed = True
    return result


def _is_view(result: Node, operand: Node, sharing: Sharing) -> bool:
    base = Mutable(NUMPY, operand)
    return Mutable(NUMPY, result).share([base], sharing).memory is base.memory


def _for_numpy(value: Value) -> Value:
    """In a list, Python's numbers are not weak: beside a float32 they make a float64 array."""
    if isinstance(value, list | tuple) and any(x.dtype.itemsize < 8 for x in mutables_in(value)):
        value = mapped(value, lambda x: numpy_rules.as_array(x) if isinstance(x, Node) else x)
    return frozen(value)


def _for_math(value: Value) -> Value:
    if not isinstance(value, Mutable):
        return value
    return python_numbers(detach(value.node) if value.library == PYTORCH else value.node)


def _takes_flag(named: dict[str, Value], name: str, host: Host) -> bool:
    with blaming():
        return name in named and arguments.CONVERTERS["bool"](named.pop(name), host)


def _in_our_words(function: Function, named: dict[str, Value]) -> dict[str, Value]:
    parameters, renamed = list(function.signature.parameters), {}
    for name, value in named.items():
        if name in parameters or name not in pytorch().WITHOUT_EFFECT:
            own = pytorch().parameter_for(name, parameters)
            renamed[own if own and own not in named else name] = value
    return renamed


def _reads_data(callee: Builtin, first: Value) -> bool:
    name = callee.function.name
    return name in _READING_DATA or (name in ("as_tensor", "asarray") and not isinstance(first, Mutable))


def require_grad(tensor: Value, host: Host, *, is_required: bool = True) -> None:
    if not isinstance(tensor, Mutable) or (is_required and not tensor.dtype.is_inexact):
        raise DTypeError("only a tensor of floats or complex numbers can require a gradient", hint="write 1. for 1")
    if tensor.requires_grad and not tensor.leaf and not is_required:
        raise DTypeError("only a leaf can stop requiring a gradient", hint="write x.detach()")
    if tensor.requires_grad != is_required:
        tensor.require_grad(is_required=is_required)
        host.libraries.watched.add(tensor)


def changed(operation: Operation, target: Value, value: Value, what: str, hint: str = "") -> Value:
    """A library's tensor takes the value. The calculator's never changes, so this is what replaces it."""
    with blaming():
        new = kept_like(as_tensor(target), as_tensor(value), what, hint)
    if isinstance(target, Mutable) and not target.is_scalar:
        return operation.write(target, new)
    return operation.result(new) if operation.library == PYTORCH or isinstance(target, Mutable) else new


def _into(out: Node, result: Value, mask: Value) -> Node:
    """What `out=` holds after the call, under its `where=`."""
    try:
        result = broadcast_to(as_tensor(result), out.shape)
    except ShapeError:
        raise ShapeError(f"the result has shape {as_tensor(result).shape}, and out has {out.shape}") from None
    return result if mask is None else where(as_tensor(mask), result, out)


def _updated(updating: Updating, operands: list[Mutable], host: Host) -> Value:
    by_node = {x.node: x for x in operands}
    for old, new in updating.updates.items():
        if old in by_node:
            by_node[old].write(new, is_recorded=False)
        else:
            host.notify("running statistics that are the calculator's never change; make them with torch.tensor")
    return updating.result
