"""Notes that add to a right answer. They are found from syntax, dtypes and typed numbers, so none reads data."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tcalc.dtypes import Array, DType, convert, numeric
from tcalc.errors import Span, TcalcError, shorten
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.values import Value, frozen
from tcalc.libraries.mutable import Mutable
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.registry import Context, Function
from tcalc.syntax import Syntax

_MOST_OF_A_KIND = 3
_MOST_TYPED_NUMBERS = 1 << 12
_NEW_LAST_AXIS = re.compile(r"(None|newaxis)[\s,]*\]\)*$")


class Notes:
    """Each place in the source gets a note once, and each kind of note stops after a few places."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.is_muted = False
        self._places: set[tuple[str, Span]] = set()
        self._counts: Counter[str] = Counter()

    def give(self, kind: str, span: Span, problem: str) -> None:
        """`kind` ends the sentence "further places also", and `problem` follows the quoted source."""
        if not self.is_muted and (kind, span) not in self._places:
            self._places.add((kind, span))
            self._counts[kind] += 1
            is_more = self._counts[kind] > _MOST_OF_A_KIND
            quoted = shorten(" ".join(span.text[:200].split()))
            self._context.notify(f"further places also {kind}" if is_more else f"{quoted} {problem}")

    def watch_call(self, function: Function, operands: Sequence[Value], result: Value, span: Span) -> None:
        tensors = [frozen(x) for x in operands if isinstance(x, Node | Mutable)]
        if len(tensors) > 1 and isinstance(result, Node | Mutable):
            if len(result.shape) == 2:
                self._outer_broadcast(function, tensors, frozen(result), span)
            if isinstance(result, Node) and not result.dtype.bare and result.dtype.itemsize < 8:
                self._narrow_result(function, tensors, result, span)

    def _narrow_result(self, function: Function, tensors: list[Node], result: Node, span: Span) -> None:
        """NumPy makes a list `int64` or `float64`, where here it takes the dtype of the tensor beside it."""
        dtype = result.dtype
        if dtype.kind == "b" and function.name == "add" and not result.provenance.must_not_wrap:
            self.give("add booleans", span, "is `or` on booleans; to count, cast one first, as in int32(a) + b")
        lists = [tensor for tensor in tensors if tensor.dtype.bare and tensor.shape and tensor.dtype.kind != "b"]
        if not lists or dtype.kind == "b" or not any(tensor.dtype is dtype for tensor in tensors):
            return
        made = [node for node in ancestry([result], lambda node: node.span == span) if node.span == span]
        if dtype.is_integer:
            if not result.provenance.must_not_wrap and any(node.op.wraps and node.dtype is dtype for node in made):
                problem = f"stays {dtype} and can wrap, where NumPy would widen it; for that, cast with int64(...)"
                self.give("keep a narrow dtype beside a list", span, problem)
        elif (lost := self._first_lost([x for x in lists if any(x in n.args for n in made)], dtype)) is not None:
            problem = f"stays {dtype}, which cannot hold {lost:.10g}; to widen as NumPy does, cast with float64(...)"
            self.give("keep a narrow dtype beside a list", span, problem)

    def _first_lost(self, lists: list[Node], dtype: DType) -> float | None:
        """A typed number that overflows or underflows in the dtype, or a whole one that it changes."""
        for tensor in lists:
            if (numbers := self._typed_numbers(tensor)) is not None:
                with np.errstate(all="ignore"):
                    error = np.abs(numeric(convert(numbers, dtype)) - numbers)
                is_whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**53) & (tensor.dtype.counts_as == "i")
                lost = numbers[error > np.where(is_whole, 0, np.abs(numbers) * dtype.epsilon)]
                if lost.size:
                    return float(lost[0])
        return None

    def _typed_numbers(self, tensor: Node) -> Array | None:
        """The value, if it is a little arithmetic on numbers in the source."""
        budget = iter(range(_MOST_TYPED_NUMBERS))
        past = ancestry([tensor], lambda node: node.dtype.bare and next(budget, None) is not None)
        if (
            self.is_muted
            or next(budget, None) is None
            or any(not x.dtype.bare or x.size > _MOST_TYPED_NUMBERS for x in past)
        ):
            return None
        try:
            return self._context.force(tensor)
        except TcalcError:
            return None

    def _outer_broadcast(self, function: Function, tensors: list[Node], result: Node, span: Span) -> None:
        length, shapes = result.shape[0], {tensor.shape for tensor in tensors}
        if result.shape != (length, length) or length < 2 or result.shape in shapes or (length,) not in shapes:
            return
        columns = [tensor for tensor in tensors if tensor.shape == (length, 1)]
        if function.family != "linear algebra" and not all(map(_has_new_axis, columns)):
            problem = f"broadcasts ({length}, 1) with ({length},) to {result.shape}"
            remedy = "to pair their elements, index the column with [:, 0]"
            self.give("broadcast a column with a vector", span, f"{problem}; {remedy}")

    def discarded(self, statement: Syntax, span: Span, *, in_function: bool) -> None:
        """A statement that is not the last, and assigns nothing."""
        remedy = f"assign it to a name, or {'return' if in_function else 'print'} it"
        if statement.kind == "call" and (method := statement.children[0]).kind == "attribute":
            owner = method.children[0]
            if owner.kind == "name" and owner.value not in ("np", "numpy", "torch", "F"):
                remedy = f"{owner.value} does not change in place, so write {owner.value} = {shorten(span.text)}"
        self.give("have a value that goes nowhere", span, f"has a value that goes nowhere; {remedy}")


def _has_new_axis(column: Node) -> bool:
    """Whether the user made this a column on purpose, as with `x[:, None]`, perhaps through names and arithmetic."""

    def keeps_shape(node: Node) -> bool:
        return node.shape == column.shape and (isinstance(node.op, Elementwise) or node.op.same_as is not None)

    return any(
        node.origin.function in ("expand_dims", "unsqueeze")
        or (node.origin.function == "subscript" and _NEW_LAST_AXIS.search(node.origin.span.text))
        for node in ancestry([column], keeps_shape)
        if node.origin and node.shape == column.shape
    )
