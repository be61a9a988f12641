"""What the CPU's two loop nests share: a kernel's frame, and the work on one block.

A block is a fixed number of lanes, which run along a kernel's last axis. A short or strided block is copied to a full
one first. So every element goes through the same vector instructions, and its value does not depend on where it lies.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from tcalc.dtypes import DType
from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.c import lanes, vector_math
from tcalc.engine.kernels.c.accumulator import Accumulator, Results
from tcalc.engine.kernels.c.lanes import SIMD
from tcalc.engine.kernels.phases import Phases
from tcalc.engine.kernels.scalar_code import combined, converted, memory_type, value_type
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction, Scan
from tcalc.storage import Layout

WHOLE_ROWS = "{ const long long start = 0, end = n;"
_LONGEST_PERMUTED_STEP = 8


def short_strides(layout: Layout) -> tuple[int | None, ...]:
    """All that a kernel's text may know of a layout."""
    return tuple(stride if abs(stride) <= _LONGEST_PERMUTED_STEP else None for stride in layout.strides)


class KernelSource:
    """`kernel(arguments, constants, rows)`.

    `arguments` holds the extent of each axis, then for each input, each output and any carry its address and a byte
    stride for each axis. `rows` is `scratch` bytes of working memory.
    """

    row_axis: int
    """The axis that reductions and scans run along. Those before it are plain outer loops."""

    def __init__(self, region: Region, **defines: int) -> None:
        self.region = region
        self.steps = region.instructions
        self.phases = Phases(region, self.row_axis)
        self.defines = defines
        self.layouts = {f"in{at}": access.layout for at, access in enumerate(region.inputs)}
        """By name, of the inputs and of the outputs that are not folded."""
        self.layouts |= {f"out{at}": out.layout for at, out in enumerate(region.outputs) if not out.fold}

    def text(self) -> str:
        own_math = {step.dtype: None for step in self.steps if vector_math.replacement(step)}
        defines = [f"#define {name} {value}" for name, value in self.defines.items()]
        helpers = [scalar_code.helpers(self.region), *map(vector_math.source, own_math)]
        return "\n".join([*defines, scalar_code.header("c/blocks.h"), *helpers, *self._function()])

    def loops(self) -> Iterator[str]:
        """What runs inside the outer loops. Each operand has a pointer, and a `_step` along the last axis."""
        raise NotImplementedError

    def scratch(self, length: int) -> int:
        """For tiles whose last axis is this long. It starts with a row buffer for each saved value."""
        raise NotImplementedError

    def outer_loops(self) -> Iterator[str]:
        """They open one brace, and set an index for each outer axis and the range `start`, `end` of the last."""
        yield from self.plain_loops(len(self.region.shape) + self.row_axis)
        yield WHOLE_ROWS

    def plain_loops(self, count: int) -> Iterator[str]:
        return (f"for (long long i{axis} = 0; i{axis} < arguments[{axis}]; i{axis}++)" for axis in range(count))

    def place(self, operand: str) -> tuple[str, str]:
        """Inside the outer loops: its address, and its step along the last axis."""
        outer = [f"i{axis}" for axis in range(len(self.region.shape) + self.row_axis)]
        return self.address(operand, outer), self.step(operand, -1)

    @cached_property
    def operands(self) -> dict[str, DType]:
        found = {f"in{at}": access.dtype for at, access in enumerate(self.region.inputs)}
        for at, output in enumerate(self.region.outputs):
            found[f"out{at}"] = output.fold.accumulator(output.dtype) if output.fold else output.dtype
        return found | ({"carry": self.steps[-1].dtype.accumulator} if self.region.carry else {})

    def address(self, operand: str, indices: list[str]) -> str:
        moves = (f" + {index} * {self.stride(operand, axis)}" for axis, index in enumerate(indices))
        return f"arguments[{self._slot(operand)}]{''.join(moves)}"

    def stride(self, operand: str, axis: int) -> str:
        """In bytes."""
        return f"arguments[{self._slot(operand) + 1 + axis % len(self.region.shape)}]"

    def step(self, operand: str, axis: int) -> str:
        """In elements. The division is exact, and as a shift it takes one instruction."""
        return f"({self.stride(operand, axis)} >> {self.operands[operand].itemsize.bit_length() - 1})"

    def _slot(self, operand: str) -> int:
        rank = len(self.region.shape)
        return rank + list(self.operands).index(operand) * (rank + 1)

    def _function(self) -> Iterator[str]:
        yield "void kernel(const long long *restrict arguments, const char *restrict constants, char *rows) {"
        yield f"const long long n = arguments[{len(self.region.shape) - 1}];"
        for number, value in enumerate(self.phases.saved):
            kind = value_type(self.steps[value].dtype)
            yield f"{kind} *const saved{value} = ({kind} *)(rows + {scalar_code.WIDEST * number} * TC_ROW_BUFFER);"
        yield from self.outer_loops()
        yield "{"
        for name, dtype in self.operands.items():
            address, step = self.place(name)
            yield f"{memory_type(dtype)} *const {name} = ({memory_type(dtype)} *)({address});"
            yield f"const long long {name}_step = {step};"
        yield from self.loops()
        yield "}}}"

    def loads(self, values: list[int]) -> dict[int, str]:
        """The name of the operand behind each of these that is a load."""
        return {at: f"in{self.steps[at].params['input']}" for at in values if self.steps[at].op is LOAD}

    def row_reductions(self, phase: int, results: Results = "one") -> dict[Accumulator, int]:
        """An accumulator for each, with the value that it takes."""
        found = {}
        for at in self.phases.ending(phase, Reduction):
            op, (operand,), dtype, _ = self.steps[at]
            found[Accumulator(f"row{at}", op, dtype, self.steps[operand].dtype, results)] = operand
        return found

    def folds_across_lanes(self, phase: int, results: Results = "one") -> dict[int, Accumulator]:
        """By output."""
        return {
            at: Accumulator(f"fold{at}", out.fold, out.dtype, self.steps[out.value].dtype, results)
            for at in self.phases.outputs(phase)
            if (out := self.region.outputs[at]).fold and not out.layout.strides[-1]
        }

    def block(self, phase: int, sources: dict[int, str], totals: dict[Accumulator, int], place: str) -> Iterator[str]:
        """Computes a phase's values for one block, from those in `sources`, and hands them on.

        Plain outputs go to `<name>_block`, and `totals` get theirs in theirs. `place` is where the block lies in a row
        buffer. A fold that keeps the lanes apart goes to `<name>_row + j`.
        """
        phases, steps = self.phases, self.steps
        values = dict.fromkeys(phases.bodies[phase], "") | sources
        stores = [(f"{total.name}_block[l]", value) for total, value in totals.items()]
        stores += [(f"saved{at}[{place} + l]", steps[at].args[0]) for at in phases.ending(phase, Scan)]
        for value in sorted(set(phases.saved).intersection(phases.bodies[phase])):
            if phases.computed_in[value] < phase:
                values[value] = f"saved{value}[{place} + l]"
            else:
                stores.append((f"saved{value}[{place} + l]", value))
        outputs = {f"out{at}": self.region.outputs[at] for at in phases.outputs(phase)}
        kept = {name: out for name, out in outputs.items() if out.fold and out.layout.strides[-1]}
        stores += [(f"{name}_block[l]", out.value) for name, out in outputs.items() if name in kept or not out.fold]
        yield from (f"{value_type(total.operand)} {total.name}_block[LANES];" for total in totals)
        yield from (f"{value_type(steps[out.value].dtype)} {name}_block[LANES];" for name, out in kept.items())
        yield from lanes.block(self.region, values, stores)
        for name, out in kept.items():
            assert out.fold
            dtype, cell = out.fold.accumulator(out.dtype), f"{name}_row[j + l]"
            term = f"({converted(f'{name}_block[l]', steps[out.value].dtype, dtype)})"
            # The partial results are padded to whole blocks.
            yield f"{SIMD} {cell} = {combined(out.fold, dtype, cell, term)};"

    def scan_step(self, scan: int, total: str, place: str) -> str:
        """Takes an element of a scan's row buffer into the running `total`, and puts that in its place."""
        step, cell = self.steps[scan], f"saved{scan}[{place}]"
        wide = step.dtype.accumulator
        added = combined(step.op, wide, total, f"({converted(cell, step.dtype, wide)})")
        return f"{{ {total} = {added}; {cell} = {converted(total, wide, step.dtype)}; }}"

    def scan_start(self, scan: int) -> str:
        step = self.steps[scan]
        return f"({value_type(step.dtype.accumulator)}){step.op.start!r}"
