"""Stores whose elements are decoded from a file, lazily: opening one decodes nothing."""

from __future__ import annotations

import threading
from typing import Any

from tcalc.dtypes import DType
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
