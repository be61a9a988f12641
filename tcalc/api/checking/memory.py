"""Writes out of bounds: changes to the memory that an input is a view of, outside every input's elements."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.api.devices import is_instance


class _View(NamedTuple):
    """All in bytes."""

    memory: Any
    address: int
    offset: int
    strides: tuple[int, ...]


def written_around(copies: Mapping[str, Any], inputs: Sequence[Any]) -> list[tuple[str, Any, int]]:
    """For the `copies` that a kernel was given: each that has such a change, by name, with the count of elements."""
    views = [(x, view) for x in inputs if (view := _view_of(x))]
    found = {}
    for (name, copy), x in zip(copies.items(), inputs, strict=False):
        new, old = _view_of(copy), _view_of(x)
        if not (new and old) or len(new.memory) != len(old.memory) or len(old.memory) == x.nbytes:
            continue
        if old.address in found or not (differs := new.memory != old.memory).any():
            continue
        differs = differs if isinstance(differs, np.ndarray) else differs.cpu().numpy()
        for other, view in views:
            if view.address == old.address and other.nbytes:
                np.ndarray((*other.shape, other.itemsize), bool, differs, view.offset, (*view.strides, 1))[...] = False
        if count := len(np.unique(np.flatnonzero(differs) // x.itemsize)):
            found[old.address] = name, x, count
    return list(found.values())


def _view_of(x: Any) -> _View | None:
    if type(x) is np.ndarray and type(base := x.base) is np.ndarray and base.flags.forc:
        return _View(base.ravel("K").view(np.uint8), base.ctypes.data, x.ctypes.data - base.ctypes.data, x.strides)
    torch = sys.modules.get("torch")
    if not (torch and is_instance(x, "torch", "Tensor") and x.layout is torch.strided and not x.is_quantized):
        return None
    memory = torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage())
    strides = tuple(stride * x.itemsize for stride in x.stride())
    return _View(memory, memory.data_ptr(), x.storage_offset() * x.itemsize, strides)
