"""The kinds of op, and the rules that an op states. Engines and transformations read these, not tables of names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import MAX_RANK, Array, DType, Shape, dtype_of
from tcalc.errors import LimitError
from tcalc.graph.node import Node, Op, Operand
from tcalc.storage import Layout

Library = Any
"""An engine's array functions under NumPy's names, with SciPy's special functions as `special`. Passed as `xp`."""

ELEMENTS, MATRICES, WHOLE = "<elements>", "<matrices>", "<whole>"
"""What an op works `over`, where no param names the axes."""

_MAX_SIZE = 1 << 62
_MAX_EXACT_SIZE = 1 << 20


class Selected(NamedTuple):
    """A gradient or slope that counts only where `mask` holds. Elsewhere it is 0, whatever multiplies it later."""

    value: Operand
    mask: Node


Adjoint = Callable[..., Node | Selected | None]
Walker = Callable[[Node, Sequence[Node], Node], list[Node | None]]
"""`(output, targets, upstream)` gives a gradient for each target, as `tcalc.autodiff.reverse.gradients` does."""


class Rules(Op):
    """What every kind of op may state.

    adjoint: `(g, node, position)` gives the vector-Jacobian product for the operand at `position`, or None. Rules are
        written without conjugates, and may leave broadcasting and dtype to the backward pass. An op with no adjoint is
        a constant to every gradient.
    expand: `(*operands, **params)` gives the same value from other ops, or None to keep this one. It sees lowered
        operands, and its result is cast to the node's dtype.
    on_cpu: the same, for what is quicker on a CPU. It is tried first, but not where memory is short.
    compute: `(xp, *arrays, **params)` gives the value. It must not change its operands.
    exact: `(*arrays, **params)` gives the value from arrays of Python integers, for bare integers and booleans.
    local: an element of an operand affects only the element of the result that it broadcasts with. The adjoint then
        gets `g` in any shape that broadcasts to the node's, and what was not selected stays unselected.
    routes: the op only moves elements, so that its adjoint also carries a selection back. `drops` adds that it
        leaves some elements out, which then count as not selected.
    takes_walker: the adjoint has to take gradients itself, and gets the `Walker` as a fourth argument.
    over: what the op takes together, like the core dimensions of a NumPy gufunc; vmap and `--why` follow from it.
        `ELEMENTS`: nothing, and operands broadcast. The name of a param: the axis or axes that it holds, and the other
        axes line up. `MATRICES`: the last two axes of the first operand, whose other axes lead every operand and the
        result. `WHOLE`: everything, so vmap loops. A `Composite` may leave it out, and then its expansion decides.
    indices: the positions of the operands that say where, and are the same for every line.
    stacked: `(count, **params)` gives the params that change when the operands get a new first axis of that length.
        The param that `over` names needs no such rule.
    same_as: the position of an operand whose value the op only hands on. It then needs no `expand`.
    adds: each element of the result is a sum of some elements of the first operand.
    scans: each element of the result depends on those up to it along the param `axis`.
    wraps: an integer result can overflow. Sums, scans, products and elementwise ops do unless they say otherwise.
    unwrapped: for such an op that takes no floats, `(*operands)` gives its true value from operands in float64.
    textbook: `(*operands, **params)` gives the steps that people write and kernels take, where `expand` is more
        careful than that. `check` models their rounding, and formulas show them for an op that is no function.
    half_square_slope: for an op with a kink at 0 whose square is smooth, `(node, position)` gives the gradient of
        half that square, or None. See `tcalc.autodiff.cones`.
    sides: `(*operands)` gives a mask for each branch of an op that only picks among its operands, as `relu` does.
    formula: how to print an op that is not the function of its name. A template such as `slogdet({})[0]`, or
        `(*operands, **params)` gives a template, other nodes to print, or None.
    symbolic: `(algebra, node, *expressions)` gives its formula through a method of `TensorAlgebra`, which simplifies.
    """

    # Written out, since a dataclass would compile it anew at every start-up.
    def __init__(
        self,
        name: str,
        *,
        adjoint: Adjoint | None = None,
        expand: Callable[..., Node | None] | None = None,
        on_cpu: Callable[..., Node | None] | None = None,
        compute: Callable[..., Any] | None = None,
        exact: Callable[..., Any] | None = None,
        local: bool = False,
        routes: bool = False,
        drops: bool = False,
        takes_walker: bool = False,
        over: str | None = None,
        indices: tuple[int, ...] = (),
        stacked: Callable[..., dict[str, Any]] | None = None,
        same_as: int | None = None,
        adds: bool = False,
        scans: bool = False,
        wraps: bool = False,
        unwrapped: Callable[..., Node] | None = None,
        textbook: Callable[..., Node] | None = None,
        half_square_slope: Callable[[Node, int], Node | None] | None = None,
        sides: Callable[..., Sequence[Node]] | None = None,
        formula: str | Callable[..., str | Node | None] | None = None,
        symbolic: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(name)
        self.adjoint = adjoint
        self.expand = expand if expand or same_as is None else lambda *operands, **params: operands[same_as]
        self.on_cpu = on_cpu
        self.compute = compute
        self.exact = exact
        self.local = local
        self.routes = routes or drops
        self.drops = drops
        self.takes_walker = takes_walker
        self.over = over
        self.indices = indices
        self.stacked = stacked
        self.same_as = same_as
        self.adds = adds
        self.scans = scans
        self.wraps = wraps or adds or scans or unwrapped is not None
        self.unwrapped = unwrapped
        self.textbook = textbook
        self.half_square_slope = half_square_slope
        self.sides = sides
        self.formula = formula
        self.symbolic = symbolic

    def node(self, args: Iterable[Node], shape: Shape, dtype: DType, /, **params: Any) -> Node:
        """A node of this op, with nothing checked or cast. Params are hashable unless the op always expands."""
        args = tuple(args)
        if len(shape) > MAX_RANK:
            raise LimitError(f"a tensor can have at most {MAX_RANK} axes, and this one would have {len(shape)}")
        if math.prod(extent for extent in shape if extent) * dtype.itemsize > _MAX_SIZE:
            raise LimitError(f"a tensor of shape {shape} is too large for any machine")
        is_whole = dtype.bare and dtype.counts_as in "bi"
        return Node(self, args, shape, dtype, params, self._exactly(args, shape, params) if is_whole else None)

    def _exactly(self, args: tuple[Node, ...], shape: Shape, params: dict[str, Any]) -> Array | None:
        if self.exact is None or any(arg.exact is None for arg in args) or math.prod(shape) > _MAX_EXACT_SIZE:
            return None
        try:
            value = self.exact(*(arg.exact for arg in args), **params)
        except ArithmeticError:
            return None
        return np.asarray(value.item() if isinstance(value, np.generic) else value, dtype=object)


class Leaf(Rules):
    """A value with no operands."""


class Composite(Rules):
    """An op that always expands. It is a node of its own for the sake of its own adjoint."""


class Call(Rules):
    """An op that the engine's library computes on whole arrays in memory.

    One that is `along_axis` has one operand, keeps its shape, and treats each line along its param `axis` alone.
    Along the last axis it can therefore stream.

    piecewise: `(read, shape, *other_arrays, **params)` gives the value on the host without all of the first operand
        in memory. `shape` is that operand's, and `read(box)` gives a part of it.
    blocks: `(**params)` says how it can go by blocks along its param `axis`, if it has one, or gives None: for each
        operand and for the result, the axis that is cut. Where the result has none, those of the blocks add up.
    alone: by its place among several results, a quicker `compute` for when no other is used.
    has_routine: the CPU has C for it, which is many times quicker than NumPy.
    """

    def __init__(
        self,
        name: str,
        *,
        along_axis: bool = False,
        piecewise: Callable[..., Array] | None = None,
        blocks: Callable[..., tuple[int | None, ...] | None] | None = None,
        alone: Mapping[int, Callable[..., Any]] | None = None,
        has_routine: bool = False,
        **rules: Any,
    ) -> None:
        super().__init__(name, **{"over": "axis" if along_axis else None, **rules})
        self.piecewise = piecewise
        self.blocks = blocks
        self.alone = alone or {}
        self.has_routine = has_routine
        self.along_axis = along_axis

    def nodes(self, args: Sequence[Node], results: Sequence[tuple[Shape, DType]], /, **params: Any) -> list[Node]:
        """For a `compute` that gives a tuple: a node for each result, which has its place in the param `result`.

        Nodes that differ only in that share one call, wherever they were made. Each has its own share of the adjoint.
        """
        return [self.node(args, shape, dtype, **params, result=at) for at, (shape, dtype) in enumerate(results)]


class Product(Rules):
    """The product of two stacks of matrices, which engines may split into blocks.

    It adds in its node's dtype. The param `operands` names the half type that both factors were widened from, or is
    None. With one, a GPU multiplies on its tensor cores.
    """

    def __init__(self, name: str, **rules: Any) -> None:
        super().__init__(name, over=MATRICES, wraps=True, **rules)


class View(Rules):
    """An op that rearranges its operand without computing. `relayout` gives None where that needs a copy."""

    def __init__(self, name: str, relayout: Callable[..., Layout | None], compute: Callable[..., Any], **rules: Any):
        rules.setdefault("exact", lambda x, **params: compute(np, x, **params))
        super().__init__(name, compute=compute, **rules)
        self.relayout = relayout


class Reduction(Rules):
    """An op that folds the axes in its param `axes` down to length 1, in any grouping.

    ufunc: the name of the NumPy function that combines two values; `c` is the same in C, as for an elementwise op.
    identity: the value that an accumulator of a dtype starts from.
    selects: the result is one of the elements. Otherwise it is gathered in the dtype's wide accumulator.
    """

    def __init__(
        self, name: str, ufunc: str, c: str, identity: Callable[[DType], Any], *, selects: bool = False, **rules: Any
    ) -> None:
        super().__init__(name, local=True, over="axes", wraps=not selects, **rules)
        self.exact = lambda x, axes: self._fold(np, x, axes, object)
        self.ufunc = ufunc
        self.c = c
        self.identity = identity
        self.selects = selects

    def accumulator(self, dtype: DType) -> DType:
        return dtype if self.selects else dtype.accumulator

    def reduce(self, xp: Library, array: Any, axes: tuple[int, ...], dtype: DType) -> Any:
        """The partial result for `array`, in the accumulator of `dtype`."""
        return self._fold(xp, array, axes, self.accumulator(dtype).storage)

    def _fold(self, xp: Library, array: Any, axes: tuple[int, ...], dtype: Any) -> Any:
        return getattr(xp, self.ufunc).reduce(array, axis=axes, dtype=dtype, keepdims=True)


class Scan(Call):
    """An inclusive prefix scan along the param `axis`, from the far end if it has the param `backward` set.

    It takes elements in order, into the dtype's wide accumulator. Its name is that of NumPy's function, `ufunc` and `c`
    are as for a reduction, and `start` is a total that leaves the first element as it is.
    """

    selects = False

    def __init__(self, name: str, ufunc: str, c: str, start: float, **rules: Any) -> None:
        super().__init__(name, along_axis=True, compute=self._run, expand=self._unless_single, **rules)
        self.ufunc = ufunc
        self.c = c
        self.start = start

    def _run(self, xp: Library, x: Any, axis: int, backward: bool = False) -> Any:
        # The direction is a param, since a flip around the op would keep rows from streaming through it.
        totals = getattr(xp, self.name)(xp.flip(x, axis) if backward else x, axis, dtype_of(x).accumulator.storage)
        return xp.flip(totals, axis) if backward else totals

    @staticmethod
    def _unless_single(x: Node, axis: int, backward: bool = False) -> Node | None:
        return x if x.shape[axis] == 1 else None
