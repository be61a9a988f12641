"""What PyTorch saves for a backward pass, it reads again from memory.

After a write that it cannot see, through `.data` or NumPy, it therefore differentiates at the new value. A graph holds
the old one, so such a gradient is an error. `x.data = y` reaches only where x itself was an operand: a saved result or
view keeps the memory that it had.
"""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.errors import Span, TcalcError
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, ancestry
from tcalc.libraries.state import Libraries
from tcalc.ops.pointwise.elementwise import CAST
from tcalc.ops.shape.gather import TAKE
from tcalc.ops.variables import DETACH, VARIABLE

_ONLY_RESULT = """exp exp2 expm1 tan tanh sigmoid expit sqrt rsqrt reciprocal relu softmax log_softmax polar ldexp
    cholesky inv inverse eig eigh svd qr"""
_ALSO_RESULT = """pow float_power hypot copysign norm vector_norm dist cdist pdist max min amax amin median prod cumprod
    std std_mean logsumexp logcumsumexp scatter_reduce i0e i1 i1e det solve solve_triangular cholesky_solve lstsq
    pinv"""
_SAVING_ONLY_RESULT = set(_ONLY_RESULT.split())
_SAVING_RESULT = _SAVING_ONLY_RESULT | set(_ALSO_RESULT.split())
"""The functions whose slope PyTorch takes from their result, which tcalc's need not do."""


def refuse_overwritten(libraries: Libraries, outputs: Sequence[Node], gradients: Sequence[Node], since: int) -> None:
    """The nodes of the backward pass are younger than `since`."""
    overwritten = libraries.overwritten
    if not (overwritten or libraries.replaced):
        return
    readers = [x for x in ancestry(gradients, lambda node: node.serial > since) if x.serial > since]
    starts: dict[Span | None, list[Node]] = {}
    for reader in readers:
        if reader.origin and reader.origin.function not in _SAVING_ONLY_RESULT:
            starts.setdefault(reader.span, []).extend(x for x in reader.args if x.serial < since)
    saved = [(place, x) for place, nodes in starts.items() for x in _operands_behind(nodes, place)]
    places = [place for place, x in saved if x.serial in libraries.replaced]
    for x in ancestry(outputs, lambda node: node.op.adjoint and "leaf" not in node.params):
        if x.serial in overwritten and _is_saved_result(x):
            saved.append((x.span, x))
    for place, x in saved:
        if any(x.serial < overwritten.get(base.serial, 0) for base in ancestry([x], _shares_memory)):
            places.append(place)
    if places:
        message = "this gradient needs a tensor that has since been changed through .data or NumPy"
        raise TcalcError(message, at=places[0], hint="change it after the backward pass, or change a clone")


def _operands_behind(nodes: list[Node], place: Span | None) -> list[Node]:
    """Those of the operation at this place in the source. Its slope may read them through its own steps."""
    return [x for x in ancestry(nodes, lambda node: node.span == place) if x.span != place]


def _is_saved_result(x: Node) -> bool:
    if not (x.origin and x.origin.function in _SAVING_RESULT):
        return False
    # Of a power, only the slope in the exponent needs it.
    varying = x.args[1:] if x.op.name == "pow" else [x]
    return any("leaf" in node.params for node in ancestry(varying, lambda node: node.op.adjoint))


def _shares_memory(x: Node) -> bool:
    if x.op is TAKE:
        return not x.args[1].shape
    return isinstance(x.op, View) or x.op in (VARIABLE, DETACH) or (x.op is CAST and x.dtype is x.args[0].dtype)
