"""Calls on a GPU that have been made before: the tensors' addresses go straight into a launch list."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tcalc.api.tensors import NUMBERS, numpy_dtype
from tcalc.dtypes import Shape
from tcalc.errors import Notify
from tcalc.ops.checks import listener
from tcalc.ops.guards import NeedsCare
from tcalc.storage import Store

if TYPE_CHECKING:
    from tcalc.engine.gpu.launches import LaunchList
    from tcalc.engine.gpu.store import DeviceStore

_MOST_CALLS = 256


class Listing(NamedTuple):
    """What a run has just done."""

    launches: LaunchList
    slots: Sequence[DeviceStore]
    feeds: Mapping[str, Store]
    sinks: Sequence[DeviceStore]
    is_tuple: bool


class _Call(NamedTuple):
    launches: LaunchList
    slots: list[tuple[int, int]]
    """For each: a place among the addresses of the inputs, the results and the constants, and what to add to it."""
    results: list[tuple[Shape, Any]]
    constants: dict[DeviceStore, int]
    is_tuple: bool


class WarmCalls:
    """It is kept to a handful of Python calls, since for small tensors those are all that a call costs."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._calls: dict[Hashable, _Call] = {}

    def replay(self, options: Hashable, inputs: Any) -> Any:
        """The results, or None if the call has to go the long way."""
        key, addresses, has_pytorch = _described(inputs)
        if (call := self._calls.get((options, key))) is None:
            return None
        gpu = call.launches.gpu
        cupy = gpu.cupy
        if cupy.cuda.runtime.getDevice() != gpu.number:
            return None
        if has_pytorch:
            theirs = sys.modules["torch"].cuda.current_stream(gpu.number).cuda_stream
            if theirs != cupy.cuda.get_current_stream().ptr:
                return None
        listener.set(self._notify)
        try:
            results = [cupy.empty(shape, dtype) for shape, dtype in call.results]
            addresses += [result.data.ptr for result in results]
            addresses += call.constants.values()
            call.launches([addresses[at] + shift for at, shift in call.slots])
        except NeedsCare:
            return None
        except Exception:
            from tcalc.engine.gpu.device import explained

            with explained():
                raise
        return tuple(results) if call.is_tuple else results[0]

    def learn(self, options: Hashable, inputs: Any, listing: Listing) -> None:
        """Nothing is learnt if an input was copied on its way in."""
        key, addresses, _ = _described(inputs)
        if key is None:
            return
        tensors = [listing.feeds[name] for name, given in inputs.items() if type(given) not in NUMBERS]
        places: dict[Store, int] = {store: at for at, store in enumerate([*tensors, *listing.sinks])}
        constants = {store: store.address for store in listing.slots if store not in places}
        places |= {store: at for at, store in enumerate(constants, len(tensors) + len(listing.sinks))}
        slots = []
        for store in listing.slots:
            is_input = (at := places[store]) < len(tensors)
            shift = -store.layout.offset * store.dtype.itemsize if is_input else 0
            if is_input and addresses[at] + shift != store.address:
                return
            slots.append((at, shift))
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        results = [(sink.shape, numpy_dtype(sink.dtype)) for sink in listing.sinks]
        self._calls[options, key] = _Call(listing.launches, slots, results, constants, listing.is_tuple)


def _described(inputs: Any) -> tuple[Hashable, list[int], bool]:
    """All that a launch list depends on, or None; the address of each tensor; and whether one is PyTorch's."""
    if type(inputs) is not dict:
        return None, [], False
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    tensors = (torch.Tensor, torch.nn.Parameter) if torch else ()
    parts: list[Any] = []
    addresses, has_pytorch = [], False
    for name, x in inputs.items():
        if (kind := type(x)) in tensors:
            try:
                address, has_pytorch = x.data_ptr(), True
                parts += name, x.shape, x.stride(), x.dtype, x.device, address & 15, x.is_conj(), x.is_neg()
            except RuntimeError:  # it is sparse or nested, or has no memory
                return None, [], False
        elif cupy and kind is cupy.ndarray:
            address = (memory := x.data).ptr
            parts += name, x.shape, x.strides, x.dtype, memory.device_id, address & 15
        elif kind in NUMBERS:
            # Floats by their text, since 0.0 == -0.0.
            parts += name, kind, x if kind is int else repr(x)
            continue
        else:
            return None, [], False
        addresses.append(address)
    return tuple(parts), addresses, has_pytorch
