"""The engine's entry point: lowers a graph, plans it and runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tcalc.dtypes import Array
from tcalc.engine.plan.lower import lower
from tcalc.engine.residence import SHORT_OF_MEMORY, device_memory, gpu_for
from tcalc.engine.run.eager import Eager
from tcalc.engine.settings import Settings
from tcalc.errors import LimitError, Notify
from tcalc.graph.kinds import Product, Reduction, Scan, View
from tcalc.graph.node import Node, ancestry
from tcalc.ops.checks import listener
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.pointwise.elementwise import Elementwise, cost_of, is_approximate
from tcalc.storage import ArrayStore, Declared, Layout, Store

if TYPE_CHECKING:
    from tcalc.engine.plan.stages import Plan
    from tcalc.engine.plan.terms import Buffer
    from tcalc.engine.run.runner import Runner

# Planning and tiling cost more than they save on this few elements, or on this few additions' worth of work.
_TINY, _LITTLE_WORK = 1 << 11, 10**6
_FITS_THE_CACHE = 1 << 16
# NumPy computes a node of this many elements in less time than it takes to plan one. A long program notices.
_QUICKER_THAN_PLANNING, _LONG_PROGRAM = 1 << 17, 1000
# For middling tensors: the least work that fusing must have, and the most nodes, since a build grows with those.
_WORTH_FUSING, _SHORT_PROGRAM = 1 << 18, 400
_MOST_UNPROJECTED = 1 << 30
"""The elements of all its nodes together. Only a plan projects its memory."""

ArrayFunction = Callable[[Sequence[Array]], list[Any]]


class Program:
    """Nodes that are ready to be computed, any number of times.

    `known` holds the values of nodes that were computed before. Threads may share a program.
    """

    def __init__(
        self, outputs: Sequence[Node], settings: Settings, notify: Notify, known: Mapping[Node, Store] | None = None
    ) -> None:
        self._notify = notify
        listener.set(notify)
        self._outputs = lower(outputs, known or {}, on_cpu=settings.takes_shortcuts)
        self._order = ancestry(self._outputs)
        self._work = work_of(self._order)
        self._largest = max((node.size for node in self._order), default=0)
        if settings.is_called_again and not (settings.is_on_cpu and self._gains_by_fusing()):
            settings = settings._replace(is_called_again=False)
        # One math library for the whole program: either all that is approximate runs as C, or none of it.
        is_numpy = not settings.compiles(self._work, self._largest) and any(map(is_approximated, self._order))
        self._settings = settings._replace(jit="never") if is_numpy else settings
        self.sources: list[Store] = [node.params["store"] for node in self._order if node.op is STORED]
        """The stores that it reads."""
        self.is_eager = self._is_small()
        """Whether it runs without a plan."""
        self._runners: dict[Any, Runner] = {}

    def can_resize(self) -> bool:
        """Whether symbolic lengths leave its bits as they are. A constant exponent would become products."""
        fixed: set[Node] = set()
        for node in self._order:
            if node.op.name.startswith("pow") and node.args[1] in fixed and node.args[1].op is not CONSTANT:
                return False
            if not node.shape and node.op is not STORED and fixed.issuperset(node.args):
                fixed.add(node)
        return self.is_eager

    def _gains_by_fusing(self) -> bool:
        fused = Elementwise | Reduction | Scan
        fusable = [node for node in self._order if isinstance(node.op, fused) or getattr(node.op, "has_routine", False)]
        return len(self._order) <= _SHORT_PROGRAM and work_of(fusable) >= _WORTH_FUSING

    def _is_small(self) -> bool:
        settings = self._settings
        if settings.engine != "numpy" or settings.jit == "always" or settings.tile:
            return False
        if settings.memory and sum(node.nbytes for node in self._order) > settings.memory:
            return False
        largest = self._largest
        if largest <= _TINY or (len(self._order) > _LONG_PROGRAM and self._is_quicker_than_planning()):
            return True
        is_little = max(self._work, largest) <= _LITTLE_WORK
        if is_little and not settings.is_called_again:
            return True
        return (is_little or largest <= _FITS_THE_CACHE) and not settings.compiles(self._work, largest)

    def _is_quicker_than_planning(self) -> bool:
        """A large product gains more from a plan's threads."""
        order = self._order
        products = (node.size * node.args[0].shape[-1] for node in order if isinstance(node.op, Product))
        elements = sum(node.size for node in order)
        is_light = elements * self._settings.runs <= _QUICKER_THAN_PLANNING * len(order)
        is_safe = elements <= _MOST_UNPROJECTED and self._largest <= 8 * _QUICKER_THAN_PLANNING
        return is_light and is_safe and max(products, default=0) <= _LITTLE_WORK

    def run(
        self, feeds: Mapping[Store, Store] | None = None, sinks: Sequence[Store | None] | None = None
    ) -> list[Array | None]:
        """A fresh array for each output, or None where it was written to its contiguous store in `sinks`.

        `feeds` replaces stores with others of the same shape and dtype.
        """
        stores = {source: feeds.get(source, source) if feeds else source for source in self.sources}
        sinks = sinks or [None] * len(self._outputs)
        listener.set(self._notify)
        if memory := self._settings.memory:
            for store in stores.values():
                store.cache_limit = min(Store.cache_limit, memory // (4 * len(stores)))
        try:
            results = self._run_whole(stores, sinks) if self.is_eager else self._run_tiled(stores, sinks)
            for store in stores.values():
                store.verify()
        except MemoryError:
            raise LimitError("the machine ran out of memory", hint="work on a slice, or lower --memory") from None
        finally:
            for store in stores.values():
                store.release()
        return results

    def on_arrays(self, fed: Sequence[Any]) -> ArrayFunction:
        """`run`, for many calls with arrays in storage form in place of these stores. The others must not change."""
        quick, notify = Eager(self._order, self._outputs, fed) if self.is_eager else self._direct(fed), self._notify

        def run(arrays: Sequence[Array]) -> list[Any]:
            listener.set(notify)
            return (quick and quick(arrays)) or Program.run(self, dict(zip(fed, map(ArrayStore, arrays), strict=True)))

        return run

    def _direct(self, fed: Sequence[Store]) -> ArrayFunction | None:
        """For a plan on this machine that needs little memory. It gives nothing unless the arrays are contiguous."""
        from tcalc.engine.run.cpu import CpuRunner
        from tcalc.engine.run.direct import direct

        if not self._settings.is_on_cpu or self._settings.cluster:
            return None
        feeds: dict[Store, Store] = {store: Declared(store.shape, store.dtype) for store in fed}
        for store in feeds.values():
            store.in_memory = True
        runner, stores = self.runner(feeds, [None] * len(self._outputs))
        are_at_hand = all(store.in_memory for store in stores.values())
        if not (isinstance(runner, CpuRunner) and all(runner.plan.results) and are_at_hand):
            return None
        runner.prepare(stores)
        if not runner.memory.is_modest:
            return None
        registers, shapes = direct(runner, fed, stores), [node.shape for node in self._outputs]

        def run(arrays: Sequence[Array]) -> list[Array]:
            for array in arrays:
                if not (array.flags.c_contiguous and array.flags.aligned):
                    return []
            return list(map(np.ndarray.reshape, registers.run(list(arrays)), shapes))

        return run

    @cached_property
    def _eager(self) -> Eager:
        return Eager(self._order, self._outputs, self.sources)

    def _run_whole(self, stores: dict[Store, Store], sinks: Sequence[Store | None]) -> list[Array | None]:
        return _written(self._eager([store.read(store.layout) for store in stores.values()]), sinks)

    def runner(self, feeds: Mapping[Store, Store], sinks: Sequence[Store | None]) -> tuple[Runner, dict[Buffer, Store]]:
        """That of a tiled run, and the stores that it starts from."""
        stores = {source: feeds.get(source, source) for source in self.sources}
        if self._settings.is_on_cpu:
            stores |= {source: ArrayStore(s.load()) for source, s in stores.items() if _is_worth_holding(s)}
        places = ((store.layout, store.in_memory, store.device) for store in stores.values())
        # Kernels and constants belong to one GPU, and the caller may choose another between runs.
        kinds = (gpu_for(self._settings), *places, *(sink and (sink.device,) for sink in sinks))
        if kinds not in self._runners:
            self._runners[kinds] = runner_class(self._settings)(self.plan(stores, sinks), self._settings, self._notify)
        runner = self._runners[kinds]
        held = {buffer: stores.get(source, source) for buffer, source in runner.plan.inputs.items()}
        held |= {buffer: sink for buffer, sink in zip(runner.plan.results, sinks, strict=True) if buffer and sink}
        return runner, held

    def _run_tiled(self, stores: dict[Store, Store], sinks: Sequence[Store | None]) -> list[Array | None]:
        from tcalc.engine.run.runner import execute

        runner, held = self.runner(stores, sinks)
        execute(runner, held, self._settings.progress)
        results: list[Array | None] = []
        for node, buffer, sink in zip(self._outputs, runner.plan.results, sinks, strict=True):
            if sink:
                results.append(None)
            elif buffer:
                results.append(held[buffer].read(Layout.contiguous(node.shape)))
            else:
                results.append(np.empty(node.shape, node.dtype.storage))
        return results

    def plan(self, feeds: Mapping[Store, Store] | None = None, sinks: Sequence[Store | None] = ()) -> Plan:
        """The stages of a tiled run. `str` shows them."""
        from tcalc.engine.plan.loop_fusion import blocking_for
        from tcalc.engine.plan.schedule import make_plan
        from tcalc.engine.plan.stages import LoopStage

        stores = {source: feeds[source] if feeds else source for source in self.sources}
        streams = any(
            store and not (store.in_memory or store.is_generated) and store.device is None
            for store in (*stores.values(), *sinks)
        )
        layouts = {source: store.layout for source, store in stores.items()}
        memory, is_short = device_memory(self._settings)
        blocking = blocking_for(self._settings, streams=streams, device_memory=memory)
        gathers = blocking.on_device and not streams and all(not sink or sink.device is not None for sink in sinks)
        compiles = self._settings.is_on_cpu and self._settings.compiles(self._work, self._largest)
        plan = make_plan(self._order, self._outputs, layouts, blocking._replace(gathers=gathers, compiles=compiles))
        if is_short and any(isinstance(stage, LoopStage) for stage in plan.stages):
            self._notify(SHORT_OF_MEMORY)
        return plan


class Computed(Program):
    """One that has run already."""

    def __init__(self, values: Sequence[Array]) -> None:
        self._values = values

    def run(
        self, feeds: Mapping[Store, Store] | None = None, sinks: Sequence[Store | None] | None = None
    ) -> list[Array | None]:
        return _written(self._values, sinks or [None] * len(self._values))


def _written(arrays: Sequence[Array], sinks: Sequence[Store | None]) -> list[Array | None]:
    for array, sink in zip(arrays, sinks, strict=True):
        if sink:
            sink.write(Layout((array.size,), (1,)), array.reshape(-1))
    return [None if sink else array for array, sink in zip(arrays, sinks, strict=True)]


def _is_worth_holding(store: Store) -> bool:
    """A region that reads anything but memory has small tiles."""
    return store.is_generated and store.layout.size <= _FITS_THE_CACHE


def work_of(lowered: Sequence[Node]) -> int:
    """In additions of one element."""
    computed = [(node, node.args[0]) for node in lowered if node.args and not isinstance(node.op, View)]
    return sum(max(node.size, first.size) * cost_of(node.op, first.dtype, node.dtype) for node, first in computed)


def is_approximated(node: Node) -> bool:
    return bool(node.args) and is_approximate(node.op, node.args[-1].dtype)


def runner_class(settings: Settings) -> Callable[[Plan, Settings, Notify], Runner]:
    """Raises if the engine cannot work here."""
    if gpu_for(settings):
        from tcalc.engine.gpu.runner import GpuRunner

        return GpuRunner
    if settings.cluster:
        from tcalc.engine.cluster.runner import ClusterRunner

        return ClusterRunner
    from tcalc.engine.run.cpu import CpuRunner

    return CpuRunner
