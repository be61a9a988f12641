"""The program as a kernel runs it: each function by its textbook steps, and each step rounded.

This is Monte Carlo arithmetic. What a step does follows from its op's kind and rules.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tcalc.diagnose.check import hardware
from tcalc.diagnose.check.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FORMATS, TF32, NumberFormat, format_of
from tcalc.diagnose.check.models import Model
from tcalc.diagnose.check.noise import Noise, rms
from tcalc.diagnose.check.reference import ExactRun
from tcalc.dtypes import BOOL, numeric
from tcalc.engine.plan.lower import lower
from tcalc.graph.kinds import ELEMENTS, Call, Composite, Product, Reduction, View
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.leaves import CONSTANT, STORED, scalar_value
from tcalc.ops.pointwise.arithmetic import abs_, add, divide, floor, maximum, multiply, subtract
from tcalc.ops.pointwise.casts import is_written_cast
from tcalc.ops.pointwise.elementwise import CAST, Elementwise, cast
from tcalc.ops.pointwise.exponential import exp
from tcalc.ops.pointwise.logic import isfinite, where
from tcalc.ops.reduce.reductions import SUM
from tcalc.ops.representation.narrow_floats import NARROW
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import broadcast_to, reshape
from tcalc.storage.generated import Counting

_LIBRARY_ERROR = 3
"""Vector math is off by this many roundings."""
_TRANSFORM_ERROR = {True: 8, False: 2}
"""Winograd's convolution is off by so many times as much as a plain one, in wide steps and in half ones."""


class Steps:
    """`values` has each node as it is simulated. With `breaks_ties`, each exact tie or kink falls to a random side."""

    def __init__(
        self, results: Sequence[Node], reference: ExactRun, model: Model, noise: Noise, *, breaks_ties: bool
    ) -> None:
        self._reference, self._model, self._noise = reference, model, noise
        written = ancestry(results)
        self._may_overflow = set(written)
        """Not the statistics inside a norm or a mean, which kernels keep wide."""
        self._tied = _sources_of_choices(written) if breaks_ties else set()
        self.values: dict[Node, Node] = {}
        self.jumps = False
        """Whether a rounding error can change a comparison or an index."""
        self.cuts_bytes = False
        """Whether there are 8-bit products, whose error dwarfs that of wide steps."""
        self._formulas: dict[Node, Node | None] = {}
        self._held: dict[Node, NumberFormat] = {}
        """The format that a value fits, where that is coarser than float64."""
        self._loaded: dict[tuple[Node, NumberFormat], Node] = {}
        self._whole: set[Node] = set()
        self._literal: set[Node] = set()
        """What is computed from no input, such as a mask or a table of angles."""
        self._bytes: set[Node] = set()
        """What holds 8-bit floats, perhaps times their scales."""
        self._contractions = _contractions(written) if model.coarsest in (FLOAT16, BFLOAT16) else set()
        pending = list(results)
        while pending:
            node = pending[-1]
            if missing := [each for each in self._needs(node) if each not in self.values]:
                pending += missing[::-1]
            elif pending.pop() not in self.values:
                with originating(node.origin):
                    self.values[node] = self._untied(node, self._simulated(node))

    def _needs(self, node: Node) -> Sequence[Node]:
        op = node.op
        if node not in self._formulas:
            self._formulas[node] = _formula_of(node)
            if (formula := self._formulas[node]) and op.over == ELEMENTS and node in self._may_overflow:
                self._may_overflow.update(ancestry([formula], lambda step: step not in node.args))
        if formula := self._formulas[node]:
            return [*node.args, formula] if self._model.is_guarded and op.same_as is None else [formula]
        return node.args if op.same_as is None else [node.args[op.same_as]]

    def _simulated(self, node: Node) -> Node:
        op, exact, formula = node.op, self._reference.of(node), self._formulas[node]
        self._classify(node, self._needs(node))
        if not node.args or not node.size or (node in self._literal and node.size == 1):
            if node.dtype.is_inexact and not node.args:
                self._held[node] = format_of(node.dtype)
            return exact
        if op.same_as is not None or formula:
            source = formula or node.args[op.same_as]
            self._held[node] = self._held.get(source, FLOAT64)
            value = broadcast_to(cast(self.values[source], exact.dtype), node.shape)
            if op.same_as is not None or not self._model.is_guarded:
                return value
            guarded = self._again(node, [self.values[arg] for arg in node.args])
            return where(isfinite(value), value, self._noise.rounded(guarded, self._model.format_for(node)))
        to = self._format_for(node)
        if op is CAST and _is_rounded(node):
            return self._cast(node, to)
        moves = isinstance(op, View) or (op.routes and not op.adds)
        args = [
            self.values[arg] if moves or at in op.indices else self._load(arg, to) for at, arg in enumerate(node.args)
        ]
        if not _is_rounded(node):
            self.jumps |= any(arg.dtype.is_inexact and arg not in self._whole for arg in node.args)
            return self._again(node, args)
        if moves or _selects(node):
            held = [self._held.get(arg, FLOAT64) for arg in node.args if arg.dtype.is_inexact]
            finest = max(held, key=lambda each: each.digits, default=FLOAT64)
            self._held[node] = finest if moves or not to or _fits(finest, to) else to
            return self._again(node, args)
        if to is None:
            return self._again(node, args)
        self._held[node] = to
        value = self._step(node, args, to)
        if (to is FLOAT16 or self._model.overflows) and node in self._may_overflow and node.dtype.kind == "f":
            return where(abs_(value) > to.largest, value * math.inf, value)
        return value

    def _again(self, node: Node, args: Sequence[Node]) -> Node:
        is_exact = all(new is self._reference.of(old) for new, old in zip(args, node.args, strict=True))
        return self._reference.of(node) if is_exact else self._reference.again(node, args)

    def _classify(self, node: Node, sources: Sequence[Node]) -> None:
        op = node.op
        if op is STORED:
            is_literal = is_whole = isinstance(node.params["store"], Counting)
        elif op is CONSTANT:
            is_literal, numbers = True, numeric(node.params["value"])
            is_whole = not node.dtype.is_inexact or bool((numbers == numbers.round()).all())
        else:
            is_literal = self._literal.issuperset(sources)
            keeps_whole = op is CAST or op.exact or op.routes or op.same_as is not None or _selects(node)
            is_whole = bool(keeps_whole) and self._whole.issuperset(sources)
        if is_literal and not (node.dtype.is_half and node.size > 1):
            self._literal.add(node)
        if op is NARROW or op is STORED:
            narrow = FORMATS.get(node.params["to"] if op is NARROW else node.params["store"].stored_as)
            self._bytes.update([node] if narrow and narrow.digits < 8 else ())
        elif (op in (CAST, multiply, divide) or op.routes or op.same_as is not None) and self._bytes & {*sources}:
            self._bytes.add(node)
        if is_whole or not _is_rounded(node):
            self._whole.add(node)

    def _format_for(self, node: Node) -> NumberFormat | None:
        """Positions are counted in integers, and tables of constants are made beforehand in a wide format."""
        to = self._model.format_for(node)
        if self._whole.issuperset(node.args) and node in self._whole:
            return None if all(arg.dtype.real.itemsize == 8 or arg.dtype.kind == "b" for arg in node.args) else to.wide
        return to.wide if node in self._literal else to

    def _load(self, node: Node, to: NumberFormat | None) -> Node:
        """An operand as a step in that format gets it."""
        value = self.values[node]
        if not to or not node.dtype.is_inexact or _fits(self._held.get(node, FLOAT64), to):
            return value
        if (node, to) not in self._loaded:
            # An exponent must stay a constant, and a whole one whole.
            number = scalar_value(lower([value], {})[0]) if node in self._literal and node.size == 1 else None
            stays = isinstance(number, float) and not math.ldexp(math.frexp(number)[0], min(to.digits, 24)) % 1 > 0
            self._loaded[node, to] = value if stays else self._noise.rounded(value, to)
        return self._loaded[node, to]

    def _cast(self, node: Node, to: NumberFormat | None) -> Node:
        """The casts between half types and float32 that each operation makes are no part of the formula."""
        (source,), own = node.args, format_of(node.dtype)
        value, held = self._again(node, [self.values[source]]), self._held.get(source, FLOAT64)
        if not source.dtype.is_inexact and source.dtype.itemsize == 1:
            held = _SMALL_INTEGERS
        if is_written_cast(node) and not _fits(held, own):
            value, held = value if self._reference.rounds_an_input(node) else self._noise.rounded(value, own), own
        self._held[node] = held
        return value

    def _step(self, node: Node, args: list[Node], to: NumberFormat) -> Node:
        op, noise = node.op, self._noise

        def apply(operands: Sequence[Node]) -> Node:
            return self._reference.again(node, operands)

        if any(not arg.size for arg in args):
            return apply(args)
        model = self._model
        is_product = isinstance(op, Product) or node in self._contractions
        if is_product and model.factors and model.factors.digits < to.digits:
            args = [self._factor(arg, model.factors) for arg in node.args]
        if node in self._contractions and node.origin and node.origin.backward:
            # Flash attention takes sum(P*dP) from its rounded output, so a small dP errs like the rest of its row.
            args = [
                noise.rounded(value, model.coarsest, floor=rms(value, -1)) if _is_product(arg) else value
                for arg, value in zip(node.args, args, strict=True)
            ]
        if op is SUM or op.adds or isinstance(op, Product):
            if model.transforms and node.origin and node.origin.function.startswith("conv"):
                noise = Noise(noise.stretch, noise.coarseness * _TRANSFORM_ERROR[to is to.wide])
            core = self._tensor_core(node, to) if isinstance(op, Product) else None
            return noise.summed(node, apply, args, to, model.accumulator or to.wide, core)
        if op.over != ELEMENTS:
            return noise.called(node, apply, args, to)
        if op is exp and to is to.wide:
            # GPUs compute exp2(x*log2(e)), and round that product.
            args = [noise.rounded(args[0] * math.log2(math.e), to) * math.log(2)]
        if op in (add, subtract) and (terms := [self.values[term] for arg in node.args for term in _terms_of(arg)]):
            # A chain of additions may be done in another order, in which its terms do not cancel first.
            return noise.rounded(apply(args), to, floor=_finite(maximum(abs_(terms[0]), abs_(terms[1]))))
        is_library = to is to.wide and (op.cost > Elementwise.CHEAP or not op.compute)
        value = noise.rounded(apply(args), to, times=_LIBRARY_ERROR if is_library else 1)
        return self._approximated(node, args, value) if model.approximates else value

    def _factor(self, node: Node, to: NumberFormat) -> Node:
        value = self._load(node, to)
        is_cut = self._model.truncates and value is not self.values[node]
        return value * (1 - hardware.TRUNCATION * to.epsilon) if is_cut else value

    def _tensor_core(self, product: Node, to: NumberFormat) -> hardware.TensorCore | None:
        if product.dtype.kind != "f" or to.digits > FLOAT32.digits:
            return None
        if self._bytes.issuperset(product.args):
            self.cuts_bytes = True
            return hardware.PROMOTED_BYTE_CORE if self._model.promotes else hardware.FAST_BYTE_CORE
        if self._model.factors is TF32:
            return hardware.TF32_CORE
        held = max(self._held.get(arg, FLOAT64).digits for arg in product.args)
        return hardware.HALF_CORE if min(held, self._model.coarsest.digits) <= FLOAT16.digits else None

    def _approximated(self, node: Node, args: list[Node], value: Node) -> Node:
        """A fast function is off by an absolute amount. A power goes by a logarithm, and a sine by a product."""
        error = hardware.APPROXIMATE.get("log" if node.op.name == "pow" else node.op.name)
        if node.dtype.kind != "f" or not error:
            return value
        size = cast(error / FLOAT32.epsilon, value.dtype)
        if node.op.name == "pow":
            size = size * abs_(value * args[1])
        elif node.op.name in ("sin", "cos", "tan"):
            size = size + abs_(args[0])
        # Its errors follow from the operand, so they differ also where the values are all near 1.
        return value + (self._noise.perturbed(args[0], size, FLOAT32) - args[0])

    def _untied(self, node: Node, value: Node) -> Node:
        if node not in self._tied or node.dtype.kind != "f" or node in self._literal:
            return value
        places = (reshape(counting(node.size), node.shape) + 1) * (self._noise.stretch * 1000)
        return value + (abs_(_finite(value)) + 1e-100) * (places - floor(places) - 0.5) * 2e-14


_SMALL_INTEGERS = NumberFormat("int8", 8, 1.0, 255.0)


def _formula_of(node: Node) -> Node | None:
    """The textbook steps of a function."""
    op = node.op
    is_expanded = isinstance(op, Composite) and op.over != ELEMENTS and op.same_as is None
    steps = op.textbook or (op.expand if is_expanded else None)
    if not steps or op is CAST or not node.size or not _is_rounded(node):
        return None
    with originating(node.origin):
        return steps(*node.args, **node.params)


def _is_rounded(node: Node) -> bool:
    return node.dtype.is_inexact and not node.dtype.is_bare_int


def _fits(held: NumberFormat, to: NumberFormat) -> bool:
    return held.digits <= to.digits and held.largest <= to.largest


def _finite(x: Node) -> Node:
    return where(isfinite(x), x, 0)


def _selects(node: Node) -> bool:
    """Whether the result is one of the operands, up to its sign."""
    op = node.op
    is_real = node.args[0].dtype.kind != "c"
    return (isinstance(op, Reduction) and op.selects) or (op.sides is not None and is_real)


def _contractions(order: list[Node]) -> set[Node]:
    """The multiplications that a kernel may do as matrix products: outer ones, and those that are summed."""
    found = {node for node in order if node.op is multiply and all(1 < arg.size < node.size for arg in node.args)}
    for node in order:
        if node.op is SUM:
            (terms,) = node.args
            while terms.op is CAST or isinstance(terms.op, View):
                terms = terms.args[0]
            found.update([terms] if terms.op is multiply and all(arg.size > 1 for arg in terms.args) else ())
    return found


def _is_product(node: Node) -> bool:
    while node.op is CAST or isinstance(node.op, View) or node.op.same_as is not None:
        node = node.args[0]
    return isinstance(node.op, Product) and node.ndim > 1


def _terms_of(node: Node) -> Sequence[Node]:
    while node.op is CAST and not is_written_cast(node):
        node = node.args[0]
    return node.args if node.op in (add, subtract) and node.size > 1 else ()


def _sources_of_choices(order: list[Node]) -> set[Node]:
    """What sorts and gradients compare, traced back to its source so that a maximum moves with it."""
    is_gradient = any(node.origin and node.origin.backward for node in order)

    def chooses(node: Node) -> bool:
        if node.dtype.is_integer and len(node.args) == 1 and node.op.over in ("axis", "axes"):
            # argmax gives the first of equals, but its gradient may go to any.
            return is_gradient or isinstance(node.op, Call)
        return bool(node.origin and node.origin.backward and node.dtype is BOOL)

    compared = [arg for node in order if chooses(node) for arg in node.args]

    def hands_on(node: Node) -> bool:
        if not node.args or node.dtype.kind != "f":
            return False
        is_cast = node.op is CAST and not is_written_cast(node)
        return is_cast or node.op.same_as is not None or node.op.routes or _selects(node)

    return {node for node in ancestry(compared, hands_on) if not hands_on(node)}
