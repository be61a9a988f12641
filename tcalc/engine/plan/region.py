"""A region: straight-line code over one index space, with several inputs and outputs. It is all that a kernel sees."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tcalc.dtypes import DType, Shape
from tcalc.engine.plan.terms import LOAD, Term, expression
from tcalc.graph.kinds import Product, Reduction
from tcalc.ops.reduce.reductions import SUM
from tcalc.storage import Layout

# In additions: what it costs NumPy to read or write an element across the order of its tensor.
_TURNING_COST = 4


class Instruction(NamedTuple):
    """One value, computed from earlier ones.

    A LOAD is the input `params["input"]`, and a CONSTANT is the scalar `params["value"]`. A reduction or a call works
    along the whole last axis.
    """

    op: Any
    args: tuple[int, ...]
    dtype: DType
    params: Mapping[str, Any]


class Input(NamedTuple):
    dtype: DType
    layout: Layout


class Output(NamedTuple):
    """Where the value of an instruction goes. With a `fold`, it is reduced over the axes on which the stride is 0."""

    dtype: DType
    layout: Layout
    value: int
    fold: Reduction | None = None


class Region(NamedTuple):
    """Every layout has the region's `shape`. Its axes are in memory order, and as few as the layouts allow."""

    shape: Shape
    inputs: tuple[Input, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[Output, ...]
    whole_rows: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_product(self) -> bool:
        """Its last three axes are then the rows, the columns and the inner axis of a matrix product."""
        return isinstance(self.instructions[-1].op, Product)

    @property
    def work(self) -> int:
        """In additions of one element."""
        ops = [step.op for step in self.instructions if step.args] + [out.fold for out in self.outputs if out.fold]
        return self.size * (sum(op.cost for op in ops) + _TURNING_COST * len(self._crossings))

    @property
    def crossing(self) -> int | None:
        """The axis along which a transposed operand is contiguous."""
        return next(iter(self._crossings), None)

    @property
    def _crossings(self) -> list[int]:
        accesses: list[Input | Output] = [] if self.is_product else [*self.inputs, *self.outputs]
        return [axis for access in accesses if (axis := access.layout.crossing) is not None]

    @property
    def traffic(self) -> int:
        """The bytes that it reads and writes."""
        accesses: list[Input | Output] = [*self.inputs, *self.outputs]
        return sum(access.layout.unbroadcast().size * access.dtype.itemsize for access in accesses)


def domain_of(term: Term) -> Shape:
    """The index space over which a stored term is computed."""
    return term.params.get("domain") or term.rows or term.shape


def fused_region(roots: Sequence[Term]) -> tuple[Region, list[Term]]:
    """The region that computes terms of one domain, and the stored term behind each of its inputs."""
    domain = domain_of(roots[0])
    values = [root.args[0] if "domain" in root.params else root for root in roots]
    terms = expression(values)
    index = {term: position for position, term in enumerate(terms)}
    loads = {term: position for position, term in enumerate(term for term in terms if term.op is LOAD)}
    whole_rows = any(term.rows for term in values)
    layouts = [load.params["layout"] for load in loads] + [Layout.contiguous(root.shape) for root in roots]
    layouts = simplified([layout.broadcast(domain) for layout in layouts], whole_rows)
    region = Region(
        layouts[0].shape,
        tuple(Input(load.dtype, layout) for load, layout in zip(loads, layouts, strict=False)),
        tuple(
            Instruction(
                term.op,
                tuple(index[arg] for arg in term.args),
                term.dtype,
                {"input": loads[term]} if term.op is LOAD else term.params,
            )
            for term in terms
        ),
        tuple(
            Output(root.dtype, layout, index[value], None if value is root else root.op)
            for root, value, layout in zip(roots, values, layouts[len(loads) :], strict=True)
        ),
        whole_rows,
    )
    return region, [load.params["base"] for load in loads]


def product_region(term: Term) -> tuple[Region, list[Term]]:
    """A matrix product as a sum over the inner axis, so that it is cut into tiles like any other region."""
    *batch, rows, columns = term.params["shape"]
    inner = term.params["shapes"][0][-1]
    shape = (*batch, rows, columns, inner)
    a = term.args[0].params["layout"].broadcast((*batch, rows, inner))
    b = term.args[1].params["layout"].broadcast((*batch, inner, columns))
    inputs = (
        Input(term.dtype, Layout(shape, (*a.strides[:-1], 0, a.strides[-1]), a.offset)),
        Input(term.dtype, Layout(shape, (*b.strides[:-2], 0, b.strides[-1], b.strides[-2]), b.offset)),
    )
    loads = [Instruction(LOAD, (), term.dtype, {"input": position}) for position in range(2)]
    output = Output(term.dtype, Layout.contiguous((*batch, rows, columns, 1)).broadcast(shape), 2, SUM)
    region = Region(shape, inputs, (*loads, Instruction(term.op, (0, 1), term.dtype, {})), (output,))
    return region, [arg.params["base"] for arg in term.args]


def simplified(layouts: list[Layout], whole_rows: bool) -> list[Layout]:
    """The layouts with their axes in the memory order of the largest, and merged wherever all of them allow it."""
    shape = layouts[0].shape
    # Outputs come last, and win a tie: scattered writes cost more than scattered reads.
    leader = max(reversed(layouts), key=lambda layout: layout.unbroadcast().size)
    axes = [axis for axis, extent in enumerate(shape[:-1] if whole_rows else shape) if extent != 1]
    if all(leader.strides[axis] for axis in axes):
        axes.sort(key=lambda axis: -abs(leader.strides[axis]))
    groups: list[list[int]] = []
    for axis in axes:
        if groups and all(layout.strides[groups[-1][-1]] == layout.strides[axis] * shape[axis] for layout in layouts):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    if whole_rows:
        groups.append([len(shape) - 1])
    if not groups:
        return [Layout((1,), (0,), layout.offset) for layout in layouts]
    merged = tuple(math.prod(shape[axis] for axis in group) for group in groups)
    return [Layout(merged, tuple(layout.strides[group[-1]] for group in groups), layout.offset) for layout in layouts]
