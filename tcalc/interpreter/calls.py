"""Calls: of the user's functions, which are inlined, and of the library's."""

from __future__ import annotations

from collections.abc import Callable

from tcalc.dtypes import DType
from tcalc.errors import DTypeError, LimitError, Span
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import pitfalls, pythons_own
from tcalc.interpreter.control import places
from tcalc.interpreter.expressions import spread
from tcalc.interpreter.iterators import require_current
from tcalc.interpreter.library import dispatch, python
from tcalc.interpreter.library.attributes import as_spelled, attribute
from tcalc.interpreter.library.modules import builtin, refuse_unprefixed
from tcalc.interpreter.library.text import Printout
from tcalc.interpreter.scope import LocalScope, as_variable
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import PYTHON, Builtin, Module, UserFunction, Value, as_tensor, describe
from tcalc.libraries.mutable import NUMPY, Mutable, Sharing
from tcalc.libraries.numpy_rules import ufunc_for
from tcalc.ops.registry import FUNCTIONS
from tcalc.syntax import MAX_NESTING, Syntax

_GRADUAL = {"any", "all", "enumerate", "extend", "map", "zip"}
"""They take an iterator's items one by one."""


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
    is_gradual = not isinstance(callee, Builtin) or callee.function.name in _GRADUAL
    for argument in given:
        is_used_at_once = argument.kind == "generator" and not is_gradual
        values.append((yield argument.children[0] if is_used_at_once else argument, frame))
        if is_gradual:
            require_current(values[-1])
    positional, named = _sorted_arguments(spread(given, values), frame)
    if isinstance(callee, UserFunction):
        with originating(Origin(span, "assignment")):
            inner = _enter(run, callee, positional, named, frame)
        with run.budget.holding(inner.scope):
            value = yield callee.body, inner
        return inner.returned if callee.body.kind == "block" else value
    if isinstance(callee, DType) and len(positional) == 1 and isinstance(positional[0], str):
        return python.number_in(positional[0], callee)
    is_builtin_name = target.kind == "name" and target.value not in frame.scope.holder(target.value).held
    if is_builtin_name and not getattr(callee, "library", ""):
        with originating(Origin(span, getattr(callee, "name", target.value))):
            if (value := pythons_own.call(run, target.value, positional, named, span)) is not None:
                return value
        if target.value in python.BY_KEY and "key" in named:
            callee = Builtin(python.BY_KEY[target.value], library=PYTHON)
        else:
            pitfalls.check_call(target.value, positional)
    if isinstance(callee, DType) or (isinstance(callee, Module) and callee.name == "numpy.fft"):
        callee = builtin(callee.name.removeprefix("numpy."), "" if isinstance(callee, DType) else NUMPY)
    if not isinstance(callee, Builtin):
        hint = _hint_for_calling(callee, target)
        raise DTypeError(f"this is {describe(callee)}, not a function", at=frame.span(target), hint=hint)
    if callee.function is python.BUILTINS["dict"]:
        return python.dict_of(positional, named, run.host)
    callee = as_spelled(callee, positional, named)
    ufunc = ufunc_for(callee.function) if callee.library == NUMPY and "out" not in named else None
    if ufunc and len(positional) == ufunc.nin + 1 and isinstance(positional[-1], Mutable) and positional[-1].shape:
        named["out"] = positional.pop()
    if callee.function is python.BUILTINS["map"]:
        from tcalc.interpreter.premises import Premise

        premise = Premise(frame.scope, positional[:])
        return premise.iterator(_call_builtin(run, callee, positional, named, frame, span))
    result = _call_builtin(run, callee, positional, named, frame, span)
    if place := _changed_place(run, syntax, callee, named):
        run.effect = syntax
        changed = named["out"] if "out" in named else values[0] if callee.owner is None else callee.owner
        if result is not changed:
            yield from places.store_if_named(run, place, result, frame)
    elif not run.printout and (result is None or callee.spelling == "set_grad_enabled"):
        run.effect = syntax
    return result


def _changed_place(run: Run, call: Syntax, callee: Builtin, named: dict[str, Value]) -> Syntax | None:
    """The expression of what a call changes in place."""
    target, *given = call.children
    if named.get("out") is not None and "out" not in callee.function.signature.parameters:
        return next((part.children[0] for part in given if part.kind == "keyword" and part.value == "out"), call)
    if dispatch.sharing_of(callee, dict(named), run.host) not in (Sharing.IN_PLACE, Sharing.REARRANGING):
        return None
    if callee.owner is not None:
        return target.children[0] if target.kind == "attribute" else call
    return given[0].children[0] if given[0].kind == "keyword" else given[0]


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


def _call_builtin(
    run: Run, callee: Builtin, positional: list[Value], named: dict[str, Value], frame: Frame, span: Span
) -> Value:
    function = callee.function
    if callee.owner is not None:
        positional = [callee.owner, *positional]
        if not callee.library and not isinstance(callee.owner, Mutable):
            pitfalls.check_method(function, positional, run.host)
    if any(isinstance(value, UserFunction | Builtin) for value in (*positional, *named.values())):
        for place, parameter in enumerate(function.signature.parameters.values()):
            if parameter.annotation == "Callback" and place < len(positional):
                positional[place] = _callback(run, positional[place], callee.library, frame, span)
            elif parameter.annotation.startswith("Callback") and parameter.name in named:
                named[parameter.name] = _callback(run, named[parameter.name], callee.library, frame, span)
    with originating(Origin(span, function.name)):
        result = dispatch.call(callee, positional, named, run.host)
    if isinstance(result, Printout):
        run.flush()
        run.printout = result._replace(span=span)
        return None
    run.notes.watch_call(function, positional, result, span)
    return result


def _callback(run: Run, function: Value, library: str, frame: Frame, span: Span) -> Callable[..., Value] | Value:
    """A function of the language as one of Python. It gets the tensors of the library that calls it."""

    def call(*given: Value) -> Value:
        operands = [
            Mutable(NUMPY, x) if library == NUMPY and isinstance(x, Node) and not x.dtype.bare else x for x in given
        ]
        if isinstance(function, Builtin):
            value = _call_builtin(run, function, operands, {}, frame, span)
        else:
            inner = _enter(run, function, operands, {}, frame)
            run.budget.count_passes()
            try:
                value = run.evaluate(function.body, inner)
            except RecursionError:
                raise LimitError("functions that are handed to functions nest too deep") from None
            value = inner.returned if function.body.kind == "block" else value
        return value if library == PYTHON and isinstance(value, Mutable) else as_tensor(value)

    return call if isinstance(function, UserFunction | Builtin) else function


def _enter(run: Run, function: UserFunction, positional: list[Value], named: dict[str, Value], caller: Frame) -> Frame:
    if function in caller.calls:
        raise LimitError(f"{function.name} calls itself, and recursion is not supported")
    if len(caller.calls) >= MAX_NESTING:
        raise LimitError(f"calls nest more than {MAX_NESTING} deep, which is the limit")
    scope = LocalScope(function.enclosing or run.scope, caller.scope)
    for name, value in _bound(function, positional, named).items():
        scope.held[name] = as_variable(value, name, parameter=True)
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
