"""Whose a result is. What is computed from a tensor of NumPy's or PyTorch's is that library's too."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.dtypes import DTYPES, FLOAT32
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.steps import takes_step
from tcalc.interpreter.values import Value, mapped
from tcalc.io import Container
from tcalc.libraries.mutable import NUMPY, PYTORCH, Mutable, Sharing
from tcalc.libraries.numpy_rules import as_array
from tcalc.libraries.state import Libraries
from tcalc.ops.guards import guarded
from tcalc.ops.pointwise.casts import narrowed_to
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.variables import copied, detach, stepped

_KINDS = "buifc"


def library_of(operands: Sequence[Mutable]) -> str:
    return PYTORCH if any(x.library == PYTORCH for x in operands) else NUMPY if operands else ""


def adopted(value: Value, libraries: Libraries) -> Value:
    """An input or a file, in a script that imports one library. A bare number stays Python's."""
    if isinstance(value, Container) and libraries.imported:
        return Checkpoint(value)
    library = libraries.of_inputs
    if not (library and isinstance(value, Node)) or (value.dtype.bare and not value.shape):
        return value
    if not value.dtype.bare:
        return Mutable.of_input(library, value)
    if library == PYTORCH and value.dtype.counts_as in "fc":
        return Mutable(library, cast(value, FLOAT32 if value.dtype.kind == "f" else DTYPES["complex64"]))
    return Mutable(library, as_array(value))


class Operation:
    """One call on a library's tensors. It is created before the call, so that it can tell which nodes are new."""

    def __init__(self, libraries: Libraries, operands: Sequence[Mutable], library: str = "") -> None:
        self.libraries, self._operands = libraries, operands
        self.library = library or library_of(operands)
        self._sources = {x.node for x in operands if x.requires_grad}
        self._since = next_serial()

    def result(self, value: Value, sharing: Sharing = Sharing.COPY, *, is_regular: bool = True) -> Value:
        """With its tensors as the library's. Unless it `is_regular`, the order of a new one's memory is not known."""
        if sharing is Sharing.PYTHON or (not self.library and self.libraries.records):
            return value
        return mapped(value, lambda x: self._owned(x, sharing, is_regular) if isinstance(x, Node) else x)

    def _owned(self, node: Node, sharing: Sharing, is_regular: bool) -> Node | Mutable:
        if self.library:
            node = as_array(node) if self.library == NUMPY else cast(node, node.dtype.concrete)
        if not self.libraries.records and node.dtype.is_inexact:
            node = detach(node)
        if not self.library:
            return node
        tensor = Mutable(self.library, node, is_row_major=is_regular and all(x.is_row_major for x in self._operands))
        arrays = [x for x in self._operands if not x.is_scalar]
        if sharing is Sharing.COPY:
            tensor.is_scalar = self.library == NUMPY and not node.shape
        elif arrays and (same := tensor.share(arrays, sharing)) is not tensor:
            return same
        if tensor.base and tensor.base.library != self.library:
            self.libraries.expose(tensor)
        if any(x.has_history for x in self._operands):
            past = ancestry([node], lambda x: x.serial > self._since and x.op.adjoint and x.dtype.is_inexact)
            tensor.requires_grad = not self._sources.isdisjoint(past)
            tensor.has_history = tensor.requires_grad or any(x.has_history and x.node in past for x in self._operands)
        if tensor.base is None and (self._operands or self.library == PYTORCH):
            tensor.hold(self._apart(node))
        elif tensor.requires_grad and node.serial < self._since:
            tensor.hold(copied(node))  # It has a gradient of its own.
        return tensor

    def _apart(self, node: Node) -> Node:
        """For memory of its own, which the graph must not take for another tensor's."""
        is_view = isinstance(node.op, View) and bool(self._operands)
        return copied(node) if is_view or node.serial < self._since else node

    def write(self, target: Mutable, value: Node) -> Mutable:
        """`value` has the target's shape and dtype."""
        if self.libraries.records and takes_step(value, target.node, self.libraries):
            target.write(stepped(value), is_recorded=not target.leaf)
            return target
        source = self._owned(value, Sharing.COPY, True)
        assert isinstance(source, Mutable)
        self.libraries.steps += not self.libraries.records
        target.write(self._apart(value), source, is_recorded=self.libraries.records)
        return target


def kept_like(old: Node, new: Node, what: str, hint: str = "") -> Node:
    """A change in place keeps the shape and the dtype. A bare tensor has no dtype to keep."""
    if new.shape != old.shape:
        raise ShapeError(f"{what} keeps the shape {old.shape}, and the result has {new.shape}", hint=hint)
    if old.dtype.bare:
        return new
    if _KINDS.index(new.dtype.counts_as) > _KINDS.index(old.dtype.kind) and not (
        new.dtype.counts_as == "i" and old.dtype.is_integer
    ):
        raise DTypeError(f"{what} keeps the dtype {old.dtype}, and the result is {new.dtype}", hint=hint)
    return narrowed_to(new, old.dtype)


def python_numbers(x: Node) -> Node:
    """Bare, as the numbers that `item` and `tolist` give."""
    numbers = cast(x, x.dtype.as_bare)
    if x.dtype.is_integer and x.dtype.itemsize == 8:
        hint = "write int(x), which keeps every digit"
        return guarded(numbers, (x > 2**53) | (x < -(2**53)), "item would round this integer", hint)
    return numbers
