"""Stores whose elements are decoded from a file, lazily: opening one decodes nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType
from tcalc.io.binary import MemoryFile
from tcalc.storage import Layout, OpenFile, Store


class DerivedStore(Store):
    """Elements that are worked out from `file`. The `lock` guards work that is done once."""

    def __init__(self, file: OpenFile, dtype: DType, layout: Layout) -> None:
        super().__init__(dtype, layout)
        self.file = file
        self.lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock())

    def verify(self) -> None:
        self.file.verify()

    def release(self) -> None:
        self.file.close()


class Decoded(DerivedStore):
    """Elements that `decode` makes of the `codes`, another store on `file`.

    A quantised type comes in blocks: `block` is how many codes give how many elements, and `decode` gets a row of each.
    """

    def __init__(
        self,
        file: OpenFile,
        dtype: DType,
        layout: Layout,
        codes: Store,
        decode: Callable[[Array], Array],
        block: tuple[int, int] = (1, 1),
    ) -> None:
        super().__init__(file, dtype, layout)
        self.codes = codes
        self._decode = decode
        self._block = block

    def read_run(self, start: int, out: Array) -> None:
        width, count = self._block
        first, stop = start // count, -(-(start + len(out)) // count)
        codes = np.empty((stop - first, width), self.codes.dtype.storage)
        self.codes.read_run(first * width, codes.reshape(-1))
        with np.errstate(all="ignore"):
            out[:] = self._decode(codes).reshape(-1)[start - first * count :][: len(out)]

    def release(self) -> None:
        self.codes.release()


class Unpacked(DerivedStore):
    """Elements in a compressed stream. The first read calls `unpack`, and `elements` finds them in what that gives."""

    def __init__(
        self,
        file: OpenFile,
        dtype: DType,
        layout: Layout,
        unpack: Callable[[], OpenFile],
        elements: Callable[[OpenFile], Store],
    ) -> None:
        super().__init__(file, dtype, layout)
        self._unpack, self._elements_in = unpack, elements
        self._elements: Store | None = None
        self._is_small = False

    def __getstate__(self) -> dict[str, Any]:
        self._unpacked()  # Once here, and not in every task that gets a copy.
        return super().__getstate__()

    def _unpacked(self) -> Store:
        with self.lock:
            if self._elements is None:
                unpacked = self._unpack()
                self._elements, self._is_small = self._elements_in(unpacked), isinstance(unpacked, MemoryFile)
            return self._elements

    def read_run(self, start: int, out: Array) -> None:
        self._unpacked().read_run(start, out)

    def release(self) -> None:
        super().release()
        with self.lock:
            if self._elements is not None:
                self._elements.release()
                if self._is_small:
                    self._elements = None
