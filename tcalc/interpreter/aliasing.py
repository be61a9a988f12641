"""Aliasing: which names would share memory in NumPy, so that an assignment into one would change the other.

Here tensors never change. A name that NumPy would have changed is marked stale, and gets a note if it is read again.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable

from tcalc.errors import Span
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, Origin, current_origin, originating
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import Module, UserFunction, Value
from tcalc.ops.shape.views import SLICE
from tcalc.ops.variables import DETACH, VARIABLE
from tcalc.syntax import Syntax

_COPY = "copy"
_VIEWS = {
    *("asarray", "reshape", "ravel", "view", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "flip"),
    *("split", "array_split", "unstack", "atleast_1d", "atleast_2d", "permute", "unsqueeze", "chunk", "t", "detach"),
    *("contiguous", "numpy", "from_numpy", "fliplr", "flipud", "rot90", "broadcast_to", "sliding_window_view"),
    *(
        "diagonal",
        "einsum",
        "asanyarray",
        "ascontiguousarray",
        "hsplit",
        "vsplit",
        "matrix_transpose",
        "real",
        "expand",
    ),
    *("expand_as", "view_as", "narrow", "select", "unbind", "unflatten", "unfold", "to", "float", "cpu", "as_tensor"),
}
_LONGEST_CHAIN = 100


def is_copy(expression: Syntax, scope: Scope) -> bool:
    """Whether NumPy would give fresh memory. The graph cannot tell, since `x.copy()` may be the very node of x."""
    while expression.kind in ("subscript", "attribute", "call", "keyword"):
        first, *rest = expression.children
        if expression.kind == "call":
            owner = first.children[0] if first.kind == "attribute" else first
            named = scope.holder(owner.value).names.get(owner.value) if owner.kind == "name" else None
            if first is owner and isinstance(named, UserFunction):
                return False
            if first.kind not in ("name", "attribute"):
                return True
            may_share = any(part.kind == "keyword" and part.value == "copy" for part in rest)
            if not (may_share or first.value in _VIEWS or first.value.endswith("_")):
                return True
            is_function = first is owner or isinstance(named, Module) or (owner.kind == "name" and named is None)
            first = rest[first.value == "einsum" and len(rest) > 1] if is_function and rest else owner
        expression = first
    return expression.kind == "operator"


def copying(is_copied: bool) -> contextlib.AbstractContextManager[None]:
    """A variable that is made inside, for a copy, shares no memory with its value."""
    origin = current_origin()
    return originating(Origin(origin.span, _COPY)) if is_copied and origin else contextlib.nullcontext()


def _is_detach(tensor: Node) -> bool:
    """As the user wrote it, and not as a step makes it."""
    return tensor.op is DETACH and tensor.origin is not None and tensor.origin.function in ("detach", "attribute")


def _chain(tensor: Node) -> list[Node]:
    """From the tensor, through names and views, to what owns the memory."""
    chain = [tensor]
    while len(chain) < _LONGEST_CHAIN and (tensor.op is VARIABLE or isinstance(tensor.op, View) or _is_detach(tensor)):
        if tensor.origin and tensor.origin.function == _COPY:
            break
        chain.append(tensor := tensor.args[0])
    return chain


def _overlap(first: list[Node], second: list[Node]) -> bool:
    """Two slices of one tensor may be disjoint, as the parts of a `split` are."""
    if first[-1] is not second[-1]:
        return False
    own = [
        [node for node in chain if node not in other and node.op is not VARIABLE]
        for chain, other in ((first, second), (second, first))
    ]
    if not all(nodes and nodes[-1].op is SLICE for nodes in own):
        return True
    return all(map(_ranges_meet, own[0][-1].params["box"], own[1][-1].params["box"]))


def _ranges_meet(first: range, second: range) -> bool:
    if not first or not second or max(first[0], first[-1]) < min(second[0], second[-1]):
        return False
    is_interleaved = first.step == second.step and (first[0] - second[0]) % first.step
    return max(second[0], second[-1]) >= min(first[0], first[-1]) and not is_interleaved


def _parts(value: Value) -> Iterable[Value]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else [value]
    return itertools.islice(items, _LONGEST_CHAIN)


def is_view_of(value: Value, changed: Value) -> bool:
    return (
        isinstance(value, Node)
        and isinstance(changed, Node)
        and bool(value.shape)
        and _overlap(_chain(changed), _chain(value))
    )


def mark_stale(scope: Scope, name: str, changed: Value, span: Span) -> None:
    """`changed` is the part of `name`, in `scope`, that Python would change in place."""
    chain = _chain(changed) if isinstance(changed, Node) else []
    for holder in scope.live_scopes():
        for other, value in holder.names.items():
            if holder is scope and other == name:
                continue
            for part in [value] if value is changed else _parts(value):
                if part is changed or (
                    chain and isinstance(part, Node) and part.shape and _overlap(chain, _chain(part))
                ):
                    holder.stale[other] = span
