"""Fusing through concatenation, and so through stack, pad, roll and the gradients of slices.

A join stays a set of boxes with a term for each. Elementwise ops, slices, transposes and reductions work box by box,
and when the join is stored at last, each box is a write of its own. Every function gives None where that does not pay.
"""

from __future__ import annotations

import math

from tcalc.dtypes import Shape
from tcalc.engine.plan.term_builder import TermBuilder
from tcalc.engine.plan.terms import Buffer, Joined, Piece, Term
from tcalc.graph.broadcasting import stripped
from tcalc.graph.kinds import Reduction
from tcalc.graph.node import Node
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.shape.views import SLICE, TRANSPOSE
from tcalc.storage import Box, Layout

# Each piece is a pass of its own, and a large one has a kernel of its own.
_MOST_PIECES = 25
_LONGEST_ASSEMBLED_ROW = 1 << 18


def concatenated(terms: TermBuilder, node: Node, args: list[Term]) -> Term:
    def pieces(parts: list[Term]) -> list[Piece]:
        axis, found = node.params["axis"], []
        for part, operand, start in zip(parts, node.args, node.params["starts"], strict=False):
            for box, piece in _pieces(terms, part, operand.shape) if operand.size else ():
                moved = range(start + box[axis].start, start + box[axis].stop)
                found.append(((*box[:axis], moved, *box[axis + 1 :]), piece))
        return found

    nested = _joined(terms, node, pieces(args)) if any(isinstance(arg, Joined) for arg in args) else None
    return nested or Joined(node.shape, node.dtype, pieces([unjoined(terms, arg) for arg in args]))


def unjoined(terms: TermBuilder, term: Term) -> Term:
    return terms.stored(term) if isinstance(term, Joined) else term


def piecewise(terms: TermBuilder, node: Node, args: list[Term]) -> Term | None:
    """The term for a node that has a join among its operands."""
    if isinstance(node.op, Elementwise):
        return _mapped(terms, node, args)
    if node.op is not SLICE and node.op is not TRANSPOSE and not isinstance(node.op, Reduction):
        return None
    pieces = _pieces(terms, args[0], node.args[0].shape)
    if len(pieces) > _MOST_PIECES:
        return None
    if isinstance(node.op, Reduction):
        return _reduced(terms, node, pieces)
    return _joined(terms, node, (_sliced if node.op is SLICE else _transposed)(terms, node, pieces))


def _pieces(terms: TermBuilder, term: Term, shape: Shape) -> list[Piece]:
    """A partition of `shape`."""
    if isinstance(term, Joined) and term.shape == stripped(shape):
        return [((range(1),) * (len(shape) - len(box)) + box, piece) for box, piece in term.pieces]
    return [(tuple(map(range, shape)), unjoined(terms, term))]


def _joined(terms: TermBuilder, node: Node, pieces: list[Piece]) -> Term | None:
    if len(pieces) == 1:
        return pieces[0][1]
    joined = Joined(node.shape, node.dtype, pieces)
    is_scattered = joined.has_short_runs and math.prod(joined.shape[joined.cut_axes[0] :]) > _LONGEST_ASSEMBLED_ROW
    return None if len(pieces) > _MOST_PIECES or (terms.streams and is_scattered) else joined


def _extents(box: Box) -> Shape:
    return tuple(map(len, box))


def _mapped(terms: TermBuilder, node: Node, args: list[Term]) -> Term | None:
    """On the common refinement of the operands' partitions."""
    if any(arg.rows for arg in args):
        return None
    cells: list[tuple[Box, list[Piece]]] = [(tuple(map(range, node.shape)), [])]
    for arg in args:
        pieces = _pieces(terms, arg, node.shape)
        if len(pieces) > _MOST_PIECES:
            return None
        meetings = ((_intersection(cell, piece[0]), [*sources, piece]) for cell, sources in cells for piece in pieces)
        if len(cells := [meeting for meeting in meetings if all(meeting[0])]) > _MOST_PIECES:
            return None
    mapped: list[Piece] = []
    for cell, sources in cells:
        operands = [terms.sliced(piece, _extents(box), _within(cell, box)) for box, piece in sources]
        mapped.append((cell, terms.elementwise(node.op, operands, _extents(cell), node.dtype, node.params)))
    return _joined(terms, node, mapped)


def _intersection(a: Box, b: Box) -> Box:
    return tuple(range(max(m.start, n.start), min(m.stop, n.stop)) for m, n in zip(a, b, strict=True))


def _within(part: Box, box: Box) -> Box:
    """A part of a box, counted from the box's corner."""
    return tuple(range(m.start - n.start, m.stop - n.start, m.step) for m, n in zip(part, box, strict=True))


def _sliced(terms: TermBuilder, node: Node, pieces: list[Piece]) -> list[Piece]:
    found = []
    for box, piece in pieces:
        kept = tuple(map(_positions_inside, node.params["box"], box))
        if all(kept):
            part = tuple(taken[at.start : at.stop] for taken, at in zip(node.params["box"], kept, strict=True))
            found.append((kept, terms.sliced(piece, _extents(box), _within(part, box))))
    return found


def _positions_inside(taken: range, interval: range) -> range:
    """Which of the indices in `taken` lie in the interval."""
    near, far = (interval[0], interval[-1])[:: 1 if taken.step > 0 else -1]
    return range(max(-((taken.start - near) // taken.step), 0), min((far - taken.start) // taken.step + 1, len(taken)))


def _transposed(terms: TermBuilder, node: Node, pieces: list[Piece]) -> list[Piece]:
    axes = node.params["axes"]
    return [
        (tuple(box[axis] for axis in axes), terms.viewed(piece, _extents(box), lambda layout: layout.transposed(axes)))
        for box, piece in pieces
    ]


def _reduced(terms: TermBuilder, node: Node, pieces: list[Piece]) -> Term | None:
    """A partial result for each piece, where all of them span the axes that are kept. Rows fuse better whole."""
    op, shape, axes = node.op, node.args[0].shape, node.params["axes"]
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if any(len(box[axis]) < shape[axis] for box, _ in pieces for axis in kept) or node.size * 1024 > math.prod(shape):
        return None
    if axes == (len(shape) - 1,) and node.size > 1 and shape[-1] <= _LONGEST_ASSEMBLED_ROW:
        return None
    partials, result = Buffer((len(pieces), *node.shape), op.accumulator(node.dtype)), Buffer(node.shape, node.dtype)
    part = Layout.contiguous(node.shape)
    for at, (box, piece) in enumerate(pieces):
        terms.fold(partials, part._replace(offset=at * node.size), piece, _extents(box), op)
    terms.fold(result, part, terms.load(partials), partials.shape, op)
    return terms.load(result)
