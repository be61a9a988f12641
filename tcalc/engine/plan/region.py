"""A region: straight-line SSA code over one index space, with several inputs and outputs. A kernel sees no more."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tcalc.dtypes import DType, Shape
from tcalc.engine.plan.terms import GATHER, LOAD, Buffer, Computed, Load, Scalar, Term, Write, expression
from tcalc.graph.kinds import Call, Product, Reduction
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import cost_of
from tcalc.ops.reduce.reductions import SUM
from tcalc.storage import Layout

# In additions: what it costs NumPy to read or write an element across the order of its tensor.
_TRANSPOSING_COST = 4
ANY_LAYOUT = Layout((), ())
"""For a kernel that gets its layouts with each call."""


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


class Carry(NamedTuple):
    """The axis of a scan that spans tiles. They then run in its direction, and each hands its totals to the next."""

    axis: int
    backward: bool


class Region(NamedTuple):
    """Every layout has the region's `shape`. Its axes are in memory order, and as few as the layouts allow."""

    shape: Shape
    inputs: tuple[Input, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[Output, ...]
    whole_rows: bool = False
    carry: Carry | None = None
    """If set, the last instruction is that scan."""

    def transposed(self, axes: Sequence[int]) -> Region:
        if list(axes) == sorted(axes):
            return self
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes),
            inputs=tuple(access._replace(layout=access.layout.transposed(axes)) for access in self.inputs),
            outputs=tuple(access._replace(layout=access.layout.transposed(axes)) for access in self.outputs),
            carry=self.carry and self.carry._replace(axis=axes.index(self.carry.axis)),
        )

    def operand_dtype(self, step: Instruction) -> DType:
        """That of the last operand: only the condition of `where` differs, and it comes first."""
        return self.instructions[step.args[-1]].dtype

    def varying_axes(self, row_axis: int = -1) -> list[frozenset[int]]:
        """For each value, the axes along which it changes. Reductions, scans and calls work along `row_axis`."""
        axes, found = range(len(self.shape)), []
        for op, args, _, params in self.instructions:
            if op is LOAD:
                found.append(frozenset(itertools.compress(axes, self.inputs[params["input"]].layout.strides)))
            elif isinstance(op, Reduction | Call):
                found.append(frozenset(axis for axis in axes if axis != axes[row_axis] or isinstance(op, Call)))
            else:
                found.append(frozenset().union(*(found[arg] for arg in args)))
        return found

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_product(self) -> bool:
        """Its last three axes are then the rows, the columns and the inner axis of a matrix product."""
        return isinstance(self.instructions[-1].op, Product)

    @property
    def is_copy(self) -> bool:
        """Whether it only moves elements, along their order in memory."""
        computes = any(step.args for step in self.instructions) or any(output.fold for output in self.outputs)
        return not (computes or self._crossings)

    @property
    def is_thin_product(self) -> bool:
        """Whether reading takes longer than multiplying."""
        return self.is_product and min(self.shape[-3:]) <= 16

    @property
    def tables(self) -> dict[int, list[int]]:
        """The inputs that it gathers from, each with the strides of the axes that its layout leaves out."""
        found: dict[int, list[int]] = {}
        for step in self.instructions:
            if step.op is GATHER:
                found.setdefault(self.instructions[step.args[0]].params["input"], []).append(step.params["stride"])
        return found

    @property
    def work(self) -> int:
        """In additions of one element."""
        steps = self.instructions
        cost = sum(cost_of(step.op, steps[step.args[0]].dtype, step.dtype) for step in steps if step.args)
        cost += sum(out.fold.cost for out in self.outputs if out.fold)
        return self.size * (max(cost, 1) + _TRANSPOSING_COST * len(self._crossings))

    @property
    def crossing(self) -> int | None:
        """The axis along which a transposed operand is contiguous."""
        return next(iter(self._crossings), None)

    @property
    def _crossings(self) -> list[int]:
        accesses = () if self.is_product else self.inputs + self.outputs
        return [axis for access in accesses if (axis := access.layout.crossing) is not None]


def fused_region(writes: Sequence[Write], stored: Mapping[Term, Load]) -> tuple[Region, list[Buffer]]:
    """The region for writes over one domain, and the buffer behind each of its inputs. It loads what is `stored`."""
    needed = expression((write.value for write in writes), stored)
    terms = list(dict.fromkeys(stored.get(term, term) for term in needed))
    index = {term: position for position, term in enumerate(terms)}
    index |= {term: index[stored[term]] for term in needed if term in stored}
    loads = {term: position for position, term in enumerate(term for term in terms if isinstance(term, Load))}
    whole_rows = any(write.value.rows for write in writes)
    layouts = [load.layout.broadcast(writes[0].domain) for load in loads] + [write.layout for write in writes]
    carry = None
    if totals := writes[0].carry:
        totals, *layouts = simplified([totals, *layouts], whole_rows)
        scan = writes[0].value
        assert isinstance(scan, Computed)
        carry = Carry(totals.strides.index(0), scan.params.get("backward", False))
    else:
        layouts = simplified(layouts, whole_rows)

    def instruction(term: Term) -> Instruction:
        if isinstance(term, Computed):
            return Instruction(term.op, tuple(index[arg] for arg in term.args), term.dtype, term.params)
        if isinstance(term, Load):
            return Instruction(LOAD, (), term.dtype, {"input": loads[term]})
        assert isinstance(term, Scalar)
        return Instruction(CONSTANT, (), term.dtype, {"value": term.value})

    inputs = tuple(Input(load.dtype, layout) for load, layout in zip(loads, layouts, strict=False))
    outputs = tuple(
        Output(write.buffer.dtype, layout, index[write.value], write.fold)
        for write, layout in zip(writes, layouts[len(loads) :], strict=True)
    )
    region = Region(layouts[0].shape, inputs, tuple(map(instruction, terms)), outputs, whole_rows, carry)
    return region, [load.buffer for load in loads]


def product_region(op: Product, operands: Sequence[Layout], dtype: DType, result: Buffer) -> Region:
    """A matrix product as a sum over the inner axis, so that it is cut into tiles like any other region.

    Its operands have this dtype. Half ones are multiplied and added in float32.
    """
    *batch, rows, columns = result.shape
    inner = operands[0].shape[-1]
    shape = (*result.shape, inner)
    a, b = operands[0].broadcast((*batch, rows, inner)), operands[1].broadcast((*batch, inner, columns))
    inputs = (
        Input(dtype, Layout(shape, (*a.strides[:-1], 0, a.strides[-1]), a.offset)),
        Input(dtype, Layout(shape, (*b.strides[:-2], 0, b.strides[-1], b.strides[-2]), b.offset)),
    )
    loads = [Instruction(LOAD, (), dtype, {"input": position}) for position in range(2)]
    output = Output(result.dtype, Layout.contiguous((*result.shape, 1)).broadcast(shape), 2, SUM)
    return Region(shape, inputs, (*loads, Instruction(op, (0, 1), dtype.wide, {})), (output,))


def copy_region(size: int, dtype: DType) -> Region:
    flat, load = Layout.contiguous((size,)), Instruction(LOAD, (), dtype, {"input": 0})
    return Region(flat.shape, (Input(dtype, flat),), (load,), (Output(dtype, flat, 0),))


def single_op(
    op: Any, operands: Sequence[DType], dtype: DType, params: Mapping[str, Any], layout: Layout = ANY_LAYOUT
) -> Region:
    """A region of one elementwise op."""
    loads = [Instruction(LOAD, (), operand, {"input": at}) for at, operand in enumerate(operands)]
    inputs = tuple(Input(operand, layout) for operand in operands)
    step = Instruction(op, tuple(range(len(loads))), dtype, params)
    return Region(layout.shape, inputs, (*loads, step), (Output(dtype, layout, len(loads)),))


def simplified(layouts: list[Layout], whole_rows: bool) -> list[Layout]:
    """The layouts with their axes in the memory order of the largest, and coalesced wherever all of them allow it."""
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
