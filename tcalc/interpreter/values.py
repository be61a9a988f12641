"""What an expression can be, and turning one kind of value into another."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcalc.dtypes import BARE_FLOAT, BARE_INT, MAX_RANK, SPELLINGS, Array, DType, numeric
from tcalc.errors import DTypeError, LimitError, Script, ShapeError, Span, TcalcError, shorten
from tcalc.graph.node import Node
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.io import Container
from tcalc.libraries.mutable import Mutable, Sharing
from tcalc.ops.leaves import bare, constant, is_past_float64, stored
from tcalc.ops.registry import Context, Function
from tcalc.ops.shape.views import stack
from tcalc.ops.sparse.tensor import Sparse
from tcalc.storage import ArrayStore, SparseArray, Store
from tcalc.storage.generated import Counting
from tcalc.syntax import MAX_NESTING, Parameter, Syntax

Value = Any
"""A Node, Mutable, Sparse, Container, tuple, list, dict, range, str, DType, slice, None, Ellipsis, function or module.

A list stays a list until a tensor is needed, since `concatenate` takes one whose items differ in shape.
"""
Callback = Callable[..., Node]
"""A function of the language, wrapped so that the library can call it."""

PYTHON, MATH = "python", "math"
_COLLECTIONS = (tuple, list, dict, slice)
_MOST_EXACT_IN_A_RANGE = 1 << 16
_DTYPE_CODES = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
"""With the size in bytes, as in NumPy's "f4"."""
_PYTHON_TYPES = {"float": "float64", "int": "int64", "complex": "complex128", "bool_": "bool", "double": "float64"}


class Items(list[Value]):
    """A list: where its items stand in the source, and whether it is Python's.

    One in square brackets becomes a tensor when it gets a name. One that `is_built`, by a comprehension, by `append`
    or after an import, stays a list. A traced loop may append to one that `is_hidden`, but not read it.
    """

    is_hidden = False
    lazy: Any = None
    """The iterator or the view that it stands for. A loop takes its items from that."""

    def __init__(self, values: Iterable[Value], spans: Iterable[Span], *, is_built: bool = False) -> None:
        super().__init__(values)
        self.spans = dict(enumerate(spans))
        self.is_built = is_built

    def locate(self, error: TcalcError) -> None:
        """Points at the items that the error names as its operands."""
        error.locate(self.spans.get(0), self.spans)


@dataclass(eq=False, repr=False)
class UserFunction:
    """`enclosing` is the scope of the call in which it was defined, if any."""

    name: str
    parameters: tuple[Parameter, ...]
    defaults: dict[str, Value]
    body: Syntax
    script: Script
    enclosing: Any

    @property
    def parameter_texts(self) -> list[str]:
        return [
            "*" * stars + name + (f"={self.script.text[default.start : default.end]}" if default else "")
            for name, default, stars in self.parameters
        ]

    @property
    def usage(self) -> str:
        return f"{self.name}({', '.join(self.parameter_texts)})"


@dataclass(eq=False, repr=False)
class Builtin:
    """A function that is not the user's. Its `library` is empty for the calculator's own.

    One of `PYTHON` gets lists and tensors as they are, and any other gets nodes. `spelling` is the name as written.
    """

    function: Function
    sharing: Sharing = Sharing.COPY
    library: str = ""
    owner: Value = None
    spelling: str = ""


class Module:
    """`np`, `torch` and their like, by dotted path."""

    def __init__(self, name: str = "numpy") -> None:
        self.name = name


def leaves_in(values: Iterable[Value]) -> Iterator[Value]:
    """In order, what the values are or hold in tuples, lists, dicts and slices."""
    seen, pending = set(), list(values)[::-1]
    while pending:
        value = pending.pop()
        if not isinstance(value, _COLLECTIONS):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            pending += reversed(_parts_of(value))


def _parts_of(value: Value) -> Any:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return value.values() if isinstance(value, dict) else value


def mutables_in(values: Iterable[Value]) -> list[Mutable]:
    return [leaf for leaf in leaves_in(values) if isinstance(leaf, Mutable)]


def nodes_in(values: Iterable[Value]) -> list[Node]:
    """The tensors among the values, each once."""
    nodes: list[Node] = []
    for leaf in leaves_in(values):
        if isinstance(leaf, Sparse):
            nodes += leaf.indices, leaf.values
        elif isinstance(leaf, Node | Mutable):
            nodes.append(as_tensor(leaf))
        elif isinstance(leaf, Container | Checkpoint):
            nodes += nodes_in(frozen(leaf).changes.values())
    return list(dict.fromkeys(nodes))


def mapped(value: Value, change: Callable[[Value], Value]) -> Value:
    """New tuples, lists, dicts and slices, of changed leaves. A checkpoint counts as the container that it is now."""
    return rebuilt(value, lambda leaf: change(leaf.settled() if type(leaf) is Checkpoint else leaf), {})


def rebuilt(value: Value, change: Callable[[Value], Value], done: dict[int, Value], depth: int = 0) -> Value:
    """`mapped`, of the leaves as they are. `done` has the collections that were made, by the old one's id."""
    if not isinstance(value, _COLLECTIONS):
        return change(value)
    if id(value) not in done:
        if depth > MAX_NESTING:
            raise LimitError(f"lists, tuples and dicts nest more than {MAX_NESTING} deep, which is the limit")
        parts = [rebuilt(part, change, done, depth + 1) for part in _parts_of(value)]
        if isinstance(value, Items):
            new: Value = Items(parts, value.spans.values(), is_built=value.is_built)
            new.lazy = None if value.lazy is None else change(value.lazy)
        elif isinstance(value, dict | slice):
            new = dict(zip(value, parts, strict=True)) if isinstance(value, dict) else slice(*parts)
        else:
            new = getattr(type(value), "_make", type(value))(parts)
        done.setdefault(id(value), new)
    return done[id(value)]


def frozen(value: Value) -> Value:
    """As it is now, with a node for each tensor. That is all that code outside the interpreter sees."""
    if isinstance(value, Mutable):
        return value.node
    if not isinstance(value, _COLLECTIONS):
        return value.settled() if type(value) is Checkpoint else value
    can_change = any(isinstance(leaf, Mutable | Checkpoint) for leaf in leaves_in([value]))
    return rebuilt(value, frozen, {}) if can_change else value


def is_number(value: Value) -> bool:
    return isinstance(value, Node | Mutable) and not value.shape


def renumber(error: TcalcError, places: Mapping[int, Sequence[int]]) -> None:
    """Gives the operands that an error names, also in its hint, the `places` that they have in the source."""
    moved = {at: places[at] for at in error.operands if places.get(at)}
    names = {f"<{at}>": f"<{moved[at][0]}>" if at in moved else "x" for at in error.operands}
    error.hint = re.sub(r"<\d+>", lambda found: names.get(found[0], found[0]), error.hint)
    error.operands = tuple(place for new in moved.values() for place in new)


def spelled_dtype(name: str) -> DType | None:
    return SPELLINGS.get(_PYTHON_TYPES.get(name, name))


def dtype_in(value: Value) -> DType | None:
    """The dtype that a value names: as itself, as its cast, or in a string."""
    name = value.function.name if isinstance(value, Builtin) else value.name if isinstance(value, DType) else value
    if isinstance(value, str) and (code := re.fullmatch("[<=|]?([fiuc])(1|2|4|8|16)", value)) and code[0] != "f16":
        name = f"{_DTYPE_CODES[code[1]]}{8 * int(code[2])}"
    return spelled_dtype(name) if isinstance(name, str) else None


def from_stored(source: Store | SparseArray | Container) -> Value:
    if isinstance(source, SparseArray):
        values = ArrayStore(source.values)
        values.is_from_file = source.is_from_file
        return Sparse(stored(ArrayStore(source.indices)), stored(values), source.shape)
    return stored(source) if isinstance(source, Store) else source


def describe(value: Value) -> str:
    """A value in a few words, for messages."""
    match value:
        case Node() | Mutable() | Sparse():
            kind = "sparse tensor" if isinstance(value, Sparse) else "tensor"
            return f"a {kind} of {value.dtype} {value.shape}" if value.shape else "a number"
        case str():
            return f'the string "{shorten(value)}"'
        case DType():
            return f"the dtype {value}"
        case Builtin() | UserFunction():
            return f"the function {value.function.name if isinstance(value, Builtin) else value.name}"
        case Container() | Checkpoint():
            return f"the container {frozen(value).path}"
        case Module():
            return f"the module {value.name}"
        case list():
            return "a list"
        case tuple():
            return "a tuple"
        case Sequence() if not isinstance(value, range):
            return "something to loop over"
    return "None" if value is None else "..." if value is ... else f"a {type(value).__name__}"


def is_bare_tensor(value: Node | Sparse) -> bool:
    """A bare number promotes as it would in NumPy, but a bare tensor does not, so it is shown as one."""
    return value.dtype.bare and bool(value.shape)


def all_digits(value: Value) -> Array | None:
    """Bare whole numbers as Python's, to be printed, if some are too long for the float64 that they are computed as."""
    return value.exact if isinstance(value, Node) and value.dtype.is_bare_int and is_past_float64(value) else None


def dtype_text(value: Node | Sparse) -> str:
    return f"{'sparse ' if isinstance(value, Sparse) else ''}{'bare ' if is_bare_tensor(value) else ''}{value.dtype}"


def as_tensor(value: Value) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, Mutable):
        return value.node
    if isinstance(value, list | tuple):
        return _stacked(value, 1, {})
    if isinstance(value, range):
        return _counted(value)
    hint = ""
    if isinstance(value, Sparse):
        hint = "make it dense first, with dense(x)"
    elif isinstance(value, Container | Checkpoint):
        hint = f'take one of its tensors, as in x["{shorten(next(iter(value.keys()), "key"))}"]'
    elif isinstance(value, Module) and value.name.endswith("functional"):
        hint = "F stands for torch.nn.functional, until you give that name a value"
    elif isinstance(value, Builtin):
        hint = f"call it, as in {value.function.usage}"
    raise DTypeError(f"expected a number or a tensor, not {describe(value)}", hint=hint)


def _counted(numbers: range) -> Node:
    if 0 < len(numbers) <= _MOST_EXACT_IN_A_RANGE:
        return bare(list(numbers))
    return stored(Counting(len(numbers), BARE_INT.concrete), BARE_INT) * numbers.step + numbers.start


def dense_or_sparse(value: Value) -> Node | Sparse:
    return value if isinstance(value, Sparse) else as_tensor(value)


def _stacked(items: list[Value] | tuple[Value, ...], depth: int, done: dict[int, Node]) -> Node:
    """Goes at most `MAX_RANK` deep. Through names one tuple can stand in 2^32 places, so each is stacked once."""
    if found := done.get(id(items)):
        return found
    if depth > MAX_RANK:
        raise LimitError(f"a tensor can have at most {MAX_RANK} axes")
    parts: list[Node] = []
    try:
        for item in items:
            parts.append(_stacked(item, depth + 1, done) if isinstance(item, list | tuple) else as_tensor(item))
        tensor = done[id(items)] = stack(parts) if parts else constant(np.empty(0), BARE_FLOAT)
    except TcalcError as error:
        error.operands = error.operands if len(parts) == len(items) else (len(parts),)
        if isinstance(items, Items) and error.operands:
            if isinstance(error, ShapeError) and not error.spans:
                error.hint = "a list is one tensor; parts of different shapes go in a tuple, (a, b), or in concatenate"
            items.locate(error)
        error.operands = ()
        raise
    return tensor


def whole_numbers(value: Value, context: Context) -> Array:
    """The elements of a tensor as Python integers, computed now if need be."""
    node = as_tensor(value)
    if node.ndim > 2 or node.size > 4 * MAX_RANK:
        raise ShapeError(f"expected a few whole numbers, not {describe(node)}")
    if node.exact is not None and node.dtype.is_bare_int and all(abs(number) < 2**64 for number in node.exact.flat):
        return node.exact
    if node.dtype.kind in "bc":
        raise DTypeError(f"expected a whole number, not {'a boolean' if node.dtype.kind == 'b' else 'a complex one'}")
    numbers = numeric(context.force(node)).astype(object)
    for number in numbers.flat:
        if not math.isfinite(number) or number != int(number):
            raise DTypeError(f"expected a whole number, not {number}")
        if abs(number) >= 2**64:
            raise LimitError(f"{number:.3g} is too large for a length or an index")
    return np.array([int(number) for number in numbers.flat], object).reshape(node.shape)


def whole_number(value: Value, context: Context) -> int:
    if not is_number(value):
        raise DTypeError(f"expected a whole number, not {describe(value)}")
    return int(whole_numbers(value, context).item())
