"""Terms: expressions over buffers, in which every view has become the layout of a load."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from tcalc.dtypes import Array, DType, Shape
from tcalc.graph.broadcasting import broadcast_shapes, stripped
from tcalc.graph.kinds import Leaf, Reduction, Rules
from tcalc.graph.node import ancestry
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.storage import Box, Layout, Store

LOAD = Leaf("load")
GATHER = Elementwise("gather_at", operands="table index", wraps=False)
"""On a GPU, a load at a computed address: `index` times the param `stride` past the load `table`, within `length`."""
_SHORT_ROW = 1 << 10


class Buffer:
    """A tensor that is materialised: an input, which has its `source`, or what some stage writes, in C order."""

    def __init__(self, shape: Shape, dtype: DType, source: Store | None = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.source = source
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize


class Term:
    """An expression that broadcasts to wherever it is used. Its shape has no leading 1s."""

    args: tuple[Term, ...] = ()
    rows: Shape | None = None
    """If it holds an op along the last axis, that op's domain: the term can only be computed on whole rows of it."""
    members: frozenset[Computed] = frozenset()
    """The computed terms below this one."""
    op_count = 0
    reads: Mapping[Buffer, None] = {}
    """The buffers that it loads, in order."""
    is_costly = False
    """It calls a math library."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = stripped(shape)
        self.dtype = dtype
        self.size = math.prod(shape)


class Scalar(Term):
    def __init__(self, value: Array, dtype: DType) -> None:
        super().__init__((), dtype)
        self.value = value


class Load(Term):
    def __init__(self, buffer: Buffer, layout: Layout) -> None:
        super().__init__(layout.shape, buffer.dtype)
        self.buffer = buffer
        self.layout = layout
        self.reads = {buffer: None}


class Computed(Term):
    """An elementwise op, or a reduction or call along the last axis of `rows`."""

    def __init__(
        self, op: Rules, args: tuple[Term, ...], dtype: DType, params: Mapping[str, Any], rows: Shape | None = None
    ) -> None:
        if isinstance(op, Elementwise) or rows is None:
            super().__init__(broadcast_shapes([arg.shape for arg in args]), dtype)
        else:
            super().__init__((*rows[:-1], 1) if isinstance(op, Reduction) else rows, dtype)
        self.op = op
        self.args = args
        self.params = params
        self.rows = rows
        computed = [arg for arg in args if isinstance(arg, Computed)]
        self.members = frozenset(computed).union(*(arg.members for arg in computed))
        self.op_count = len(self.members)
        reads: dict[Buffer, None] = {}
        for arg in args:
            reads.update(arg.reads)
        self.reads = reads
        self.is_costly = op.cost > Elementwise.CHEAP or any(arg.is_costly for arg in args)


Piece = tuple[Box, Term]


class Joined(Term):
    """A piecewise term: boxes that partition its shape, each with a term. It is no operand of another term."""

    def __init__(self, shape: Shape, dtype: DType, pieces: list[Piece]) -> None:
        super().__init__(shape, dtype)
        self.pieces = [(box[len(box) - len(self.shape) :], piece) for box, piece in pieces]
        self.members = max((piece.members for _, piece in pieces), key=len)
        self.op_count = sum(piece.op_count for _, piece in pieces)
        self.is_costly = any(piece.is_costly for _, piece in pieces)
        self.cut_axes = [at for at, n in enumerate(self.shape) if any(len(box[at]) < n for box, _ in self.pieces)]
        row = math.prod(self.shape[max(self.cut_axes, default=0) :])
        self.has_short_runs = row < _SHORT_ROW < self.size // row
        """Its pieces alternate all along the buffer."""


class Write(NamedTuple):
    """Stores a term in a buffer. `layout` spans the index space; a `fold` reduces over its axes of stride 0."""

    buffer: Buffer
    layout: Layout
    value: Term
    fold: Reduction | None = None
    carry: Layout | None = None
    """For a value that is a scan across tiles: the layout of its running totals, whose stride along it is 0."""

    @property
    def domain(self) -> Shape:
        return self.layout.shape


def expression(roots: Iterable[Term], ends: Container[Any] = ()) -> list[Term]:
    """The terms that compute the roots, in topological order. What lies below `ends` is left out."""
    return ancestry(roots, lambda term: term not in ends)  # type: ignore[arg-type, return-value]
