"""Operator fusion: from lowered nodes to terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tcalc.dtypes import FLOAT32, FLOAT64, DType
from tcalc.engine.plan import joins
from tcalc.engine.plan.loop_fusion import Blocking
from tcalc.engine.plan.lower import call_key
from tcalc.engine.plan.region import product_region
from tcalc.engine.plan.stages import CallStage, RegionStage
from tcalc.engine.plan.term_builder import TermBuilder
from tcalc.engine.plan.terms import GATHER, Buffer, Computed, Joined, Load, Scalar, Term, Write
from tcalc.graph.broadcasting import stripped
from tcalc.graph.kinds import Call, Product, Reduction, Scan, View
from tcalc.graph.node import Node
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise, is_in_c
from tcalc.ops.shape import views
from tcalc.ops.shape.gather import TAKE
from tcalc.ops.shape.views import BROADCAST, CONCATENATE, RESHAPE, TRANSPOSE
from tcalc.storage import ArrayStore, Layout, Store

LONGEST_FUSED_ROW, LEAST_ALONE = 1 << 18, 1 << 15
# A fused row goes to one block of a GPU's threads, so the sums of a few long rows take a stage of their own.
_LONG_ROW, _FEWEST_DEVICE_ROWS = 1 << 14, 256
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

    def __init__(
        self, order: Sequence[Node], outputs: Sequence[Node], layouts: Mapping[Store, Layout], blocking: Blocking
    ) -> None:
        self._blocking = blocking
        self._rounded = _rounded_at_once(order, outputs) if blocking.on_device else {}
        self.terms = terms = TermBuilder(streams=blocking.streams)
        self._layouts = layouts
        self._calls: dict[Any, CallStage] = {}
        self._term: dict[Node, Term] = {}
        viewed = {node.args[0] for node in order if isinstance(node.op, View) and node.op not in (BROADCAST, RESHAPE)}
        self._transposed_factors = {
            arg for node in order if isinstance(node.op, Product) for arg in node.args if arg.op is TRANSPOSE
        }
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
                        self._term[live] = terms.stored(self._term[live])
            is_repeated = node in viewed and term.op_count > _MOST_OPS_UNDER_A_VIEW
            if is_repeated or len(term.members) > _MOST_FUSED_OPS or terms.collects_results(term):
                self._term[node] = terms.stored(term)

    def result(self, node: Node, taken: Collection[Buffer | None]) -> Buffer:
        """A buffer, none of those `taken`, that gets the node's elements in order."""
        while node.op is RESHAPE:
            node = node.args[0]
        term = self._term[node]
        if term.size == node.size:
            load = self.terms.stored(term)
            is_whole = load.layout.is_contiguous and load.size == load.buffer.size
            if is_whole and not load.buffer.source and load.buffer not in taken:
                return load.buffer
        return self.terms.copy(term, node.shape).buffer

    def _build(self, node: Node) -> Term:
        op, dtype, terms = node.op, node.dtype, self.terms
        if op is CONSTANT and node.size == 1:
            return Scalar(node.params["value"].reshape(()), dtype)
        if not node.args:
            store = node.params["store"] if op is STORED else ArrayStore(node.params["value"])
            return terms.load(Buffer(node.shape, dtype, store), self._layouts.get(store, store.layout))
        args = [self._term[arg] for arg in node.args]
        if op is BROADCAST or (op is RESHAPE and stripped(node.args[0].shape) == stripped(node.shape)):
            return args[0]
        if op is CONVERT and args[0].dtype is dtype:
            return args[0]
        if self._stands_alone(node):
            term = self._on_terms(node, [arg if isinstance(arg, Scalar) else terms.stored(arg) for arg in args])
            terms.alone.add(term)
            return terms.stored(term)
        return self._on_terms(node, args)

    def _stands_alone(self, node: Node) -> bool:
        """What has no C form would take all of its region to NumPy."""
        is_fused = isinstance(node.op, Elementwise) or (isinstance(node.op, Call) and is_along_rows(node))
        is_large = self._blocking.compiles and node.size >= LEAST_ALONE
        return is_large and is_fused and not is_in_c(node.op, node.args[-1].dtype)

    def _on_terms(self, node: Node, args: list[Term]) -> Term:
        op, dtype, terms = node.op, node.dtype, self.terms
        if op is CONCATENATE and node.size >= views.LEAST_FUSED_JOIN:
            return joins.concatenated(terms, node, args)
        if any(isinstance(arg, Joined) for arg in args):
            if term := joins.piecewise(terms, node, args):
                return term
            args = [joins.unjoined(terms, arg) for arg in args]
        if isinstance(op, View):
            # BLAS transposes for free, and overlapping windows would compute each element many times.
            repeats = node.size > node.args[0].size and args[0].is_costly
            is_factor = node in self._transposed_factors and args[0].args
            is_half = self._blocking.on_device and _is_widened(args[0]) and not args[0].args[0].args
            arg = terms.stored(args[0]) if repeats or (is_factor and not is_half) else args[0]
            return terms.viewed(arg, node.args[0].shape, lambda layout: op.relayout(layout, **node.params))
        if isinstance(op, Elementwise):
            return terms.elementwise(op, args, node.shape, dtype, node.params)
        if isinstance(op, Reduction) or is_along_rows(node):
            return self._along_axes(node, args[0])
        if isinstance(op, Scan):
            return self._scanned(node, terms.stored(args[0]) if args[0].rows else args[0])
        if op is TAKE and self._blocking.gathers and node.args[0].size:
            return self._gathered(node, terms.stored(args[0]), args[1])
        if self._blocking.on_device and _has_half_factors(node, args):
            args = [arg.args[0] for arg in args]
        return self._called(node, [terms.stored(arg) for arg in args])

    def _gathered(self, node: Node, table: Load, index: Term) -> Term:
        terms, axis = self.terms, node.params["axis"]
        layout = table.layout.broadcast(node.args[0].shape)
        first = terms.load(table.buffer, layout._replace(shape=(*node.shape[:axis], 1, *node.shape[axis + 1 :])))
        along = (node.shape[axis], *[1] * (node.ndim - axis - 1))
        index = terms.viewed(index, along[:1], lambda layout: layout.reshaped(along))
        params = {"stride": layout.strides[axis], "length": layout.shape[axis]}
        return terms.elementwise(GATHER, [first, index], node.shape, node.dtype, params)

    def _along_axes(self, node: Node, arg: Term) -> Term:
        domain = stripped(node.args[0].shape)
        is_shared = self._blocking.on_device and domain[-1:] >= (_LONG_ROW,) and node.size < _FEWEST_DEVICE_ROWS
        if not is_along_rows(node) or is_shared:
            buffer = Buffer(node.shape, node.dtype)
            self.terms.fold(buffer, Layout.contiguous(node.shape), arg, domain, node.op)
            return self.terms.load(buffer)
        params = {"axes": (-1,)} if isinstance(node.op, Reduction) else {**node.params, "axis": -1}
        arg = arg if arg.rows in (None, domain) else self.terms.stored(arg)
        return Computed(node.op, (arg,), node.dtype, params, domain)

    def _scanned(self, node: Node, arg: Term) -> Load:
        """A scan down the columns, or along rows too long for a tile."""
        buffer, layout = Buffer(node.shape, node.dtype), Layout.contiguous(stripped(node.shape))
        totals = stripped(tuple(1 if axis == node.params["axis"] else n for axis, n in enumerate(node.shape)))
        value = Computed(node.op, (arg,), node.dtype, node.params)
        self.terms.add(Write(buffer, layout, value, carry=Layout.contiguous(totals).broadcast(layout.shape)))
        return self.terms.load(buffer)

    def _called(self, node: Node, operands: list[Load]) -> Load:
        is_wide = isinstance(node.op, Product) and not operands[0].dtype.is_half
        buffer = Buffer(node.shape, node.dtype if is_wide else self._rounded.get(node, node.dtype))
        reads = [load.buffer for load in operands]
        layouts = [load.layout.broadcast(arg.shape) for load, arg in zip(operands, node.args, strict=True)]
        if isinstance(node.op, Product):
            region = product_region(node.op, layouts, operands[0].dtype, buffer)
            self.terms.producers[buffer] = [RegionStage(region, reads, [buffer])]
        else:
            new = CallStage(node.op, node.params, reads, [], layouts, [], node.span)
            call = self._calls.setdefault(call_key(node), new)
            call.writes.append(buffer)
            call.layouts.append(Layout.contiguous(node.shape))
            call.picks.append(node.params.get("result", 0))
            self.terms.producers[buffer] = [call]
        return self.terms.load(buffer)


def _is_widened(term: Term) -> bool:
    return isinstance(term, Computed) and term.op is CONVERT and term.args[0].dtype.is_half


def _has_half_factors(node: Node, args: list[Term]) -> bool:
    """Whether it is a product that tensor cores may compute, on its operands from before they were widened."""
    half = node.params.get("operands") if isinstance(node.op, Product) and node.dtype is FLOAT32 else None
    return all(_is_widened(arg) and arg.args[0].dtype is half for arg in args)


def _rounded_at_once(order: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, DType]:
    """The products and scatter-adds whose one use is a cast of their totals. A GPU rounds those as it stores them."""
    uses = Counter(arg for node in order for arg in node.args) + Counter(outputs)
    found = {}
    for cast in order:
        if cast.op is CONVERT and cast.dtype.kind == "f":
            (node,) = cast.args
            while node.op is RESHAPE and uses[node] == 1:
                (node,) = node.args
            is_total = isinstance(node.op, Call) and node.op.adds and not node.op.along_axis and node.dtype is FLOAT64
            is_half_product = isinstance(node.op, Product) and node.params["operands"] is cast.dtype
            if uses[node] == 1 and (is_total or is_half_product):
                found[node] = cast.dtype
    return found
