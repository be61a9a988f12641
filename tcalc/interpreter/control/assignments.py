"""Assignments: to a name, by unpacking, with an operator, and `append`."""

from __future__ import annotations

from tcalc.errors import DTypeError, ShapeError, Span, TcalcError, blaming, plural
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import sequences
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.control import places
from tcalc.interpreter.expressions import operate
from tcalc.interpreter.library import dispatch, python
from tcalc.interpreter.ownership import Operation, kept_like
from tcalc.interpreter.scope import stacked_if_written
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import Value, as_tensor, mutables_in
from tcalc.io import Container
from tcalc.libraries.mutable import Mutable
from tcalc.ops.registry import OPERATOR_FUNCTIONS
from tcalc.ops.variables import VARIABLE
from tcalc.syntax import Syntax


def _assignment(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    (expression,) = syntax.children
    value = yield expression, frame
    return _assign(run, frame, syntax.value, value, expression, frame.span(syntax))


def _assign(run: Run, frame: Frame, name: str, value: Value, source: Syntax | None, span: Span) -> Value:
    """The variable's origin tells whether Python would have a list there."""
    with originating(Origin(span, "assignment")):
        value = stacked_if_written(value)
    run.budget.count_items(value)
    run.scope.libraries.steps += not run.scope.libraries.records
    is_list = source and source.kind == "list" and isinstance(value, Node) and value.shape
    with originating(Origin(span, sequences.LIST if is_list else "assignment")):
        return frame.scope.assign(name, value)


def _binding(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    (expression,) = syntax.children
    value = yield expression, frame
    for target in syntax.value:
        held = yield from bind(run, target, value, frame, expression)
        value = held if target.kind == "name" else value
    return held


def bind(run: Run, target: Syntax, value: Value, frame: Frame, source: Syntax | None = None) -> Evaluation:
    """Gives what was bound. `source` is the expression of the value; a loop's target has none."""
    span = frame.span(target)
    if target.kind == "name":
        if source is None and isinstance(value, Node | Mutable) and as_tensor(value).op is VARIABLE:
            # In `for w in weights: grad(loss, w)`, w must be the very variable that the loss was computed from.
            return frame.scope.hold(target.value, value)
        return _assign(run, frame, target.value, value, source, span)
    if target.kind in ("subscript", "attribute"):
        return _store(run, (yield from places.locate(run, target, frame)), value, frame, span)
    with originating(Origin(span, "subscript")):
        items = _unpacked(run, target, value, span)
    is_pairwise = source and source.kind in ("tuple", "list") and len(source.children) == len(items)
    held = []
    for at, (part, item) in enumerate(zip(target.children, items, strict=True)):
        own_source = source.children[at] if source and is_pairwise else source
        inner = part.children[0] if part.kind == "starred" else part
        held.append((yield from bind(run, inner, item, frame, own_source)))
    return tuple(held)


def _unpacked(run: Run, target: Syntax, value: Value, span: Span) -> list[Value]:
    wanted = len(target.children)
    star = next((at for at, part in enumerate(target.children) if part.kind == "starred"), None)
    try:
        items = sequences.items_of(value, run.scope.libraries)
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


def _store(run: Run, place: places.Place, value: Value, frame: Frame, span: Span) -> Value:
    try:
        with originating(Origin(span, "assignment")):
            return places.store(run, place, value, frame)
    except TcalcError as error:
        error.locate(span)
        raise


def _update(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    target, operand = syntax.children
    span, symbol = frame.span(syntax), syntax.value
    place = yield from places.locate(run, target, frame)
    old = places.read(run, place, frame) if place.path else (yield target, frame)
    value = yield operand, frame
    # A part of a tensor is stored into that, whether it was a view or a copy.
    owner = place.path[-1][0] if place.path else None
    is_part = isinstance(owner, Node | Mutable) and target.kind == "subscript"
    with originating(Origin(span, OPERATOR_FUNCTIONS[symbol].name)), blaming(*(() if place.path else (0, 1))):
        is_built = getattr(old, "is_built", False)
        if symbol == "+" and is_built and (run.scope.libraries.imported or isinstance(value, list)):
            python.extend(old, value)
            return old
        operation = Operation(run.scope.libraries, mutables_in([old, value]))
        if (new := sequences.joined(symbol, [old, value], [False, operand.kind == "list"], run.host)) is not None:
            if is_built:
                old[:], old.lazy = new, None
                return old
        else:
            new, what = operate(run, symbol, [old, value], span), f"{symbol}="
            remedy = f"for a new tensor, write x = x {symbol} y"
            if isinstance(old, Mutable) and not (old.is_scalar or is_part):
                new = dispatch.changed(operation, old, new, what, remedy)
                if not isinstance(owner, Container | Checkpoint):  # One of these may have handed out a copy.
                    return place.path[0][0] if place.path else old
            elif isinstance(old, Node | Mutable) and old.shape and not old.dtype.bare:
                new = operation.result(kept_like(as_tensor(old), as_tensor(new), what, remedy))
            if not place.path:
                places.mark_aliases(old, new, place, frame)
    if not place.path:
        return _assign(run, frame, target.value, new, None, span)
    stored = _store(run, place, new, frame, span)
    if run.scope.libraries.imported and not is_part:
        # Only afterwards, since other names for the list or dict itself have seen the change.
        places.mark_aliases(old, new, place, frame)
    return stored


def as_list_update(statement: Syntax, frame: Frame) -> Syntax:
    """As a statement, `xs.append(x)` makes a list of a tensor in square brackets. Any other stays as it is."""
    if statement.kind == "call" and len(statement.children) == 2:
        method, argument = statement.children
        if method.kind == "attribute" and method.value in python.LIST_METHODS and method.children[0].kind == "name":
            name = method.children[0].value
            if isinstance(frame.scope.holder(name).held.get(name), Node | list):
                return statement._replace(kind="append", value=(name, method.value), children=(argument,))
    return statement


def _append(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    name, method = syntax.value
    value = yield syntax.children[0], frame
    held = frame.scope.holder(name).held
    with originating(Origin(frame.span(syntax), "assignment")):
        if isinstance(held[name], Node | Mutable):
            held[name] = sequences.built(sequences.limited(sequences.items_of(held[name])))
        python.LIST_METHODS[method].call(held[name], value)
    return held[name]


HANDLERS = {
    "assignment": _assignment,
    "definition": _assignment,
    "binding": _binding,
    "update": _update,
    "append": _append,
}
