"""A container after an import, when it has to behave as Python's dict of tensors would."""

from __future__ import annotations

from typing import Any

from tcalc.io import Container
from tcalc.libraries.mutable import Mutable


class Checkpoint:
    """It changes in place, and a key gives the same tensor each time. Only that of `np.load` hands out copies."""

    def __init__(self, file: Container, *, hands_out_copies: bool = False) -> None:
        self.file = file
        self.hands_out_copies = hands_out_copies
        self.tensors: dict[str, Any] = {}
        """Those that were handed out, or assigned."""

    def keys(self) -> list[str]:
        return self.file.keys()

    def __contains__(self, key: str) -> bool:
        return key in self.file

    def keep(self, key: str, tensor: Any) -> Any:
        return tensor if self.hands_out_copies else self.tensors.setdefault(key, tensor)

    def assign(self, key: str, value: Any) -> None:
        self.file = self.file.with_change(key, value.node if isinstance(value, Mutable) else value)
        self.tensors.pop(key, None)
        if isinstance(value, Mutable) and not value.is_scalar:
            self.keep(key, value)

    def settled(self) -> Container:
        """With the changes that its tensors have had in place. It stays the same object until there are more."""
        for key, x in self.tensors.items():
            if isinstance(x, Mutable) and (x.memory.writes or x.base) and x.node is not self.file.changes.get(key):
                self.file = self.file.with_change(key, x.node)
        return self.file
