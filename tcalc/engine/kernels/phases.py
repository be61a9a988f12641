"""Loop fission for ops along a row. A reduction or scan ends a *phase*, and the next phase walks the row again."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tcalc.engine.plan.region import Region
from tcalc.graph.kinds import Reduction, Scan
from tcalc.ops.pointwise.elementwise import Elementwise


class Phases:
    """For a region whose rows run along `axis`. A value is the position of its instruction."""

    def __init__(self, region: Region, axis: int) -> None:
        self._region = region
        self._axis = axis
        self.varies = [axis % len(region.shape) in axes for axes in region.varying_axes(axis)]
        """Whether a value changes along a row."""
        self.of: list[int] = []
        """The first phase that can use a value."""
        for step in region.instructions:
            self.of.append(max((self.of[arg] for arg in step.args), default=0) + isinstance(step.op, Reduction | Scan))
        self.count = max(self.of) + 1
        scans = [at for at, step in enumerate(region.instructions) if isinstance(step.op, Scan)]
        self.saved = scans.copy()
        """Scans and costly values, which later phases read back from a row buffer. The rest are recomputed."""
        self.computed_in = {at: self.of[at] - 1 for at in scans}
        self.bodies = [self._body(phase) for phase in range(self.count)]

    def ending(self, phase: int, kind: type[Reduction | Scan]) -> list[int]:
        """The reductions or the scans whose operands this phase computes."""
        steps = enumerate(self._region.instructions)
        return [at for at, step in steps if isinstance(step.op, kind) and self.of[at] == phase + 1]

    def row_values(self, phase: int) -> list[int]:
        """Those that are computed once for a row, before the phase walks it."""
        return [at for at, own in enumerate(self.of) if own == phase and not self.varies[at]]

    def outputs(self, phase: int, *, walked: bool = True) -> list[int]:
        """Those that get a value at each element of a row, or else those that get one for the whole row."""
        return [
            at
            for at, out in enumerate(self._region.outputs)
            if self.of[out.value] == phase and bool(out.fold or out.layout.strides[self._axis]) == walked
        ]

    def results(self, phase: int) -> list[int]:
        """The values that a phase reduces or writes."""
        reduced = [self._region.instructions[at].args[0] for at in self.ending(phase, Reduction)]
        return reduced + [self._region.outputs[at].value for at in self.outputs(phase)]

    def behind(self, values: Iterable[int], operands: Callable[[int], Iterable[int]]) -> list[int]:
        """Those that vary, of these and of all that they need. `operands` is asked once what each needs."""
        pending, needed = list(values), set()
        while pending:
            if (value := pending.pop()) not in needed and self.varies[value]:
                needed.add(value)
                pending += operands(value)
        return sorted(needed)

    def _body(self, phase: int) -> list[int]:
        """The varying values that a phase computes or reads back."""
        steps = self._region.instructions

        def operands(value: int) -> Iterable[int]:
            is_new = self.computed_in.setdefault(value, phase) == phase
            if not is_new and value not in self.saved and steps[value].op.cost > Elementwise.CHEAP:
                self.saved.append(value)
            return steps[value].args if is_new or value not in self.saved else ()

        return self.behind([*self.results(phase), *(steps[at].args[0] for at in self.ending(phase, Scan))], operands)
