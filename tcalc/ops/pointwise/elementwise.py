"""Elementwise ops: one definition gives the dtype rule, the NumPy form, the C and CUDA form and the slope."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tcalc.dtypes import BARE_BOOL, BARE_INT, BOOL, DTYPES, INT64, UINT64, DType, Shape, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import broadcast_shape
from tcalc.graph.kinds import ELEMENTS, Composite, Library, Reduction, Rules, Scan, Selected
from tcalc.graph.node import OPS, Node, Operand
from tcalc.ops.leaves import as_node, constant, scalar_value
from tcalc.ops.registry import FUNCTIONS, Family

Slope = Callable[..., Operand | Selected | None]
DTypeRule = Callable[[DType], DType]

_KIND_NAMES = {"b": "booleans", "i": "integers", "u": "integers", "f": "floats", "c": "complex numbers"}


def floating(dtype: DType) -> DType:
    return dtype.floating


def as_is(dtype: DType) -> DType:
    return dtype


def same(dtype: DType) -> DType:
    """Bare booleans count as integers, as in Python."""
    return BARE_INT if dtype is BARE_BOOL else dtype


def number(dtype: DType) -> DType:
    """For what NumPy computes on booleans as int8."""
    return DTYPES["int8"] if dtype is BOOL else same(dtype)


def boolean(dtype: DType) -> DType:
    return BARE_BOOL if dtype.bare else BOOL


class Elementwise(Rules):
    """An op on each element alone. Calling it promotes, checks and broadcasts its operands.

    Operands reach the op in one dtype, never a half one: those are widened before and rounded after.

    operands: their names, with spaces between. By default they are those that `slope` takes, or else one `x`.
    dtype: from the promoted dtype of the operands to the one that they are cast to; `result` goes on from there.
    accepts: the kinds of dtype that it computes on.
    ufunc: its name in the engine's library, such as `special.erf`. For an op with `c` and no `compute`, it is by
        default the op's own. Else give `compute` or `expand`.
    c: its C and CUDA expression for floats, or a mapping from kinds of dtype to expressions. `$a`, `$b` and `$c` are
        the operands, `$T` their type, `$U` an unsigned type at least as wide, `$N` its name, and `$f` the suffix of
        libm's float32 functions. `c_helper` holds the functions that it calls, in the same notation. A complex number
        has the parts `.x` and `.y` of type `$R`, and `$C(x, y)` makes one.
    c_quick: by the name of the operands' dtype, a fast path: an expression, and the condition under which `c` gives it.
    c_vector: the same pair from the CPU's own vector math, in place of libm's call. No condition means everywhere.
    cuda: for floats where there is no `c`, `(**params)` gives a CUDA expression and the functions that it calls.
    cost: time for an element, in additions. Above `CHEAP` the last bit may differ from one library to the next.
    slope: `(*operands, out)` gives the derivative; one for each operand. `Selected` marks where it counts.
    """

    CHEAP = 4

    def __init__(
        self,
        name: str,
        *,
        operands: str = "",
        dtype: DTypeRule = floating,
        result: DTypeRule | None = None,
        accepts: str = "biufc",
        ufunc: str = "",
        c: str | Mapping[str, str] = "",
        c_helper: str | Mapping[str, str] = "",
        c_quick: Mapping[str, tuple[str, str]] | None = None,
        c_vector: tuple[str, str] | None = None,
        cuda: Callable[..., tuple[str, str]] | None = None,
        cost: int = 1,
        slope: Slope | tuple[Slope, ...] = (),
        **rules: Any,
    ) -> None:
        self.slopes = slope if isinstance(slope, tuple) else (slope,)
        if self.slopes:
            rules["adjoint"] = self._times_slope
            names = self.slopes[0].__code__.co_varnames
            operands = operands or " ".join(names[: names.index("out")])
        if c and "compute" not in rules:
            ufunc = ufunc or name
        if ufunc:
            rules["compute"] = lambda xp, *arrays, **out: attrgetter(ufunc)(xp)(*arrays, **out)
        super().__init__(name, local=True, over=ELEMENTS, **{"wraps": "f" in accepts, **rules})
        self.operands = operands.split() or ["x"]
        self.dtype = dtype
        self.result = result
        self.accepts = accepts
        self.ufunc = ufunc
        self.c = _by_kind(c)
        self.c_helper = _by_kind(c_helper)
        self.c_quick = c_quick or {}
        self.c_vector = c_vector
        self.cuda = cuda
        self.cost = cost

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind, annotation="Node") for name in self.operands])

    def __call__(self, *operands: Operand, **params: Any) -> Node:
        nodes = [as_node(operand) for operand in operands]
        dtype = self.dtype(promote(*(node.dtype for node in nodes)))
        require_kind(self.name, dtype, self.accepts, nodes)
        result = self.result(dtype) if self.result else dtype
        return cast(self.node(cast_all(nodes, dtype.wide), _common_shape(nodes), result.wide, **params), result)

    def _times_slope(self, g: Node, node: Node, position: int) -> Node | Selected | None:
        slope = self.slopes[position](*node.args, node, **node.params)
        if isinstance(slope, Selected):
            return Selected(chain(g, as_node(slope.value)), slope.mask)
        return None if slope is None else chain(g, as_node(slope))


def cost_of(op: Any, operand: DType, result: DType) -> int:
    """For an element, in additions. NumPy converts half types one at a time."""
    return 10 if op is CONVERT and (operand.is_half or result.is_half) else op.cost


def is_in_c(op: Any, operand: DType) -> bool:
    """Whether a C kernel can compute it."""
    if isinstance(op, Reduction | Scan):
        return operand.kind != "c"
    return op is CONVERT or (isinstance(op, Elementwise) and operand.kind in op.c)


def is_approximate(op: Any, operand: DType) -> bool:
    """Whether two math libraries may round it differently. IEEE 754 fixes only real arithmetic and the root."""
    if not isinstance(op, Elementwise) or op is CONVERT:
        return False
    return operand.kind == "c" or (operand.kind == "f" and op.cost > Elementwise.CHEAP)


def _by_kind(forms: str | Mapping[str, str]) -> dict[str, str]:
    forms = {"f": forms} if isinstance(forms, str) else forms
    return {kind: text for kinds, text in forms.items() for kind in kinds if text}


class ElementwiseFamily(Family):
    """A family with functions that are each one elementwise op."""

    def elementwise(self, name: str, summary: str, *, example: str, **definition: Any) -> Elementwise:
        """It takes the keywords of both `function` and `Elementwise`."""
        entry = {key: definition.pop(key) for key in ("aliases", "operators", "keeps_zero") if key in definition}
        return self.function(summary, example=example, name=name, **entry)(Elementwise(name, **definition))

    def from_libm(self, name: str, summary: str, example: str, slope: Slope, **definition: Any) -> Elementwise:
        """A unary function that C's math library has under this name."""
        definition.setdefault("c", f"{name}$f($a)")
        return self.elementwise(name, summary, example=example, slope=slope, cost=10, **definition)


def require_kind(function: str, dtype: DType, accepts: str, operands: list[Node]) -> None:
    if dtype.kind in accepts:
        return
    hint = {"b": "cast first, as in int8(x)", "c": "take real(x) or abs(x) first", "f": "cast first, as in int64(x)"}
    guilty = [position for position, node in enumerate(operands) if node.dtype.kind == dtype.kind]
    message = f"{function} is not defined for {_KIND_NAMES[dtype.kind]}"
    raise DTypeError(message, operands=guilty, hint=hint.get(dtype.kind, ""))


def chain(g: Node, slope: Node) -> Node:
    """`g * slope`, with no factor of 1. A slope of `1/d` divides instead, which rounds once and cannot overflow."""
    if slope.op is OPS["divide"] and _is(slope.args[0], 1):
        return g / slope.args[1]
    if _is(slope, 1) or _is(g, 1):
        return g if _is(slope, 1) else slope
    return -g if _is(slope, -1) else g * slope


def _is(node: Node, number: int) -> bool:
    return not node.shape and scalar_value(node.args[0] if node.op is CAST else node) == number


def _unchanged(xp: Library, x: Any) -> Any:
    return x


def _symbolic_cast(algebra: Any, node: Node, x: Any) -> Any:
    return algebra.cast(x, node)


# The engine converts every result to its node's dtype, so a cast has nothing more to do.
CONVERT = Elementwise("convert", compute=_unchanged, symbolic=_symbolic_cast)


WHERE = Elementwise(
    "where",
    operands="condition x y",
    compute=lambda xp, condition, x, y: xp.where(condition, x, y),
    c={"biuf": "$a ? $b : $c", "c": "$C($a ? $b.x : $c.x, $a ? $b.y : $c.y)"},
    cost=3,
    wraps=False,
    exact=lambda condition, x, y: np.where(condition.astype(bool), x, y),
    sides=lambda c, x, y: [c, ~c],
    symbolic=lambda algebra, node, c, x, y: algebra.where(c, x, y),
    slope=(lambda c, x, y, out: None, lambda c, x, y, out: Selected(1, c), lambda c, x, y, out: Selected(1, ~c)),
)


def _expand_cast(x: Node, to: DType) -> Node:
    """C leaves it open what a float outside an integer's range becomes. This is what NumPy gives on x86."""
    if not (x.dtype.is_inexact and to.is_integer):
        return x

    def where(condition: Node, a: Node, b: Operand) -> Node:
        return WHERE.node([condition, a, cast(b, a.dtype)], x.shape, a.dtype)

    x = cast(x, x.dtype.real.wide)
    via = DTYPES["int32"] if to.itemsize < 4 or to.name == "int32" else INT64
    limit = 2.0 ** (8 * via.itemsize - 1)
    whole = CONVERT.node([where((x > -limit) & (x < limit), x, -limit)], x.shape, via)
    if to is not UINT64:
        return whole
    high = (x >= limit) & (x < 2 * limit)
    return where(high, CONVERT.node([where(high, x, 0)], x.shape, to), whole)


CAST = Composite(
    "cast",
    adjoint=lambda g, node, _: g,
    expand=_expand_cast,
    symbolic=_symbolic_cast,
    exact=lambda x, to: x != 0 if to is BOOL else x + 0,
    local=True,
    over=ELEMENTS,
)
EXACT_CAST = Composite(
    "exact_cast",
    adjoint=lambda g, node, _: g,
    expand=lambda x, value: constant(value),
    symbolic=_symbolic_cast,
    local=True,
    over=ELEMENTS,
)


def cast(operand: Operand, dtype: DType) -> Node:
    x = as_node(operand)
    if x.dtype is dtype:
        return x
    if x.exact is not None and dtype.is_integer:
        if (outlier := first_outside(x, dtype)) is not None:
            shown = outlier if abs(outlier) < 10**30 else "this number"
            hint = "cast to a wider dtype first, as in float64(x)"
            raise DTypeError(f"{shown} is out of range for {dtype}", hint=hint)
        return EXACT_CAST.node([x], x.shape, dtype, value=x.exact.astype(dtype.storage))
    return CAST.node([x], x.shape, dtype, to=dtype.concrete)


def cast_all(nodes: list[Node], dtype: DType, first: int = 0) -> list[Node]:
    """The casts of an op's operands, with an error that says which one failed, counting from `first`."""
    casts: list[Node] = []
    try:
        for node in nodes:
            casts.append(cast(node, dtype))
    except DTypeError as error:
        error.operands = (first + len(casts),)
        raise
    return casts


def first_outside(x: Node, dtype: DType) -> int | None:
    """The first of the exact integers of `x` that an integer dtype cannot hold."""
    assert x.exact is not None
    limits = np.iinfo(dtype.storage)
    return next((value for value in x.exact.flat if not limits.min <= value <= limits.max), None)


def in_wide(formula: Callable[..., Node], *operands: Node, rule: DTypeRule = floating) -> Node:
    """A formula of several steps on promoted operands, so that a half type is rounded only once."""
    dtype = rule(promote(*(operand.dtype for operand in operands)))
    result = formula(*cast_all(list(operands), dtype.wide))
    return cast(result, dtype) if dtype.is_half and result.dtype is dtype.wide else result


def _two_forms(name: str, **rules: Any) -> Elementwise:
    """An op on two formulas for one value, of which the first is differentiated."""
    return Elementwise(name, slope=(lambda first, second, out: 1, lambda first, second, out: None), **rules)


careful = _two_forms("careful", same_as=0, textbook=lambda value, plain: plain)
"""A value with its textbook formula beside it. The first is computed and differentiated, the second only shown."""

in_kernels = _two_forms("in_kernels", same_as=0, textbook=lambda _, steps: steps, formula=lambda value, _: value)
"""A value, and the less accurate steps that kernels usually take to it. Only `check` reads those."""

_QUICKER_ON_CPU = _two_forms("quicker_on_cpu", dtype=as_is, wraps=False, same_as=0, on_cpu=lambda plain, value: value)
_EVALUATED_AS = _two_forms("evaluated_as", same_as=1, textbook=lambda plain, value: plain)


def quicker_on_cpu(plain: Node, value: Node) -> Node:
    """`plain` in every respect, but that a CPU takes its numbers from `value`."""
    return _QUICKER_ON_CPU(plain, cast(value, plain.dtype))


def evaluated_as(plain: Node, value: Node) -> Node:
    """`plain` is shown and differentiated, but its numbers come from `value`, which is equal and more accurate."""
    return _EVALUATED_AS(plain, cast(value, plain.dtype))


def _common_shape(operands: Sequence[Node]) -> Shape:
    """Most often, what does not broadcast is a reduction that has dropped its axis."""
    try:
        return broadcast_shape(operands)
    except ShapeError as error:
        short, long = sorted((operands[at] for at in error.operands), key=lambda operand: operand.ndim)
        made_by, extents = FUNCTIONS.get(short.origin.function) if short.origin else None, iter(long.shape)
        if made_by and "keepdims" in made_by.signature.parameters and all(n in extents for n in short.shape):
            error.hint = f"for {made_by.name} to keep the axis that it works along, add keepdims=True"
        raise
