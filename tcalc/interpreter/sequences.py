"""Tuples, lists, ranges, dicts and strings as Python treats them: their items, joining them and comparing them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, TypeVar

from tcalc.errors import DTypeError, LimitError
from tcalc.graph.node import Node
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.iterators import Lazy, lazy_in, require_current
from tcalc.interpreter.ownership import Operation
from tcalc.interpreter.values import (
    Items,
    Value,
    as_tensor,
    describe,
    dtype_in,
    frozen,
    is_number,
    mutables_in,
    whole_number,
)
from tcalc.io import Container
from tcalc.libraries.mutable import NUMPY, Mutable, Sharing
from tcalc.libraries.state import Libraries
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.logic import equal
from tcalc.ops.reduce.reductions import all_, any_
from tcalc.ops.registry import Context
from tcalc.ops.shape.views import take_item
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import VARIABLE, variable

LIST = "list"
"""The origin of the variable that a list in square brackets was assigned to."""
MAX_ITEMS = 100_000
_MAX_JOINED_TUPLE = 1000
KEYED = (dict, Container, Checkpoint)
Counted = TypeVar("Counted", bound=Sized)


class View(Lazy):
    """The keys, values or items of a dict or a container. `entry` gets that and a key."""

    def __init__(self, mapping: Value, entry: Callable[[Value, Value], Value]) -> None:
        super().__init__(None, entry, mapping)

    def opened(self) -> Lazy:
        keys, entry = own_items(*self.sources), self._item
        return Lazy(len(keys), lambda at, mapping: entry(mapping, keys[at]), *self.sources)

    def __len__(self) -> int:
        return len(self.opened())

    def __getitem__(self, position: Any) -> Value:
        return self.opened()[position]

    def __iter__(self) -> Iterator[Value]:
        return iter(self.opened())


def listed(lazy: Lazy) -> Items:
    """For all that takes a list, such as a name. Python's own uses still go to the lazy one."""
    (items := built(lazy)).lazy = lazy
    return items


def items_of(value: Value, libraries: Libraries | None = None) -> Sequence[Value]:
    """What a `for` runs over. That uses an iterator up."""
    if (lazy := lazy_in(value)) is not None:
        lazy.use()
    return own_items(value, libraries)


def own_items(value: Value, libraries: Libraries | None = None) -> Sequence[Value]:
    if (lazy := lazy_in(value)) is not None:
        return lazy.opened()
    if isinstance(value, range):
        return Lazy(len(value), lambda position: bare(value[position]))
    if isinstance(value, Node) and value.shape:
        return Lazy(value.shape[0], lambda at: take_item(value, at))
    if isinstance(value, Mutable) and value.shape:
        return Lazy(value.shape[0], _row, value, libraries or Libraries())
    if isinstance(value, KEYED):
        return [key if isinstance(key, str) else bare(key) for key in value.keys()]  # noqa: SIM118
    if isinstance(value, tuple | list | str):
        return value
    raise DTypeError(f"{describe(value)} has no items", hint="to count, write range(n)" if is_number(value) else "")


def taken(value: Value) -> Value:
    """An iterator or a view as a list of its own. Any other value stays."""
    return value if lazy_in(value) is None else built(items_of(value))


def _row(at: int, tensor: Mutable, libraries: Libraries) -> Value:
    is_view = len(tensor.shape) > 1 or tensor.library != NUMPY
    return Operation(libraries, [tensor]).result(take_item(tensor.node, at), Sharing.VIEW if is_view else Sharing.COPY)


def named(value: Value, name: str, *, parameter: bool, is_item: bool = False) -> Value:
    """A tensor as a variable. An item of a list or a dict that is one already stays that."""
    if isinstance(value, Mutable):
        if value.is_scalar and not (is_item and value.node.op is VARIABLE):
            value = value.twin(value.node, is_named=False)
        value.name(name, parameter=parameter)
    elif isinstance(value, Sparse) and not is_item:
        return value.holding(variable(value.values, name, parameter=parameter))
    elif isinstance(value, Node) and not (is_item and value.op is VARIABLE):
        return variable(value, name, parameter=parameter)
    return value


def limited(items: Counted) -> Counted:
    if len(items) > MAX_ITEMS:
        raise LimitError(f"a list, tuple or string can have {MAX_ITEMS:,} items, which is the limit")
    return items


def built(items: Sequence[Value]) -> Items:
    """A list that the program made, and that therefore stays a list when it gets a name."""
    return Items(limited(items), (), is_built=True)


def as_key(value: Value, context: Context) -> str | int:
    return value if isinstance(value, str) else whole_number(value, context)


def is_named_list(value: Value) -> bool:
    """Whether it is a name for a list in square brackets, which in Python would be no array."""
    if not (isinstance(value, Node) and value.op is VARIABLE and value.shape and value.origin):
        return False
    return value.origin.function == LIST


def is_list(value: Value) -> bool:
    """Whether its items are its own, and no rows of the tensor that it stands for."""
    return isinstance(value, Items) and (value.is_built or bool(mutables_in(value)))


def _is_numeric(items: list[Value]) -> bool:
    return all(isinstance(item, Node | Mutable | list | tuple) for item in items)


def joined(symbol: str, operands: list[Value], written: Sequence[bool], context: Context) -> Value:
    """`+` and `*` where they join and repeat; None where they are arithmetic. `written` marks list displays.

    `[0] * n` and `xs + [x]` are always Python's, since a list of one item is no use in arithmetic.
    """
    if symbol not in ("+", "*") or len(operands) != 2:
        return None
    is_list = [
        is_written or is_named_list(x) or isinstance(x, list) for is_written, x in zip(written, operands, strict=True)
    ]
    if any(is_list) and (symbol == "*" or all(is_list)):
        lists = [own_items(x) for flag, x in zip(is_list, operands, strict=True) if flag]
        is_short = any(is_written and len(own_items(x)) < 2 for is_written, x in zip(written, operands, strict=True))
        if is_short or any(not items or (isinstance(items, list) and not _is_numeric(items)) for items in lists):
            operands = [built(items_of(x)) if flag else x for flag, x in zip(is_list, operands, strict=True)]
    if all(isinstance(operand, Node | Mutable) for operand in operands):
        return None
    left, right = operands
    is_built = [isinstance(operand, Items) and operand.is_built for operand in operands]
    if symbol == "+":
        if isinstance(left, tuple) and isinstance(right, tuple):
            if len(left) + len(right) > _MAX_JOINED_TUPLE:
                raise LimitError(f"tuples can be joined up to {_MAX_JOINED_TUPLE:,} items, which is the limit")
            return (*left, *right)
        if isinstance(left, str) and isinstance(right, str):
            return limited(left + right)
        if any(is_built) and all(is_list):
            return built([*items_of(left), *items_of(right)])
        return None
    repeated, count = (right, left) if is_number(left) else (left, right)
    is_repeatable = any(is_built) or isinstance(repeated, str) or (isinstance(repeated, tuple) and len(repeated) == 1)
    if not (is_repeatable and is_number(count) and count.dtype.counts_as in "iu"):
        return None
    times = min(max(whole_number(count, context), 0), MAX_ITEMS + 1)
    limited(range(len(repeated) * times))
    return built(repeated * times) if any(is_built) else repeated * times


def are_equal(a: Value, b: Value) -> Node | None:
    """Dtypes, shapes, strings and None compare as wholes. None for anything else."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        a, b = frozen(a), frozen(b)
    if (first := dtype_in(a)) and (second := dtype_in(b)):
        return bare(first is second)
    if isinstance(a, tuple) and isinstance(b, tuple) and all(isinstance(x, Node) and not x.shape for x in a + b):
        return all_(equal(as_tensor(a), as_tensor(b))) if len(a) == len(b) else bare(False)
    if all(isinstance(x, str) or x is None for x in (a, b)):
        return bare(a == b)
    return None


def contains(whole: Value, part: Value) -> Node:
    if isinstance(whole, (*KEYED, str)) and isinstance(part, str):
        return bare(part in whole)
    require_current(whole)
    whole, part = frozen(taken(whole)), frozen(part)
    if isinstance(whole, Node | range) and not (is_named_list(whole) and len(as_tensor(whole).shape) > 1):
        return any_(equal(as_tensor(whole), as_tensor(part)))
    found, part = [bare(False)], as_tensor(part) if isinstance(part, list) and _is_numeric(part) else part
    for item in items_of(whole):
        item = as_tensor(item) if isinstance(item, list) and _is_numeric(item) else item
        same = all_(equal(item, part)) if isinstance(item, Node) and isinstance(part, Node) else are_equal(item, part)
        found += [same] if same else []
    return functools.reduce(operator.or_, found)
