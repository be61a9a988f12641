"""The CUDA for reductions and scans: a thread's accumulators, and how threads combine them."""

from __future__ import annotations

from collections.abc import Iterator

from tcalc.dtypes import FLOAT64, DType
from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.scalar_code import converted, value_type
from tcalc.engine.plan.region import Region
from tcalc.graph.kinds import Reduction, Scan
from tcalc.graph.node import OPS
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.reduce.reductions import SUM

_SHORT_SCAN = 128


def combined(fold: Reduction | Scan, dtype: DType, a: str, b: str) -> str:
    """One step of a reduction in its accumulator `dtype`. Complex numbers take that of the elementwise op."""
    if dtype.kind != "c":
        return f"({scalar_code.combined(fold, dtype, a, b)})"
    op = OPS[fold.ufunc]
    assert isinstance(op, Elementwise)
    return f"({scalar_code.filled(op.c['c'], dtype, a, b)})"


def must_go_in_order(scan: Scan, dtype: DType, length: int) -> bool:
    """In a tree, a product could overflow before it meets an earlier zero.

    A short sum with no wider accumulator goes in order too, and so has the bits of the CPU's.
    """
    return dtype.is_inexact and (not scan.adds or (dtype is dtype.accumulator and length <= _SHORT_SCAN))


class Total:
    """A thread's accumulator for a reduction or scan of an instruction's `value`, or one for each of its elements."""

    def __init__(
        self, name: str, fold: Reduction | Scan, result: DType, value: int, region: Region, *, each: bool = False
    ) -> None:
        operand = region.instructions[value].dtype
        self.fold = fold
        self.value = value
        self.dtype = result if fold.selects else result.accumulator
        self.kind = value_type(self.dtype)
        self.term = f"({converted(f'v{value}', operand, self.dtype)})"
        real = self.dtype.real
        start = f"({value_type(real)}){fold.start}" if isinstance(fold, Scan) else scalar_code.identity(fold, real)
        self.identity = f"({converted(start, real, self.dtype)})"
        self.step = combined(fold, self.dtype, "a", "b")
        self._name = name
        self._each = each
        self.cell, self._error = (f"{name}[e]", f"{name}_error[e]") if each else (name, f"{name}_error")
        # Nothing is wider than float64, so its sums carry their rounding errors along.
        self._compensated = fold is SUM and operand is FLOAT64

    def start(self) -> Iterator[str]:
        size, each = ("[ELEMENTS]", "TC_EACH(e, ELEMENTS) ") if self._each else ("", "")
        yield f"{self.kind} {self._name}{size}; {each}{self.cell} = {self.identity};"
        if self._compensated:
            yield f"double {self._name}_error{size}; {each}{self._error} = 0;"

    def with_term(self, total: str) -> str:
        return combined(self.fold, self.dtype, total, self.term)

    def add(self) -> str:
        if self._compensated:
            return f"tc_add_compensated(&{self.cell}, &{self._error}, {self.term});"
        return f"{self.cell} = {self.with_term(self.cell)};"

    def across(self, count: str, *, for_all: bool = False) -> Iterator[str]:
        """Over that many neighbouring threads. The first gets the result, or all of them."""
        yield from self._corrected()
        yield f"TC_ACROSS({self.kind}, {self.cell}, {count}, {self.step})"
        if for_all and self.fold.selects and self.dtype.is_inexact:
            yield f"TC_AGREE({self.cell}, {count})"

    def down(self) -> Iterator[str]:
        yield from self._corrected()
        yield f"TC_DOWN({self.kind}, {self.cell}, {self.step})"

    def _corrected(self) -> Iterator[str]:
        if self._compensated:
            yield f"{self.cell} += fabs({self._error}) < TC_INFINITY ? {self._error} : 0;"
