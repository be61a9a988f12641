"""Calls: of the user's functions, which are inlined, and of the library's."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tcalc.dtypes import INT64, DType
from tcalc.errors import DTypeError, LimitError, Span
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import aliasing, arguments, pitfalls
from tcalc.interpreter.control import in_place
from tcalc.interpreter.expressions import operate, spread
from tcalc.interpreter.library import dialect, python
from tcalc.interpreter.library.attributes import attribute
from tcalc.interpreter.library.modules import builtin, refuse_unprefixed
from tcalc.interpreter.library.text import Printout
from tcalc.interpreter.scope import LocalScope, as_variable
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import Builtin, Module, UserFunction, Value, as_tensor, blaming, describe
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import as_unbounded
from tcalc.ops.registry import FUNCTIONS
from tcalc.syntax import MAX_NESTING, Syntax


def _function(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    """Defaults are evaluated now, as in Python. Outer names are looked up at each call."""
    name, parameters = syntax.value
    defaults = {}
    for parameter in parameters:
        if parameter.default:
            defaults[parameter.name] = yield parameter.default, frame
    enclosing = frame.scope if isinstance(frame.scope, LocalScope) else None
    return UserFunction(name, parameters, defaults, syntax.children[0], frame.script, enclosing)


def _call(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    target, *given = syntax.children
    span = frame.span(syntax)
    if target.kind == "attribute":
        # The owner of a method is its first argument, and a child of the call like the others.
        owner = yield target.children[0], frame
        with originating(Origin(frame.span(target), target.kind)):
            callee = attribute(owner, target.value, run.host, is_called=True)
    else:
        if target.kind == "name" and not frame.scope.holder(target.value).can_look_up(target.value):
            refuse_unprefixed(target.value, frame.span(target))
        callee = yield target, frame
    values = []
    for argument in given:
        values.append((yield argument, frame))
    positional, named = _sorted_arguments(spread(given, values), frame)
    if isinstance(callee, UserFunction):
        copies = [value for part, value in zip(given, values, strict=True) if aliasing.is_copy(part, frame.scope)]
        with originating(Origin(span, "assignment")):
            inner = _enter(run, callee, positional, named, frame, copies)
        with run.budget.holding(inner.scope):
            value = yield callee.body, inner
        return inner.returned if callee.body.kind == "block" else value
    if isinstance(callee, DType) and len(positional) == 1 and isinstance(positional[0], str):
        return python.number_in(positional[0], callee)
    is_pythons_int = callee is INT64 and target.value == "int"
    if isinstance(callee, DType) or (isinstance(callee, Module) and callee.name == "numpy.fft"):
        callee = builtin(callee.name.removeprefix("numpy."), numpy_style=True)
    if not isinstance(callee, Builtin):
        hint = _hint_for_calling(callee, target)
        raise DTypeError(f"this is {describe(callee)}, not a function", at=frame.span(target), hint=hint)
    if callee.function is python.BUILTINS["dict"]:
        return python.dict_of(positional, named, run.host)
    if not callee.numpy_style and callee.function.name in ("max", "min") and named.keys() == {"key"}:
        callee = Builtin(python.BY_KEY[callee.function.name], numpy_style=True)
    if not callee.numpy_style and not named and (value := _as_in_python(run, callee, positional, span)):
        return value
    out = None if "out" in callee.function.signature.parameters else named.pop("out", None)
    mask = None if out is None or "where" in callee.function.signature.parameters else named.pop("where", None)
    result = _call_builtin(run, callee, positional, named, frame, span)
    if is_pythons_int and isinstance(source := values[0], Node) and source.provenance.must_not_wrap:
        with originating(Origin(span, "int64")):
            return as_unbounded(result)
    if out is not None:
        place = next((part.children[0] for part in given if part.kind == "keyword" and part.value == "out"), syntax)
        with originating(Origin(span, callee.function.name)), blaming():
            result = in_place.into(out, result, mask)
        return (yield from in_place.write_back(run, syntax, place, out, result, frame))
    if callee.in_place:
        is_method = callee.owner is not None
        place = (target.children[0] if target.kind == "attribute" else syntax) if is_method else given[0]
        place = place.children[0] if place.kind == "keyword" else place
        old = callee.owner if is_method else values[0]
        return (yield from in_place.write_back(run, syntax, place, old, result, frame))
    if result is None and not run.printout:
        run.effect = syntax
    return result


def _sorted_arguments(pairs: list[tuple[Syntax, Value]], frame: Frame) -> tuple[list[Value], dict[str, Value]]:
    positional: list[Value] = []
    named: dict[str, Value] = {}
    for part, value in pairs:
        if part.kind != "keyword":
            positional.append(value)
            continue
        given = {part.value: value} if part.value else value
        if not isinstance(given, dict) or not all(isinstance(key, str) and key not in named for key in given):
            raise DTypeError("** takes a dict of arguments that are not given yet", at=frame.span(part))
        named |= given
    return positional, named


def _as_in_python(run: Run, callee: Builtin, positional: list[Value], span: Span) -> Node | None:
    """Python's own `sum`, `max` and `min`, where NumPy's cannot be meant."""
    name = callee.function.name
    if name == "sum" and len(positional) == 1 and getattr(positional[0], "is_built", False):
        with originating(Origin(span, "add")):
            return functools.reduce(lambda *pair: operate(run, "+", list(pair), span), positional[0], bare(0))
    if name in ("max", "min") and len(positional) > 1 and all(isinstance(x, Node) and not x.shape for x in positional):
        with originating(Origin(span, name)):
            return arguments.call(callee.function, [positional], {}, run.host)
    return None


def _call_builtin(
    run: Run, callee: Builtin, positional: list[Value], named: dict[str, Value], frame: Frame, span: Span
) -> Value:
    for value in arguments.sequences(callee, positional, named):
        run.notes.expect_sequence(value)
    if not callee.numpy_style:
        pitfalls.check_call(callee.function, positional)
        if "python" in run.scope.libraries and not named:
            run.notes.watch_pythons_own(callee.function.name, positional, span)
    if callee.owner is not None:
        positional = [callee.owner, *positional]
    function, named = dialect.resolved(callee, positional, named, run.scope.libraries, run.host)
    if callee.owner is not None and function is callee.function:
        pitfalls.check_method(function, positional, run.host)
    if any(isinstance(value, UserFunction | Builtin) for value in (*positional, *named.values())):
        for place, parameter in enumerate(function.signature.parameters.values()):
            if parameter.annotation == "Callback" and place < len(positional):
                positional[place] = _callback(run, positional[place], frame, span)
            elif parameter.annotation.startswith("Callback") and parameter.name in named:
                named[parameter.name] = _callback(run, named[parameter.name], frame, span)
    with originating(Origin(span, function.name)):
        result = arguments.call(function, positional, named, run.host)
        result = dialect.in_own_dtype(function, [*positional, *named.values()], result, run.scope.libraries)
    if isinstance(result, Printout):
        run.flush()
        run.printout = result._replace(span=span)
        return None
    run.notes.watch_call(function, positional, result, span, named)
    if "numpy" in run.scope.libraries:
        run.notes.watch_integers(function.name, positional, named, result, span)
    return result


def _callback(run: Run, function: Value, frame: Frame, span: Span) -> Callable[..., Node] | Value:
    """A function of the language as one of Python, from tensors to a tensor."""

    def call(*operands: Node) -> Node:
        if isinstance(function, Builtin):
            return as_tensor(_call_builtin(run, function, list(operands), {}, frame, span))
        inner = _enter(run, function, list(operands), {}, frame, [])
        run.budget.count_passes()
        try:
            value = run.evaluate(function.body, inner)
        except RecursionError:
            raise LimitError("functions that are handed to functions nest too deep") from None
        return as_tensor(inner.returned if function.body.kind == "block" else value)

    return call if isinstance(function, UserFunction | Builtin) else function


def _enter(
    run: Run,
    function: UserFunction,
    positional: list[Value],
    named: dict[str, Value],
    caller: Frame,
    copies: list[Value],
) -> Frame:
    if function in caller.calls:
        raise LimitError(f"{function.name} calls itself, and recursion is not supported")
    if len(caller.calls) >= MAX_NESTING:
        raise LimitError(f"calls nest more than {MAX_NESTING} deep, which is the limit")
    scope = LocalScope(function.enclosing or run.scope, caller.scope)
    for name, value in _bound(function, positional, named).items():
        with aliasing.copying(any(value is copy for copy in copies)):
            scope.names[name] = as_variable(value, name, parameter=True)
    return Frame(function.script, scope, (*caller.calls, function))


def _bound(function: UserFunction, positional: list[Value], named: dict[str, Value]) -> dict[str, Value]:
    parameters = [parameter for parameter in function.parameters if parameter.stars < 2]
    star = next((at for at, parameter in enumerate(parameters) if parameter.stars), len(parameters))
    given = {parameter.name: value for parameter, value in zip(parameters[:star], positional, strict=False)}
    takes_rest = star < len(parameters) and parameters[star].name
    names = {parameter.name for parameter in parameters if not parameter.stars}
    if len(parameters) < len(function.parameters):
        others = {key: value for key, value in named.items() if key not in names}
        given[function.parameters[-1].name], named = others, {key: named[key] for key in named.keys() & names}
    fits = (takes_rest or len(positional) <= star) and named.keys() <= names - given.keys()
    if not fits or names - given.keys() - named.keys() - function.defaults.keys():
        raise DTypeError(f"these arguments do not fit {function.usage}")
    return function.defaults | given | named | ({takes_rest: tuple(positional[star:])} if takes_rest else {})


def _hint_for_calling(value: Value, target: Syntax) -> str:
    if target.kind == "attribute":
        lengths = "; the length of an axis is x.shape[0]" if target.value == "shape" else ""
        return f"write x.{target.value} without brackets{lengths}"
    if target.kind == "name" and target.value in FUNCTIONS:
        return f"your {target.value} hides the function, which is still there as np.{target.value}"
    return "a product needs *, and an index square brackets" if isinstance(value, Node) else ""


HANDLERS = {"function": _function, "call": _call}
