"""Which operation made each NaN, or each inf, of a result: taint tracking, element by element.

Beside every value runs a tensor of marks: 0 where the element is clean, and else a number that names the node and the
element where the NaN or inf began. Marks follow the data through `where`, indices and sums, so what never reaches the
result is never blamed. They are a graph like any other, so they stream.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tcalc.diagnose.scan import Index
from tcalc.dtypes import FLOAT64, numeric
from tcalc.graph.kinds import ELEMENTS, MATRICES, Composite, Product, Reduction
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.pointwise.arithmetic import maximum
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.pointwise.logic import WHERE, equal, isnan, where
from tcalc.ops.reduce.cumulative import CUMSUM
from tcalc.ops.reduce.reductions import max_
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import BROADCAST, broadcast_to, reshape

_SPELLED_OUT = ("name", "literal", "attribute")


def is_input(node: Node) -> bool:
    """A file, or a number that the user wrote. A constant inside a function is part of that function."""
    return node.op is STORED or (node.op is CONSTANT and (node.origin is None or node.origin.function in _SPELLED_OUT))


def handed_on(node: Node) -> Node | None:
    return None if node.op.same_as is None else node.args[node.op.same_as]


def reaching_axes(node: Node, position: int) -> tuple[int, ...]:
    """The axes of an operand along which any element may affect an element of the result."""
    op, operand = node.op, node.args[position]
    if op.over == ELEMENTS:
        return ()
    if isinstance(op, Product):
        return (operand.ndim - 1 - position,)
    if op.over == MATRICES:
        return tuple(range(node.args[0].ndim - 2, operand.ndim))
    if (along := node.params.get(op.over)) is None or operand.ndim != node.ndim:
        return tuple(range(operand.ndim))
    axes = (along,) if isinstance(along, int) else along
    return tuple(at for at in range(node.ndim) if at in axes or operand.shape[at] not in (1, node.shape[at]))


def aligned_rank(node: Node, operand: Node) -> int:
    """How many axes the operand counts as having. A stack of matrices lines up at the front, all else at the end."""
    return operand.ndim if node.op.over == ELEMENTS or isinstance(node.op, Product) else node.ndim


class Provenance:
    """A larger mark is an earlier operation, or an earlier element of it. Inputs have the smallest."""

    def __init__(self, roots: Sequence[Node], is_bad: Callable[[Node], Node]) -> None:
        self._is_bad = is_bad
        order = [node for node in ancestry(roots) if self._is_followed(node)]
        floats = [node for node in order if node.dtype.is_inexact]
        self._ranked = sorted(floats, key=lambda node: (is_input(node), node.serial))
        self._starts = [0, *itertools.accumulate(node.size for node in self._ranked)]
        self._positions = functools.cache(counting)
        tops = {node: self._starts[-1] - start for node, start in zip(self._ranked, self._starts, strict=False)}
        self.marks: dict[Node, Node] = {}
        """A node that has none is clean."""
        for node in order:
            if marks := self._marks_of(node, tops[node]) if node in tops else self.inherited(node):
                self.marks[node] = marks if node in tops else broadcast_to(marks, node.shape)

    def _is_followed(self, node: Node) -> bool:
        return node.dtype.is_inexact and node.size > 0

    def source(self, mark: float) -> tuple[Node, Index]:
        position = self._starts[-1] - int(mark)
        rank = bisect.bisect_right(self._starts, position) - 1
        node = self._ranked[rank]
        within = min(position - self._starts[rank], node.size - 1)
        return node, tuple(map(int, np.unravel_index(within, node.shape)))

    def _marks_of(self, node: Node, top: int) -> Node | None:
        if _is_filler(node) or (node.op is CONSTANT and _is_finite(node)):
            return None
        if _only_moves(node):
            return self.inherited(node)
        return self._marked(node, float(top) - reshape(self._positions(node.size), node.shape), self.inherited(node))

    def _marked(self, node: Node, own: Node, inherited: Node | None) -> Node | None:
        return where(self._is_bad(node), own if inherited is None else where(inherited > 0, inherited, own), 0.0)

    def _moved(self, node: Node) -> Node:
        clean = cast(0.0, FLOAT64)
        operands = [
            arg if position in node.op.indices else self.marks.get(arg) or broadcast_to(clean, arg.shape)
            for position, arg in enumerate(node.args)
        ]
        return Node(node.op, tuple(operands), node.shape, FLOAT64, node.params)

    def inherited(self, node: Node) -> Node | None:
        """The largest mark among the elements that each element of the node is computed from."""
        if operand := handed_on(node):
            return self.marks.get(operand) and broadcast_to(self.marks[operand], node.shape)
        if _only_moves(node):
            return self._moved(node)
        if isinstance(node.op, Composite) and not node.op.over:
            return self._through_expansion(node)
        if node.op is WHERE:
            condition, *branches = node.args
            otherwise = self._tested(condition) or cast(0.0, FLOAT64)
            return where(condition, *(self.marks.get(branch) or otherwise for branch in branches))
        found = []
        for position, operand in enumerate(node.args):
            if (marks := self.marks.get(operand)) and not _is_own_mask(node, operand):
                marks = _gathered(node, marks, max_(marks, reaching_axes(node, position), keepdims=True))
                found.append(reshape(marks, (*marks.shape, *(1,) * node.ndim)[: aligned_rank(node, operand)]))
        return functools.reduce(maximum, found) if found else None

    def _through_expansion(self, node: Node) -> Node | None:
        """The steps of a composite pass marks on, and make none: the blame is the composite's."""
        result = node.op.expand(*node.args, **node.params)
        for step in ancestry([result], lambda step: step not in node.args):
            if step not in node.args and self._is_followed(step) and (marks := self.inherited(step)):
                self.marks[step] = broadcast_to(marks, step.shape)
        return self.marks.get(result)

    def _tested(self, condition: Node) -> Node | None:
        """The marks of the NaNs that a condition looks for. The NaN that `median` then fills in is not a new one."""
        if isinstance(condition.op, Reduction) and (marks := self._tested(condition.args[0])):
            return max_(marks, condition.params["axes"], keepdims=True)
        return self.marks.get(condition.args[0]) if condition.op is isnan else None


class Aftermath(Provenance):
    """Marks that stay on all that is computed from what `causes` marks, be it finite, an integer or a boolean.

    A NaN or inf that was given or filled in has none.
    """

    def __init__(self, roots: Sequence[Node], causes: Provenance) -> None:
        self._causes = causes
        super().__init__(roots, causes._is_bad)

    def _is_followed(self, node: Node) -> bool:
        return node.size > 0

    def _marked(self, node: Node, own: Node, inherited: Node | None) -> Node | None:
        if is_input(node) or node.op is WHERE:
            return inherited and broadcast_to(inherited, node.shape)
        if isinstance(node.op, Reduction) and node.op.selects:
            inherited = inherited and max_(
                where(equal(node.args[0], node), self.marks[node.args[0]], 0.0), node.params["axes"], keepdims=True
            )
        made = where(equal(self._causes.marks[node], own), own, 0.0)
        return made if inherited is None else maximum(inherited, made)


def _is_own_mask(node: Node, operand: Node) -> bool:
    """Whether the operand is a mask or an index that a floating function or its gradient made for itself."""
    return node.dtype.is_inexact and not operand.dtype.is_inexact and operand.span is node.span


def _is_finite(constant: Node) -> bool:
    return bool(np.isfinite(numeric(constant.params["value"])).all())


def _is_filler(node: Node) -> bool:
    """A NaN or inf constant inside a function, in any dtype. The op that uses it counts as having made it."""
    while node.op is CAST:
        node = node.args[0]
    return node.op is CONSTANT and not is_input(node) and not _is_finite(node)


def _gathered(node: Node, marks: Node, largest: Node) -> Node:
    """In a running sum or a scatter, only some of a line reaches each element. A sum of one mark is that mark."""
    if not (node.op.adds or node.op.scans):
        return largest
    op, params = (CUMSUM, {"axis": node.params["axis"], "backward": False}) if node.op.scans else (node.op, node.params)

    def added(terms: Node) -> Node:
        return Node(op, (cast(terms, FLOAT64), *node.args[1:]), node.shape, FLOAT64, params)

    return where(added(marks > 0) > 1, largest, added(marks))


def _only_moves(node: Node) -> bool:
    """Sorting routes elements too, but by their values."""
    op = node.op
    return op.same_as is not None or op is BROADCAST or (op.routes and not (op.adds or getattr(op, "along_axis", 0)))
