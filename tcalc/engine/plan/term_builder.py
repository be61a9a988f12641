"""Making terms, with hash-consing, and materialising those that cannot be computed where they are used."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from tcalc.dtypes import DType, Shape
from tcalc.engine.plan.stages import CallStage, RegionStage
from tcalc.engine.plan.terms import Buffer, Computed, Joined, Load, Term, Write, expression
from tcalc.graph.broadcasting import stripped
from tcalc.graph.kinds import Reduction, Rules
from tcalc.storage import Box, Layout

Task = Write | RegionStage | CallStage

_MANY_USES = 1 << 20
_MANY_RESULTS = 8


class TermBuilder:
    """`streams` says that buffers may be files, where many short writes are slow."""

    def __init__(self, *, streams: bool) -> None:
        self.streams = streams
        self.producers: dict[Buffer, list[Task]] = {}
        self.alone: set[Term] = set()
        """Those that have no C form, and share no region with those that have."""
        self._computed: dict[Any, Computed] = {}
        self._loads: dict[tuple[Buffer, Layout], Load] = {}
        self._stored: dict[Term, Load] = {}

    def load(self, buffer: Buffer, layout: Layout | None = None) -> Load:
        layout = layout or Layout.contiguous(buffer.shape)
        shape = stripped(layout.unbroadcast().shape)
        strides = zip(shape, layout.strides[len(layout.shape) - len(shape) :], strict=True)
        layout = Layout(shape, tuple(0 if extent == 1 else stride for extent, stride in strides), layout.offset)
        return self._loads.get((buffer, layout)) or self._loads.setdefault((buffer, layout), Load(buffer, layout))

    def computed(
        self, op: Rules, args: tuple[Term, ...], dtype: DType, params: Mapping[str, Any], rows: Shape | None = None
    ) -> Term:
        key = (op, args, dtype, *params.values())
        return self._computed.get(key) or self._computed.setdefault(key, Computed(op, args, dtype, params, rows))

    def elementwise(self, op: Rules, args: list[Term], shape: Shape, dtype: DType, params: Mapping[str, Any]) -> Term:
        rows, size = None, math.prod(shape)
        for position, arg in enumerate(args):
            # A kernel computes once a row what is constant along it. Anything else it would repeat for every row.
            repeats = arg.shape[-1:] > (1,) and arg.size < size and _is_worth_hoisting(arg, size)
            if repeats or not _fits_rows(arg, shape) or (rows and arg.rows and arg.rows != rows):
                args[position] = self.stored(arg)
            rows = rows or args[position].rows
        return self.computed(op, tuple(args), dtype, params, rows)

    def viewed(self, term: Term, shape: Shape, relayout: Callable[[Layout], Layout | None]) -> Term:
        """The same expression over viewed loads; or if one of them cannot be viewed, a view of its copy."""
        root = self.stored(term) if term.rows else term
        moved: dict[Term, Term] = {}
        for part in expression([root]):
            if isinstance(part, Load):
                if (layout := relayout(part.layout.broadcast(shape))) is None:
                    is_whole = term.size == math.prod(shape) and not isinstance(term, Load)
                    return self.viewed(self.stored(term) if is_whole else self.copy(term, shape), shape, relayout)
                moved[part] = self.load(part.buffer, layout)
            elif isinstance(part, Computed):
                moved[part] = self.computed(part.op, tuple(moved[arg] for arg in part.args), part.dtype, part.params)
            else:
                moved[part] = part
        return moved[root]

    def sliced(self, term: Term, shape: Shape, box: Box) -> Term:
        return term if box == tuple(map(range, shape)) else self.viewed(term, shape, lambda layout: layout.sliced(box))

    def stored(self, term: Term) -> Load:
        if isinstance(term, Load):
            return term
        return self._stored.get(term) or self._stored.setdefault(term, self.copy(term, term.shape))

    def holds(self, buffer: Buffer, term: Term) -> bool:
        """Whether the term is stored, and in this buffer."""
        return term in self._stored and self._stored[term].buffer is buffer

    def collects_results(self, term: Term) -> bool:
        """Whether it keeps many results of products or calls alive, as the gradient of a weight used in a loop does."""
        if len(term.reads) < _MANY_RESULTS:
            return False
        large = [self.producers[buffer][0] for buffer in term.reads if not buffer.source and buffer.size >= term.size]
        return sum(not isinstance(task, Write) for task in large) >= _MANY_RESULTS

    def copy(self, term: Term, shape: Shape) -> Load:
        """A new buffer of this shape, filled with the term."""
        buffer, layout = Buffer(shape, term.dtype), Layout.contiguous(stripped(shape))
        if not isinstance(term, Joined):
            self.write(buffer, layout, term)
        elif term.size < buffer.size:
            self.write(buffer, layout, self.stored(term))
        else:
            for box, piece in term.pieces:
                self.write(buffer, layout.sliced(box), piece)
            if self.streams and term.has_short_runs:
                # The two stages become a loop, which assembles whole rows in memory.
                return self.copy(self.load(buffer), shape)
        return self.load(buffer)

    def write(self, buffer: Buffer, part: Layout, value: Term) -> None:
        value = value if _fits_rows(value, part.shape) else self.stored(value)
        self.add(Write(buffer, _over(part, value.rows or stripped(part.shape)), value))

    def fold(self, buffer: Buffer, part: Layout, value: Term, shape: Shape, op: Reduction) -> None:
        """Reduces a value of this shape into a part of a buffer, over the axes on which that has length 1."""
        value = value if value.rows in (None, stripped(shape)) else self.stored(value)
        self.add(Write(buffer, _over(part, stripped(shape)), value, op))

    def add(self, write: Write) -> None:
        self.producers.setdefault(write.buffer, []).append(write)


def _over(part: Layout, domain: Shape) -> Layout:
    rank = len(stripped(part.shape))
    return Layout(stripped(part.shape), part.strides[len(part.shape) - rank :], part.offset).broadcast(domain)


def _is_worth_hoisting(term: Term, uses: int) -> bool:
    """Whether a pass of its own costs less than computing the term anew at each of that many elements."""
    return term.is_costly or (uses >= _MANY_USES and uses >= 16 * term.size and len(term.members) > 1)


def _fits_rows(term: Term, shape: Shape) -> bool:
    """Whether a value of this shape can be computed on the rows that `term` needs."""
    if term.rows is None:
        return True
    shape = stripped(shape)
    return shape == term.rows or shape == stripped((*term.rows[:-1], 1))
