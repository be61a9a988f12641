"""What a reference may change by running: the random generators, and the attributes of its modules."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


class Moment:
    def __init__(self, model: Any) -> None:
        self._model = model
        modules = model.modules() if model is not None else ()
        self._tables = [(table, dict(table)) for each in modules for table in (vars(each), each._buffers)]
        self._on_host = torch.get_rng_state()
        self._on_devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def _restore(self) -> None:
        for table, entries in self._tables:
            table.clear()
            table.update(entries)
        torch.set_rng_state(self._on_host)
        torch.cuda.set_rng_state_all(self._on_devices)

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        """What runs inside starts from this moment, and leaves no mark."""
        now = Moment(self._model)
        self._restore()
        try:
            yield
        finally:
            now._restore()
