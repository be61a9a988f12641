"""A reduction's partial results in the lanes of a C kernel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from tcalc.dtypes import FLOAT64, DType
from tcalc.engine.kernels.c.lanes import SIMD
from tcalc.engine.kernels.scalar_code import combined, converted, identity, value_type
from tcalc.graph.kinds import Reduction
from tcalc.ops.reduce.reductions import SUM

Results = Literal["one", "per lane", "per column"]


class Accumulator:
    """A reduction with several partial results side by side. It takes the operand's block from `<name>_block`.

    The lanes make up one result, or each has its own, or there is a set of them for each column `k` of a row.
    """

    def __init__(self, name: str, fold: Reduction, result: DType, operand: DType, results: Results) -> None:
        self.name = name
        self.fold = fold
        self.dtype = fold.accumulator(result)
        self.operand = operand
        self._each_lane = results == "per lane"
        # Nothing is wider than float64, so its sums are compensated.
        self._compensated = fold is SUM and operand is FLOAT64
        self._count = "LANES" if self._each_lane or self._compensated else "TC_PARTIALS"
        self._loop = f"TC_VECTOR_LOOP({self._count})"
        has_columns = results == "per column"
        self._size, self._each, index = ("[WIDTH]", "TC_EACH_COLUMN ", "[k]") if has_columns else ("", "", "")
        self._lanes, self._error = name + index, f"{name}_error{index}"

    def start(self) -> Iterator[str]:
        yield f"{value_type(self.dtype)} {self.name}{self._size}[{self._count}];"
        yield f"{self._each}{{ {self._loop} {self._lanes}[l] = {identity(self.fold, self.dtype)}; }}"
        if self._compensated:
            yield f"double {self.name}_error{self._size}[LANES] = {{0}};"

    def add_block(self) -> Iterator[str]:
        if self._each_lane:
            yield self._added()
            return
        term = f"{self.name}_block[l]"
        # As two branches, since masking the block in place would keep it out of registers.
        yield f"if (__builtin_expect(TC_ALL_COUNT, 1)) {{ {self._added()} }} else {{"
        yield f"{SIMD} {term} = TC_COUNTS(l) ? {term} : {identity(self.fold, self.operand)};"
        yield f"{self._added()} }}"

    def _added(self) -> str:
        def term(at: str) -> str:
            return f"({converted(f'{self.name}_block[{at}]', self.operand, self.dtype)})"

        def joined(a: str, b: str) -> str:
            return combined(self.fold, self.dtype, a, b)

        total, kind = f"{self._lanes}[l]", value_type(self.dtype)
        if self._compensated:
            return f"{SIMD} TC_ADD_EXACTLY({total}, {self._error}[l], {term('l')});"
        if self._each_lane:
            return f"{SIMD} {total} = {joined(total, term('l'))};"
        # A wide block is folded in four first, which leaves few enough partial results for the registers.
        places = [f"l + {part} * LANES / 4" for part in range(4)]
        if self.fold is SUM and self.operand.itemsize < 4 and not self.dtype.is_inexact:
            halves = f"const {kind} c = (int)({' + '.join(f'{self.name}_block[{at}]' for at in places)});"
        else:
            a, b = joined(*map(term, places[:2])), joined(*map(term, places[2:]))
            halves = f"const {kind} a = {a}, b = {b}, c = {joined('a', 'b')};"
        return (
            f"if (LANES > TC_PARTIALS) {{ {self._loop} {{ {halves} {total} = {joined(total, 'c')}; }} }}"
            f" else {{ {self._loop} {total} = {joined(total, term('l'))}; }}"
        )

    def finish(self) -> Iterator[str]:
        if self._compensated:
            yield f"{SIMD} {self._lanes}[l] += fabs({self._error}[l]) < TC_INFINITY ? {self._error}[l] : 0;"

    def across_lanes(self) -> Iterator[str]:
        """Leaves the total in the first lane."""
        lanes = self._lanes
        step = combined(self.fold, self.dtype, f"{lanes}[l]", f"{lanes}[l + half]")
        yield from self.finish()
        yield f"TC_ACROSS_LANES({self._count}, {lanes}[l] = {step});"

    def added_to(self, place: str) -> Iterator[str]:
        yield from self.across_lanes()
        yield f"{place} = {combined(self.fold, self.dtype, place, f'{self._lanes}[0]')};"
