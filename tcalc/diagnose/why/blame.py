"""The operation that first made a NaN or inf, with the element and its operands there."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.scan import Index
from tcalc.diagnose.why.provenance import Aftermath, Provenance, aligned_rank, handed_on, is_input, reaching_axes
from tcalc.dtypes import Array, DType
from tcalc.errors import Span
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, Origin, ancestry
from tcalc.interpreter import Evaluated, Value
from tcalc.ops.history import whole_ancestry
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.elementwise import CAST, Elementwise
from tcalc.ops.pointwise.logic import equal, isfinite, isinf, isnan, where
from tcalc.ops.reduce.reductions import any_, max_, min_
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import BROADCAST, RESHAPE, broadcast_to, reshape, take_box
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import VARIABLE
from tcalc.session import Result, Session


class BlamedOperand(NamedTuple):
    label: str
    values: tuple[Array, ...]
    """The element, or the least and the greatest of the elements that went into the result."""


class Culprit(NamedTuple):
    value: Array
    at: Index
    origin: Origin | None
    held_by: str | None
    """For a value that no operation made, the name of its input; empty if that has none."""
    operands: tuple[BlamedOperand, ...] = ()
    too_large: tuple[Array, DType] | None = None
    """A finite result, and the dtype that could not hold it."""
    is_sparse: bool = False
    """Whether `at` is a place in a sparse tensor."""


class Blame(NamedTuple):
    result: str
    """The name of a result that it reaches."""
    chain: tuple[Culprit, ...]
    """In the order of events: a NaN may be made from an inf, and so may a finite number."""


def blame(
    session: Session, results: Mapping[str, Result], statements: Sequence[Evaluated] = (), *, nan_only: bool = False
) -> list[Blame]:
    """One for NaN and one for inf, where the results hold them. What was made comes before what an input held.

    Results that hold neither may still have been computed from one, as `1/inf` and `argmax([nan, 1])` are.

    The graph knows a sparse tensor only as a vector of values, and `statements` show where those without a name lie.
    """
    nodes = {name: result.values if isinstance(result, Sparse) else result for name, result in results.items()}
    nodes = {name: node for name, node in nodes.items() if node.size and (node.dtype.is_inexact or not nan_only)}
    if not nodes:
        return []
    search = _Search(session, nodes, _sparse_places([*results.values(), *session.scope.names.values()], statements))
    has_nan, has_inf = (True, False) if nan_only else search.has_nan_and_inf()
    if not has_nan and not has_inf:
        absorbed = search.of_absorbed(search.infinities) or search.of_absorbed(search.nans)
        return [absorbed] if absorbed else []
    of_nan = search.of_nan() if has_nan else None
    of_inf = search.of_inf() if has_inf else None
    if of_nan and of_inf and of_nan.chain[0].origin == of_inf.chain[0].origin and len(of_nan.chain) > 1:
        return [of_nan]
    return [found for found in (of_inf, of_nan) if found]


def _sparse_places(values: list[Value], statements: Sequence[Evaluated]) -> dict[Node, Node]:
    """From the values of each sparse tensor to its indices."""
    pending = list(statements)
    while pending:
        values.append((part := pending.pop()).value)
        pending += part.children
    places = {}
    for tensor in values:
        node = tensor.values if isinstance(tensor, Sparse) else None
        while node and isinstance(tensor, Sparse):
            places[node], node = tensor.indices, handed_on(node)
    return places


class _Search:
    def __init__(self, session: Session, results: Mapping[str, Node], sparse: Mapping[Node, Node]) -> None:
        self.sparse = sparse
        self.session = session
        self.results = results
        self.order = whole_ancestry(results.values())

    @cached_property
    def infinities(self) -> Provenance:
        return Provenance(list(self.results.values()), isinf)

    @cached_property
    def nans(self) -> Provenance:
        return Provenance(list(self.results.values()), isnan)

    def has_nan_and_inf(self) -> tuple[bool, bool]:
        tests = [any_(test(node)) for node in self.results.values() for test in (isnan, isinf)]
        found = self.session.arrays(tests)
        return any(found[0::2]), any(found[1::2])

    def of_inf(self) -> Blame | None:
        found = self._earliest(self.infinities)
        return found and Blame(found[0], (self._culprit(*found[1:]),))

    def of_nan(self) -> Blame | None:
        if not (found := self._earliest(self.nans)):
            return None
        name, node, index = found
        chain = [self._culprit(node, index)]
        if node.args and (marks := self.infinities.inherited(node)):
            (mark,) = self.session.arrays([_part(broadcast_to(marks, node.shape), index)])
            if mark.item():
                chain.insert(0, self._culprit(*self.infinities.source(mark.item())))
        return Blame(name, tuple(chain))

    def of_absorbed(self, causes: Provenance) -> Blame | None:
        aftermath = Aftermath(list(self.results.values()), causes)
        if not (found := self._earliest(aftermath)):
            return None
        name, maker, index = found
        mark = _part(aftermath.marks[maker], index)
        later = [node for node in self.order if node in aftermath.marks and node.serial > maker.serial]
        finite = [reshape(equal(aftermath.marks[node], mark) & isfinite(node), (-1,)) for node in later]
        firsts = self.session.arrays([min_(where(each, counting(each.size), math.inf)) for each in finite])
        node, first = next(pair for pair in zip(later, firsts, strict=True) if pair[1] < math.inf)
        if node.span is maker.span:
            return None  # A function's own steps may rely on an inf.
        place = tuple(map(int, np.unravel_index(int(first), node.shape)))
        return Blame(name, (self._culprit(maker, index), self._culprit(node, place)))

    def _earliest(self, provenance: Provenance) -> tuple[str, Node, Index] | None:
        names = [name for name, node in self.results.items() if node in provenance.marks]
        marks = self.session.arrays([max_(provenance.marks[self.results[name]]) for name in names])
        if not any(marks):
            return None
        best = int(np.argmax(marks))
        return names[best], *provenance.source(marks[best].item())

    def _culprit(self, node: Node, index: Index) -> Culprit:
        culprit = self._in_graph(node, index)
        alike = ancestry([node], lambda other: other.shape == node.shape and _is_elementwise(other))
        if node.ndim == 1 and (values := [each for each in alike if each in self.sparse and each.shape == node.shape]):
            (place,) = self.session.arrays([_part(self.sparse[values[-1]], (*index, 0), whole=[1])])
            return culprit._replace(at=tuple(place.reshape(-1).tolist()), is_sparse=True)
        return culprit

    def _in_graph(self, node: Node, index: Index) -> Culprit:
        if is_input(node):
            names = (other.params["name"] for other in self.order if other.op is VARIABLE and other.args[0] is node)
            return Culprit(self.session.arrays([_part(node, index)])[0], index, node.origin, next(names, ""))
        uncast = node.args[0] if node.op is CAST else node
        inner = uncast if uncast.span is node.span and uncast.args else node
        labelled = [(label, _extremes(part)) for label, part in _operands(inner, index)]
        wanted = [_part(node, index), _part(uncast, index), *(part for _, parts in labelled for part in parts)]
        value, wide, *rest = self.session.arrays(wanted)
        values = iter(rest)
        operands = tuple(BlamedOperand(label, tuple(next(values) for _ in parts)) for label, parts in labelled)
        too_large = (wide, node.dtype) if node.op is CAST and node.dtype.is_inexact else None
        return Culprit(value, self._as_written(node, index), node.origin, None, operands, too_large)

    def _as_written(self, node: Node, index: Index) -> Index:
        """The index in the shape that the operation finally gives its result."""
        position = np.ravel_multi_index(index, node.shape) if index else 0
        for later in self.order:
            if later.op in (CAST, RESHAPE) and later.args[0] is node and later.origin == node.origin:
                node = later
        return tuple(map(int, np.unravel_index(position, node.shape)))


def _part(node: Node, index: Index, whole: Sequence[int] = ()) -> Node:
    """The element that broadcasts to `index`, or all along the axes in `whole`."""
    places = zip(index[len(index) - node.ndim :], node.shape, strict=True)
    box = tuple(range(n) if axis in whole or n == 1 else range(at, at + 1) for axis, (at, n) in enumerate(places))
    part = take_box(node, box)
    return reshape(part, ()) if part.size == 1 else part


def _extremes(part: Node) -> list[Node]:
    if not part.shape:
        return [part]
    sizes = abs_(part) if part.dtype.kind == "c" else part
    return [min_(sizes), max_(sizes)] if part.size else []


def _operands(node: Node, index: Index) -> Iterator[tuple[str, Node]]:
    """What went into an element. Nodes inside one function are skipped, back to the operands that the user wrote."""
    if not _is_elementwise(node):
        for position, operand in enumerate(node.args):
            place = index[len(index) - aligned_rank(node, operand) :]
            part = _part(operand, (*place, *(0,) * operand.ndim)[: operand.ndim], reaching_axes(node, position))
            while operand.span is node.span and (operand.op is CAST or isinstance(operand.op, View)):
                operand = operand.args[0]
            yield _label(operand, node) or "its operand", part
        return

    def is_inside(other: Node) -> bool:
        return other is node or (other.span is node.span and _is_elementwise(other))

    for operand in ancestry([node], is_inside):
        if not is_inside(operand) and (label := _label(operand, node)):
            yield label, _part(operand, index)


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.op, Elementwise) or node.op in (CAST, BROADCAST)


def _label(operand: Node, user: Node) -> str:
    """Empty for what needs no showing."""
    if operand.op is VARIABLE:
        return operand.params["name"]
    origin = operand.origin
    source = operand.args[0] if operand.op is CAST else operand
    if source.op is CONSTANT and not source.shape:
        return ""
    if origin and origin.backward and origin.span is not user.span:
        return f"the gradient from {origin.span.text}"
    if origin is None or user.span is None or _encloses(origin.span, user.span):
        if not (user.origin and user.origin.backward):
            return "its operand"
        return "a term of it" if origin and origin.span is user.span else "the upstream gradient"
    return origin.span.text


def _encloses(outer: Span, inner: Span) -> bool:
    return outer.script is inner.script and outer.start <= inner.start and inner.end <= outer.end
