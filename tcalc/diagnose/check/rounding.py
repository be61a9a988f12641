"""How much rounding an honest kernel could gather at each element, worked out from the formula.

Beside each float64 value runs its standard deviation. An operation passes on those of its operands, each times its
slope, and adds a rounding of its own. All of it is a graph, so it streams and is compiled like any other program.
docs/debugging.md describes the model.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.check.precision import UNBOUNDED, Precision, in_quadrature
from tcalc.diagnose.check.probes import probed
from tcalc.diagnose.why.provenance import handed_on
from tcalc.dtypes import BOOL, FLOAT64, SPELLINGS, convert, numeric
from tcalc.engine.plan.lower import lower
from tcalc.errors import Span
from tcalc.graph.kinds import Product, Reduction, Selected
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import CONSTANT, STORED, as_node, scalar_value, stored
from tcalc.ops.pointwise.arithmetic import abs_, ceil, maximum
from tcalc.ops.pointwise.elementwise import CAST, Elementwise, cast
from tcalc.ops.pointwise.logic import equal, isfinite, isnan, not_equal, where, xor
from tcalc.ops.pointwise.power import hypot, sqrt
from tcalc.ops.rebuild import rebuilt
from tcalc.ops.reduce.reductions import SUM, any_, count_along, max_, sum_
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import BROADCAST, broadcast_to, reshape
from tcalc.ops.variables import VARIABLE, detach
from tcalc.storage.generated import Counting, Random

REACH = 6.0
"""Slopes are measured over this many deviations either way, so that a kink or a curve nearby counts."""

_SHARED_DRAWS = 2
_CHECKPOINTS = (0.23, 0.5, 0.79)
_CASTS = {*SPELLINGS, "astype", "array"}
_ADDITIONS = {"add", "subtract"}
_JUMPS = {"floor", "ceil", "trunc", "rint", "floor_divide", "sign"}
_EXACT = {"cast", "negative", "where", "maximum", "minimum", "clip", "relu", "real", "imag", "conj", "complex", "abs"}
_EXACT |= _JUMPS
_KEEP_WHOLE = _EXACT | _ADDITIONS | {"multiply", "mod", "broadcast_to", "variable"}
_BILINEAR = {"sparse_product", "sampled_product"}


class Noise(NamedTuple):
    """The nodes have any shape that broadcasts to the value's."""

    deviation: Node
    """For a boolean, whether it is in doubt."""
    shared: tuple[Node, ...] = ()
    """Draws of the error that elements have in common, such as that of a mean. In a sum it does not average out."""


class Hazard(NamedTuple):
    """Something that the model does not follow."""

    kind: str
    """`overflow`, `domain` or `index`."""
    span: Span | None
    places: Callable[[], Node]
    """Where it occurs. Few checks ask, so the graph is built on demand."""


class Model:
    def __init__(self, result: Node, precision: Precision) -> None:
        self.precision = precision
        self.hazards: list[Hazard] = []
        self._exact = rebuilt([result], widen=True)
        self._written = set(self._exact)
        self._noise: dict[Node, Noise | None] = {}
        self._literals: set[Node] = set()
        self._counting: set[Node] = set()
        """Arithmetic on positions, as in a mask. A kernel does that in integers."""
        self._draws = itertools.count()
        self.value = self._exact[result]
        noise = self._follow(result)
        deviation = cast(noise.deviation if noise else 0.0, FLOAT64)
        self.deviation = broadcast_to(deviation / 2 if result.dtype.kind == "b" else deviation, result.shape)

    def _value(self, node: Node) -> Node:
        """In float64. The steps of a textbook formula are built that way."""
        return self._exact.get(node, node)

    def _follow(self, root: Node) -> Noise | None:
        """Calls itself for each textbook formula, so only as deep as those are made of others."""
        for node in ancestry([root], lambda node: node not in self._noise):
            if node not in self._noise:
                noise = self._of(node) if node.size else None
                if noise and node.dtype.kind != "b" and not handed_on(node):
                    bounded = where(noise.deviation < UNBOUNDED, noise.deviation, UNBOUNDED)
                    noise = noise._replace(deviation=where(isfinite(self._value(node)), bounded, 0))
                self._noise[node] = noise
        return self._noise[root]

    def _of(self, node: Node) -> Noise | None:
        op, value = node.op, self._value(node)
        if is_counting := _counts(node) and all(arg in self._counting for arg in node.args):
            self._counting.add(node)
        if node.size == 1 and (op is CONSTANT or (node.args and op is not VARIABLE and self._are_literals(node.args))):
            return self._literal(node, value)
        if is_counting:
            return None
        if not node.args:
            is_finer = node.dtype.is_inexact and not self._holds(node)
            return Noise(self.precision.storing(value)) if is_finer else None
        if (formula := op.textbook) and node.dtype.is_inexact:
            return self._by_formula(node, formula)
        if operand := handed_on(node):
            return self._noise[operand]
        if op is CAST and node.dtype.is_inexact and node.args[0].dtype.kind != "b":
            return self._cast(node, value)
        if not node.dtype.is_inexact and not any(self._noise[arg] for arg in node.args):
            return None
        if op is CAST or isinstance(op, Elementwise):
            return self._elementwise(node, value)
        if op is BROADCAST:
            return self._as_operand(node.args[0], node)
        if isinstance(op, Reduction) and op.selects:
            return self._extreme(node, value)
        for index in node.args:
            if self._noise[index] and index.dtype.is_integer and not node.dtype.is_integer:
                self.hazards.append(self._doubtful_order(node, index))
        if op is SUM or op.name in ("cumsum", "scatter") or op.name in _BILINEAR or isinstance(op, Product):
            return self._summed(node, value)
        if op.routes and op.name != "sort":
            return self._moved(node)
        if not node.dtype.is_inexact:
            self.hazards.append(self._doubtful_order(node, node.args[0]))
            return None
        if op.name == "sort" and not self._noise[node.args[0]]:
            return None
        deviations = {at: self._deviation(arg) for at, arg in enumerate(node.args) if arg.dtype.is_inexact}
        return Noise(probed(value, deviations, self.precision, self._signs))

    def _doubtful_order(self, node: Node, operand: Node) -> Hazard:
        return Hazard("index", node.span, lambda: self._deviation(operand) > 0)

    def _are_literals(self, nodes: Sequence[Node]) -> bool:
        return all(node in self._literals for node in nodes)

    def _literal(self, node: Node, value: Node) -> Noise | None:
        """A constant such as 1/sqrt(2) is worked out beforehand, and rounded once."""
        self._literals.add(node)
        if not node.dtype.is_inexact:
            return None
        number = scalar_value(lower([value], {})[0])
        with np.errstate(all="ignore"):
            if number is not None and numeric(convert(np.array(number), self.precision.dtype)).item() == number:
                return None
        return Noise(self.precision.storing(value))

    def _holds(self, node: Node) -> bool:
        """Whether the kernel's dtype has every value of the node's."""
        own, theirs = self.precision.dtype, node.dtype.real.concrete
        return theirs is own or theirs.itemsize < own.itemsize

    def _deviation(self, node: Node) -> Node:
        noise = self._noise[node]
        return broadcast_to(cast(noise.deviation if noise else 0.0, FLOAT64), node.shape)

    def _signs(self, like: Node) -> Node:
        return where(stored(Random(like.shape, FLOAT64, (0, next(self._draws)), "random")) < 0.5, -1.0, 1.0)

    def _by_formula(self, node: Node, formula: Callable[..., Node]) -> Noise:
        operands = [detach(self._value(arg)) for arg in node.args]
        self._noise |= {operand: self._noise[arg] for operand, arg in zip(operands, node.args, strict=True)}
        own = self.precision.rounding(self._value(node))
        noise = self._follow(formula(*operands, **node.params))
        return noise._replace(deviation=maximum(noise.deviation, own)) if noise else Noise(own)

    def _cast(self, node: Node, value: Node) -> Noise | None:
        """The casts between half types and float32 that each operation makes are no part of the formula."""
        (source,) = node.args
        is_written = node.origin and node.origin.function in _CASTS and not node.origin.backward
        if is_written and node.dtype.epsilon > self.precision.dtype.epsilon:
            own = Precision(node.dtype).storing(value)
        elif source.dtype.is_integer:
            own = self.precision.storing(value)
        else:
            return self._noise[source]
        noise = self._noise[source]
        return noise._replace(deviation=hypot(noise.deviation, own)) if noise else Noise(own)

    def _as_operand(self, operand: Node, user: Node) -> Noise | None:
        """An operand that is repeated makes the same error in every place."""
        noise = self._noise[operand]
        if noise and operand.size < user.size and operand.dtype.kind == "f":
            return noise._replace(shared=tuple(noise.deviation * self._signs(operand) for _ in range(_SHARED_DRAWS)))
        return noise

    def _elementwise(self, node: Node, value: Node) -> Noise | None:
        operands = [self._value(arg) for arg in node.args]
        noises = [self._as_operand(arg, node) for arg in node.args]
        if node.op.name in ("equal", "not_equal") and node.args[0].dtype.kind != "b":
            return self._tie(node, operands)
        distinct = {operand: noise for operand, noise in zip(operands, noises, strict=True) if noise}
        parts = [self._passed_on(node, operands, operand, noise.deviation) for operand, noise in distinct.items()]
        if node.dtype.kind == "b":
            return Noise(functools.reduce(maximum, parts) > 0)
        if node.dtype.is_inexact and (node.op.name not in _EXACT or node.args[0].dtype.kind == "c"):
            parts += self._own_rounding(node, value, operands)
        return Noise(in_quadrature(parts), _shared_through(value, node, noises)) if parts else None

    def _passed_on(self, node: Node, operands: list[Node], operand: Node, deviation: Node) -> Node:
        """What the error of one operand does to the result."""
        name, value = node.op.name, self._value(node)
        if node.dtype.is_inexact and operands.count(operand) == 1:
            if name in _ADDITIONS or name == "negative":
                return deviation
            if name == "multiply":
                other = node.args[1 - operands.index(operand)]
                return deviation * (abs_(self._value(other)) + self._deviation(other))
        dtype = value.dtype if value.dtype.is_inexact else FLOAT64
        changes = []
        for nudged in _nudged(operand, deviation):
            args = tuple(nudged if each is operand else each for each in operands)
            moved = Node(node.op, args, node.shape, value.dtype, value.params if value.op is node.op else node.params)
            change = abs_(cast(moved, dtype) - cast(value, dtype))
            if node in self._written and node.dtype.is_inexact:
                self.hazards.append(Hazard("domain", node.span, functools.partial(_leaves_domain, value, moved)))
            changes.append(where(isnan(change), 0, change))
        # A jump is taken whole or not at all, and taking it should count as nothing unusual.
        jumps = name in _JUMPS or not node.dtype.is_inexact or operand.dtype.kind == "b"
        return cast(functools.reduce(maximum, changes), FLOAT64) / (2 if jumps else REACH)

    def _own_rounding(self, node: Node, value: Node, operands: list[Node]) -> Iterator[Node]:
        precision, op = self.precision, node.op
        times = 2.0 if "c" in (node.dtype.kind, node.args[0].dtype.kind) else 1.0
        if op is not CAST and (op.cost > Elementwise.CHEAP or op.compute is None):
            # Vector math is a few steps off, and a small power is several products.
            times *= math.hypot(1.2, 2.5 * precision.wide_unit / precision.unit)
        yield precision.rounding(value, times)
        if op.name == "exp":
            yield abs_(value * where(isfinite(operands[0]), operands[0], 0)) * precision.wide_unit  # as exp2(x*c)
        if op.name == "divide" and operands[1].shape == node.shape:
            yield where(abs_(operands[1]) > precision.largest, abs_(value), 0)  # 1/(1 + exp(-x)) ends as 0
        if op.name in _ADDITIONS:
            # A chain of additions may be done in another order, in which its terms do not cancel first.
            chained = [term for operand in operands if operand.op.name in _ADDITIONS for term in operand.args]
            yield from (precision.rounding(term, 0.7) for term in chained)
            # The usual quick erf (Abramowitz and Stegun) has an absolute error, which suits the 1 + erf of gelu.
            yield from (cast(3 * precision.wide_unit, FLOAT64) for term in operands if term.op.name == "erf")
            yield from (abs_(term) * precision.wide_unit for term in operands if precision.lenient)
        if node in self._written and op is not CAST:
            places = functools.partial(_overflows, value, operands, precision.largest)
            self.hazards.append(Hazard("overflow", node.span, places))

    def _tie(self, node: Node, operands: list[Node]) -> Noise:
        """Values that are equal in float64 are taken for one value, unless that is an extreme with a close rival."""
        a, b = operands
        reach = REACH * hypot(*map(self._deviation, node.args))
        near = (abs_(cast(a, a.dtype.floating) - b) <= reach) & (reach > 0)
        if isinstance(b.op, Reduction) and b.op.selects:
            return Noise(near & (sum_(near, b.params["axes"], keepdims=True) > 1))
        return Noise(near & not_equal(a, b))

    def _extreme(self, node: Node, value: Node) -> Noise | None:
        (x,), axes = node.args, node.params["axes"]
        if not self._noise[x]:
            return None
        deviation, elements = self._deviation(x), cast(self._value(x), FLOAT64)
        if node.dtype.kind == "b":
            settles = equal(self._value(x), value) & not_equal(value, node.op.identity(BOOL)) & equal(deviation, 0)
            return Noise(any_(deviation, axes, True) & ~any_(settles, axes, True))
        return Noise(max_(where(abs_(elements - value) <= REACH * deviation, deviation, 0), axes, True))

    def _moved(self, node: Node) -> Noise | None:
        """The first operand moves, or all do. Any others are indices."""
        moving = node.args if node.op.name == "concatenate" else node.args[:1]
        if not any(noises := [self._noise[arg] for arg in moving]):
            return None

        def move(parts: Sequence[Node]) -> Node:
            args = (*parts, *map(self._value, node.args[len(parts) :]))
            return Node(node.op, args, node.shape, FLOAT64, node.params)

        deviation = move([self._deviation(arg) for arg in moving])
        shared = noises[0].shared if noises[0] and len(moving) == 1 else ()
        draws = tuple(move([broadcast_to(cast(draw, FLOAT64), moving[0].shape)]) for draw in shared)
        return Noise(deviation > 0 if node.dtype.kind == "b" else deviation, draws)

    def _summed(self, node: Node, value: Node) -> Noise | None:
        """A sum of terms, or of the products of two factors, in any arrangement."""
        if node.params.get("distinct"):
            return self._moved(node)
        is_product = isinstance(node.op, Product)
        given = node.args[: 2 if is_product or node.op.name in _BILINEAR else 1]
        factors = [self._value(arg) for arg in given]
        if 0 in factors[0].shape:
            return None

        def fold(*parts: Node) -> Node:
            dtype = value.dtype if any(part.dtype.kind == "c" for part in parts) else FLOAT64
            args = [broadcast_to(cast(part, dtype), arg.shape) for part, arg in zip(parts, given, strict=True)]
            return Node(node.op, (*args, *map(self._value, node.args[len(args) :])), node.shape, dtype, node.params)

        def with_one(position: int, replacement: Node, others: list[Node]) -> Node:
            return fold(*others[:position], replacement, *others[position + 1 :])

        squares = [abs_(cast(factor, factor.dtype.floating)) ** 2 for factor in factors]
        noisy = {position: noise for position, arg in enumerate(given) if (noise := self._noise[arg])}
        parts = [sqrt(with_one(at, self._deviation(given[at]) ** 2, squares)) for at in noisy]
        if not node.dtype.is_inexact:
            return Noise(in_quadrature(parts))
        sharing = [[with_one(at, draw, factors) for draw in noise.shared] for at, noise in noisy.items()]
        shared = _added([draws for draws in sharing if node.dtype.kind == "f"])
        parts += [where(isnan(draw), 0, draw) / math.sqrt(len(shared)) for draw in shared]
        if node.op is SUM or is_product:
            axes = (factors[0].ndim - 1,) if is_product else node.params["axes"]
            count: Node | int = (most := count_along(factors[0], axes))
            beginnings = _beginnings(factors[0], axes[0]) if most > 32 and not self.precision.dtype.is_half else []
            partials = [with_one(0, beginning, factors) for beginning in beginnings]
        else:
            count, most = maximum(fold(*[as_node(1.0)] * len(factors)), 1), max(factors[0].shape)
            partials = [sqrt(fold(abs_(value) ** 2) / count)] if node.op.name == "cumsum" else []
        levels = self.precision.rounds_of_sum(most) if node.op is SUM else math.log2(most) + 2 * (len(factors) - 1)
        return Noise(
            in_quadrature([*parts, self.precision.summing(value, fold(*squares), count, levels, partials)]), shared
        )


def _counts(node: Node) -> bool:
    """Whether the node is made of whole numbers, if its operands are."""
    if node.op is CONSTANT:
        numbers = numeric(node.params["value"])
        return not node.dtype.is_inexact or bool((numbers == numbers.round()).all())
    if node.op is STORED:
        return isinstance(node.params["store"], Counting)
    return node.op.name in _KEEP_WHOLE or node.op.routes or node.dtype.kind == "b"


def _leaves_domain(value: Node, moved: Node) -> Node:
    return isnan(moved) & isfinite(value)


def _overflows(value: Node, operands: Sequence[Node], largest: float) -> Node:
    fit = [abs_(operand) <= largest for operand in operands]
    return functools.reduce(Node.__and__, fit, isfinite(value) & (abs_(value) > largest))


def _nudged(x: Node, deviation: Node) -> list[Node]:
    if x.dtype.kind == "b":
        return [xor(x, deviation)]
    reach = REACH * deviation if x.dtype.is_inexact else cast(ceil(2 * deviation), x.dtype)
    steps = [reach, reach * 1j] if x.dtype.kind == "c" else [reach]
    return [cast(moved, x.dtype) for step in steps for moved in (x + step, x - step)]


def _shared_through(value: Node, node: Node, noises: Sequence[Noise | None]) -> tuple[Node, ...]:
    """For an elementwise op, the rule that takes a gradient back also takes an error forward."""
    if node.dtype.kind != "f" or value.op is not node.op or not node.op.adjoint:
        return ()
    passed = []
    for position, noise in enumerate(noises):
        moved = [node.op.adjoint(draw, value, position) for draw in noise.shared] if noise else []
        passed.append([where(m.mask, m.value, 0) if isinstance(m, Selected) else m for m in moved if m is not None])
    return _added(passed)


def _added(draws: Sequence[Sequence[Node]]) -> tuple[Node, ...]:
    return tuple(functools.reduce(Node.__add__, terms) for terms in zip(*filter(None, draws), strict=True))


def _beginnings(x: Node, axis: int) -> list[Node]:
    """x with zeros after each checkpoint. Terms that are sorted, or wavy, take a sum far from where it ends."""
    length = x.shape[axis]
    places = reshape(counting(length), (length,) + (1,) * (x.ndim - 1 - axis))
    return [where(places < share * length, x, 0) for share in _CHECKPOINTS]
