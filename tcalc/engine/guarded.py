"""A program that also computes the verdicts of its guards: see `tcalc.ops.guards`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from tcalc.dtypes import BOOL, Array
from tcalc.engine.plan.lower import lower
from tcalc.engine.program import ArrayFunction, Program
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.graph.lengths import Lengths
from tcalc.graph.node import Node, ancestry
from tcalc.ops import guards
from tcalc.ops.shape.views import BROADCAST
from tcalc.storage import Store

if TYPE_CHECKING:
    from tcalc.engine.plan.terms import Buffer
    from tcalc.engine.run.runner import Runner


class GuardedProgram(Program):
    def __init__(
        self, outputs: Sequence[Node], settings: Settings, notify: Notify, known: Mapping[Node, Store] | None = None
    ) -> None:
        with guards.collecting() as watches:
            super().__init__(outputs, settings, notify, known)
        self._count = len(outputs)
        self._verdicts = _needed(watches, self._outputs)
        self._on_device: dict[int, list[Store]] = {}
        if self._verdicts:
            super().__init__([*self._outputs, *self._verdicts], settings, notify)
        if any(verdict.params.get("error") is guards.NeedsCare for verdict in self._verdicts):
            careful = lower(outputs, known or {}, on_cpu=settings.takes_shortcuts)
            self._careful = cache(partial(Program, careful, settings, notify))

    def run(
        self, feeds: Mapping[Store, Store] | None = None, sinks: Sequence[Store | None] | None = None
    ) -> list[Array | None]:
        if not self._verdicts:
            return super().run(feeds, sinks)
        try:
            return super().run(feeds, sinks and self._with_verdicts(sinks))[: self._count]
        except guards.NeedsCare:
            pass
        return self._careful().run(feeds, sinks)

    def on_arrays(self, fed: Sequence[Any]) -> ArrayFunction:
        if not self._verdicts:
            return super().on_arrays(fed)
        quick, careful = super().on_arrays(fed), cache(lambda: self._careful().on_arrays(fed))

        def run(arrays: Sequence[Array]) -> list[Array]:
            try:
                return quick(arrays)[: self._count]
            except guards.NeedsCare:
                if any(isinstance(each, Lengths) for each in fed):
                    raise  # It is too late to lower anything on those.
            return careful()(arrays)

        return run

    def runner(self, feeds: Mapping[Store, Store], sinks: Sequence[Store | None]) -> tuple[Runner, dict[Buffer, Store]]:
        return super().runner(feeds, self._with_verdicts(sinks) if len(sinks) < len(self._outputs) else sinks)

    def _with_verdicts(self, sinks: Sequence[Store | None]) -> list[Store | None]:
        """Where the results stay on a GPU, so do the verdicts, and then the run can be replayed from a launch list."""
        if (device := sinks[0].device if sinks[0] else None) is None:
            return [*sinks, *[None] * len(self._verdicts)]
        if device not in self._on_device:
            from tcalc.engine.gpu.device import current_gpu
            from tcalc.engine.gpu.store import DeviceStore

            self._on_device[device] = [DeviceStore.empty(current_gpu(), (), BOOL) for _ in self._verdicts]
        return [*sinks, *self._on_device[device]]


def _needed(watches: Sequence[guards.Watch], outputs: Sequence[Node]) -> list[Node]:
    """Those of the values that are computed. A constant may have been folded into its users."""
    computed = set(ancestry(outputs)) if watches else set()
    values = [value.args[0] if value.op is BROADCAST else value for value, _ in watches]
    return [watch.verdict for watch, value in zip(watches, values, strict=True) if value in computed or not value.args]
