"""The errors of one step: its rounding, the accumulation in a sum, and the backward error of a library routine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tcalc.diagnose.check.formats import NumberFormat
from tcalc.diagnose.check.hardware import TensorCore
from tcalc.dtypes import FLOAT64
from tcalc.graph.kinds import MATRICES, Product, Reduction
from tcalc.graph.node import Node, Operand
from tcalc.ops.pointwise.arithmetic import abs_, maximum, rint
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.reduce.reductions import count_along, mean, sum_
from tcalc.ops.representation.dithering import dither
from tcalc.ops.shape.views import broadcast_to, take_range

Apply = Callable[[Sequence[Node]], Node]
"""A step's op on other operands."""

_SHORT_RUN = 32
"""PyTorch and XLA add this many terms one by one in a half type, and those sums in pairs."""
_LONGEST_DRIFT = 1 << 16
_BLOCK, _FEWEST_BLOCKS = 32, 64
_ROUNDING = 0.21
"""The standard deviation of a rounding error, in epsilons of the number."""


class Noise:
    """`stretch` is the scalar that differs from run to run. `coarseness` multiplies every error."""

    def __init__(self, stretch: Node, coarseness: float = 1) -> None:
        self.stretch, self.coarseness = stretch, coarseness
        self._least: dict[NumberFormat, Node] = {}

    def rounded(self, x: Node, to: NumberFormat, *, times: float = 1, floor: Node | None = None) -> Node:
        """With a `floor`, the error is at least that of rounding a number of that size."""
        # The reference's own error is no smaller than a float64 kernel's, so that is simulated two bits coarser.
        gain = max(2.0 ** (53 - to.digits), 4.0) * times * self.coarseness
        least = self._least.get(to) or self._least.setdefault(to, cast(to.finest_gap / to.epsilon, FLOAT64))
        least = least if floor is None else floor + least
        if x.dtype.kind != "c":
            return dither(x, least, self.stretch, gain)
        least = abs_(x) + least
        return complex_(*(dither(part, least, self.stretch, gain) for part in (real(x), imag(x))))

    def perturbed(self, x: Node, size: Node, to: NumberFormat) -> Node:
        """x plus the rounding error of another number, which has that size. So exact values and zeros move too."""
        size = where(size < math.inf, size, 0)
        shift = size * (0.1 + 0.1j if x.dtype.kind == "c" else 0.1)
        return self.rounded(x + shift, to, floor=size) - shift

    def summed(
        self,
        node: Node,
        apply: Apply,
        args: Sequence[Node],
        to: NumberFormat,
        wide: NumberFormat,
        core: TensorCore | None = None,
    ) -> Node:
        """A sum or a matrix product, added term by term in the `wide` format, which is the worst usual order."""
        op, total, terms = node.op, apply(args), args[0]
        factors = 2 if isinstance(op, Product) else 1
        squares = real(apply([*(cast(_square(arg), arg.dtype) for arg in args[:factors]), *args[factors:]]))
        own = _square(total)
        count: Operand
        if isinstance(op, Product):
            count = terms.shape[-1]
            # Split-K kernels store partial products in the narrow format.
            in_wide, in_narrow = _in_sequence(count, squares, own), squares
            if wide is not wide.wide:
                # A tensor core takes a block of terms at once, also into a half total. Like terms round one way.
                blocks = max(count // _BLOCK, min(count, _FEWEST_BLOCKS))
                in_wide = (squares / 2 + own / 3) * blocks
                total = total - total * _coherence(count, squares, own) * (math.sqrt(blocks) * wide.epsilon / 16)
            elif core:
                total, variance = _cut(core, count, total, squares, own)
                in_wide = in_wide + variance / (wide.epsilon * _ROUNDING) ** 2
        elif isinstance(op, Reduction):
            count = count_along(terms, axes := node.params["axes"])
            in_wide, in_narrow = _in_sequence(count, squares, own), squares * _additions_of_a_term(count) + own
            if count > _SHORT_RUN:
                # Sorted or wavy terms take a sum far from where it ends.
                halfway = sum_(take_range(terms, axes[0], range(terms.shape[axes[0]] // 2)), axes, keepdims=True)
                in_wide = in_wide + _square(halfway - total / 2) * (count / 2)
        elif getattr(op, "along_axis", False):
            # A running sum rounds each term to the last place of the sum so far, and hands that error on.
            total = apply([self.rounded(terms, wide, floor=abs_(total))])
            in_wide, in_narrow = own, squares * math.log2(terms.shape[node.params["axis"]]) + own
        else:
            # Atomic additions and overlaps go one by one into the result itself.
            count = real(apply([broadcast_to(cast(1, terms.dtype), terms.shape), *args[1:]]))
            in_wide = in_narrow = maximum(count - 1, 0) * (squares / 2 + own / 3)
        variance = in_wide if to is wide else in_wide + in_narrow * (to.epsilon / wide.epsilon) ** 2
        is_count = equal(rint(squares), squares) & (squares < 2.0**24) & equal(rint(own), own)
        return self.rounded(self.perturbed(total, where(is_count, 0, sqrt(variance)), wide), to)

    def called(self, node: Node, apply: Apply, args: Sequence[Node], to: NumberFormat) -> Node:
        """A routine whose steps are not in the graph. A backward stable one is exact for operands a little off."""
        op, wide = node.op, to.wide
        if op.scans or isinstance(op, Reduction):
            return self.rounded(apply([self._shaken(arg, abs_(arg), to) for arg in args]), to)
        if op.over == MATRICES:
            # Elimination mixes a row's elements, so a small one is off by as much as its neighbours.
            length = math.sqrt(4 + max(args[0].shape[-2:]))
            result = apply([self._shaken(arg, (abs_(arg) + rms(arg, -1)) * length, wide) for arg in args])
            size = rms(result, -1) * length if result.ndim > args[0].ndim - 2 else abs_(result) * length
        else:
            axis = node.params.get(op.over, -1)
            result = apply([self._shaken(arg, abs_(arg) * 4, wide) for arg in args])
            size = rms(result, axis) * math.sqrt(4 + math.log2(max(arg.size for arg in args)))
        return self.rounded(self.perturbed(result, size, wide), to)

    def _shaken(self, x: Node, size: Node, to: NumberFormat) -> Node:
        """Zeros are structure, as in a triangular matrix."""
        return self.perturbed(x, where(equal(x, 0), 0, cast(size, FLOAT64)), to) if x.dtype.is_inexact else x


def _square(x: Node) -> Node:
    size = abs_(x) if x.dtype.kind == "c" else x
    return size * size


def rms(x: Node, axis: int | tuple[int, ...]) -> Node:
    squares = _square(cast(x, x.dtype.floating))
    return sqrt(mean(squares, (axis,) if isinstance(axis, int) else axis, keepdims=True) if x.ndim else squares)


def _in_sequence(count: int, squares: Node, own: Node) -> Node:
    """The sum of the squared partial sums. Equal terms all round one way, so their errors add up in full."""
    if count <= _SHORT_RUN:
        return squares * ((count - 1) / 2) + own * ((count - 1) / 3)
    drift = min(count, _LONGEST_DRIFT) ** 2 / 9
    return squares * (count / 2) + own * where(own > squares * (count * (1 - 1e-6)), count / 3 + drift, count / 3)


def _coherence(count: int, squares: Node, own: Node) -> Node:
    """1 for equal terms, and near 0 for terms of random signs."""
    return where(squares > 0, sqrt(own / (squares * count)), 0)


def _cut(core: TensorCore, count: int, total: Node, squares: Node, own: Node) -> tuple[Node, Node]:
    """A tensor core's total, which has shrunk towards 0, and the variance about that.

    The running total is half the last on average, and strays from that line as a random walk with a known end does.
    """
    of_totals, (of_like_terms, of_any_terms) = core.cut_from_totals(count), core.cut_from_terms(count)
    lost = _coherence(count, squares, own) * of_like_terms + (of_totals / 2 + of_any_terms / 2)
    return total - where(own < math.inf, total * lost, 0), squares * (of_totals**2 / 12 + of_any_terms**2)


def _additions_of_a_term(count: int) -> float:
    run = min(count, _SHORT_RUN)
    return max(math.log2(count), run / 2 + math.log2(count / run)) / 2
