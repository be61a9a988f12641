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
        self.written: dict[str, None] = {}
        """The keys of those that may differ from the file's. Most never do, and there can be many."""
        self.version = 0
        """It rises whenever a key gets a tensor, but not when that changes in place."""

    def keys(self) -> list[str]:
        return self.file.keys()

    def __contains__(self, key: str) -> bool:
        return key in self.file

    def hand_out(self, key: str, tensor: Any) -> Any:
        """One that has just been read."""
        if not self.hands_out_copies:
            self.tensors[key] = tensor
            self.version += 1
            if isinstance(tensor, Mutable):
                tensor.memory.member = (self.written, key)
        return tensor

    def assign(self, key: str, value: Any) -> None:
        self.file = self.file.with_change(key, value.node if isinstance(value, Mutable) else value)
        self.tensors.pop(key, None)
        self.version += 1
        if isinstance(value, Mutable) and not (value.is_scalar or self.hands_out_copies):
            self.tensors[key], self.written[key] = value, None

    def settled(self) -> Container:
        """With the changes that its tensors have had in place. It stays the same object until there are more."""
        for key in self.written:
            if isinstance(x := self.tensors.get(key), Mutable) and x.node is not self.file.changes.get(key):
                self.file = self.file.with_change(key, x.node)
        return self.file
