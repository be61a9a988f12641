"""A launch list: work for the GPU that is planned once, with each address a slot to fill, and then replayed."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import DTYPES, DType, Shape
from tcalc.engine.gpu.device import DeviceArray, Gpu
from tcalc.engine.plan.region import ANY_LAYOUT
from tcalc.errors import Span, TcalcError
from tcalc.storage import Layout

WORD = 16
"""The most bytes in one load. A list is planned for addresses that lie so far past a multiple of it."""
COUNTING, _ALARM, _ARENA, _FIRST_GIVEN = range(4)
"""Slots. The first has the address 0 and no memory: a fused kernel takes an element's position for its value."""
_ALIGNMENT = 256
_MOST_WORDS = 500
"""A launch takes 4 kB of arguments. More go through the device's memory."""
_MOST_LISTS = 256


class SlotView(NamedTuple):
    """Elements in a layout that counts from the address in a slot. Temporaries have negative slots."""

    slot: int
    dtype: DType
    layout: Layout = ANY_LAYOUT

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def part(self, layout: Layout) -> SlotView:
        """In a layout that counts from this view's first element."""
        return SlotView(self.slot, self.dtype, layout._replace(offset=self.layout.offset + layout.offset))

    def in_layout(self, layout: Layout) -> SlotView:
        return SlotView(self.slot, self.dtype, layout)

    def broadcast(self, shape: Shape) -> SlotView:
        return self.in_layout(self.layout.broadcast(shape))


ALARM = SlotView(_ALARM, DTYPES["int32"])
Words = Mapping[str, int | SlotView]


class _Step(NamedTuple):
    """A kernel's text with its grid and block, or a function of the host. Either takes `words`, views as addresses."""

    function: Any
    words: Sequence[int | SlotView]
    grid: tuple[int] | None = None
    block: tuple[int] | None = None


class Launches:
    """Builds a list. Its given slots hold addresses with these remainders by `WORD`."""

    def __init__(self, gpu: Gpu, misalignments: Sequence[int]) -> None:
        self.gpu = gpu
        self.span: Span | None = None
        """The source that is blamed for an error in the steps that are added next."""
        self._misalignments = misalignments
        self.steps: list[_Step] = []
        self._sizes: list[int] = []
        self._unsettled: list[_Step] = []
        self._last_guarded = 0

    @staticmethod
    def given(position: int, dtype: DType, layout: Layout = ANY_LAYOUT) -> SlotView:
        return SlotView(_FIRST_GIVEN + position, dtype, layout)

    def temporary(self, shape: Shape, dtype: DType) -> SlotView:
        """It has memory from the first step that uses it to the last."""
        self._sizes.append(-(-math.prod(shape) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT)
        return SlotView(-len(self._sizes), dtype, Layout.contiguous(shape))

    def misalignment(self, view: SlotView) -> int:
        start = self._misalignments[view.slot - _FIRST_GIVEN] if view.slot >= _FIRST_GIVEN else 0
        return (start + view.layout.offset * view.dtype.itemsize) % WORD

    def launch(self, preamble: str, body: str, blocks: int, threads: int, words: Words) -> None:
        """The body finds each word under its name in `given`, as a `long long`."""
        table = "const Words given)" if len(words) <= _MOST_WORDS else "const Words *table)\n#define given (*table)\n"
        source = (
            f"#define THREADS {threads}\n{preamble}\ntypedef struct {{ long long {', '.join(words)}; }} Words;\n"
            f'extern "C" __global__ void __launch_bounds__(THREADS) kernel({table}{{\n{body}\n}}'
        )
        self.steps.append(_Step(source, list(words.values()), (blocks,), (threads,)))

    def call(self, function: Callable[..., None], views: Sequence[SlotView]) -> None:
        """A function that takes the views' addresses and queues work, as cuBLAS does."""
        self.steps.append(_Step(function, views))

    def compute(self, function: Callable[..., None], views: Sequence[SlotView]) -> None:
        """A function that takes the views as arrays, and may look at their values. So earlier errors come first."""
        self._settle()
        self.steps.append(self._on_arrays(function, views))

    def guard(self, function: Callable[..., Any], views: Sequence[SlotView]) -> None:
        """The last kernel may raise the `ALARM`. Then `function` gets the views as arrays, to say what is wrong.

        The host looks only after it has queued all that follows, so the device never runs dry.
        """
        self._unsettled.append(self._on_arrays(function, views))
        self._last_guarded = len(self.steps)

    def _on_arrays(self, function: Callable[..., None], views: Sequence[SlotView]) -> _Step:
        return _Step(partial(_with_arrays, self.gpu, function, views, self.span), views)

    def _settle(self) -> None:
        if guards := self._unsettled:
            self.steps.insert(self._last_guarded, _Step(self.gpu.alarm.mark, ()))
            self.steps.append(_Step(partial(_look, self.gpu, guards), [view for g in guards for view in g.words]))
            self._unsettled = []

    def finish(self) -> LaunchList:
        self._settle()
        return LaunchList(self.gpu, self.steps, *self._arena())

    def _arena(self) -> tuple[dict[int, int], int]:
        """The place of each temporary in one allocation, by first fit, and the size of that."""
        uses = [{w.slot for w in step.words if isinstance(w, SlotView) and w.slot < 0} for step in self.steps]
        last_use = {slot: at for at, slots in enumerate(uses) for slot in slots}
        places: dict[int, int] = {}
        taken: list[tuple[int, int, int]] = []
        size = 0
        for at, slots in enumerate(uses):
            for slot in slots - places.keys():
                start, needed = 0, self._sizes[~slot]
                for low, high, _ in taken:
                    if low - start >= needed:
                        break
                    start = high
                bisect.insort(taken, (start, start + needed, last_use[slot]))
                places[slot], size = start, max(size, start + needed)
            taken = [each for each in taken if each[2] > at]
        return places, size


def _with_arrays(
    gpu: Gpu, function: Callable[..., None], views: Sequence[SlotView], span: Span | None, *addresses: int
) -> None:
    try:
        function(*(gpu.array_at(at, view.dtype, view.layout) for at, view in zip(addresses, views, strict=True)))
    except TcalcError as error:
        error.locate(span)
        raise


def _launch_with_table(gpu: Gpu, kernel: Any, grid: Any, block: Any, *words: int) -> None:
    kernel(grid, block, (gpu.upload(np.array(words, np.int64)),))


def _look(gpu: Gpu, guards: Sequence[_Step], *addresses: int) -> None:
    for guard in guards if gpu.alarm.was_raised() else ():
        guard.function(*addresses[: len(guard.words)])
        addresses = addresses[len(guard.words) :]


class LaunchList:
    """Call it with an address for each given slot, on any thread. It queues its work on the current stream."""

    def __init__(self, gpu: Gpu, steps: Sequence[_Step], places: Mapping[int, int], arena: int) -> None:
        self.gpu = gpu
        self._allocate = partial(gpu.cupy.cuda.alloc, arena) if arena else None
        self._steps: list[tuple[Any, ...]] = []
        slots: list[int] = []
        table: list[int] = []
        kernels = iter(gpu.load(*(step.function for step in steps if step.grid)))
        for function, words, grid, block in steps:
            function = next(kernels) if grid else function
            if grid and len(words) > _MOST_WORDS:
                function, grid = partial(_launch_with_table, gpu, function, grid, block), None
            self._steps.append((function, grid, block, len(table), len(words), np.dtype(f"V{8 * len(words)}")))
            for word in words:
                if isinstance(word, SlotView):
                    slots.append(_ARENA if word.slot < 0 else word.slot)
                    table.append(places.get(word.slot, 0) + word.layout.offset * word.dtype.itemsize)
                else:
                    slots.append(COUNTING)
                    table.append(word)
        self._slots, self._table = np.array(slots, np.intp), np.array(table, np.int64)
        self._alarm = gpu.alarm if _ALARM in slots else None

    def __call__(self, addresses: Sequence[int]) -> None:
        # The pool hands memory on only within a stream, so the arena can go back as soon as its work is queued.
        arena = self._allocate() if self._allocate else None
        starts = [0, self._alarm.address() if self._alarm else 0, arena.ptr if arena is not None else 0, *addresses]
        table = np.array(starts, np.int64)[self._slots]
        table += self._table
        for function, grid, block, first, count, kind in self._steps:
            if grid:
                # CuPy passes a NumPy array of one element by value, whatever the size of that element.
                function(grid, block, (np.ndarray((1,), kind, table, 8 * first),))
            else:
                function(*table[first : first + count].tolist())


class OnArrays:
    """Runs what `add(launches, views)` plans on CuPy's arrays, with a list for each way in which they lie."""

    def __init__(self, gpu: Gpu, add: Callable[..., None]) -> None:
        @lru_cache(_MOST_LISTS)
        def listed(views: tuple[SlotView, ...], misalignments: tuple[int, ...], *options: Any) -> LaunchList:
            launches = Launches(gpu, misalignments)
            add(launches, list(views), *options)
            return launches.finish()

        self._listed = listed

    def __call__(self, arrays: Sequence[DeviceArray], dtypes: Sequence[DType], *options: Any) -> None:
        """`options` go to `add` too."""
        addresses = [array.data.ptr for array in arrays]
        layouts = [Layout(a.shape, tuple(stride // a.itemsize for stride in a.strides)) for a in arrays]
        views = tuple(map(Launches.given, range(len(arrays)), dtypes, layouts))
        self._listed(views, tuple(address % WORD for address in addresses), *options)(addresses)
