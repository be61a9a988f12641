"""The loop nest for rows too short to fill a vector, such as points or pixels: each lane takes a row of its own.

For each block of rows, operands are de-interleaved into columns (from an array of structures to a structure of arrays).
Then for each phase, `k` walks the columns. The kernel's last axis counts the rows, and the one before it the columns.
"""

from __future__ import annotations

from collections.abc import Iterator

from tcalc.engine.kernels.c import lanes
from tcalc.engine.kernels.c.accumulator import Accumulator
from tcalc.engine.kernels.c.lanes import SIMD
from tcalc.engine.kernels.c.source import KernelSource, short_strides
from tcalc.engine.kernels.scalar_code import WIDEST, converted, memory_type, value_type
from tcalc.engine.plan.region import Region
from tcalc.graph.kinds import Reduction, Scan


class ShortRows(KernelSource):
    row_axis = -2

    def __init__(self, region: Region, **defines: int) -> None:
        super().__init__(region, **defines)
        sides = {len(region.shape) - 2, len(region.shape) - 1}
        self._uniform = [at for at, axes in enumerate(region.varying_axes(self.row_axis)) if not axes & sides]
        """The values that are the same in all rows and columns."""

    def scratch(self, length: int) -> int:
        return len(self.phases.saved) * WIDEST * self.defines["WIDTH"] * self.defines["LANES"]

    def loops(self) -> Iterator[str]:
        operands, phases = self.operands, range(self.phases.count)
        yield f"const int width = arguments[{len(self.region.shape) - 2}];"
        yield from (f"const long long {name}_column_step = {self.step(name, -2)};" for name in operands)
        scalars = self.loads(self._uniform)
        for at in self._uniform:
            yield from lanes.uniform(self.region, at, f"*{scalars[at]}" if at in scalars else "")
        folds = [self.folds_across_lanes(phase, "per column") for phase in phases]
        yield from (line for phase in phases for total in folds[phase].values() for line in total.start())
        yield "TC_EACH_BLOCK { TC_PLACE_BLOCK(0);"
        moved = {
            name: f"{memory_type(operands[name])}, {operands[name].itemsize}, {name}, "
            + ("width" if layout.strides[-2] else "1")
            for name, layout in self.layouts.items()
            if layout.strides[-1] or name.startswith("out")
        }
        for name, move in moved.items():
            is_read = name.startswith("in")
            yield f"TC_READ_COLUMNS({move}, {self._spacing(name)});" if is_read else f"TC_START_COLUMNS({move});"
        for phase in phases:
            yield from self._row_values(phase)
            yield from self._walk(phase, folds[phase])
            for scan in self.phases.ending(phase, Scan):
                yield from self._scan(scan)
        for name in moved:
            if name.startswith("out"):
                yield f"TC_FINISH_COLUMNS({moved[name]}, {self._spacing(name)});"
        yield "}"
        for at, total in (item for phase in phases for item in folds[phase].items()):
            yield from ("TC_EACH_COLUMN {", *total.added_to(f"out{at}[k * out{at}_column_step]"), "}")

    def _spacing(self, operand: str) -> str:
        """The strides of rows that are close together but not packed, such as flipped pixels, or 3 channels of 4."""
        *_, column_step, step = short_strides(self.layouts[operand])
        is_spaced = column_step and step not in (None, 1) and (step, column_step) != (self.defines["WIDTH"], 1)
        return f"{step}, {column_step}" if is_spaced else "0, 0"

    def _kept(self, values: list[int]) -> dict[int, str]:
        """Where to read those of these that were computed once for each row."""
        return {at: f"kept{at}[l]" for at in values if not self.phases.varies[at] and at not in self._uniform}

    def _row_values(self, phase: int) -> Iterator[str]:
        own = list(self._kept(self.phases.row_values(phase)))
        outputs = {at: self.region.outputs[at].value for at in self.phases.outputs(phase, walked=False)}
        computed = [self.steps[at] for at in own if not isinstance(self.steps[at].op, Reduction)]
        sources = self._kept([arg for step in computed for arg in step.args])
        sources |= dict.fromkeys(own, "") | {at: f"{name}_columns[l]" for at, name in self.loads(own).items()}
        for at in own:
            step = self.steps[at]
            if isinstance(step.op, Reduction):
                sources[at] = converted(f"row{at}[l]", step.op.accumulator(step.dtype), step.dtype)
            yield f"{value_type(step.dtype)} kept{at}[LANES];"
        stores = [*((f"kept{at}[l]", at) for at in own), *((f"out{at}_columns[l]", v) for at, v in outputs.items())]
        if stores:
            yield from lanes.block(self.region, sources, stores)

    def _walk(self, phase: int, folds: dict[int, Accumulator]) -> Iterator[str]:
        body, reductions = self.phases.bodies[phase], self.row_reductions(phase, "per lane")
        outputs = {f"out{at}": self.region.outputs[at] for at in self.phases.outputs(phase)}
        totals = reductions | {total: self.region.outputs[at].value for at, total in folds.items()}
        scanned = [self.steps[at].args[0] for at in self.phases.ending(phase, Scan)]
        if not (totals or outputs or scanned):
            return
        used = [*totals.values(), *scanned, *(out.value for out in outputs.values())]
        sources = self._kept(used + [arg for at in body for arg in self.steps[at].args])
        for total in reductions:
            yield from total.start()
        yield "TC_EACH_COLUMN {"
        for at, name in self.loads(body).items():
            kind = memory_type(self.steps[at].dtype)
            if self.layouts[name].strides[-1]:
                yield f"const {kind} *const {name}_block = {name}_columns + k * {name}_pitch;"
                sources[at] = f"{name}_block[l]"
            else:
                yield f"const {kind} {name}_value = {name}[k * {name}_column_step];"
                sources[at] = f"{name}_value"
        for name, out in outputs.items():
            row, block = f"row = {name} + k * {name}_column_step", f"block = {name}_columns + k * {name}_pitch"
            yield f"{memory_type(self.operands[name])} *const {name}_{row if out.fold else block};"
        yield from self.block(phase, sources, totals, "k * LANES")
        for total in totals:
            yield from total.add_block()
        yield "}"
        for total in reductions:
            yield from total.finish()

    def _scan(self, scan: int) -> Iterator[str]:
        step = self.steps[scan]
        yield f"{{ {value_type(step.dtype.accumulator)} total[LANES]; {SIMD} total[l] = {self.scan_start(scan)};"
        yield "for (int k = width; k--;)" if step.params.get("backward") else "TC_EACH_COLUMN"
        yield f"{{ {SIMD} {self.scan_step(scan, 'total[l]', 'k * LANES + l')} }} }}"
