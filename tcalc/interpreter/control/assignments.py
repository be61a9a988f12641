"""Assignments: to a name, by unpacking, with an operator, and into a tensor, list or dict.

Nothing changes in place. Each of them binds a name to a new value.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence

import numpy as np

from tcalc.dtypes import BOOL, promote
from tcalc.errors import DTypeError, ShapeError, Span, TcalcError, plural
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import aliasing, sequences
from tcalc.interpreter.expressions import operate
from tcalc.interpreter.indexing import replaced, subscript
from tcalc.interpreter.scope import Scope, as_variable, stacked_if_written
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import Value, as_tensor, blaming, dense_or_sparse, describe, whole_number
from tcalc.io import Container
from tcalc.ops.pointwise.casts import astype, narrowed_to, stored_into
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import OPERATOR_FUNCTIONS
from tcalc.ops.variables import VARIABLE
from tcalc.syntax import Syntax

Index = tuple[Value, ...]


def assign(run: Run, scope: Scope, name: str, value: Value) -> Value:
    held, is_step = scope.rebind(name, value)
    run.steps += is_step
    run.budget.count_copy(held)
    run.notes.watch_name(held)
    return held


def _assignment(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    (expression,) = syntax.children
    value = yield expression, frame
    return _assign_from(run, frame, syntax.value, value, expression, frame.span(syntax))


def _assign_from(run: Run, frame: Frame, name: str, value: Value, source: Syntax | None, span: Span) -> Value:
    """The variable's origin tells whether Python would have a list there, or a copy."""
    with originating(Origin(span, "assignment")):
        if source and source.kind == "list" and isinstance(value := stacked_if_written(value), Node) and value.shape:
            with originating(Origin(span, sequences.LIST)):
                return assign(run, frame.scope, name, value)
        with aliasing.copying(bool(source and _is_copy(value, source, frame))):
            return assign(run, frame.scope, name, value)


def _is_copy(value: Value, expression: Syntax, frame: Frame) -> bool:
    looks_shared = isinstance(value, Node) and (value.op is VARIABLE or isinstance(value.op, View))
    return looks_shared and aliasing.is_copy(expression, frame.scope)


def _binding(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    (expression,) = syntax.children
    value = yield expression, frame
    for target in syntax.value:
        held = yield from bind(run, target, value, frame, expression)
        # The names of `a = b = zeros(3)` are one array.
        value, expression = (held, target) if target.kind == "name" else (value, expression)
    return held


def bind(
    run: Run, target: Syntax, value: Value, frame: Frame, source: Syntax | None = None, later: Sequence[Value] = ()
) -> Evaluation:
    """Gives what was bound. `source` is the expression of the value; a loop's target has none.

    `later` are the values that the same statement has yet to bind.
    """
    span = frame.span(target)
    if target.kind == "name":
        if source is None and isinstance(value, Node) and value.op is VARIABLE:
            # In `for w in weights: grad(loss, w)`, w must be the very variable that the loss was computed from.
            frame.scope.names[target.value] = value
            frame.scope.stale.pop(target.value, None)
            return value
        return _assign_from(run, frame, target.value, value, source, span)
    if target.kind == "subscript":
        name, indices = yield from _place(target, frame)
        return _store(run, name, indices, value, frame, span, later)
    with originating(Origin(span, "subscript")):
        items = _unpacked(target, value, span)
    is_pairwise = source and source.kind in ("tuple", "list") and len(source.children) == len(items)
    held = []
    for at, (part, item) in enumerate(zip(target.children, items, strict=True)):
        own_source = source.children[at] if source and is_pairwise else source
        pairs = zip(source.children[at + 1 :], items[at + 1 :], strict=True) if source and is_pairwise else ()
        views = [
            each for written, each in pairs if part.kind == "subscript" and not aliasing.is_copy(written, frame.scope)
        ]
        part = part.children[0] if part.kind == "starred" else part
        held.append((yield from bind(run, part, item, frame, own_source, views)))
    return tuple(held)


def _unpacked(target: Syntax, value: Value, span: Span) -> list[Value]:
    wanted = len(target.children)
    star = next((at for at, part in enumerate(target.children) if part.kind == "starred"), None)
    try:
        items = sequences.items_of(value)
    except TcalcError as error:
        raise DTypeError(f"{error.message} to unpack", at=span) from None
    if len(items) != wanted if star is None else len(items) < wanted - 1:
        found = f"{len(items):,} {plural('item', len(items))}"
        raise ShapeError(f"there {'is 1 name' if wanted == 1 else f'are {wanted} names'} for {found}", at=span)
    items = list(sequences.limited(items))
    if star is not None:
        rest = slice(star, len(items) - (wanted - star - 1))
        items[rest] = [sequences.built(items[rest])]
    return items


def _place(target: Syntax, frame: Frame) -> Generator[tuple[Syntax, Frame], Value, tuple[Syntax, list[Index]]]:
    """The name and the indices of `x[i][j]`."""
    parts = []
    while target.kind == "subscript":
        target, index = target.children
        parts.append(index)
    indices = []
    for part in reversed(parts):
        index = yield part, frame
        indices.append(index if isinstance(index, tuple) else (index,))
    return target, indices


def _owners(run: Run, name: Syntax, indices: list[Index], frame: Frame) -> list[Value]:
    """`x`, `x[i]` and so on, for all of the indices."""
    owners = [run.evaluate(name, frame)]
    with blaming():
        for index in indices:
            owners.append(subscript(owners[-1], index, run.host))
    return owners


def _store(
    run: Run, name: Syntax, indices: list[Index], value: Value, frame: Frame, span: Span, later: Sequence[Value] = ()
) -> Value:
    try:
        with originating(Origin(span, "assignment")), blaming():
            owners = _owners(run, name, indices[:-1], frame)
            _watch_chain(run, owners, indices, span)
            changed = owners[-1]
            if isinstance(changed, Node) and all(_is_basic(item) for item in indices[-1]):
                changed = subscript(changed, indices[-1], run.host)
            for owner, index in zip(reversed(owners), reversed(indices), strict=True):
                value = _with_item(run, owner, index, value, span)
            aliasing.mark_stale(frame.scope, name.value, changed, span)
            if any(aliasing.is_view_of(each, changed) for each in later):
                problem = "is exchanged here, where NumPy would overwrite it before it is read; for both, write .copy()"
                run.notes.give("exchange views", span, problem)
            with aliasing.copying(True):
                return assign(run, frame.scope, name.value, value)
    except TcalcError as error:
        error.locate(span)
        raise


def _watch_chain(run: Run, owners: list[Value], indices: list[Index], span: Span) -> None:
    """In `x[i][j] = v`, Python writes into whatever `x[i]` is: perhaps a copy, or an item that the list holds twice."""
    for owner, part, index in zip(owners, owners[1:], indices, strict=False):
        if isinstance(owner, Node) and any(isinstance(x, list) or getattr(x, "shape", ()) for x in index):
            run.notes.give("assign into a copy", span, "changes the tensor, where NumPy would change only a copy")
        elif isinstance(owner, list) and sum(item is part for item in owner) > 1:
            run.notes.give(
                "change a repeated item", span, "changes one item, where Python would change each repetition"
            )


def _is_basic(item: Value) -> bool:
    return not isinstance(item, Node | list | tuple | range) or (
        isinstance(item, Node) and item.exact is not None and not item.shape
    )


def _with_item(run: Run, owner: Value, index: Index, value: Value, span: Span) -> Value:
    if isinstance(owner, dict) and len(index) == 1:
        return sequences.limited({**owner, sequences.as_key(index[0], run.host): value})
    if isinstance(owner, Container) and len(index) == 1:
        return owner.with_change(index[0], dense_or_sparse(value))
    if isinstance(owner, list) and len(index) == 1 and isinstance(index[0], Node) and not index[0].shape:
        subscript(owner, index, run.host)  # for its errors
        items = list(owner)
        items[whole_number(index[0], run.host)] = value
        return sequences.built(items)
    if not isinstance(owner, Node | list):
        raise DTypeError(f"only a tensor, a list or a dict can be assigned into, and this is {describe(owner)}")
    tensor = as_tensor(owner)
    result = replaced(tensor, index, _in_dtype_of(run, tensor, as_tensor(value), span), run.host)
    run.notes.integers.inherit(result, tensor)
    return result


def _in_dtype_of(run: Run, tensor: Node, value: Node, span: Span) -> Node:
    """A dtype is kept. A bare tensor stays bare, and widens to hold the value."""
    dtype, is_fraction = tensor.dtype, not run.notes.integers.holds(value)
    if is_fraction and (dtype.counts_as in "iu" or (dtype.kind == "f" and run.notes.integers.holds(tensor))):
        numbers = run.notes.typed_numbers(value)
        if numbers is None or (numbers != np.round(numbers)).any():
            problem = (
                f"cuts off any fraction, as in NumPy, since the tensor is {dtype}; to keep it, cast to float64 first"
                if dtype.is_integer
                else "keeps a fraction that NumPy would cut off, since there the tensor would be of integers"
            )
            run.notes.give("put fractions among integers", span, problem)
    if not dtype.bare:
        return stored_into(value, dtype)
    if dtype.kind == "b" and not sequences.is_named_list(tensor):
        return cast(astype(value, BOOL), dtype)
    return cast(value, promote(dtype, value.dtype if value.dtype.bare else value.dtype.as_bare))


def _update(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    target, operand = syntax.children
    span, symbol = frame.span(syntax), syntax.value
    name, indices = yield from _place(target, frame)
    if not indices:
        old = yield target, frame
    else:
        with originating(Origin(frame.span(target), "subscript")):
            old = _owners(run, name, indices, frame)[-1]
    value = yield operand, frame
    with originating(Origin(span, OPERATOR_FUNCTIONS[symbol].name)):
        operands, written = [old, value], [False, operand.kind == "list"]
        if (new := sequences.joined(symbol, operands, written, run.host, short_lists=True)) is None:
            with blaming(*(() if indices else (0, 1))):
                new = _as_in_place(old, operate(run, symbol, operands, span), symbol)
            run.notes.watch_lists(symbol, operands, written, new, span, is_python="python" in run.scope.libraries)
        if indices:
            return _store(run, name, indices, new, frame, span)
        if isinstance(old, list) or (isinstance(old, Node) and old.shape):
            aliasing.mark_stale(frame.scope, name.value, old, span)
    with originating(Origin(span, "assignment")), aliasing.copying(True):
        return assign(run, frame.scope, name.value, new)


def _as_in_place(old: Value, new: Value, symbol: str) -> Value:
    """As in NumPy, an array keeps its shape and its dtype. A number is simply replaced."""
    if not (isinstance(old, Node) and isinstance(new, Node)) or old.dtype.bare or not old.shape:
        return new
    remedy = f"for a new tensor, write x = x {symbol} y"
    if new.shape != old.shape:
        raise ShapeError(f"{symbol}= keeps the shape {old.shape}, and the result has {new.shape}", hint=remedy)
    if "buifc".index(new.dtype.kind) > "buifc".index(old.dtype.kind):
        raise DTypeError(f"{symbol}= keeps the dtype {old.dtype}, and the result is {new.dtype}", hint=remedy)
    return narrowed_to(new, old.dtype)


def as_list_update(statement: Syntax, frame: Frame) -> Syntax:
    """As a statement, `xs.append(x)` and `xs.extend(more)` bind xs again. Any other statement stays as it is."""
    if statement.kind == "call" and len(statement.children) == 2:
        method, argument = statement.children
        if method.kind == "attribute" and method.value in ("append", "extend") and method.children[0].kind == "name":
            name = method.children[0].value
            if isinstance(frame.scope.holder(name).names.get(name), Node | list):
                return statement._replace(kind="append", value=(name, method.value == "extend"), children=(argument,))
    return statement


def _append(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    (name, extends), span = syntax.value, frame.span(syntax)
    value = yield syntax.children[0], frame
    holder = frame.scope.holder(name)
    old = holder.names[name]
    aliasing.mark_stale(holder, name, old, span)
    with originating(Origin(span, "assignment")):
        items = sequences.limited(sequences.items_of(value)) if extends else [value]
        added = [as_variable(item, name, parameter=True) for item in items]
        new = holder.names[name] = sequences.built(sequences.limited(sequences.items_of(old)))
    new += added
    sequences.limited(new)
    new.is_hidden = getattr(old, "is_hidden", False)
    return new


HANDLERS = {
    "assignment": _assignment,
    "definition": _assignment,
    "binding": _binding,
    "update": _update,
    "append": _append,
}
