"""Notes for text that evaluates, but to something else than a user of NumPy would expect.

They are found from syntax, dtypes and typed numbers, so none of them reads data.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from tcalc.dtypes import Array, DType, convert, numeric
from tcalc.errors import Span, TcalcError, shorten
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.integers import Integers
from tcalc.interpreter.sequences import is_named_list
from tcalc.interpreter.values import Items, Value, dtype_in
from tcalc.ops.leaves import STORED
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.registry import Context, Function
from tcalc.storage.generated import Counting
from tcalc.syntax import Syntax

_MOST_OF_A_KIND = 3
_IN_DTYPE_OF_THE_FIRST = {"full_like", "pad", "insert"}
_NOT_AS_INTEGERS = {
    *_IN_DTYPE_OF_THE_FIRST,
    "add",
    "multiply",
    "pow",
    "prod",
    "cumprod",
    "floor_divide",
    "mod",
    "reciprocal",
}
_MOST_CHECKS = 64
"""Of one place in a loop."""
_MOST_TYPED_NUMBERS, _MOST_COUNTED = 1 << 12, 1 << 20
_NEW_LAST_AXIS = re.compile(r"(None|newaxis)[\s,]*\]\)*$")


class Notes:
    """Each place in the source gets a note once, and each kind of note stops after a few places."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.is_muted = False
        self.integers = Integers()
        self._places: set[tuple[str, Span]] = set()
        self._counts: Counter[str] = Counter()
        self._integer_checks: Counter[Span] = Counter()
        self._list_arithmetic: dict[int, tuple[Span, str]] = {}
        """By the serial of a result that Python would have made by repeating or joining lists."""

    def give(self, kind: str, span: Span, problem: str) -> None:
        """`kind` ends the sentence "further places also", and `problem` follows the quoted source."""
        if not self.is_muted and (kind, span) not in self._places:
            self._places.add((kind, span))
            self._counts[kind] += 1
            is_more = self._counts[kind] > _MOST_OF_A_KIND
            quoted = shorten(" ".join(span.text[:200].split()))
            self._context.notify(f"further places also {kind}" if is_more else f"{quoted} {problem}")

    def watch_call(
        self, function: Function, operands: Sequence[Value], result: Value, span: Span, named: Collection[str] = ()
    ) -> None:
        stacked = [operand.tensor if isinstance(operand, Items) else operand for operand in operands]
        tensors = [tensor for tensor in stacked if isinstance(tensor, Node)]
        if "dtype" not in named and all(dtype_in(x) is None for x in operands):
            for part in result if isinstance(result, tuple) else [result]:
                if isinstance(part, Node):
                    self.integers.watch(function.name, tensors, part)
        if len(tensors) > 1 and isinstance(result, Node):
            if result.ndim == 2:
                self._outer_broadcast(function, tensors, result, span)
            if not result.dtype.bare and result.dtype.itemsize < 8:
                self._narrow_result(function, tensors, result, span)

    def watch_integers(
        self, function: str, operands: Sequence[Value], named: Collection[str], result: Value, span: Span
    ) -> None:
        """In a program for NumPy, whose integers wrap and hold no fraction where ours are floats or exact."""
        if function not in _NOT_AS_INTEGERS or "dtype" in named or not isinstance(result, Node):
            return
        tensors = [x for x in (x.tensor if isinstance(x, Items) else x for x in operands) if isinstance(x, Node)]
        if function == "add":
            if len(tensors) == 2 and all(x.dtype.kind == "b" and x.shape for x in tensors) and result.dtype.kind != "b":
                self.give("add booleans", span, "counts, where NumPy's + on booleans is `or`; for that, write a | b")
            return
        deciding = tensors[:1] if function in _IN_DTYPE_OF_THE_FIRST else tensors
        # Python's own integers are exact too, and those of a real integer dtype behave as NumPy's.
        is_numpys = result.dtype.kind == "f" and any(x.shape or not x.dtype.bare for x in deciding)
        if is_numpys and all(map(self.integers.holds, deciding)):
            is_due = self._integer_checks[span] < _MOST_CHECKS
            self._integer_checks[span] += 1 + max(x.size for x in tensors) // _MOST_TYPED_NUMBERS
            numbers = self.typed_numbers(result, arange=True) if is_due else None
            if numbers is None:
                return
            is_whole = (numbers == np.rint(numbers)) | (function == "pow")  # NumPy refuses a negative power
            if not (is_whole & (np.abs(numbers) <= 2.0**53)).all():
                problem = "is in floats here, and differs from NumPy's integers; for those, cast with int64(...) first"
                self.give("differ from NumPy's integers", span, problem)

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
            if (numbers := self.typed_numbers(tensor)) is not None:
                with np.errstate(all="ignore"):
                    error = np.abs(numeric(convert(numbers, dtype)) - numbers)
                is_whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**53) & (tensor.dtype.counts_as == "i")
                lost = numbers[error > np.where(is_whole, 0, np.abs(numbers) * dtype.epsilon)]
                if lost.size:
                    return float(lost[0])
        return None

    def typed_numbers(self, tensor: Node, *, arange: bool = False) -> Array | None:
        """The value, if it is a little arithmetic on numbers in the source, or on those of an `arange`."""
        if self.is_muted:
            return None
        most = _MOST_COUNTED if arange else _MOST_TYPED_NUMBERS
        budget = iter(range(_MOST_TYPED_NUMBERS))
        for node in ancestry([tensor], lambda node: (arange or node.dtype.bare) and next(budget, None) is not None):
            is_data = node.op is STORED and not isinstance(node.params["store"], Counting)
            if (not node.dtype.bare and (is_data or not arange)) or node.size > most:
                return None
        try:
            return None if next(budget, None) is None else self._context.force(tensor)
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

    def watch_lists(
        self,
        symbol: str,
        operands: Sequence[Value],
        written: Sequence[bool],
        result: Value,
        span: Span,
        *,
        is_python: bool,
    ) -> None:
        """`[1, 2] * 3` is everyday arithmetic here, so it is noted only once something suggests Python's meaning."""
        pairs = zip(written, operands, strict=True)
        lists = [
            x
            for is_list, x in pairs
            if is_list or isinstance(x, list) or self._is_list_arithmetic(x) or (is_python and is_named_list(x))
        ]
        if not lists or not isinstance(result, Node):
            return
        counts = [x for x in operands if isinstance(x, Node) and not x.shape and x.dtype.counts_as == "i"]
        is_short = any((len(x) if isinstance(x, list) else x.shape[0]) < 2 for x in lists)
        if symbol == "*" and counts:
            problem = "multiplies each item, where Python would repeat the list; for that, write tile(list, n)"
        elif symbol == "+" and (len(lists) == 2 or (is_short and result.dtype.bare and result.ndim == 1 < result.size)):
            problem = "adds item by item, where Python would join the lists; for that, write concatenate([a, b])"
        elif symbol in ("==", "!=", "<", "<=", ">", ">=") and len(lists) == 2 and is_python:
            problem = "compares item by item, where Python would compare the lists as wholes, as array_equal does"
        else:
            return
        self._list_arithmetic[result.serial] = (span, problem)
        if is_short or is_python:
            self.expect_sequence(result)

    def watch_pythons_own(self, name: str, operands: Sequence[Value], span: Span) -> None:
        """A function of NumPy's with no prefix, in a program that is plainly Python."""
        if name in ("sum", "max", "min", "any", "all") and operands:
            first = operands[0]
            parts = first if isinstance(first, tuple | list) else []
            is_nested = first.ndim > 1 if isinstance(first, Node) else any(getattr(x, "shape", True) for x in parts)
            if is_nested or len(operands) > 1:
                problem = f"is np.{name}; Python's own {name} would go along the first axis only"
                self.give("call NumPy's function for Python's", span, problem)

    def watch_caret(self, operands: Sequence[Value], span: Span) -> None:
        if all(isinstance(x, Node) and self.integers.holds(x) for x in operands):
            self.give(
                "take ^ for a power", span, "is a power, where Python has exclusive or; for that, write xor(a, b)"
            )

    def _is_list_arithmetic(self, value: Value) -> bool:
        return isinstance(value, Node) and value.serial in self._list_arithmetic

    def watch_name(self, variable: Value) -> None:
        """What is known of a value holds for its name too."""
        if isinstance(variable, Node) and variable.args and self._is_list_arithmetic(variable.args[0]):
            self._list_arithmetic[variable.serial] = self._list_arithmetic[variable.args[0].serial]

    def expect_sequence(self, value: Value) -> None:
        """The value goes where NumPy code would put a Python list: into `np.f(...)`, or for a shape."""
        if self._is_list_arithmetic(value):
            self.give("do arithmetic on lists", *self._list_arithmetic[value.serial])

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
