"""The typed graph: immutable nodes that know their shape, dtype and place in the source before any data is read."""

from __future__ import annotations

import importlib
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from tcalc.dtypes import Array, DType, Shape
from tcalc.errors import Span
from tcalc.graph.provenance import Provenance, inherited

OPS: dict[str, Op] = {}
OPERATORS: dict[str, Callable[..., Node]] = {}
"""What Python's operators on nodes mean, by symbol. The ops fill this in."""


class Origin(NamedTuple):
    """The operation in the source that made a node. A `backward` node is part of that operation's gradient."""

    span: Span
    function: str
    backward: bool = False
    step: int = 0
    """In a traced reference, which call it was: one line of Python makes many."""
    module: str = ""
    """The path of the `nn.Module` that made that call."""


_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)
_serials = itertools.count()
_NOWHERE = Provenance.NONE


def current_origin() -> Origin | None:
    return _origin.get()


def next_serial() -> int:
    """Older nodes have lower serials than this, and younger ones higher."""
    return next(_serials)


class originating:
    """Every node made inside gets this origin. A generator would take longer than making the node."""

    def __init__(self, origin: Origin | None) -> None:
        self._origin = origin

    def __enter__(self) -> None:
        self._token = _origin.set(self._origin)

    def __exit__(self, *exception: object) -> None:
        _origin.reset(self._token)


class Op:
    """What a node does. The kinds of op are in `tcalc.graph.kinds`."""

    cost = 3
    """The time for one element, in additions."""

    def __init__(self, name: str) -> None:
        assert name not in OPS, name
        self.name = name
        self._module = importing_module()
        OPS[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name, self._module)


def importing_module() -> str:
    """The module whose top level is running: importing it again in another process makes the same definitions."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals["__name__"])


def _op_named(name: str, module: str) -> Op:
    if name not in OPS:
        importlib.import_module(module)
    return OPS[name]


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Node, Operand], Node]:
    if reflected:
        return lambda self, other: OPERATORS[symbol](other, self)
    return lambda self, other: OPERATORS[symbol](self, other)


class Node:
    """One value. Nodes compare by identity: two that hold equal values are still two variables.

    Only `tcalc.ops.history` changes what a node is computed from.
    """

    __slots__ = ("op", "args", "params", "shape", "dtype", "exact", "origin", "serial", "provenance", "steers_since")

    def __init__(
        self,
        op: Any,
        args: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        params: Mapping[str, Any],
        exact: Array | None = None,
    ) -> None:
        self.op = op
        self.args = args
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.exact = exact
        """The value of a bare (weakly typed) integer as Python integers, if known: float64 holds only 53 bits."""
        self.origin = _origin.get()
        self.serial: float = next(_serials)
        """Above those of its operands, so that a walk can stop at the oldest node that it looks for."""
        self.provenance = _NOWHERE
        for arg in args:
            if arg.provenance:
                self.provenance = inherited(args, dtype, op.indices)
                break
        self.steers_since = 0
        """For a variable that is a coefficient or the start of a gradient step, a serial from just before that."""

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype} {self.shape}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def span(self) -> Span | None:
        return self.origin.span if self.origin else None

    @property
    def operation(self) -> tuple[Span, int] | None:
        """What the nodes of one operation, and of its gradient, have in common."""
        return (self.origin.span, self.origin.step) if self.origin else None

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __and__, __or__, __matmul__ = _operator("&"), _operator("|"), _operator("@")

    def __neg__(self) -> Node:
        return OPERATORS["unary -"](self)

    def __invert__(self) -> Node:
        return OPERATORS["unary ~"](self)


Operand = Node | bool | int | float | complex
"""Where an op takes a tensor, a Python number stands for a bare one."""


def ancestry(roots: Iterable[Node], descend: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """A topological sort of the roots and all that they are computed from. The walk stops where `descend` is false."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    unvisited = [iter(list(roots))]
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen:
                seen.add(node)
                if descend(node) and node.args:
                    path.append(node)
                    unvisited.append(iter(node.args))
                    break
                order.append(node)
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order
