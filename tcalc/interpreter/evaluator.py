"""The walk over the syntax tree.

The method for a construct is a generator: it yields a child to have it evaluated, and is sent the value. A loop
drives the generators, so that no program can overflow Python's stack.
"""

from __future__ import annotations

import functools
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

from tcalc.errors import DTypeError, LimitError, Script, Span, TcalcError, suggest
from tcalc.graph import Node, Origin, originating
from tcalc.interpreter import arguments, habits
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.scope import Scope, as_variable, builtin
from tcalc.interpreter.values import Builtin, Module, UserFunction, Value, as_tensor, describe
from tcalc.ops.leaves import bare
from tcalc.ops.registry import FUNCTIONS, OPERATOR_FUNCTIONS, Context, Function
from tcalc.syntax import MAX_LENGTH, MAX_NESTING, Syntax

# Functions that call each other twice can double the work at every line.
_MAX_STEPS_IN_FUNCTIONS = MAX_LENGTH // 4
_ATTRIBUTES = {"T": "transpose", "real": "real", "imag": "imag"}


class Step(NamedTuple):
    """An evaluated construct, and the steps that it was made from."""

    syntax: Syntax
    span: Span
    value: Value
    children: list[Step]


class _Frame(NamedTuple):
    """Where an expression is evaluated: at the top, or in the body of the innermost of the `calls`."""

    script: Script
    parameters: Mapping[str, Value]
    calls: tuple[UserFunction, ...]

    def span(self, syntax: Syntax) -> Span:
        return Span(self.script, syntax.start, syntax.end)


Evaluation = Generator[tuple[Syntax, _Frame], Value, Value]


class Interpreter:
    def __init__(self, scope: Scope, context: Context) -> None:
        self.scope = scope
        self.context = context
        self._steps_in_functions = 0

    def run(self, statement: Syntax, script: Script) -> Step:
        """Evaluates one statement."""
        top = _Frame(script, {}, ())
        stack: list[tuple[Evaluation, Syntax, _Frame, list[Step]]] = [
            (self._evaluate(statement, top), statement, top, [])
        ]
        value = None
        while True:
            evaluation, syntax, frame, children = stack[-1]
            try:
                child, inner = evaluation.send(value)
            except StopIteration as finished:
                value = finished.value
                step = Step(syntax, frame.span(syntax), value, children)
                stack.pop()
                if not stack:
                    return step
                stack[-1][3].append(step)
            except TcalcError as error:
                operands = [operand.span for operand in children if not isinstance(operand.value, Builtin | Module)]
                error.locate(frame.span(syntax), dict(enumerate(operands)))
                raise
            else:
                stack.append((self._evaluate(child, inner), child, inner, []))
                value = None

    def _evaluate(self, syntax: Syntax, frame: _Frame) -> Evaluation:
        self._steps_in_functions += bool(frame.calls)
        if self._steps_in_functions > _MAX_STEPS_IN_FUNCTIONS:
            raise LimitError(f"calls of functions expand to more than {_MAX_STEPS_IN_FUNCTIONS:,} steps, the limit")
        if syntax.kind == "call":
            return (yield from self._call(syntax, frame))
        if syntax.kind == "definition":
            name, parameters = syntax.value
            return self.scope.assign(name, UserFunction(name, parameters, syntax.children[0], frame.script))
        if syntax.kind == "list" and (numbers := _numbers(syntax.children)):
            return bare(numbers)
        operands = []
        for child in syntax.children:
            operands.append((yield child, frame))
        name = OPERATOR_FUNCTIONS[syntax.value].name if syntax.kind == "operator" else syntax.kind
        with originating(Origin(frame.span(syntax), name)):
            return self._combine(syntax, operands, frame)

    def _combine(self, syntax: Syntax, operands: list[Value], frame: _Frame) -> Value:
        match syntax.kind:
            case "literal":
                return syntax.value if syntax.value is None or isinstance(syntax.value, str) else bare(syntax.value)
            case "name":
                name = syntax.value
                return frame.parameters[name] if name in frame.parameters else self.scope.lookup(name)
            case "operator":
                return self._operate(syntax.value, operands, frame.span(syntax))
            case "chain":
                pairs = enumerate(syntax.value)
                links = [self._operate(symbol, operands[at : at + 2], frame.span(syntax)) for at, symbol in pairs]
                return functools.reduce(Node.__and__, links)
            case "attribute":
                return self._attribute(operands[0], syntax.value)
            case "subscript":
                return subscript(operands[0], operands[1], self.context)
            case "slice":
                return slice(*operands)
            case "tuple":
                return tuple(operands)
            case "list":
                return operands
            case "keyword":
                return operands[0]
        return self.scope.assign(syntax.value, operands[0])

    def _operate(self, symbol: str, operands: list[Value], span: Span) -> Value:
        if symbol == "+" and all(isinstance(operand, tuple) for operand in operands):
            if len(operands[0]) + len(operands[1]) > MAX_LENGTH:
                raise LimitError(f"a tuple can have at most {MAX_LENGTH:,} items")
            return operands[0] + operands[1]
        habits.check_operator(symbol, operands)
        return self._apply(OPERATOR_FUNCTIONS[symbol], operands, {}, span)

    def _apply(self, function: Function, positional: list[Value], named: Mapping[str, Value], span: Span) -> Value:
        result = arguments.call(function, positional, named, self.context)
        habits.note_outer_broadcast(function, positional, result, span, self.context)
        return result

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Module):
            try:
                return owner if name in ("linalg", "random") else builtin(name, numpy_style=True)
            except KeyError:
                raise TcalcError(f"there is no function {name}", hint=suggest(name, FUNCTIONS)) from None
        if isinstance(owner, Builtin) and owner.numpy_style and owner.function.name == "fft":
            return self._attribute(Module(), name)
        if name in _ATTRIBUTES:
            return arguments.call(FUNCTIONS[_ATTRIBUTES[name]], [owner], {}, self.context)
        tensor = owner if hasattr(owner, "shape") else as_tensor(owner)
        match name:
            case "shape":
                return tuple(bare(extent) for extent in tensor.shape)
            case "ndim":
                return bare(len(tensor.shape))
            case "size":
                return bare(functools.reduce(int.__mul__, tensor.shape, 1))
            case "dtype":
                return tensor.dtype.concrete
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, *_ATTRIBUTES, "shape", "ndim", "size", "dtype"]
            raise TcalcError(f"a tensor has no attribute {name}", hint=suggest(name, known))
        return Builtin(FUNCTIONS[name], numpy_style=True, owner=tensor)

    def _call(self, syntax: Syntax, frame: _Frame) -> Evaluation:
        target, *given = syntax.children
        if target.kind == "attribute":
            # The owner of a method is its first argument, and a child of the call like the others.
            callee = self._attribute((yield target.children[0], frame), target.value)
        else:
            callee = yield target, frame
        positional, named = [], {}
        for argument in given:
            value = yield argument, frame
            if argument.kind == "keyword":
                named[argument.value] = value
            else:
                positional.append(value)
        if isinstance(callee, UserFunction):
            return (yield callee.body, _enter(callee, positional, named, frame))
        if not isinstance(callee, Builtin):
            hint = "a product needs *" if isinstance(callee, Node) and target.value not in FUNCTIONS else ""
            raise DTypeError(f"this is {describe(callee)}, not a function", at=frame.span(target), hint=hint)
        if not callee.numpy_style:
            habits.check_call(callee.function, positional)
        positional = positional if callee.owner is None else [callee.owner, *positional]
        with originating(Origin(frame.span(syntax), callee.function.name)):
            return self._apply(callee.function, positional, named, frame.span(syntax))


def _numbers(items: Sequence[Syntax]) -> list[Any] | None:
    """The numbers of a list that holds nothing else. One constant for all of them keeps long literals quick."""
    if all(item.kind == "literal" and not isinstance(item.value, str) for item in items):
        return [item.value for item in items]
    return None


def _enter(function: UserFunction, positional: list[Value], named: dict[str, Value], caller: _Frame) -> _Frame:
    if function in caller.calls:
        raise LimitError(f"{function.name} calls itself, and recursion is not supported")
    if len(caller.calls) >= MAX_NESTING:
        raise LimitError(f"calls nest more than {MAX_NESTING} deep, which is the limit")
    names = function.parameters
    if len(positional) > len(names) or set(named) != set(names[len(positional) :]):
        raise DTypeError(f"these arguments do not fit {function.name}({', '.join(names)})")
    given = {**dict(zip(names, positional, strict=False)), **named}
    parameters = {name: as_variable(value, name, parameter=True) for name, value in given.items()}
    return _Frame(function.script, parameters, (*caller.calls, function))
