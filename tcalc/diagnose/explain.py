"""An expression as a tree, with each part's value, its gradient, and the digits that rounding has cost it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tcalc.autodiff.reverse import gradients
from tcalc.dtypes import FLOAT64, Array
from tcalc.errors import DTypeError, Span
from tcalc.graph.node import Node, ancestry, originating
from tcalc.interpreter import Evaluated
from tcalc.ops.overflow import in_floats
from tcalc.ops.pointwise.arithmetic import abs_, clip
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.pointwise.exponential import log10
from tcalc.ops.pointwise.logic import equal, isfinite, isinf, isnan, where
from tcalc.ops.rebuild import rebuilt
from tcalc.ops.reduce.reductions import max_, mean, min_, sum_
from tcalc.ops.sparse.tensor import Sparse
from tcalc.session import Session

MOST_ROWS = 300
_SHOWN_WHOLE = 3
# One rounding costs no digit, and a few of them cost a fraction of one.
_NOTABLE_LOSS = 0.5


class Preview(NamedTuple):
    """A few elements whole, or else the range of the finite ones (of complex numbers: of their magnitudes)."""

    whole: Array | None = None
    range: tuple[Array, Array] | None = None
    nan: int = 0
    inf: int = 0
    true: tuple[int, int] | None = None
    """For booleans: how many are true, and of how many."""


class Loss(NamedTuple):
    """Decimal digits that are wrong against float64, beyond the last one that the dtype holds."""

    mean: float
    worst: float
    of: float


@dataclass(eq=False)
class Row:
    span: Span
    value: Node | Sparse | None
    name: str = ""
    """Set where the row is the definition of a name."""
    children: list[Row] = field(default_factory=list)
    has_more: bool = False
    """Whether children were left out."""
    preview: Preview | None = None
    gradient: Preview | None = None
    loss: Loss | None = None
    wrapped: int = 0
    loses_most: bool = False

    @property
    def node(self) -> Node | None:
        return self.value.values if isinstance(self.value, Sparse) else self.value


def explain(session: Session, statements: Sequence[Evaluated], upstream: Node | None = None) -> Row:
    """The tree of the last statement. A name that an earlier statement assigned unfolds once, at its highest use."""
    rows = _unfold(statements)
    tensors = {row: node for row in rows if (node := row.node) is not None}
    exact = rebuilt(tensors.values(), widen=True)
    slopes = _gradients(rows[0], list(tensors.values()), upstream)
    wanted = {
        row: (_preview(node), _preview(slopes.get(node)), _loss(node, exact[node]), _wraps(node, row.span))
        for row, node in tensors.items()
    }
    values = iter(session.arrays([node for each in wanted.values() for part in each for node in part]))
    for row, each in wanted.items():
        value, gradient, loss, wrapped = ([next(values) for _ in part] for part in each)
        row.preview, row.gradient = _as_preview(value, tensors[row]), _as_preview(gradient, tensors[row])
        row.loss = Loss(float(loss[0]), float(loss[1]), -math.log10(tensors[row].dtype.epsilon / 2)) if loss else None
        row.wrapped = max(map(int, wrapped), default=0)
    _mark_greatest_loss(rows)
    return rows[0]


def _unfold(statements: Sequence[Evaluated]) -> list[Row]:
    """Level by level, so that a tree that is too large keeps its top."""
    definitions = {id(statement.value): statement for statement in statements if statement.syntax.kind == "assignment"}
    rows: list[Row] = []
    pending: deque[tuple[Evaluated, Row | None]] = deque([(statements[-1], None)])
    while pending:
        part, parent = pending.popleft()
        if parent and len(rows) >= MOST_ROWS:
            parent.has_more = True
            continue
        value, name = part.value, ""
        if part.syntax.kind in ("name", "assignment") and (definition := definitions.pop(id(value), None)):
            name, part = definition.syntax.value, definition.children[0]
        row = Row(part.span, value if isinstance(value, Node | Sparse) else None, name)
        rows.append(row)
        if parent:
            parent.children.append(row)
        is_alias = name and part.syntax.kind == "name" and id(part.value) in definitions
        pending += [(child, row) for child in ([part] if is_alias else _operands(part))]
    return rows


def _operands(part: Evaluated) -> Iterator[Evaluated]:
    """The tensors below a part, also those in its lists and keywords. Literals speak for themselves."""
    pending = part.children[::-1]
    while pending:
        child = pending.pop()
        if child.syntax.kind == "keyword" or not isinstance(child.value, Node | Sparse):
            pending += child.children[::-1] if child.syntax.kind != "attribute" else []
        elif not _is_literal(child):
            yield child


def _is_literal(part: Evaluated) -> bool:
    if part.syntax.kind == "operator" and len(part.children) == 1:
        part = part.children[0]
    return part.syntax.kind == "literal" or part.span.text in ("True", "False")


def _gradients(root: Row, nodes: list[Node], upstream: Node | None) -> dict[Node, Node | None]:
    targets = [node for node in nodes if node.dtype.is_inexact and node is not root.node]
    if not (targets and isinstance(root.value, Node) and root.value.dtype.is_inexact):
        return {}
    try:
        return dict(zip(targets, gradients(root.value, targets, upstream), strict=True))
    except DTypeError:
        return {}


def _preview(node: Node | None) -> list[Node]:
    if node is None or node.size <= (_SHOWN_WHOLE if node.ndim < 2 else 1):
        return [node] if node else []
    if node.dtype.kind == "b":
        return [sum_(node)]
    if not node.dtype.is_inexact:
        return [min_(node), max_(node)]
    sizes, finite = abs_(node) if node.dtype.kind == "c" else node, isfinite(node)
    bounds = [min_(where(finite, sizes, math.inf)), max_(where(finite, sizes, -math.inf))]
    return [*bounds, sum_(isnan(node)), sum_(isinf(node) & ~isnan(node))]


def _as_preview(values: list[Array], node: Node) -> Preview | None:
    if not values:
        return None
    if len(values) == 1:
        return Preview(values[0]) if values[0].shape == node.shape else Preview(true=(int(values[0]), node.size))
    nan, inf = map(int, values[2:] or (0, 0))
    return Preview(None, (values[0], values[1]), nan, inf)


def _loss(node: Node, exact: Node) -> list[Node]:
    if not node.dtype.is_inexact or not node.size or exact is node:
        return []
    # A float64 node can still lose digits, through narrower operands.
    unit = node.dtype.epsilon / 2
    value = cast(node, exact.dtype)
    error = abs_(value - exact) / abs_(exact)
    agree = equal(value, exact) | (isnan(value) & isnan(exact))
    lost = where(agree, 0, log10(where(isnan(error), 1, clip(error, cast(unit, FLOAT64), cast(1, FLOAT64))) / unit))
    return [mean(lost), max_(lost)]


def _wraps(result: Node, span: Span) -> list[Node]:
    """For each integer step of one operation, how many elements are far from what float64 gives."""
    counts = []
    for node in ancestry([result], lambda node: node is result or node.span == span):
        if node.span != span or not node.dtype.is_integer or not node.size:
            continue
        op = node.op
        if op.expand and not (op.over or op.stacked):
            with originating(node.origin):
                steps = op.expand(*node.args, **node.params)
            counts += _wraps(steps, span) if steps else []
        elif op is CAST or (op.wraps and node.args[0].dtype.is_integer):
            true = cast(node.args[0], FLOAT64) if op is CAST else in_floats(node, node.args)
            # Wrapping moves a value by a multiple of the dtype's range, and rounding moves it by far less.
            counts.append(sum_(~(abs_(true - cast(node, FLOAT64)) < 2.0 ** (8 * node.dtype.itemsize - 1))))
    return counts


def _mark_greatest_loss(rows: list[Row]) -> None:
    """The row that adds most to the error of its operands. The typical element counts before the worst one."""

    def error(row: Row, digits: float) -> float:
        return digits - row.loss.of if row.loss else -math.inf

    for measure in ("mean", "worst"):
        added = {}
        for row in rows:
            if row.loss:
                inherited = [error(child, getattr(child.loss, measure)) for child in row.children if child.loss]
                added[row] = error(row, getattr(row.loss, measure)) - max([-row.loss.of, *inherited])
        if added and max(added.values()) >= _NOTABLE_LOSS:
            max(added, key=lambda row: added[row]).loses_most = True
            return
