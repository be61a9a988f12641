"""The GPU's threads around a region's scalar code.

A block walks the rows of its rectangle, and its threads walk each row side by side, a turn at a time. A reduction along
the row ends a phase. A row that takes one turn stays in registers for the next phase, and a longer one is walked again,
from the cache. The text is C as well as CUDA.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from tcalc.dtypes import BOOL
from tcalc.engine.gpu.cuda.geometry import Keeps, Threads
from tcalc.engine.gpu.cuda.operands import Access, AxisGroups, header, moved, preamble, unravelled
from tcalc.engine.gpu.cuda.totals import Total
from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.phases import Phases
from tcalc.engine.kernels.scalar_code import converted, definition, memory_type, value_type
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.terms import GATHER, LOAD
from tcalc.graph.kinds import Reduction, Scan
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise


class Variant(NamedTuple):
    """What the text depends on besides the instructions."""

    axes: AxisGroups
    threads: Threads
    edge: int
    """See `TC_LIVE`."""
    has_turns: bool
    """Whether a block's part of a row takes several."""
    has_bands: bool
    """Whether a thread takes several rows."""
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    starts: Access | None = None
    """For a scan in bands: the running totals at the end of each."""


_TEXTS: dict[Hashable, tuple[str, str]] = {}
_MOST_TEXTS = 1024


def kernel_text(region: Region, variant: Variant) -> tuple[str, str]:
    """The preamble and the body. Writing them takes longer than most kernels run, so they are kept."""
    steps = [
        (op, args, dtype, *(() if op in (CONSTANT, GATHER) else params.values()))
        for op, args, dtype, params in region.instructions
    ]
    outputs = [(output.dtype, output.value, output.fold) for output in region.outputs]
    key = (*steps, *outputs, region.whole_rows, region.carry, variant)
    if (texts := _TEXTS.get(key)) is None:
        if len(_TEXTS) > _MOST_TEXTS:
            _TEXTS.clear()
        source = _CudaSource(region, variant)
        texts = _TEXTS[key] = source.preamble(), source.body()
    return texts


class _CudaSource:
    """For a region whose axes are those of the variant. Its extents, strides and constants arrive as words."""

    def __init__(self, region: Region, variant: Variant) -> None:
        self._region = region
        self._variant = variant
        self._phases = Phases(region, -1)
        self._steps = steps = region.instructions
        self._own_forms = {
            at: step.op.cuda(**step.params)
            for at, step in enumerate(steps)
            if isinstance(step.op, Elementwise) and step.op.cuda
        }
        self._scans_down = bool(region.carry and region.carry.axis < variant.axes.last)
        self._totals = {
            at: Total(f"total{at}", step.op, step.dtype, step.args[0], region, each=self._scans_down)
            for at, step in enumerate(steps)
            if isinstance(step.op, Reduction | Scan)
        }
        self._scans = [at for at in self._totals if isinstance(steps[at].op, Scan)]
        self._folds = {
            at: (keeps, Total(f"fold{at}", out.fold, out.dtype, out.value, region, each=keeps.columns))
            for at, out in enumerate(region.outputs)
            if out.fold and (keeps := variant.outputs[at].keeps)
        }
        self._tables = {step.args[0] for step in steps if step.op is GATHER}
        self._held: set[int] = set()
        """The varying values that are in arrays, for the turn that is being written."""
        sums_rows = any(keeps.rows and not keeps.columns for keeps, _ in self._folds.values())
        self._meets = variant.threads.width > 1 and (sums_rows or bool(self._totals and not self._scans_down))
        """Whether the threads of a row work together. Then all must take every step, though they have no row."""

    def preamble(self) -> str:
        sizes = {name.upper(): size for name, size in self._variant.threads._asdict().items()}
        helpers = dict.fromkeys(helper for _, helper in self._own_forms.values())
        start = preamble(**sizes, EDGE=self._variant.edge)
        return "\n".join([start, header("threads.h"), scalar_code.helpers(self._region), *helpers])

    def body(self) -> str:
        return "\n".join([*self._place_of_block(), *self._before_rows(), *self._rows(), *self._after_rows()])

    def _place_of_block(self) -> Iterator[str]:
        axes = self._variant.axes
        digits = [(f"i{axis}", f"n{axis}") for axis in range(axes.batch)]
        digits += [("row_block", "row_blocks")] if axes.rows else []
        yield "const int x = threadIdx.x % WIDTH, y = threadIdx.x / WIDTH % HEIGHT;"
        yield "const unsigned rectangle = blockIdx.x * DEPTH + (DEPTH > 1 ? threadIdx.x / (WIDTH * HEIGHT) : 0);"
        yield "const int exists = DEPTH == 1 || rectangle < (unsigned)given.rectangles;"
        if self._region.whole_rows:
            yield from unravelled("place", "exists ? rectangle : 0", digits) if digits else ()
            yield "const int column_block = 0, left = 0, right = given.columns;"
        else:
            yield from unravelled("place", "exists ? rectangle : 0", [*digits, ("column_block", "column_blocks")])
            yield "const int left = column_block * (int)given.block_columns, far = left + (int)given.block_columns;"
            yield "const int right = far < (int)given.columns ? far : (int)given.columns;"
        if axes.rows:
            yield "const int top = row_block * (int)given.block_rows, low = top + (int)given.block_rows;"
            yield "const int bottom = low < (int)given.rows ? low : (int)given.rows;"
        yield "const int j = left + x * LANES;"

    def _before_rows(self) -> Iterator[str]:
        variant = self._variant
        for at, step in enumerate(self._steps):
            if step.op is CONSTANT:
                bits = f"given.v{at}, given.v{at}_high" if step.dtype.itemsize > 8 else f"given.v{at}"
                yield f"{value_type(step.dtype)} v{at};"
                yield f"{{ const long long bits[] = {{{bits}}}; memcpy(&v{at}, bits, sizeof v{at}); }}"
        if staged := [access for access in variant.inputs if access.way == "staged"]:
            yield from (line for access in staged for line in access.stage(variant.axes))
            yield "__syncthreads();"
        for at, (keeps, total) in self._folds.items():
            if self._sums_in_memory(keeps):
                yield from variant.outputs[at].pointer(variant.axes, "(row_block * HEIGHT + y)")
                start = self._finished(at, "at", total.identity)
                yield f"if (exists) for (int at = x; at < right; at += WIDTH) {start}"
                yield "__syncthreads();"
            elif not keeps.rows:
                yield from (*variant.outputs[at].pointer(variant.axes), *total.start())
        if self._scans_down:
            yield from (total := self._totals[self._scans[0]]).start()
            if variant.starts:
                yield from variant.starts.pointer(variant.axes, "(row_block - 1)")
                start = f"{total.cell} = __ldg(starts + TC_COLUMN(e) * starts_step);"
                yield f"if (row_block) TC_EACH(e, ELEMENTS) if (TC_LIVE(e)) {start}"

    def _sums_in_memory(self, keeps: Keeps) -> bool:
        """A thread that takes several turns has too many columns to keep their sums in registers."""
        return keeps.only_columns and self._variant.has_turns

    def _rows(self) -> Iterator[str]:
        variant, axes = self._variant, self._variant.axes
        if not axes.rows:
            yield "{ const int has_row = exists;"
        elif variant.has_bands and not self._meets:
            yield '_Pragma("unroll 4")' if self._is_cheap() else '_Pragma("unroll 1")'
            yield "for (int row = top + y; row < (exists ? bottom : 0); row += HEIGHT) { const int has_row = 1;"
        else:
            end = "(DEPTH > 1 ? low : bottom)"
            yield f"for (int band = top; band < {end}; band += HEIGHT) {{" if variant.has_bands else "{ int band = top;"
            yield "const int has_row = exists && band + y < bottom, row = has_row ? band + y : top;"
        if axes.rows:
            yield from unravelled("line", "row", [(f"i{axis}", f"n{axis}") for axis in range(axes.batch, axes.last)])
        for access in (*variant.inputs, *variant.outputs):
            if access.way != "staged" and (not access.keeps or access.keeps.rows):
                yield from access.pointer(axes)
        if not variant.has_turns:
            yield from self._early_reads()
        for phase in range(self._phases.count):
            yield from self._row_values(phase)
            yield from self._walk(phase)
        if variant.has_bands and self._meets and variant.threads.width > 32:
            yield "__syncthreads();"
        yield "}"

    def _is_cheap(self) -> bool:
        """Whether loads are all that a row takes, and too few of them to keep the memory busy."""
        variant = self._variant
        return not variant.has_turns and variant.threads.chunks == 1 and self._region.work < 60 * self._region.size

    def _early_reads(self) -> Iterator[str]:
        """All that comes from memory and not from the cache is asked for at once, and the next row too."""
        variant = self._variant
        loads = [at for at, step in enumerate(self._steps) if step.op is LOAD and self._phases.varies[at]]
        loads = [at for at in loads if not self._input(at).is_shared and at not in self._tables]
        yield from self._reads(loads)
        if variant.has_bands and self._meets and variant.axes.rows == 1:
            for access in [access for access in map(self._input, loads) if access.way == "packed"]:
                ahead = f"{access.name} + HEIGHT * {access.stride(variant.axes.batch)} + TC_COLUMN(k * LANES)"
                yield f"if (row + HEIGHT < bottom) TC_EACH(k, CHUNKS) if (TC_LIVE(k * LANES)) tc_prefetch({ahead});"

    def _input(self, load: int) -> Access:
        return self._variant.inputs[self._steps[load].params["input"]]

    def _definition(self, at: int) -> str:
        region, step, varies = self._region, self._steps[at], self._phases.varies[at]
        if step.op is LOAD or step.op is GATHER:
            value = self._loaded(at)
            # Other programs write any byte but 0 for True.
            return definition(region, at, f"({value}) != 0" if step.dtype is BOOL else value)
        if total := self._totals.get(at):
            if self._scans_down:
                value = f"({total.cell} = row ? {total.with_term(total.cell)} : {total.term})"
                return f"{value}; {definition(region, at, converted(total.cell, total.dtype, step.dtype))}"
            return definition(region, at, converted(f"held{at}[e]" if varies else total.cell, total.dtype, step.dtype))
        if at in self._held:
            return definition(region, at, f"held{at}[e]")
        if step.op is CONVERT:
            return definition(region, at, converted(f"v{step.args[0]}", self._steps[step.args[0]].dtype, step.dtype))
        own = self._own_forms.get(at)
        return definition(region, at, scalar_code.instantiated(region, at, own[0]) if own else "")

    def _loaded(self, at: int) -> str:
        step = self._steps[at]
        access = self._input(at if step.op is LOAD else step.args[0])
        if at in self._held:
            return f"{access.name if step.op is LOAD else f'gathered{at}'}_held[e]"
        if access.way == "staged":
            return f"{access.name}_tile[TC_COLUMN(e) - left][row - top]"
        address = access.name if step.op is LOAD else self._gathered(at)
        if access.way == "fixed":
            return access.element(address)
        return access.element(f"{address} + (TC_LIVE(e) ? TC_COLUMN(e) : left) * {access.name}_step")

    def _gathered(self, at: int) -> str:
        table, index = self._steps[at].args
        return f"{self._input(table).name} + tc_position(v{index}, given.v{at}_length) * given.v{at}_stride"

    def _reads(self, values: Iterable[int]) -> Iterator[str]:
        """Loads those of the values that are runs in memory."""
        accesses = []
        for at in [at for at in values if at not in self._held]:
            step = self._steps[at]
            if step.op is not LOAD and (step.op is not GATHER or self._phases.varies[step.args[1]]):
                continue
            access = self._input(at if step.op is LOAD else step.args[0])
            if access.counts or access.way == "staged":
                continue
            if step.op is GATHER:
                yield f"const {memory_type(access.dtype)} *const gathered{at} = {self._gathered(at)};"
                yield (access := access._replace(name=f"gathered{at}")).step(self._variant.axes)
            yield f"{memory_type(access.dtype)} {access.name}_held[ELEMENTS] = {{0}};"
            accesses.append(access)
            self._held.add(at)
        yield from moved("READ", accesses, self._variant.threads.lanes, is_ragged=self._variant.edge == 2)

    def _row_values(self, phase: int) -> Iterator[str]:
        values = self._phases.row_values(phase)
        yield from (self._definition(at) for at in values if self._steps[at].op is not CONSTANT)
        for at in self._phases.outputs(phase, walked=False):
            yield f"if (has_row && j == 0) {self._variant.outputs[at].store('0', f'v{self._region.outputs[at].value}')}"

    def _walk(self, phase: int) -> Iterator[str]:
        region, variant = self._region, self._variant
        outputs = self._phases.outputs(phase)
        written = [at for at in outputs if at not in self._folds]
        row_totals = [self._totals[at] for at in self._phases.ending(phase, Reduction)]
        folds = {at: self._folds[at] for at in outputs if at in self._folds}
        row_folds = {at: total for at, (keeps, total) in folds.items() if keeps.rows and not keeps.columns}
        if not (values := self._phases.results(phase)):
            return
        yield from (line for total in (*row_totals, *row_folds.values()) for line in total.start())
        scans = [] if self._scans_down else [at for at in self._needed(values) if at in self._scans]
        scans = [at for at in scans if at not in self._held]
        if variant.has_turns:
            yield "{"
        for at in scans:
            yield from self._totals[at].start()
            if variant.starts:
                yield from variant.starts.pointer(variant.axes)
                yield f"if (column_block) total{at} = __ldg(starts + (column_block - 1) * starts_step);"
        if variant.has_turns:
            end = "j - x * LANES < right" if scans and self._meets else "j < right"
            yield f'_Pragma("unroll 1") for (int j = left + x * LANES; {end}; j += TURN) {{'
        for at in scans:
            yield from self._scanned(at)
        yield from (f"{memory_type(variant.outputs[at].dtype)} out{at}_held[ELEMENTS];" for at in written)
        uses = [f"out{at}_held[e] = v{region.outputs[at].value};" for at in written]
        uses += [f"if (TC_LIVE(e)) {total.add()}" for total in row_totals]
        uses += [f"if (has_row && TC_LIVE(e)) {self._folded(at)}" for at in folds]
        yield from self._elements(values, uses)
        targets = [variant.outputs[at] for at in written]
        stores = moved("WRITE", targets, variant.threads.lanes, is_ragged=variant.edge == 2)
        yield from ("if (has_row) {", *stores, "}")
        if variant.has_turns:
            yield "}}"
            self._held.clear()
        for total in row_totals:
            yield from total.across("WIDTH", for_all=True)
        for at, total in row_folds.items():
            yield from total.across("WIDTH")
            yield f"if (has_row && x == 0) {self._finished(at, 'column_block', total.cell)}"

    def _scanned(self, at: int) -> Iterator[str]:
        total = self._totals[at]
        yield f"{total.kind} held{at}[ELEMENTS];"
        if self._variant.threads.width == 1:
            use = f"held{at}[e] = {total.cell} = TC_COLUMN(e) ? {total.with_term(total.cell)} : {total.term};"
            yield from self._elements([total.value], [use])
        else:
            yield from self._elements([total.value], [f"held{at}[e] = TC_LIVE(e) ? {total.term} : {total.identity};"])
            yield f"TC_SCAN({total.kind}, held{at}, {total.cell}, {total.identity}, {total.step})"
        self._held.add(at)

    def _elements(self, values: list[int], uses: list[str]) -> Iterator[str]:
        """Computes the values for each element of a turn. What a later loop of the turn may want stays in arrays."""
        body = self._needed(values)
        yield from self._reads(body)
        fresh = [at for at in body if at not in self._held and self._steps[at].op not in (LOAD, GATHER)]
        kept = fresh if self._totals and not self._scans_down and (self._scans or not self._variant.has_turns) else []
        done = self._held.union(body)
        wanted = {arg for at, step in enumerate(self._steps) if at not in done for arg in step.args}
        kept = [at for at in kept if at in wanted or any(output.value == at for output in self._region.outputs)]
        yield from (f"{value_type(self._steps[at].dtype)} held{at}[ELEMENTS];" for at in kept)
        yield from ("TC_EACH(e, ELEMENTS) {", *map(self._definition, body))
        yield from (*(f"held{at}[e] = v{at};" for at in kept), *uses, "}")
        self._held.update(kept)

    def _needed(self, values: list[int]) -> list[int]:
        """The varying values behind these, as far back as those that are held."""
        steps, held = self._steps, self._held
        return self._phases.behind(values, lambda at: () if at in held else steps[at].args[steps[at].op is GATHER :])

    def _finished(self, output: int, column: str, value: str) -> str:
        """Stores a value of a folded output's accumulator."""
        access = self._variant.outputs[output]
        return access.store(column, converted(value, self._folds[output][1].dtype, access.dtype))

    def _folded(self, output: int) -> str:
        """Gives one element to a folded output."""
        keeps, total = self._folds[output]
        if keeps.rows and keeps.columns:
            return self._finished(output, "TC_COLUMN(e)", total.term)
        if not self._sums_in_memory(keeps):
            return total.add()
        before = f"const {total.kind} a = __ldcg(out{output} + TC_COLUMN(e) * out{output}_step);"
        return f"{{ {before} {self._finished(output, 'TC_COLUMN(e)', total.with_term('a'))} }}"

    def _after_rows(self) -> Iterator[str]:
        if any(keeps.only_columns for keeps, _ in self._folds.values()):
            yield "__shared__ double2 cells[HEIGHT > 1 ? THREADS : 1];"
        for at, (keeps, total) in self._folds.items():
            if not keeps.rows and not keeps.columns:
                yield from total.across("WIDTH * HEIGHT")
                yield f"if (exists && x + y == 0) {self._finished(at, 'column_block', total.cell)}"
            elif not keeps.rows and not self._sums_in_memory(keeps):
                yield from ("TC_EACH(e, ELEMENTS) {", *total.down())
                yield f"if (exists && y == 0 && TC_LIVE(e)) {self._finished(at, 'TC_COLUMN(e)', total.cell)} }}"
