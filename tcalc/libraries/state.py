"""What a program has told the libraries so far."""

from __future__ import annotations

from weakref import WeakSet

from tcalc.graph.node import ancestry
from tcalc.libraries.mutable import NUMPY, PYTORCH, Mutable
from tcalc.ops.variables import VARIABLE


class Libraries:
    def __init__(self) -> None:
        self.imported: frozenset[str] = frozenset()
        """With any import, the program is Python's: its lists are no tensors, and `sum` is not NumPy's."""
        self.records = True
        """False under `no_grad`."""
        self.watched: WeakSet[Mutable] = WeakSet()
        """The tensors whose `grad` a backward pass fills."""
        self.steps = 0
        """How many gradient steps were taken."""
        self.overwritten: dict[float, int] = {}
        """By its serial, each value that exposed memory has lost, with a serial from that moment."""
        self.replaced: dict[float, None] = {}
        """The serials of the values that tensors had before `x.data = ...`. Their memory keeps them."""

    def expose(self, *tensors: Mutable) -> None:
        """Their memory can be written past PyTorch's checks, through `.data` or NumPy."""
        for tensor in tensors:
            tensor.memory.overwritten = self.overwritten

    def replace_data(self, tensor: Mutable, other: Mutable) -> None:
        self.expose(tensor, other)
        self.replaced |= {x.serial: None for x in ancestry([tensor.node], lambda x: x.op is VARIABLE)}
        tensor.replace_data(other)

    @property
    def of_inputs(self) -> str:
        """The library that inputs and files belong to, if only one was imported."""
        found = self.imported & {NUMPY, PYTORCH}
        return next(iter(found)) if len(found) == 1 else ""
