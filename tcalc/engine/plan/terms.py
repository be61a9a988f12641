"""The lowered graph as fusable expressions.

Views vanish: they are pushed down into the layouts of loads. What cannot be computed where it is used becomes a
*stored* term, which some stage writes and others load.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tcalc.dtypes import DType, Shape
from tcalc.graph.broadcasting import broadcast_shapes
from tcalc.graph.kinds import Call, Leaf, Reduction, View
from tcalc.graph.node import Node, Origin, ancestry
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise
from tcalc.ops.shape.views import BROADCAST, RESHAPE
from tcalc.storage import ArrayStore, Layout, Store

LOAD = Leaf("load")
LONGEST_FUSED_ROW = 1 << 18
# These bound the size of a kernel, and the work that is done again when two regions share an expression.
_MOST_FUSED_OPS = 160
_MOST_OPS_UNDER_A_VIEW = 32


class Term:
    """An expression that broadcasts to wherever it is used. Its shape has no leading 1s.

    A LOAD reads `params["layout"]` of the stored term `params["base"]`. A reduction runs over `params["domain"]`.
    A term with `rows` holds an op along the last axis of that domain, so it can only be computed on whole rows of it.
    """

    __slots__ = ("op", "args", "params", "shape", "dtype", "rows", "origin", "members")

    def __init__(
        self,
        op: Any,
        args: tuple[Term, ...],
        shape: Shape,
        dtype: DType,
        params: Mapping[str, Any],
        rows: Shape | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.op = op
        self.args = args
        self.params = params
        self.shape = stripped(shape)
        self.dtype = dtype
        self.rows = rows
        self.origin = origin
        self.members: frozenset[Term] = frozenset().union(*(arg.members for arg in args), (a for a in args if a.args))
        """The computed terms below this one."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_costly(self) -> bool:
        """It calls a math library, whose last bit may differ between kernels."""
        return any(term.op.cost > Elementwise.CHEAP for term in (self, *self.members))


def stripped(shape: Shape) -> Shape:
    return shape[next((axis for axis, extent in enumerate(shape) if extent != 1), len(shape)) :]


def expression(roots: Sequence[Term]) -> list[Term]:
    """The terms that compute the roots, operands first, down to loads and constants."""
    return ancestry(roots)  # type: ignore[arg-type, return-value]


def is_along_rows(node: Node) -> bool:
    """Whether a reduction or call works on each row alone, and a row fits in a tile."""
    shape = node.args[0].shape
    if not shape or not 1 < shape[-1] <= LONGEST_FUSED_ROW:
        return False
    if isinstance(node.op, Reduction):
        return bool(node.params["axes"] == (len(shape) - 1,))
    return isinstance(node.op, Call) and node.op.along_axis and node.params["axis"] == len(shape) - 1


class Terms:
    """Builds the terms of a lowered graph. `layouts` are those of the stores that will be fed for its leaves."""

    def __init__(self, order: Sequence[Node], layouts: Mapping[Store, Layout]) -> None:
        self._layouts = layouts
        self._unique: dict[Any, Term] = {}
        self._term: dict[Node, Term] = {}
        uses = Counter(arg for node in order for arg in node.args)
        extremes = [
            node for node in order if isinstance(node.op, Reduction) and node.op.selects and node.dtype.is_inexact
        ]
        compared = {node.args[0] for node in extremes if uses[node.args[0]] > 1 and not is_along_rows(node)}
        viewed = {node.args[0] for node in order if isinstance(node.op, View) and node.op not in (BROADCAST, RESHAPE)}
        for node in order:
            term = self._build(node)
            too_big = len(term.members) > (_MOST_OPS_UNDER_A_VIEW if node in viewed else _MOST_FUSED_OPS)
            # `y == max(y)` must see the very same y on both sides, and two kernels might round it differently.
            self._term[node] = self._stored(term) if too_big or (node in compared and term.is_costly) else term

    def result(self, node: Node, taken: set[Term]) -> Term:
        """A term, none of those `taken`, whose stored elements are the node's in order."""
        while node.op is RESHAPE:
            node = node.args[0]
        term = self._term[node]
        whole = term.params["base"] if term.op is LOAD and _is_whole(term) else term
        if whole.args and whole.size == node.size and whole not in taken:
            return whole
        return self._copy(term, node.shape)

    def _build(self, node: Node) -> Term:
        op, dtype = node.op, node.dtype
        if op is CONSTANT and node.size == 1:
            return Term(CONSTANT, (), (), dtype, {"value": node.params["value"].reshape(())})
        if not node.args:
            store = node.params["store"] if op is STORED else ArrayStore(node.params["value"])
            layout = self._layouts.get(store, store.layout)
            return self._load(Term(STORED, (), node.shape, dtype, {"store": store}), layout)
        args = [self._term[arg] for arg in node.args]
        if isinstance(op, View):
            return args[0] if op is BROADCAST else self._viewed(args[0], node)
        if isinstance(op, Elementwise):
            return self._elementwise(node, args)
        if isinstance(op, Reduction) or is_along_rows(node):
            return self._along_axes(node, args[0])
        operands = tuple(self._as_load(arg) for arg in args)
        params = {"params": node.params, "shapes": [operand.shape for operand in node.args], "shape": node.shape}
        return self._stored(Term(op, operands, node.shape, dtype, params, origin=node.origin))

    def _elementwise(self, node: Node, args: list[Term]) -> Term:
        rows = None
        for position, arg in enumerate(args):
            # A kernel computes once a row what is constant along it. Anything else it would repeat for every row.
            repeats = arg.shape[-1:] > (1,) and arg.size < node.size and arg.is_costly
            if repeats or not _fits_rows(arg, node.shape) or (rows and arg.rows and arg.rows != rows):
                args[position] = self._stored(arg)
            rows = rows or args[position].rows
        return self._computed(node.op, tuple(args), node.dtype, node.params, rows)

    def _along_axes(self, node: Node, arg: Term) -> Term:
        shape = node.args[0].shape
        domain = stripped(shape)
        if arg.rows not in (None, domain):
            arg = self._stored(arg)
        if is_along_rows(node):
            params = {"axes": (-1,)} if isinstance(node.op, Reduction) else {**node.params, "axis": -1}
            return Term(node.op, (arg,), node.shape, node.dtype, params, rows=domain)
        return self._stored(Term(node.op, (arg,), node.shape, node.dtype, {"domain": domain}, rows=arg.rows))

    def _viewed(self, term: Term, view: Node) -> Term:
        shape = view.args[0].shape
        if view.op is RESHAPE and stripped(shape) == stripped(view.shape):
            return term
        pushed = self._pushed(self._stored(term) if term.rows else term, view)
        result = pushed or self._pushed(self._stored(self._copy(term, shape)), view)
        assert result
        return result

    def _pushed(self, root: Term, view: Node) -> Term | None:
        """The same expression over viewed loads, if every one of them can be viewed without a copy."""
        moved: dict[Term, Term] = {}
        for term in expression([root]):
            if term.op is LOAD:
                layout = view.op.relayout(term.params["layout"].broadcast(view.args[0].shape), **view.params)
                if layout is None:
                    return None
                moved[term] = self._load(term.params["base"], layout)
            elif term.args:
                moved[term] = self._computed(term.op, tuple(moved[arg] for arg in term.args), term.dtype, term.params)
            else:
                moved[term] = term
        return moved[root]

    def _computed(
        self, op: Any, args: tuple[Term, ...], dtype: DType, params: Mapping[str, Any], rows: Shape | None = None
    ) -> Term:
        key = (op, args, dtype, *params.values())
        if key not in self._unique:
            self._unique[key] = Term(op, args, broadcast_shapes([arg.shape for arg in args]), dtype, params, rows)
        return self._unique[key]

    def _load(self, base: Term, layout: Layout) -> Term:
        shape = stripped(layout.unbroadcast().shape)
        strides = zip(shape, layout.strides[len(layout.shape) - len(shape) :], strict=True)
        layout = Layout(shape, tuple(0 if extent == 1 else stride for extent, stride in strides), layout.offset)
        if (base, layout) not in self._unique:
            self._unique[base, layout] = Term(LOAD, (), shape, base.dtype, {"base": base, "layout": layout})
        return self._unique[base, layout]

    def _stored(self, term: Term) -> Term:
        return self._load(term, Layout.contiguous(term.shape)) if term.args else term

    def _as_load(self, term: Term) -> Term:
        return self._stored(self._copy(term, ()) if term.op is CONSTANT else term)

    def _copy(self, term: Term, shape: Shape) -> Term:
        term = term if _fits_rows(term, shape) else self._stored(term)
        return Term(CONVERT, (term,), shape, term.dtype, {}, term.rows)


def _is_whole(load: Term) -> bool:
    layout: Layout = load.params["layout"]
    return layout.is_contiguous and layout.size == load.params["base"].size


def _fits_rows(term: Term, shape: Shape) -> bool:
    """Whether a value of this shape can be computed on the rows that `term` needs."""
    if term.rows is None:
        return True
    shape = stripped(shape)
    return shape == term.rows or shape == stripped((*term.rows[:-1], 1))
