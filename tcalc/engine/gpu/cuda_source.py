"""The GPU's threads around a region's scalar code.

A block walks the rows of its rectangle, and its threads walk each row side by side. A reduction along the row ends a
*phase*, and the next phase walks the row again, from the cache. The text is C as well as CUDA, apart from its linkage.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tcalc.dtypes import FLOAT64, DType
from tcalc.engine.gpu.geometry import THREADS, Keeps
from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.scalar_code import converted, definition, memory_type, value_type
from tcalc.engine.plan.region import Instruction, Region
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction, Scan
from tcalc.graph.node import OPS
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise
from tcalc.ops.reduce.reductions import SUM

Access = Literal["fixed", "packed", "spaced"]
"""Along a row an operand stays the same, or is contiguous and aligned for one load of all lanes, or is neither."""

_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
_MOST_ARGUMENTS = 500
"""A launch takes 4 kB of them. More go through the device's memory."""
_SIZES = ("rectangles", "rows", "block_rows", "block_columns", "row_blocks", "column_blocks")
# Each is (a thread's place, the number of threads, the step between them).
_ACROSS_A_ROW = ("threadIdx.x", "blockDim.x", "1")
_DOWN_A_COLUMN = ("threadIdx.y", "blockDim.y", "blockDim.x")
_WHOLE_RECTANGLE = ("(threadIdx.y * blockDim.x + threadIdx.x)", "blockDim.x * blockDim.y", "1")


def has_cuda_form(region: Region, step: Instruction) -> bool:
    if not step.args or step.op is CONVERT or isinstance(step.op, Reduction):
        return True
    kind = region.instructions[step.args[-1]].dtype.kind
    return isinstance(step.op, Elementwise) and (kind in step.op.c or step.op.cuda is not None)


def is_fusable(region: Region) -> bool:
    return all(has_cuda_form(region, step) for step in region.instructions)


def preamble() -> str:
    return scalar_code.header("../gpu/threads.h") + scalar_code.header("prelude.h")


def combined(fold: Reduction | Scan, dtype: DType, a: str, b: str) -> str:
    """One step of a reduction in its accumulator `dtype`. Complex numbers take that of the elementwise op."""
    if dtype.kind != "c":
        return scalar_code.combined(fold, dtype, a, b)
    op = OPS[fold.ufunc]
    assert isinstance(op, Elementwise)
    return scalar_code.filled(op.c["c"], dtype, a, b)


def identity(fold: Reduction, dtype: DType) -> str:
    return converted(scalar_code.identity(fold, dtype.real), dtype.real, dtype)


class Variant(NamedTuple):
    """What the text depends on besides the instructions. The axes are those of the batch, of the rows, and the last."""

    batch_axes: int
    row_axes: int
    lanes: int
    accesses: tuple[Access, ...]
    """For each input and output."""
    keeps: tuple[Keeps | None, ...]
    """For each output, if it is folded."""
    stored: tuple[DType, ...]
    """For each output: its own dtype, or that of partial results."""

    @property
    def rank(self) -> int:
        return self.batch_axes + self.row_axes + 1

    def address_at(self, operand: int) -> int:
        """Its place among the arguments, which start with the six sizes and the extent of each axis.

        A stride for each axis follows it. A side that an output reduces is indexed by the block, not by the element.
        """
        return len(_SIZES) + self.rank + operand * (self.rank + 1)

    @property
    def by_value(self) -> bool:
        return self.address_at(len(self.accesses)) <= _MOST_ARGUMENTS


class CudaSource:
    """`kernel(arguments, constants)`, on a flat grid of blocks. The region's shape and layouts are not looked at."""

    def __init__(self, region: Region, variant: Variant) -> None:
        self._region = region
        self._variant = variant
        self._varies: list[bool] = []
        """Whether a value changes along a row."""
        self._phase: list[int] = []
        self._row_totals: dict[int, _Total] = {}
        steps = region.instructions
        self._own_forms = {
            at: step.op.cuda(**step.params)
            for at, step in enumerate(steps)
            if isinstance(step.op, Elementwise) and step.op.cuda
        }
        for at, step in enumerate(steps):
            if ends_phase := isinstance(step.op, Reduction):
                self._row_totals[at] = _Total(f"row{at}", step.op, step.dtype, step.args[0], region)
            if step.op is LOAD:
                self._varies.append(variant.accesses[step.params["input"]] != "fixed")
            else:
                self._varies.append(not ends_phase and any(self._varies[arg] for arg in step.args))
            self._phase.append(max((self._phase[arg] for arg in step.args), default=0) + ends_phase)
        self._folds = {
            at: (keeps, _Total(f"fold{at}", out.fold, out.dtype, out.value, region, each_lane=keeps.columns))
            for at, (out, keeps) in enumerate(zip(region.outputs, variant.keeps, strict=True))
            if out.fold and keeps
        }

    def text(self) -> str:
        variant = self._variant
        table = f"at[{variant.address_at(len(variant.accesses))}]" if variant.by_value else "*at"
        return "\n".join(
            [
                f"#define LANES {variant.lanes}",
                scalar_code.header("../gpu/threads.h"),
                scalar_code.helpers(self._region),
                *dict.fromkeys(helper for _, helper in self._own_forms.values()),
                f"typedef struct {{ long long {table}; }} Arguments;",
                f'extern "C" __global__ void __launch_bounds__({THREADS})',
                "kernel(const Arguments arguments, const char *__restrict__ constants) {",
                *self._place_of_block(),
                *self._before_rows(),
                *self._rows(),
                *self._after_rows(),
                "}",
            ]
        )

    def _definition(self, at: int, loaded: str) -> str:
        """`loaded` is the expression for a load, with a field for the name of its input."""
        region, step = self._region, self._region.instructions[at]
        if step.op is LOAD:
            return definition(region, at, loaded.format(f"in{step.params['input']}"))
        own = self._own_forms.get(at)
        return definition(region, at, scalar_code.instantiated(region, at, own[0]) if own else "")

    def _place_of_block(self) -> Iterator[str]:
        variant = self._variant
        yield from (f"const long long {name} = arguments.at[{at}];" for at, name in enumerate(_SIZES))
        yield from (f"const long long n{axis} = arguments.at[{len(_SIZES) + axis}];" for axis in range(variant.rank))
        digits = [(f"i{axis}", f"n{axis}") for axis in range(variant.batch_axes)]
        digits += [("row_block", "row_blocks")] if variant.row_axes else []
        digits.append(("column_block", "column_blocks"))
        yield "const int exists = blockIdx.x * blockDim.z + threadIdx.z < rectangles;"
        yield from _unravelled("block", "unsigned", "exists ? blockIdx.x * blockDim.z + threadIdx.z : 0", digits)
        yield "const long long left = column_block * block_columns, first_column = left + threadIdx.x * LANES;"
        yield f"const long long columns = n{variant.rank - 1};"
        yield "const long long right = left + block_columns < columns ? left + block_columns : columns;"

    def _before_rows(self) -> Iterator[str]:
        region = self._region
        yield from (definition(region, at) for at, step in enumerate(region.instructions) if step.op is CONSTANT)
        if self._folds or self._row_totals:
            yield f"__shared__ double2 cells[{THREADS}];"
            yield "const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;"
        for at, (keeps, total) in self._folds.items():
            if not keeps.rows:
                yield from self._pointer(len(region.inputs) + at)
                if self._sums_in_memory(keeps):
                    start = self._stored(at, "j + l", identity(total.fold, total.dtype))
                    yield f"TC_EACH_COLUMN(right) TC_EACH_LANE if (exists && j + l < right) {start}"
                else:
                    yield from total.start()

    def _sums_in_memory(self, keeps: Keeps) -> bool:
        """A thread that must walk whole rows has too many columns to keep their sums in registers."""
        return keeps.only_columns and self._region.whole_rows

    def _rows(self) -> Iterator[str]:
        region, variant = self._region, self._variant
        if variant.row_axes:
            yield "const long long top = row_block * block_rows;"
            yield "const long long bottom = top + block_rows < rows ? top + block_rows : rows;"
            # A thread with no row left borrows one, and walks none of it: it is still needed at the barriers.
            yield "for (long long band = top; band < bottom; band += blockDim.y) {"
            yield "const int has_row = exists && band + threadIdx.y < bottom;"
            digits = [(f"i{axis}", f"n{axis}") for axis in range(variant.batch_axes, variant.rank - 1)]
            yield from _unravelled("row", "long long", "has_row ? band + threadIdx.y : band", digits)
        else:
            yield "{ const int has_row = exists;"
        yield "const long long end = has_row ? right : 0;"
        for operand, keeps in enumerate([None] * len(region.inputs) + list(variant.keeps)):
            if not keeps or keeps.rows:
                yield from self._pointer(operand)
        for phase in range(max(self._phase) + 1):
            yield from self._row_values(phase)
            yield from self._walk(phase)
        yield "}"

    def _pointer(self, operand: int) -> Iterator[str]:
        """To the start of this thread's row."""
        region, variant = self._region, self._variant
        indices = {axis: f"i{axis}" for axis in range(variant.batch_axes)}
        if (at := operand - len(region.inputs)) < 0:
            name, kind, keeps = f"in{operand}", f"const {memory_type(region.inputs[operand].dtype)}", None
        else:
            name, kind, keeps = f"out{at}", memory_type(variant.stored[at]), variant.keeps[at]
        if not keeps or keeps.rows:
            indices |= {axis: f"i{axis}" for axis in range(variant.batch_axes, variant.rank - 1)}
        elif variant.row_axes:
            own_slot = self._sums_in_memory(keeps)
            indices[variant.rank - 2] = "(row_block * blockDim.y + threadIdx.y)" if own_slot else "row_block"
        first = variant.address_at(operand)
        moves = "".join(f" + {index} * arguments.at[{first + 1 + axis}]" for axis, index in indices.items())
        step = "1" if variant.accesses[operand] == "packed" else f"arguments.at[{first + variant.rank}]"
        yield f"{kind} *const {name} = ({kind} *)arguments.at[{first}]{moves};"
        yield f"const long long {name}_step = {step};"

    def _stored(self, output: int, column: str, value: str) -> str:
        kind = memory_type(self._variant.stored[output])
        return f"__stcs(out{output} + ({column}) * out{output}_step, ({kind})({value}));"

    def _finished(self, output: int, column: str, value: str) -> str:
        """Stores a value of a folded output's accumulator."""
        _, total = self._folds[output]
        return self._stored(output, column, converted(value, total.dtype, self._variant.stored[output]))

    def _access(self, output: int) -> Access:
        return self._variant.accesses[len(self._region.inputs) + output]

    def _row_values(self, phase: int) -> Iterator[str]:
        region = self._region
        for at, step in enumerate(region.instructions):
            if self._phase[at] != phase or self._varies[at] or step.op is CONSTANT:
                continue
            if total := self._row_totals.get(at):
                yield definition(region, at, converted(total.cell, total.dtype, step.dtype))
            else:
                yield self._definition(at, "__ldg({})")
        for at, output in enumerate(region.outputs):
            if self._phase[output.value] == phase and not output.fold and self._access(at) == "fixed":
                yield f"if (has_row && first_column == 0) {self._stored(at, '0', f'v{output.value}')}"

    def _walk(self, phase: int) -> Iterator[str]:
        region = self._region
        here = [at for at, output in enumerate(region.outputs) if self._phase[output.value] == phase]
        written = [at for at in here if at not in self._folds and self._access(at) != "fixed"]
        folds = {at: self._folds[at] for at in here if at in self._folds}
        row_totals = [total for at, total in self._row_totals.items() if self._phase[at] == phase + 1]
        row_folds = {at: total for at, (keeps, total) in folds.items() if keeps.rows and not keeps.columns}
        values = [total.value for total in row_totals] + [region.outputs[at].value for at in (*written, *folds)]
        if not values:
            return
        body = [(at, region.instructions[at]) for at in self._needed(values)]
        reads = {f"in{step.params['input']}": step.params["input"] for _, step in body if step.op is LOAD}
        writes = {f"out{at}": len(region.inputs) + at for at in written}

        for total in (*row_totals, *row_folds.values()):
            yield from total.start()
        yield "TC_EACH_COLUMN(end) {"
        yield "const int live = end - j < LANES ? (int)(end - j) : LANES;"
        for name, operand in (reads | writes).items():
            yield f"{memory_type(self._dtype(operand))} {name}_lanes[LANES];"
        yield from self._moved("TC_READ", reads)
        yield "TC_EACH_LANE {"
        yield from (self._definition(at, "{}_lanes[l]") for at, _ in body)
        yield from (f"out{at}_lanes[l] = v{region.outputs[at].value};" for at in written)
        yield "if (l < live) {"
        yield from (total.add() for total in row_totals)
        yield from (self._folded(at) for at in folds)
        yield "}}"
        yield from self._moved("TC_WRITE", writes)
        yield "}"
        for total in (*row_totals, *row_folds.values()):
            yield from total.finish(_ACROSS_A_ROW)
        for at, total in row_folds.items():
            yield f"if (has_row && threadIdx.x == 0) {self._finished(at, 'column_block', total.cell)}"

    def _needed(self, values: list[int]) -> list[int]:
        """The varying values behind these."""
        pending, needed = values.copy(), set()
        while pending:
            if (value := pending.pop()) not in needed and self._varies[value]:
                needed.add(value)
                pending += self._region.instructions[value].args
        return sorted(needed)

    def _dtype(self, operand: int) -> DType:
        inputs = self._region.inputs
        return inputs[operand].dtype if operand < len(inputs) else self._variant.stored[operand - len(inputs)]

    def _moved(self, macro: str, operands: dict[str, int]) -> Iterator[str]:
        """All packed loads share one branch, so that they are in flight together."""
        packed = {name: at for name, at in operands.items() if self._variant.accesses[at] == "packed"}
        yield from (f"{macro}({name});" for name in operands if name not in packed)
        if packed:
            yield "if (live == LANES) {"
            for name, operand in packed.items():
                yield f"{macro}_PACKED({_WORDS[self._variant.lanes * self._dtype(operand).itemsize]}, {name})"
            yield from ("} else {", *(f"{macro}({name});" for name in packed), "}")

    def _folded(self, output: int) -> str:
        """Gives one element to a folded output."""
        keeps, total = self._folds[output]
        if keeps.rows and keeps.columns:
            return self._finished(output, "j + l", total.term)
        if not self._sums_in_memory(keeps):
            return total.add()
        before = f"const {value_type(total.dtype)} a = __ldcg(out{output} + (j + l) * out{output}_step);"
        return f"{{ {before} {self._stored(output, 'j + l', combined(total.fold, total.dtype, 'a', total.term))} }}"

    def _after_rows(self) -> Iterator[str]:
        for at, (keeps, total) in self._folds.items():
            if not keeps.rows and not keeps.columns:
                yield from total.finish(_WHOLE_RECTANGLE)
                yield f"if (exists && threadIdx.x + threadIdx.y == 0) {self._finished(at, 'column_block', total.cell)}"
            elif not keeps.rows and not self._sums_in_memory(keeps):
                yield from ("TC_EACH_LANE {", *total.finish(_DOWN_A_COLUMN))
                store = self._finished(at, "first_column + l", total.cell)
                yield f"if (exists && threadIdx.y == 0 && first_column + l < right) {store} }}"


class _Total:
    """A thread's accumulator for a reduction of an instruction's `value`, or one for each of its lanes."""

    def __init__(
        self, name: str, fold: Reduction, result: DType, value: int, region: Region, *, each_lane: bool = False
    ) -> None:
        operand = region.instructions[value].dtype
        self.fold = fold
        self.value = value
        self.dtype = fold.accumulator(result)
        self.term = f"({converted(f'v{value}', operand, self.dtype)})"
        self._name = name
        self._each_lane = each_lane
        self.cell, self._error = (f"{name}[l]", f"{name}_error[l]") if each_lane else (name, f"{name}_error")
        # Nothing is wider than float64, so its sums carry their rounding errors along.
        self._compensated = fold is SUM and operand is FLOAT64

    def start(self) -> Iterator[str]:
        size, each = ("[LANES]", "TC_EACH_LANE ") if self._each_lane else ("", "")
        yield f"{value_type(self.dtype)} {self._name}{size}; {each}{self.cell} = {identity(self.fold, self.dtype)};"
        if self._compensated:
            yield f"double {self._name}_error{size}; {each}{self._error} = 0;"

    def add(self) -> str:
        if self._compensated:
            return f"tc_add_compensated(&{self.cell}, &{self._error}, {self.term});"
        return f"{self.cell} = {combined(self.fold, self.dtype, self.cell, self.term)};"

    def finish(self, threads: tuple[str, str, str]) -> Iterator[str]:
        if self._compensated:
            yield f"{self.cell} += fabs({self._error}) < TC_INFINITY ? {self._error} : 0;"
        step = combined(self.fold, self.dtype, "a", "b")
        yield f"TC_ACROSS_THREADS({value_type(self.dtype)}, {self.cell}, {', '.join(threads)}, ({step}))"


def _unravelled(name: str, kind: str, number: str, digits: list[tuple[str, str]]) -> Iterator[str]:
    """Defines the digits of a number. Each is (name, base), the fastest last."""
    yield f"{kind} {name} = {number};"
    for digit, base in digits[:0:-1]:
        yield f"const long long {digit} = {name} % ({kind}){base}; {name} /= ({kind}){base};"
    yield f"const long long {digits[0][0]} = {name};"
