"""The loop nest whose lanes run along a row: for each row, for each phase, for each block."""

from __future__ import annotations

from collections.abc import Iterator

from tcalc.engine.kernels.c import lanes
from tcalc.engine.kernels.c.lanes import SIMD
from tcalc.engine.kernels.c.source import KernelSource
from tcalc.engine.kernels.scalar_code import converted, memory_type, value_type
from tcalc.graph.kinds import Reduction, Scan


class LongRows(KernelSource):
    row_axis = -1

    def loops(self) -> Iterator[str]:
        for name, dtype in self.operands().items():
            row_stride = self.stride(name, -2) if len(self.region.shape) > 1 else 0
            ahead = f"tc_ahead((end - start) * {dtype.itemsize}, {row_stride}, {int(self.phases.count > 1)})"
            yield f"const long long {name}_ahead = {ahead};"
        for phase in range(self.phases.count):
            yield from self._row_values(phase)
            yield from self._walk(phase)
            for scan in self.phases.ending(phase, Scan):
                yield from self._scan(scan)

    def strip(self) -> int | str:
        """Loop tiling for sums down the columns, whose partial results should stay in the L1 cache."""
        columns = sum(bool(out.fold and out.layout.strides[-1]) for out in self.region.outputs)
        return "n" if self.region.whole_rows or not columns else 2048 if columns == 1 else 1024

    def _row_values(self, phase: int) -> Iterator[str]:
        values = self.phases.row_values(phase)
        sources = {at: f"*{name}" for at, name in self.loads(values).items()}
        for at in values:
            step = self.steps[at]
            if isinstance(step.op, Reduction):
                sources[at] = converted(f"row{at}[0]", step.op.accumulator(step.dtype), step.dtype)
            yield from lanes.uniform(self.region, at, sources.get(at, ""))
        for at in self.phases.outputs(phase, walked=False):
            yield f"*out{at} = v{self.region.outputs[at].value};"

    def _walk(self, phase: int) -> Iterator[str]:
        region = self.region
        outputs = {f"out{at}": region.outputs[at] for at in self.phases.outputs(phase)}
        reductions, folds = self.row_reductions(phase), self.folds_across_lanes(phase)
        totals = reductions | {total: region.outputs[at].value for at, total in folds.items()}
        if not (totals or outputs or self.phases.ending(phase, Scan)):
            return
        for total in totals:
            yield from total.start()
        yield "TC_EACH_BLOCK {"
        yield "const int live = TC_LIVE;"
        yield from self._prefetches(phase)
        loads = self.loads(self.phases.bodies[phase])
        for at, name in loads.items():
            yield f"TC_READ_BLOCK({memory_type(self.steps[at].dtype)}, {self.steps[at].dtype.itemsize}, {name});"
        for name, out in outputs.items():
            kind = memory_type(self.operands()[name])
            yield f"{kind} *const {name}_row = {name};" if out.fold else f"TC_START_BLOCK({kind}, {name});"
        yield from self.block(phase, {at: f"{name}_block[l]" for at, name in loads.items()}, totals, "j")
        for total in totals:
            yield from total.add_block()
        yield from (f"TC_FINISH_BLOCK({out.dtype.itemsize}, {name});" for name, out in outputs.items() if not out.fold)
        yield "}"
        for total in reductions:
            yield from total.across_lanes()
        for at, total in folds.items():
            yield from total.added_to(f"*out{at}")

    def _scan(self, scan: int) -> Iterator[str]:
        """In order, so that the sums are those of a plain loop."""
        step, carry = self.steps[scan], self.region.carry
        if carry and carry.axis < len(self.region.shape) - 1:
            yield f"TC_EACH_BLOCK {{ {SIMD} {self.scan_step(scan, 'carry[j + l]', 'j + l')} }}"
            return
        yield f"{{ {value_type(step.dtype.accumulator)} total = {'*carry' if carry else self.scan_start(scan)};"
        yield "for (long long j = n; j--;)" if step.params.get("backward") else "for (long long j = 0; j < n; j++)"
        yield self.scan_step(scan, "total", "j")
        yield "*carry = total; }" if carry else "}"

    def _prefetches(self, phase: int) -> Iterator[str]:
        """Each phase fetches its share of the next row, so that memory stays busy while this one is walked again."""
        region, phases = self.region, self.phases.count
        operands = [(f"in{at}", access.dtype, access.layout) for at, access in enumerate(region.inputs)]
        operands += [(f"out{at}", out.dtype, out.layout) for at, out in enumerate(region.outputs) if not out.fold]
        for name, dtype, layout in operands:
            if all(layout.strides[-2:]):
                place = f"({name} + (j + n * {phase}) / {phases})" if phases > 1 else f"({name} + j)"
                yield f"TC_PREFETCH((const char *){place} + {name}_ahead, LANES * {dtype.itemsize} / {phases});"
