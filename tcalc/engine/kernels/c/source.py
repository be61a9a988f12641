"""The CPU's loops around a region's scalar code.

A kernel walks the rows of a tile, and each row in blocks of a fixed number of lanes. A short or strided block is
copied to a full one first. So every element goes through the same vector instructions, and its value does not depend
on where in a tile it lies. A reduction along the row ends a *phase*, and the next phase walks the row again.
"""

from __future__ import annotations

from collections.abc import Iterator

from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.c import vector_math
from tcalc.engine.kernels.c.lanes import SIMD, RowFold, lane_loops
from tcalc.engine.kernels.scalar_code import combined, converted, definition, instantiated, memory_type, value_type
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction
from tcalc.ops.pointwise.elementwise import Elementwise

_PREFETCH_BYTES = 2048


class KernelSource:
    """`kernel(arguments, constants, rows)`.

    `arguments` holds the extent of each axis, then for each input and output its address and a byte stride for each
    axis. `rows` has room for `len(saved)` rows of 8-byte values, rounded up to whole blocks.
    """

    def __init__(self, region: Region, lanes: int) -> None:
        self._region = region
        self._lanes = lanes
        self._varies: list[bool] = []
        """Whether a value changes along a row."""
        self._phase: list[int] = []
        for step in region.instructions:
            ends_phase = isinstance(step.op, Reduction)
            if step.op is LOAD:
                self._varies.append(region.inputs[step.params["input"]].layout.strides[-1] != 0)
            else:
                self._varies.append(not ends_phase and any(self._varies[arg] for arg in step.args))
            self._phase.append(max((self._phase[arg] for arg in step.args), default=0) + ends_phase)
        self.saved: list[int] = []
        """Costly values that a later phase reads back from a row buffer."""
        self._computed_in: dict[int, int] = {}
        self._bodies = [self._needed(phase) for phase in range(max(self._phase) + 1)]

    def text(self) -> str:
        own_math = {step.dtype: None for step in self._region.instructions if vector_math.replacement(step)}
        headers = [
            scalar_code.helpers(self._region),
            *map(vector_math.source, own_math),
            scalar_code.header("c/blocks.h"),
        ]
        return "\n".join([f"#define LANES {self._lanes}", *headers, *self._function()])

    def _forms(self, value: int, source: str = "") -> tuple[str, str]:
        """The statements that define a value: a quick form, which may set `unusual`, and the full one."""
        region, step = self._region, self._region.instructions[value]
        general = definition(region, value, source)
        forms = vector_math.replacement(step) or (step.dtype.kind == "f" and getattr(step.op, "c_quick", None))
        if source or not forms:
            return general, general
        expression, holds = (instantiated(region, value, form) for form in forms)
        quick = definition(region, value, expression)
        if not holds:
            return quick, quick
        # Both sides are computed before the choice: a call inside a branch would not vectorise.
        kind, slow = value_type(step.dtype), instantiated(region, value, step.op.c["f"])
        both = f"const {kind} quick{value} = {expression}, slow{value} = {slow};"
        return f"{quick} unusual |= !({holds});", both + definition(
            region, value, f"{holds} ? quick{value} : slow{value}"
        )

    def _row_folds(self, phase: int) -> list[int]:
        steps = enumerate(self._region.instructions)
        return [at for at, step in steps if isinstance(step.op, Reduction) and self._phase[at] == phase + 1]

    def _block_outputs(self, phase: int) -> list[int]:
        outputs = enumerate(self._region.outputs)
        return [at for at, out in outputs if self._phase[out.value] == phase and (out.fold or out.layout.strides[-1])]

    def _needed(self, phase: int) -> list[int]:
        """The varying values that a phase computes or reads back."""
        instructions = self._region.instructions
        pending = [instructions[fold].args[0] for fold in self._row_folds(phase)]
        pending += [self._region.outputs[at].value for at in self._block_outputs(phase)]
        needed = set()
        while pending:
            if (value := pending.pop()) in needed or not self._varies[value]:
                continue
            needed.add(value)
            first = self._computed_in.setdefault(value, phase)
            if first == phase or instructions[value].op.cost <= Elementwise.CHEAP:
                pending += instructions[value].args
            elif value not in self.saved:
                self.saved.append(value)
        return sorted(needed)

    def _function(self) -> Iterator[str]:
        region, rank = self._region, len(self._region.shape)
        yield "void kernel(const long long *arguments, const char *constants, char *rows) {"
        yield f"const long long n = arguments[{rank - 1}], padded = (n + LANES - 1) / LANES * LANES;"
        for number, value in enumerate(self.saved):
            kind = value_type(region.instructions[value].dtype)
            yield f"{kind} *const saved{value} = ({kind} *)(rows + {8 * number} * padded);"
        for axis in range(rank - 1):
            yield f"for (long long i{axis} = 0; i{axis} < arguments[{axis}]; i{axis}++)"
        yield "{"
        names = [(f"in{at}", access.dtype) for at, access in enumerate(region.inputs)]
        for at, output in enumerate(region.outputs):
            names.append((f"out{at}", output.fold.accumulator(output.dtype) if output.fold else output.dtype))
        for number, (name, dtype) in enumerate(names):
            first = rank + number * (rank + 1)
            address = " + ".join(
                [f"arguments[{first}]", *(f"i{a} * arguments[{first + 1 + a}]" for a in range(rank - 1))]
            )
            yield f"{memory_type(dtype)} *const {name} = ({memory_type(dtype)} *)({address});"
            yield f"const long long {name}_step = arguments[{first + rank}] / {dtype.itemsize};"
            # With several phases, it is the next row that is fetched.
            ahead = f"arguments[{first + rank - 1}]" if len(self._bodies) > 1 and rank > 1 else _PREFETCH_BYTES
            yield f"const char *const {name}_ahead = (const char *){name} + {ahead};"
        for phase in range(len(self._bodies)):
            yield from self._row_values(phase)
            yield from self._walk(phase)
        yield "}}"

    def _row_values(self, phase: int) -> Iterator[str]:
        region = self._region
        for at, step in enumerate(region.instructions):
            if self._phase[at] == phase and not self._varies[at]:
                if isinstance(step.op, Reduction):
                    yield definition(region, at, converted(f"row{at}[0]", step.op.accumulator(step.dtype), step.dtype))
                else:
                    yield self._forms(at, f"*in{step.params['input']}" if step.op is LOAD else "")[1]
        for at, output in enumerate(region.outputs):
            if self._phase[output.value] == phase and at not in self._block_outputs(phase):
                yield f"*out{at} = v{output.value};"

    def _walk(self, phase: int) -> Iterator[str]:
        region, steps = self._region, self._region.instructions
        outputs = {at: region.outputs[at] for at in self._block_outputs(phase)}
        # Each is (name, reduction, dtype of the result, value): accumulators with a lane for each element of a block.
        lanes = [(f"row{at}", steps[at].op, steps[at].dtype, steps[at].args[0]) for at in self._row_folds(phase)]
        along = {at: out for at, out in outputs.items() if out.fold and not out.layout.strides[-1]}
        lanes += [(f"fold{at}", out.fold, out.dtype, out.value) for at, out in along.items()]
        if not lanes and not outputs:
            return
        sums = [RowFold(name, fold, dtype, steps[value].dtype) for name, fold, dtype, value in lanes]
        for accumulator in sums:
            yield from accumulator.start()
        yield "for (long long j = 0; j < n; j += LANES) {"
        yield "const int live = n - j < LANES ? n - j : LANES;"
        yield from self._prefetches(phase)
        for value in self._bodies[phase]:
            if steps[value].op is LOAD:
                dtype = steps[value].dtype
                yield f"TC_READ_BLOCK({memory_type(dtype)}, {dtype.itemsize}, in{steps[value].params['input']});"
        results = [(f"{name}_block", value) for name, _, _, value in lanes]
        for at, output in outputs.items():
            if at not in along:
                results.append((f"out{at}_block", output.value))
            if not output.fold:
                yield f"TC_START_BLOCK({memory_type(output.dtype)}, out{at});"
            elif at not in along:
                yield f"{value_type(steps[output.value].dtype)} out{at}_block[LANES];"
        yield from (f"{value_type(accumulator.operand)} {accumulator.name}_block[LANES];" for accumulator in sums)
        yield from self._block(phase, [(f"{name}[l]", value) for name, value in results])
        for accumulator in sums:
            yield from accumulator.add_block()
        for at, output in outputs.items():
            if not output.fold:
                yield f"TC_FINISH_BLOCK({output.dtype.itemsize}, out{at});"
            elif at not in along:
                dtype = output.fold.accumulator(output.dtype)
                term = converted(f"out{at}_block[l]", steps[output.value].dtype, dtype)
                step_text = f"out{at}[j + l] = {combined(output.fold, dtype, f'out{at}[j + l]', f'({term})')};"
                yield f"if (live == LANES) {{ {SIMD} {step_text} }} else for (int l = 0; l < live; l++) {step_text}"
        yield "}"
        for accumulator in sums:
            yield from accumulator.finish()
        for at, output in along.items():
            assert output.fold
            dtype = output.fold.accumulator(output.dtype)
            yield f"*out{at} = {combined(output.fold, dtype, f'*out{at}', f'fold{at}[0]')};"

    def _prefetches(self, phase: int) -> Iterator[str]:
        """The phases share out the large operands, so that memory stays busy while a row is walked again."""
        region, phases = self._region, len(self._bodies)
        operands = [(f"in{at}", access.dtype, access.layout) for at, access in enumerate(region.inputs)]
        operands += [(f"out{at}", out.dtype, out.layout) for at, out in enumerate(region.outputs) if not out.fold]
        large = [(name, dtype) for name, dtype, layout in operands if all(layout.strides[-2:])]
        for name, dtype in large[phases - 1 - phase :: phases]:
            yield f"TC_PREFETCH({dtype.itemsize}, {name});"

    def _block(self, phase: int, stores: list[tuple[str, int]]) -> Iterator[str]:
        """The lanes of one block: with the ops' quick forms first, and again in full if one of those did not hold."""
        region = self._region
        quick, full = {}, {}
        for value in self._bodies[phase]:
            step = region.instructions[value]
            is_read_back = value in self.saved and self._computed_in[value] < phase
            source = f"in{step.params['input']}_block[l]" if step.op is LOAD else ""
            quick[value], full[value] = self._forms(value, f"saved{value}[j + l]" if is_read_back else source)
            if value in self.saved and not is_read_back:
                stores = [*stores, (f"saved{value}[j + l]", value)]
        if quick != full:
            yield "short misses[LANES], missed = 0;"
            yield from lane_loops(region, quick, stores, counts_misses=True)
            yield "for (int l = 0; l < LANES; l++) missed |= misses[l]; if (missed)"
        yield from ("{", *lane_loops(region, full, stores), "}")
