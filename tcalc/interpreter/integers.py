"""Which tensors are floats here and would be integers in NumPy, as `arange(5)` is.

NumPy cuts off a fraction that is assigned into one, and here it stays, so that needs a note.
"""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.graph.kinds import View
from tcalc.graph.node import Node
from tcalc.ops.variables import VARIABLE

_SOURCES = {"arange", "full", "where"}
_LIKE_THE_FIRST = {
    *("zeros_like", "ones_like", "empty_like", "full_like", "tile", "repeat", "roll", "sort", "diag", "pad", "unique"),
    *("insert", "delete", "take", "take_along_axis", "diagonal", "resize", "permutation"),
}
_CLOSED = {
    *("add", "subtract", "multiply", "negative", "floor_divide", "mod", "pow", "abs", "square", "matmul"),
    *("dot", "outer", "sum", "prod", "cumsum", "cumprod", "max", "min", "maximum", "minimum", "clip", "diff"),
    *(
        "concatenate",
        "stack",
        "vstack",
        "hstack",
        "array",
        "copy",
        "tril",
        "triu",
        "append",
        "meshgrid",
        "column_stack",
    ),
}
_LONGEST_CHAIN = 100


class Integers:
    def __init__(self) -> None:
        self._serials: set[int] = set()

    def holds(self, tensor: Node) -> bool:
        for _ in range(_LONGEST_CHAIN):
            if tensor.dtype.counts_as in "biu" or tensor.serial in self._serials:
                return True
            is_moved = bool(tensor.args) and tensor.args[0].dtype is tensor.dtype
            is_indexed = is_moved and tensor.origin and tensor.origin.function == "subscript"
            if not (tensor.op is VARIABLE or isinstance(tensor.op, View) or is_indexed):
                break
            tensor = tensor.args[0]
        return False

    def watch(self, function: str, operands: Sequence[Node], result: Node) -> None:
        if result.dtype.counts_as != "f" or not operands or not (self._serials or function in _SOURCES):
            return
        if function in _LIKE_THE_FIRST:
            self.inherit(result, operands[0])
        elif (function in _SOURCES or function in _CLOSED) and all(map(self.holds, operands)):
            self._serials.add(result.serial)

    def inherit(self, result: Node, source: Node) -> None:
        if self._serials and result.dtype.counts_as == "f" and self.holds(source):
            self._serials.add(result.serial)
