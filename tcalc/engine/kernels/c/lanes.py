"""The loops over the lanes of one block: the part of a kernel that the compiler turns into vector instructions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from numpy._core._multiarray_umath import __cpu_features__

from tcalc.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from tcalc.engine.kernels.scalar_code import combined, converted, identity, memory_type, value_type
from tcalc.engine.plan.region import Region
from tcalc.graph.kinds import Reduction
from tcalc.ops.pointwise.elementwise import CONVERT
from tcalc.ops.reduce.reductions import SUM

SIMD = '_Pragma("omp simd") for (int l = 0; l < LANES; l++)'
# By source and target. Compilers do not vectorise these into the CPU's instructions, so blocks.h does.
_BLOCK_CONVERSIONS = (
    {(FLOAT16, FLOAT32): "TC_WIDEN_BLOCK", (FLOAT32, FLOAT16): "TC_NARROW_BLOCK"}
    if __cpu_features__.get("F16C")
    else {}
)


def lane_loops(
    region: Region, statements: Mapping[int, str], stores: Sequence[tuple[str, int]], *, counts_misses: bool = False
) -> Iterator[str]:
    """Defines values by their `statements`, and puts some in the places that `stores` gives.

    That is one loop, unless a conversion of a whole block cuts it into several, with arrays between them.
    With `counts_misses`, `misses[l]` tells whether a statement set `unusual`.
    """
    steps = region.instructions
    conversions: dict[int, str] = {}
    loop_of: dict[int, int] = {}
    """A conversion follows the loop of its number."""
    for value in statements:
        step = steps[value]
        if step.op is CONVERT and (macro := _BLOCK_CONVERSIONS.get((steps[step.args[0]].dtype, step.dtype))):
            conversions[value] = macro
        waits = [loop_of[a] + (a in conversions and value not in conversions) for a in step.args if a in loop_of]
        loop_of[value] = max(waits, default=0)
    last = max((loop_of[value] + (value in conversions) for value in statements), default=0)
    if conversions:
        yield from (f"{memory_type(steps[value].dtype)} lanes{value}[LANES];" for value in statements)
    for loop in range(last + 1):
        own = [value for value in statements if loop_of[value] == loop and value not in conversions]
        used = [arg for value in own for arg in steps[value].args] + [value for _, value in stores if loop == last]
        yield f"{SIMD} {{ int unusual = 0;"
        for value in sorted(set(used).intersection(statements).difference(own)):
            yield f"const {value_type(steps[value].dtype)} v{value} = lanes{value}[l];"
        yield from (statements[value] for value in own)
        if loop == last:
            yield from (f"{place} = v{value};" for place, value in stores)
        else:
            yield from (f"lanes{value}[l] = v{value};" for value in own)
        if counts_misses:
            yield f"misses[l] {'|=' if loop else '='} unusual;"
        yield "}"
        for value, macro in conversions.items():
            if loop_of[value] == loop:
                yield f"{macro}(lanes{steps[value].args[0]}, lanes{value});"


class RowFold:
    """A reduction along a row, gathered in each lane separately and then across the lanes, into `name[0]`."""

    def __init__(self, name: str, fold: Reduction, result: DType, operand: DType) -> None:
        self.name = name
        self.fold = fold
        self.dtype = fold.accumulator(result)
        self.operand = operand
        # Nothing is wider than float64, so its sums carry their rounding errors along.
        self.compensated = fold is SUM and operand is FLOAT64

    def start(self) -> Iterator[str]:
        yield f"{value_type(self.dtype)} {self.name}[LANES];"
        yield f"{SIMD} {self.name}[l] = {identity(self.fold, self.dtype)};"
        if self.compensated:
            yield f"double {self.name}_error[LANES] = {{0}};"

    def add_block(self) -> Iterator[str]:
        name = self.name
        # A loop from `live` on would keep the block out of registers.
        padded = f"l < live ? {name}_block[l] : {identity(self.fold, self.operand)}"
        yield f"if (__builtin_expect(live < LANES, 0)) {{ {SIMD} {name}_block[l] = {padded}; }}"
        term = f"({converted(f'{name}_block[l]', self.operand, self.dtype)})"
        if self.compensated:
            yield f"{SIMD} TC_ADD_EXACTLY({name}[l], {name}_error[l], {term});"
        else:
            yield f"{SIMD} {name}[l] = {combined(self.fold, self.dtype, f'{name}[l]', term)};"

    def finish(self) -> Iterator[str]:
        name = self.name
        if self.compensated:
            yield f"{SIMD} {name}[l] += fabs({name}_error[l]) < TC_INFINITY ? {name}_error[l] : 0;"
        yield f"TC_ACROSS_LANES({name}[l] = {combined(self.fold, self.dtype, f'{name}[l]', f'{name}[l + half]')});"
