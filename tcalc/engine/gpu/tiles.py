"""Running a region on the GPU tile by tile: read, copy in, kernel, copy out, write.

What is on the device is used in place. The rest goes through pinned buffers that a worker reuses. Each worker has a
thread and a stream, so one reads a file while another's tile is being copied and a third's is being computed.
"""

from __future__ import annotations

import numpy as np

from tcalc.dtypes import Array, DType, Shape, dtype_of
from tcalc.engine.gpu.cuda.fused import add_combined, add_copy, add_scan
from tcalc.engine.gpu.device import DeviceArray, Gpu
from tcalc.engine.gpu.launches import Launches, OnArrays, SlotView
from tcalc.engine.gpu.partials import DevicePartialResults
from tcalc.engine.gpu.stages import add_region
from tcalc.engine.gpu.store import DeviceStore, viewed
from tcalc.engine.plan.region import Instruction, Output, Region
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.tiles import Collector, Compute, Done
from tcalc.ops.pointwise.elementwise import CONVERT
from tcalc.storage import Layout, Store


def tile_kernel(gpu: Gpu, region: Region) -> OnArrays:
    """It takes a tile's inputs and outputs, with length 1 on the axes that they do not vary along, and then its shape.

    Where a scan runs through several tiles, the totals to hand on follow the outputs, and then any that it was handed.
    """
    count = len(region.inputs) + len(region.outputs)

    def add(launches: Launches, views: list[SlotView], shape: Shape) -> None:
        operands = [view.broadcast(shape) for view in views[:count]]
        if views[count:]:
            _add_resumed(launches, region, operands, *views[count:])
        else:
            add_region(launches, region, operands)

    return OnArrays(gpu, add)


def _add_resumed(
    launches: Launches, region: Region, views: list[SlotView], after: SlotView, before: SlotView | None = None
) -> None:
    (*inputs, target), (*steps, scan) = views, region.instructions
    assert region.carry
    terms, totals = (launches.temporary(target.shape, after.dtype) for _ in range(2))
    widened = Instruction(CONVERT, scan.args, after.dtype, {})
    output = Output(after.dtype, terms.layout, len(steps))
    add_region(launches, Region((), region.inputs, (*steps, widened), (output,)), [*inputs, terms])
    length, strides = target.shape[region.carry.axis], terms.layout.strides
    ends = [after.layout._replace(strides=strides, offset=at * strides[region.carry.axis]) for at in (0, length - 1)]
    first, last = reversed(ends) if region.carry.backward else ends
    if before:
        joined = launches.temporary(after.shape, after.dtype)
        add_combined(launches, [before, terms.part(first), joined], scan.op)
        add_copy(launches, joined, terms.part(first))
    add_scan(launches, [terms, totals], scan.op, region.carry)
    add_copy(launches, totals, target)
    add_copy(launches, totals.part(last), after)


def run_tiles(
    gpu: Gpu, grid: Grid, kernel: OnArrays, sources: list[Store], targets: list[Store], workers: int, done: Done
) -> None:
    """Afterwards the current stream may use the targets."""
    overlaps = min(workers, len(grid)) > 1 and not all(isinstance(s, DeviceStore) for s in (*sources, *targets))
    collector = Collector(grid, targets, DevicePartialResults(gpu, between_streams=overlaps))

    def for_thread() -> Compute:
        return _Worker(gpu, grid, kernel, sources, targets).compute

    if overlaps:
        gpu.wait()
        collector.run(for_thread, workers, done, lambda task: gpu.side_stream()(task))
    else:
        collector.run(for_thread, 1, done)


class _StagingBuffer:
    """A pinned buffer and its twin on the device."""

    def __init__(self, gpu: Gpu, size: int, dtype: DType) -> None:
        self._gpu = gpu
        self.dtype = dtype
        self._host = gpu.pinned(size, dtype)
        self._device = gpu.empty((size,), dtype)
        self._held: tuple[Layout, DeviceArray] | None = None

    def send(self, store: Store, part: Layout) -> DeviceArray:
        """Starts to copy a part of a store to the device, unless it is still there from the last tile."""
        if self._held and self._held[0] == part:
            return self._held[1]
        array, size = store.read(part, self._host), self.dtype.itemsize
        if np.may_share_memory(array, self._host):
            strides = tuple(stride // size for stride in array.strides)
            layout = Layout(array.shape, strides, (array.ctypes.data - self._host.ctypes.data) // size)
        else:
            # In the array's own order, since the GPU is much better at transposing.
            order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
            layout = Layout.contiguous(array.transpose(order).shape).transposed(np.argsort(order).tolist())
            layout.view(self._host)[...] = array
        self._device.data.copy_from_host_async(self._host.ctypes.data, layout.reach().stop * size)
        self._held = part, viewed(self._gpu, self._device, layout, self.dtype)
        return self._held[1]

    def room(self, shape: Shape) -> DeviceArray:
        return viewed(self._gpu, self._device, Layout.contiguous(shape), self.dtype)

    def fetch(self, shape: Shape) -> Array:
        """Starts to copy `room` to the host. The array holds it once the stream is done."""
        array = Layout.contiguous(shape).view(self._host)
        self._device.data.copy_to_host_async(self._host.ctypes.data, array.nbytes)
        return array


class _Worker:
    def __init__(self, gpu: Gpu, grid: Grid, kernel: OnArrays, sources: list[Store], targets: list[Store]) -> None:
        self._gpu = gpu
        self._grid = grid
        self._kernel = kernel
        self._sources = sources
        self._targets = targets
        self._carried: DeviceArray = None
        self._staging: dict[int, _StagingBuffer] = {}
        """By operand, inputs first."""

    def _staging_buffer(self, operand: int, layout: Layout, dtype: DType) -> _StagingBuffer:
        if operand not in self._staging:
            self._staging[operand] = _StagingBuffer(self._gpu, self._grid.elements_of(layout), dtype)
        return self._staging[operand]

    def _totals(self, index: int, shape: Shape) -> list[DeviceArray]:
        """Room for those that a scan hands to the next tile, and those of the tile before."""
        if self._grid.chain == 1 or not (carry := self._grid.region.carry):
            return []
        before = [self._carried] if index % self._grid.chain else []
        shape = (*shape[: carry.axis], 1, *shape[carry.axis + 1 :])
        self._carried = self._gpu.empty(shape, self._grid.region.outputs[0].dtype.accumulator)
        return [self._carried, *before]

    def compute(self, index: int) -> dict[int, DeviceArray]:
        region, box = self._grid.region, self._grid.box(index)
        parts = [output.layout.within(box) for output in region.outputs]
        outputs: list[DeviceArray] = []
        partials: dict[int, DeviceArray] = {}
        leaving: dict[int, _StagingBuffer] = {}
        try:
            inputs = [
                store.view(access.layout.within(box))
                if isinstance(store, DeviceStore)
                else self._staging_buffer(at, access.layout, access.dtype).send(store, access.layout.within(box))
                for at, (access, store) in enumerate(zip(region.inputs, self._sources, strict=True))
            ]
            for at, (output, store, part) in enumerate(zip(region.outputs, self._targets, parts, strict=True)):
                if output.fold and self._grid.share(index, output.layout)[2] > 1:
                    partials[at] = self._gpu.empty(part.shape, output.fold.accumulator(output.dtype))
                    outputs.append(partials[at])
                elif isinstance(store, DeviceStore):
                    outputs.append(store.view(part))
                else:
                    leaving[at] = self._staging_buffer(len(inputs) + at, output.layout, output.dtype)
                    outputs.append(leaving[at].room(part.shape))
            shape, dtypes = tuple(map(len, box)), [access.dtype for access in region.inputs]
            dtypes += [dtype_of(partials[at]) if at in partials else out.dtype for at, out in enumerate(region.outputs)]
            totals = self._totals(index, shape)
            self._kernel([*inputs, *outputs, *totals], [*dtypes, *map(dtype_of, totals)], shape)
            arrays = {at: buffer.fetch(parts[at].shape) for at, buffer in leaving.items()}
        finally:
            if self._staging:
                self._gpu.wait()  # after a failure too: a buffer must not go back to its pool while it is being copied
        for at, array in arrays.items():
            self._targets[at].write(parts[at], array)
        return partials
