"""Expressions other than calls: names, operators, indexing, lists and strings."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tcalc.dtypes import numeric
from tcalc.errors import DTypeError, ShapeError, Span, TcalcError, blaming, shorten
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import pitfalls, sequences
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.library import dispatch
from tcalc.interpreter.library.attributes import attribute
from tcalc.interpreter.library.text import formatted, interpolated
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import Builtin, Items, Value, as_tensor, describe, is_number, mutables_in, renumber
from tcalc.libraries.mutable import Mutable
from tcalc.ops.leaves import bare
from tcalc.ops.registry import FUNCTIONS, OPERATOR_FUNCTIONS
from tcalc.ops.shape.views import reshape
from tcalc.syntax import Syntax

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
Combine = Callable[[Run, Syntax, Frame, list[Value]], Value]


def _strict(combine: Combine) -> Callable[[Run, Syntax, Frame], Evaluation]:
    """The handler of a construct that evaluates all of its children first."""

    def handler(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
        operands = []
        for child in syntax.children:
            operands.append((yield child, frame))
        function = OPERATOR_FUNCTIONS[syntax.value].name if syntax.kind == "operator" else syntax.kind
        with originating(Origin(frame.span(syntax), function)):
            return combine(run, syntax, frame, operands)

    return handler


def _literal(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    return syntax.value if syntax.value is None or isinstance(syntax.value, str) else bare(syntax.value)


def _name(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    holder = frame.scope.holder(syntax.value)
    if change := holder.stale.get(syntax.value):
        problem = f"was changed, which in Python would change {syntax.value} too"
        problem += "; the calculator's tensors share nothing"
        if holder.libraries.imported:
            raise TcalcError(f"{change.text} {problem}", at=change, hint="make it with np.array or torch.tensor")
        run.notes.give("would change another name in Python", change, problem)
    try:
        return holder.lookup(syntax.value)
    except TcalcError as error:
        error.hint = pitfalls.hint_for_file(frame.span(syntax)) or error.hint
        raise


def _operator(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    if syntax.value == "%" and isinstance(operands[0], str):
        return interpolated(operands[0], operands[1], run.host)
    joined = sequences.joined(syntax.value, operands, [part.kind == "list" for part in syntax.children], run.host)
    if joined is None:
        return operate(run, syntax.value, operands, frame.span(syntax))
    is_typed = all(part.kind in ("list", "literal") for part in syntax.children)
    if is_typed and not run.scope.libraries.imported and any(map(_is_list_of_one_number, syntax.children)):
        problem = "makes a longer list, as in Python; for arithmetic, leave out the brackets around the one number"
        run.notes.give("make a longer list", frame.span(syntax), problem)
    return joined


def _is_list_of_one_number(syntax: Syntax) -> bool:
    """Other than 0, which nobody would add or multiply."""
    item = syntax.children[0] if syntax.kind == "list" and len(syntax.children) == 1 else None
    return bool(item and item.kind == "literal" and isinstance(item.value, int | float) and item.value)


def operate(run: Run, symbol: str, operands: list[Value], span: Span) -> Value:
    is_python = bool(run.scope.libraries.imported)
    if symbol in _COMPARISONS:
        if run.budget.is_in_loop and all(isinstance(x, Node) and _is_exact_number(x) for x in operands):
            return bare(_COMPARISONS[symbol](*(x.exact.item() for x in operands)))  # spares the `if` a computation
        if is_python and all(isinstance(x, list) for x in operands):
            operands = _as_tuples(symbol, operands)
        if symbol in ("==", "!=") and (same := sequences.are_equal(*operands)) is not None:
            return same if symbol == "==" else ~same
    if any(isinstance(x, list) for x in operands):
        operands = [as_tensor(x) if isinstance(x, list) and not mutables_in(x) else x for x in operands]
    pitfalls.check_operator(symbol, operands, is_python=is_python)
    result = dispatch.call(Builtin(function := OPERATOR_FUNCTIONS[symbol]), operands, {}, run.host)
    run.notes.watch_call(function, operands, result, span)
    return result


def _as_tuples(symbol: str, lists: list[Value]) -> list[Value]:
    """Python compares lists as wholes."""
    if symbol not in ("==", "!=") or not all(is_number(item) for items in lists for item in items):
        raise DTypeError("Python would compare these lists as wholes", hint="to compare items, write np.array(a)")
    return [tuple(items) for items in lists]


def _is_exact_number(x: Node) -> bool:
    return x.exact is not None and x.dtype.is_bare_int and not x.shape


def _chain(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    links = []
    for at, symbol in enumerate(syntax.value):
        left, right = operands[at : at + 2]
        try:
            if symbol in ("in", "not in"):
                found = sequences.contains(right, left)
                links.append(found if symbol == "in" else ~found)
            elif symbol in ("is", "is not"):
                links.append(bare(_is_same(left, right) == (symbol == "is")))
            else:
                links.append(operate(run, symbol, [left, right], frame.span(syntax)))
        except TcalcError as error:
            renumber(error, {place: [at + place] for place in error.operands})
            raise
    with blaming():
        return functools.reduce(lambda *pair: operate(run, "&", list(pair), frame.span(syntax)), links)


def _is_same(left: Value, right: Value) -> bool:
    are_tensors = all(isinstance(x, Mutable) and not x.is_scalar for x in (left, right))
    if not (are_tensors or left is None or right is None):
        raise DTypeError("`is` compares only with None, or two tensors of a library", hint="write ==")
    return left is right


def is_true(run: Run, value: Value, span: Span, remedy: str) -> bool:
    """A condition, which is computed now."""
    try:
        if not isinstance(value := value.node if isinstance(value, Mutable) else value, Node):
            return bool(value)
        if sequences.is_named_list(value):
            return bool(value.shape[0])
        if value.size != 1 and (value.size or not value.dtype.bare):
            raise ShapeError(f"a condition is a single value, and this is {describe(value)}", hint=remedy)
        return bool(value.size) and bool(numeric(run.host.force(value)).item())
    except TcalcError as error:
        error.locate(span)
        raise


def _logical(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    left, right = syntax.children
    remedy = f"write {'&' if syntax.value == 'and' else '|'} for {syntax.value}, element by element"
    value = yield left, frame
    return (yield right, frame) if is_true(run, value, frame.span(left), remedy) == (syntax.value == "and") else value


def _not(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    return bare(not is_true(run, operands[0], frame.span(syntax.children[0]), "write ~ for not, element by element"))


def _conditional(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    condition, chosen, otherwise = syntax.children
    holds = is_true(run, (yield condition, frame), frame.span(condition), "write where(condition, a, b)")
    return (yield chosen if holds else otherwise, frame)


def _attribute(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    return attribute(operands[0], syntax.value, run.host)


def _subscript(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    owner, index = operands
    index = index if isinstance(index, tuple) else (index,)
    if isinstance(owner, Builtin) and owner.function.name.endswith("[]"):
        with blaming():
            return dispatch.call(owner, list(index), {}, run.host)
    part = subscript(owner, index, run.host)
    is_flat = (syntax.children[0].kind, syntax.children[0].value) == ("attribute", "flat")
    return dispatch.call(Builtin(FUNCTIONS["copy"]), [part], {}, run.host) if is_flat else part


def spread(parts: Sequence[Syntax], values: list[Value]) -> list[tuple[Syntax, Value]]:
    """With the items of what is starred in its place."""
    pairs = zip(parts, values, strict=True)
    return [(part, item) for part, value in pairs for item in (value if part.kind == "starred" else [value])]


def _tuple(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    return tuple(sequences.limited([value for _, value in spread(syntax.children, operands)]))


@_strict
def _general_list(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    pairs = spread(syntax.children, operands)
    values, is_built = [value for _, value in pairs], any(part.kind == "starred" for part in syntax.children)
    spans, stays_list = (frame.span(part) for part, _ in pairs), is_built or bool(run.scope.libraries.imported)
    return Items(sequences.limited(values) if is_built else values, spans, is_built=stays_list)


def _list(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    items = syntax.children
    are_numbers = items and all(item.kind == "literal" and not isinstance(item.value, str) for item in items)
    if are_numbers and not run.scope.libraries.imported:
        return bare([item.value for item in items])  # one constant for all keeps long literals quick
    return (yield from _general_list(run, syntax, frame))


def _dict(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    return {sequences.as_key(key, run.host): value for key, value in operands[0]}


def _printed(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    try:
        shape = np.shape(syntax.value)
    except ValueError:
        raise ShapeError(f"the rows of {shorten(str(syntax.value), 40)} differ in length") from None
    numbers = list(np.array(syntax.value, object).flat)
    with originating(Origin(frame.span(syntax), "literal")):
        return reshape(bare(numbers) if numbers else as_tensor([]), shape)


def _field(run: Run, syntax: Syntax, frame: Frame, operands: list[Value]) -> Value:
    value, spec = operands
    return formatted(repr(value) if isinstance(value, str) and syntax.value == "r" else value, spec, run.host)


HANDLERS = {
    "literal": _strict(_literal),
    "name": _strict(_name),
    "operator": _strict(_operator),
    "chain": _strict(_chain),
    "logical": _logical,
    "not": _strict(_not),
    "conditional": _conditional,
    "attribute": _strict(_attribute),
    "subscript": _strict(_subscript),
    "slice": _strict(lambda run, syntax, frame, operands: slice(*operands)),
    "keyword": _strict(lambda run, syntax, frame, operands: operands[0]),
    "starred": _strict(
        lambda run, syntax, frame, operands: sequences.built(sequences.items_of(operands[0], run.scope.libraries))
    ),
    "tuple": _strict(_tuple),
    "list": _list,
    "dict": _strict(_dict),
    "printed": _strict(_printed),
    "fstring": _strict(lambda run, syntax, frame, operands: sequences.limited("".join(operands))),
    "field": _strict(_field),
}
