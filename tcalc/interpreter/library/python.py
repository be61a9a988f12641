"""Python's built-in functions, and the methods of its strings and dicts, as far as pasted code needs them."""

from __future__ import annotations

import itertools
import string
from collections.abc import Callable, Sequence

from tcalc.dtypes import DType, numeric
from tcalc.errors import DTypeError, LimitError, ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.iterators import Lazy, require_current, zipped
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.library.text import Printout, formatted
from tcalc.interpreter.ownership import python_numbers
from tcalc.interpreter.sequences import KEYED, View, as_key, built, items_of, limited, listed, named, own_items
from tcalc.interpreter.values import Callback, Value, as_tensor, describe, frozen, is_number, mapped
from tcalc.io import Container
from tcalc.libraries.table import unlisted
from tcalc.ops.leaves import bare
from tcalc.ops.registry import Function
from tcalc.ops.shape.views import reshape
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import detach


def _len(x: Value) -> Node:
    """The length of the first axis, or the number of items."""
    if is_number(x) or (isinstance(x, Sparse) and not x.shape):
        raise ShapeError("a single number has no length", operands=[0])
    return bare(x.shape[0] if isinstance(x, Sparse | Node) else len(own_items(x)))


def _range(start: int, stop: int | None = None, step: int = 1) -> range:
    """Whole numbers to loop over, from start up to but not including stop."""
    if step == 0:
        raise ShapeError("the step of a range cannot be 0", operands=[2])
    numbers = range(start) if stop is None else range(start, stop, step)
    if numbers[2**62 :]:
        raise LimitError("this range is too long for any loop")
    return numbers


def _print(*values: Value, sep: str = " ", end: str = "\n", flush: bool = False) -> Printout:
    """Prints a line. As the last statement, its arguments are the result."""
    return Printout(mapped(values, frozen), sep, end)


def _enumerate(context: Host, items: Value, start: int = 0) -> Lazy:
    """Pairs of a count and an item, to loop over."""
    return Lazy(None, lambda at, found: (bare(start + at), found[at]), items_of(items, context.libraries)).once()


def _zip(context: Host, *sequences: Value, strict: bool = False) -> Lazy:
    """Tuples of an item from each, to loop over."""
    columns = [items_of(sequence, context.libraries) for sequence in sequences]
    if strict and len(set(map(len, columns))) > 1:
        raise ShapeError(f"these differ in length: {', '.join(str(len(column)) for column in columns)}")
    return zipped(columns)


def _reversed(context: Host, items: Value) -> range | Lazy:
    """The items from the last to the first, to loop over."""
    found, numbers = items_of(items, context.libraries), items[::-1] if isinstance(items, range) else None
    if numbers is not None and not context.libraries.imported:
        return numbers

    def item(at: int, found: Sequence[Value], length: int = len(found)) -> Value:
        if length - at > len(found):
            raise ShapeError("the list has lost items that reversed had yet to give")
        return found[length - 1 - at]

    backwards = Lazy(len(found), item, found).once()
    backwards.numbers = numbers
    return backwards


def _list(context: Host, items: Value = ()) -> list[Value]:
    """The items in a list."""
    return built(items_of(items, context.libraries))


def _tuple(context: Host, items: Value = ()) -> tuple[Value, ...]:
    """The items in a tuple."""
    return tuple(limited(items_of(items, context.libraries)))


def _slice(start: Value, stop: Value = ..., step: Value = None) -> slice:
    """start:stop:step as a value."""
    return slice(start) if stop is ... else slice(start, stop, step)


def _str(context: Host, x: Value) -> str:
    """The text that print would write."""
    return formatted(x, "", context)


def _listed_view(mapping: Value, entry: Callable[[Value, Value], Value]) -> list[Value]:
    """A container that never changes needs no view, so the items of its list can be variables."""
    return (built if isinstance(mapping, Container) else listed)(View(mapping, entry))


def _keys(mapping: Value) -> list[Value]:
    return _listed_view(mapping, lambda mapping, key: key)


def _values(context: Host, mapping: Value) -> list[Value]:
    return _listed_view(mapping, lambda mapping, key: subscript(mapping, (key,), context))


def _items(context: Host, mapping: Value) -> Lazy:
    return View(mapping, lambda mapping, key: (key, subscript(mapping, (key,), context)))


def _get(context: Host, mapping: Value, key: Value, default: Value = None) -> Value:
    return subscript(mapping, (key,), context) if as_key(key, context) in mapping else default


def _startswith(text: str, prefix: str) -> Node:
    return bare(text.startswith(prefix))


def _endswith(text: str, suffix: str) -> Node:
    return bare(text.endswith(suffix))


def _replace(text: str, old: str, new: str) -> str:
    limited(range(len(text) + text.count(old) * len(new)))
    return text.replace(old, new)


def _format(context: Host, text: str, *values: Value) -> str:
    pieces, count = [], itertools.count()
    try:
        for literal, field, spec, _ in string.Formatter().parse(text):
            pieces.append(literal)
            if field is not None:
                value = values[int(field) if field else next(count)]
                pieces.append(formatted(value, spec or "", context))
    except (ValueError, IndexError):
        hint = 'write an f-string, as in f"h.{i}.weight"'
        raise DTypeError(f"these values do not fit the fields of {describe(text)}", hint=hint) from None
    return limited("".join(pieces))


def _split(text: str, sep: str | None = None) -> list[Value]:
    return built(text.split(sep or None))


def _join(text: str, parts: Value) -> str:
    items = limited(items_of(parts))
    if not all(isinstance(item, str) for item in items):
        raise DTypeError("join takes strings", hint="write str(x) for each")
    limited(range(sum(map(len, items)) + len(text) * len(items)))
    return text.join(items)


def _sorted(context: Host, items: Value, *, key: Callback | None = None, reverse: bool = False) -> list[Value]:
    """The numbers or strings in a list, in order."""
    found = list(limited(items_of(items, context.libraries)))
    if not key and all(isinstance(item, str) for item in found):
        return built(sorted(found, reverse=reverse))
    ranks = [*map(key, found)] if key else found
    if not all(is_number(rank) and rank.dtype.kind != "c" for rank in ranks):
        raise DTypeError("this puts real numbers or strings in order", hint="for a tensor, write sort(x, axis)")
    keys = numeric(context.force(as_tensor(ranks))).tolist()
    return built([found[at] for at in sorted(range(len(found)), key=keys.__getitem__, reverse=reverse)])


def _min(context: Host, items: Value, *, key: Callback, reverse: bool = False) -> Value:
    if not (ordered := _sorted(context, items, key=key, reverse=reverse)):
        raise ShapeError("there are no items to choose from")
    return ordered[0]


def _max(context: Host, items: Value, *, key: Callback) -> Value:
    return _min(context, items, key=key, reverse=True)


def _map(context: Host, function: Callback, *sequences: Value) -> list[Value]:
    """The function's value for each item."""
    return [function(*items) for items in limited(_zip(context, *sequences))]


def dict_of(positional: list[Value], named: dict[str, Value], context: Host) -> dict[str | int, Value]:
    """`dict(pairs, a=1)`."""
    given = positional[0] if positional else {}
    given = _items(context, given) if isinstance(given, KEYED) else given
    pairs = [items_of(pair) for pair in limited(items_of(given))]
    if len(positional) > 1 or any(len(pair) != 2 for pair in pairs):
        raise DTypeError("dict takes keywords, or pairs of a key and a value")
    return {as_key(key, context): value for key, value in [*pairs, *named.items()]}


def _dict(pairs: Value = ()) -> None:
    """A dict of these keywords, or of pairs of a key and a value."""


def append(items: Value, item: Value) -> None:
    extend(items, [item])


def extend(items: Value, more: Value) -> None:
    added = [named(item, "an item", parameter=True) for item in limited(items_of(more))]
    limited(range(len(items) + len(added)))
    items.extend(added)
    items.is_built, items.lazy = True, None
    require_current(more, is_gradual=False)


def _item(x: Value) -> Node:
    """As a Python number, it is bare and has no gradient."""
    if (node := as_tensor(x)).size != 1:
        raise ShapeError(f"item takes a tensor of one element, and the shape is {node.shape}")
    return detach(python_numbers(reshape(node, ())))


def _tolist(context: Host, x: Value) -> Value:
    def nested(part: Node) -> Value:
        return built([nested(row) for row in items_of(part)]) if part.shape else part

    numbers = detach(python_numbers(as_tensor(x)))
    return nested(numbers) if context.libraries.imported and limited(range(numbers.size)) is not None else numbers


def number_in(text: str, dtype: DType) -> Node:
    """`float("-inf")`."""
    try:
        return bare({"i": int, "f": float, "c": complex}[dtype.kind](text[:400]))
    except (KeyError, ValueError):
        raise DTypeError(f"{describe(text)} is no {dtype}") from None


def _table(*calls: Callable[..., Value]) -> dict[str, Function]:
    return {function.name: function for function in map(unlisted, calls)}


BUILTINS = _table(_len, _range, _print, _enumerate, _zip, _reversed, _list, _tuple, _slice, _str, _sorted, _map, _dict)
BY_KEY = _table(_min, _max)
MAPPING_METHODS = _table(_keys, _values, _items, _get)
LIST_METHODS = _table(append, extend)
TENSOR_METHODS = _table(_item, _tolist)
STRING_METHODS = _table(_startswith, _endswith, _replace, _format, _split, _join)
