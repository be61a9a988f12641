"""The loop nest whose lanes run along a row: for each row, for each phase, for each block.

Loop tiling cuts the rows into *patches* where an operand is transposed, or where sums run down the columns.
"""

from __future__ import annotations

from collections.abc import Iterator

from tcalc.dtypes import Shape
from tcalc.engine.kernels.c import lanes
from tcalc.engine.kernels.c.lanes import SIMD
from tcalc.engine.kernels.c.source import WHOLE_ROWS, KernelSource, short_strides
from tcalc.engine.kernels.scalar_code import WIDEST, converted, memory_type, value_type
from tcalc.engine.plan.region import Region
from tcalc.graph.kinds import Reduction, Scan

SIDE = 16
"""A transposed operand is turned in squares of this size."""
_STRIP, _SUMMED_ROWS, _SCANNED_STRIP = 128, 4, 512
_LONGEST_UNCUT_ROW, _LARGEST_PATCH = 1 << 10, 1 << 16


def patch_of(region: Region, tile: Shape) -> dict[str, int]:
    """The height and width of a patch, where there are any. A width of 0 means whole rows."""
    if len(tile) < 2:
        return {}
    kept = [bool(out.layout.strides[-1]) for out in region.outputs if out.fold]
    may_cut = all(kept) and not (region.whole_rows or region.carry)
    if region.crossing == len(tile) - 2 and tile[-2] >= SIDE and (may_cut or tile[-1] <= _LARGEST_PATCH // 2):
        is_low = not may_cut and tile[-1] * _STRIP > _LARGEST_PATCH
        return {"HEIGHT": 2 * SIDE if is_low else _STRIP, "STRIP": _STRIP * may_cut}
    # The partial sums of a strip stay in the L1 cache, and a few streams at once keep memory busier than one.
    return {"HEIGHT": _SUMMED_ROWS, "STRIP": _STRIP} if kept and may_cut and tile[-1] > _LONGEST_UNCUT_ROW else {}


class LongRows(KernelSource):
    row_axis = -1

    def __init__(self, region: Region, **defines: int) -> None:
        super().__init__(region, **defines)
        crossing = len(region.shape) - 2 if defines.get("HEIGHT", 0) >= SIDE else -1
        self.turned = [f"in{at}" for at, access in enumerate(region.inputs) if access.layout.crossing == crossing]
        """The operands that are read from a transposed copy of their patch."""
        is_along_rows = not region.carry or region.carry.axis == len(region.shape) - 1
        self._row_scans = [at for at, step in enumerate(self.steps) if is_along_rows and isinstance(step.op, Scan)]
        # A carry also joins the strips of a row, whose buffer then stays in the cache.
        self._cuts_scan = bool(region.carry and self._row_scans and not region.carry.backward)

    def scratch(self, length: int) -> int:
        patch = self.defines.get("HEIGHT", 0) * ((self.defines.get("STRIP") or length + self.defines["LANES"]) + SIDE)
        rows = len(self.phases.saved) * WIDEST * (length + self.defines["LANES"])
        return rows + patch * sum(self.operands[name].itemsize for name in self.turned)

    def outer_loops(self) -> Iterator[str]:
        if "HEIGHT" not in self.defines:
            yield from self.plain_loops(len(self.region.shape) - 1)
            yield f"TC_EACH_RANGE(start, end, {_SCANNED_STRIP}, n) {{" if self._cuts_scan else WHOLE_ROWS
            return
        axis, before = len(self.region.shape) - 2, 0
        # At a power of two, the rows of a patch would compete for the same lines of the cache.
        yield "const long long width = STRIP ? STRIP : TC_ROW_BUFFER, pitch = width + TC_SIDE;"
        for name in self.turned:
            offset = f"{len(self.phases.saved) * WIDEST} * TC_ROW_BUFFER + {before} * HEIGHT * pitch"
            yield f"char *const {name}_patch = rows + {offset};"
            before += self.operands[name].itemsize
        yield from self.plain_loops(axis)
        yield f"TC_EACH_RANGE(top, bottom, HEIGHT, arguments[{axis}]) TC_EACH_RANGE(start, end, width, n) {{"
        for name in self.turned:
            corner = self.address(name, [*(f"i{outer}" for outer in range(axis)), "top", "start"])
            down, across = self.step(name, -2), self.step(name, -1)
            yield f"tc_transpose_{self.operands[name].itemsize}((void *){name}_patch, pitch, (void *)({corner}),"
            yield f"{down}, {across}, bottom - top, end - start, n > {_STRIP} ? TC_SIDE * {across} : HEIGHT);"
        yield f"for (long long i{axis} = top; i{axis} < bottom; i{axis}++)"

    def place(self, operand: str) -> tuple[str, str]:
        if operand not in self.turned:
            return super().place(operand)
        first = f"(i{len(self.region.shape) - 2} - top) * pitch - start"
        return f"(long long){operand}_patch + ({first}) * {self.operands[operand].itemsize}", "1"

    def loops(self) -> Iterator[str]:
        is_walked_again = self.phases.count > 1 and not self._cuts_scan
        for name, dtype in self.operands.items():
            row_stride = self.stride(name, -2) if len(self.region.shape) > 1 else 0
            ahead = f"tc_ahead((end - start) * {dtype.itemsize}, {row_stride}, {int(is_walked_again)})"
            yield f"const long long {name}_ahead = {ahead};"
        for phase in range(self.phases.count):
            yield from self._row_values(phase)
            yield from self._walk(phase)
            for scan in self.phases.ending(phase, Scan):
                yield from self._scan(scan)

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
        sums_columns = any(out.fold and out.layout.strides[-1] for out in outputs.values())
        yield f"TC_EACH_BLOCK {{ TC_PLACE_BLOCK({int(not sums_columns)});"
        if not self._row_scans:
            yield from self._prefetches(phase, self.phases.count)
        loads = self.loads(self.phases.bodies[phase])
        for at, name in loads.items():
            dtype, layout = region.inputs[self.steps[at].params["input"]]
            step = 1 if name in self.turned else short_strides(layout)[-1] or 1
            yield f"TC_READ_BLOCK({memory_type(dtype)}, {dtype.itemsize}, {name}, {step});"
        for name, out in outputs.items():
            kind = memory_type(self.operands[name])
            yield f"{kind} *const {name}_row = {name};" if out.fold else f"TC_START_BLOCK({kind}, {name});"
        yield from self.block(phase, {at: f"{name}_block[l]" for at, name in loads.items()}, totals, "j - start")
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
        if not self._row_scans:
            yield f"TC_EACH_BLOCK {{ {SIMD} {self.scan_step(scan, 'carry[next + l]', 'next + l')} }}"
            return
        yield f"{{ {value_type(step.dtype.accumulator)} total = {'*carry' if carry else self.scan_start(scan)};"
        # Each addition waits for the one before, and memory has that time to fetch the next row.
        yield "TC_EACH_BLOCK { TC_PLACE_BLOCK(0);"
        yield from self._prefetches(self._row_scans.index(scan), len(self._row_scans))
        yield '_Pragma("GCC unroll 4") for (int l = 0; l < live; l++)'
        yield self.scan_step(scan, "total", "n - 1 - j - l" if step.params.get("backward") else "j - start + l")
        yield "} *carry = total; }" if carry else "} }"

    def _prefetches(self, phase: int, phases: int) -> Iterator[str]:
        """Each phase fetches its share of the next row, so that memory stays busy while this one is walked again."""
        share = f"(long long)((unsigned long long)(j + n * {phase}) / {phases})"
        for name, layout in self.layouts.items():
            if all(layout.strides[-2:]) and (step := short_strides(layout)[-1]) and name not in self.turned:
                place = f"(const char *)({name} + {share} * {step}) + {name}_ahead"
                yield f"TC_PREFETCH({place}, {abs(step)} * LANES * {self.operands[name].itemsize} / {phases});"
