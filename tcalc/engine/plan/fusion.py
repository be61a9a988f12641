"""Operator fusion: from lowered nodes to terms. What cannot be computed where it is used is materialised."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tcalc.dtypes import DType, Shape
from tcalc.engine.plan.lower import call_key
from tcalc.engine.plan.region import product_region
from tcalc.engine.plan.stages import CallStage, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer, Computed, Load, Scalar, Term, Write, expression, stripped
from tcalc.graph.kinds import Call, Product, Reduction, Rules, Scan, View
from tcalc.graph.node import Node
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.shape.views import BROADCAST, RESHAPE
from tcalc.storage import ArrayStore, Layout, Store

LONGEST_FUSED_ROW = 1 << 18
# These bound the size of a kernel, and the work that is done again when two regions share an expression.
_MOST_FUSED_OPS = 160
_MOST_OPS_UNDER_A_VIEW = 32


def is_along_rows(node: Node) -> bool:
    """Whether a reduction or call works on each row alone, and a row fits in a tile."""
    shape = node.args[0].shape
    if not shape or not 1 < shape[-1] <= LONGEST_FUSED_ROW:
        return False
    if isinstance(node.op, Reduction):
        return bool(node.params["axes"] == (len(shape) - 1,))
    is_single = isinstance(node.op, Call) and node.op.along_axis and "result" not in node.params
    return is_single and node.params["axis"] == len(shape) - 1


class Fusion:
    """The terms of a lowered graph. `layouts` are those of the stores that will be fed for its leaves."""

    def __init__(self, order: Sequence[Node], layouts: Mapping[Store, Layout]) -> None:
        self.producers: dict[Buffer, Write | Stage] = {}
        self._layouts = layouts
        self._unique: dict[Any, Term] = {}
        self._calls: dict[Any, CallStage] = {}
        self._materialised: dict[Term, Load] = {}
        self._term: dict[Node, Term] = {}
        viewed = {node.args[0] for node in order if isinstance(node.op, View) and node.op not in (BROADCAST, RESHAPE)}
        uses_left = Counter(arg for node in order for arg in node.args)
        for node in order:
            term = self._term[node] = self._build(node)
            for arg in node.args:
                uses_left[arg] -= 1
                if not uses_left[arg]:
                    del uses_left[arg]
            if len(term.members) > _MOST_FUSED_OPS:
                # All that is still needed of it is saved too. A backward pass would compute it again at every step.
                for live in [at for at in uses_left if at in self._term and self._term[at] in term.members]:
                    if len(self._term[live].members) > 1:
                        self._term[live] = self.stored(self._term[live])
            if len(term.members) > (_MOST_OPS_UNDER_A_VIEW if node in viewed else _MOST_FUSED_OPS):
                self._term[node] = self.stored(term)

    def result(self, node: Node, taken: Collection[Buffer | None]) -> Buffer:
        """A buffer, none of those `taken`, that gets the node's elements in order."""
        while node.op is RESHAPE:
            node = node.args[0]
        term = self._term[node]
        if term.size == node.size:
            load = self.stored(term)
            if load.is_whole and not load.buffer.source and load.buffer not in taken:
                return load.buffer
        return self._copy(term, node.shape).buffer

    def _build(self, node: Node) -> Term:
        op, dtype = node.op, node.dtype
        if op is CONSTANT and node.size == 1:
            return Scalar(node.params["value"].reshape(()), dtype)
        if not node.args:
            store = node.params["store"] if op is STORED else ArrayStore(node.params["value"])
            return self._load(Buffer(node.shape, dtype, store), self._layouts.get(store, store.layout))
        args = [self._term[arg] for arg in node.args]
        if isinstance(op, View):
            return args[0] if op is BROADCAST else self._viewed(args[0], node)
        if isinstance(op, Elementwise):
            return self._elementwise(node, args)
        if isinstance(op, Reduction) or is_along_rows(node):
            return self._along_axes(node, args[0])
        if isinstance(op, Scan):
            return self._scanned(node, self.stored(args[0]) if args[0].rows else args[0])
        return self._called(node, [self.stored(arg) for arg in args])

    def _called(self, node: Node, operands: list[Load]) -> Load:
        buffer, reads = Buffer(node.shape, node.dtype), [load.buffer for load in operands]
        layouts = [load.layout.broadcast(arg.shape) for load, arg in zip(operands, node.args, strict=True)]
        if isinstance(node.op, Product):
            region = product_region(node.op, layouts, node.shape, node.dtype)
            self.producers[buffer] = RegionStage(region, reads, [buffer])
        else:
            call = CallStage(node.op, node.params, reads, layouts, [], [], node.span)
            self.producers[buffer] = call = self._calls.setdefault(call_key(node), call)
            call.writes.append(buffer)
            call.picks.append(node.params.get("result", 0))
        return self._load(buffer, Layout.contiguous(node.shape))

    def _elementwise(self, node: Node, args: list[Term]) -> Term:
        rows = None
        for position, arg in enumerate(args):
            # A kernel computes once a row what is constant along it. Anything else it would repeat for every row.
            repeats = arg.shape[-1:] > (1,) and arg.size < node.size and arg.is_costly
            if repeats or not _fits_rows(arg, node.shape) or (rows and arg.rows and arg.rows != rows):
                args[position] = self.stored(arg)
            rows = rows or args[position].rows
        return self._computed(node.op, tuple(args), node.dtype, node.params, rows)

    def _along_axes(self, node: Node, arg: Term) -> Term:
        domain = stripped(node.args[0].shape)
        if arg.rows not in (None, domain):
            arg = self.stored(arg)
        if not is_along_rows(node):
            return self._written(arg, node.shape, node.dtype, domain, node.op)
        params = {"axes": (-1,)} if isinstance(node.op, Reduction) else {**node.params, "axis": -1}
        return Computed(node.op, (arg,), node.dtype, params, domain)

    def _scanned(self, node: Node, arg: Term) -> Load:
        """A scan down the columns, or along rows too long for a tile."""
        buffer, layout = Buffer(node.shape, node.dtype), Layout.contiguous(stripped(node.shape))
        totals = stripped(tuple(1 if axis == node.params["axis"] else n for axis, n in enumerate(node.shape)))
        value = Computed(node.op, (arg,), node.dtype, node.params)
        self.producers[buffer] = Write(buffer, layout, value, carry=Layout.contiguous(totals).broadcast(layout.shape))
        return self._load(buffer, layout)

    def _viewed(self, term: Term, view: Node) -> Term:
        shape = view.args[0].shape
        if view.op is RESHAPE and stripped(shape) == stripped(view.shape):
            return term
        # Overlapping windows would compute each element many times.
        pushed = self._pushed(
            self.stored(term) if term.rows or (view.size > view.args[0].size and term.is_costly) else term, view
        )
        result = pushed or self._pushed(self._copy(term, shape), view)
        assert result
        return result

    def _pushed(self, root: Term, view: Node) -> Term | None:
        """The same expression over viewed loads, if every one of them can be viewed without a copy."""
        moved: dict[Term, Term] = {}
        for term in expression([root]):
            if isinstance(term, Load):
                layout = view.op.relayout(term.layout.broadcast(view.args[0].shape), **view.params)
                if layout is None:
                    return None
                moved[term] = self._load(term.buffer, layout)
            elif isinstance(term, Computed):
                moved[term] = self._computed(term.op, tuple(moved[arg] for arg in term.args), term.dtype, term.params)
            else:
                moved[term] = term
        return moved[root]

    def _computed(
        self, op: Rules, args: tuple[Term, ...], dtype: DType, params: Mapping[str, Any], rows: Shape | None = None
    ) -> Term:
        key = (op, args, dtype, *params.values())
        return self._unique.get(key) or self._unique.setdefault(key, Computed(op, args, dtype, params, rows))

    def _load(self, buffer: Buffer, layout: Layout) -> Load:
        shape = stripped(layout.unbroadcast().shape)
        strides = zip(shape, layout.strides[len(layout.shape) - len(shape) :], strict=True)
        layout = Layout(shape, tuple(0 if extent == 1 else stride for extent, stride in strides), layout.offset)
        load = self._unique.setdefault((buffer, layout), Load(buffer, layout))
        assert isinstance(load, Load)
        return load

    def stored(self, term: Term) -> Load:
        if isinstance(term, Load):
            return term
        return self._materialised.get(term) or self._materialised.setdefault(term, self._copy(term, term.shape))

    def holds(self, buffer: Buffer, term: Term) -> bool:
        """Whether the term is stored, and in this buffer."""
        return term in self._materialised and self._materialised[term].buffer is buffer

    def _copy(self, term: Term, shape: Shape) -> Load:
        term = term if _fits_rows(term, shape) else self.stored(term)
        return self._written(term, shape, term.dtype, term.rows or stripped(shape))

    def _written(self, value: Term, shape: Shape, dtype: DType, domain: Shape, fold: Reduction | None = None) -> Load:
        buffer, layout = Buffer(shape, dtype), Layout.contiguous(stripped(shape))
        self.producers[buffer] = Write(buffer, layout.broadcast(domain), value, fold)
        return self._load(buffer, layout)


def _fits_rows(term: Term, shape: Shape) -> bool:
    """Whether a value of this shape can be computed on the rows that `term` needs."""
    if term.rows is None:
        return True
    shape = stripped(shape)
    return shape == term.rows or shape == stripped((*term.rows[:-1], 1))
