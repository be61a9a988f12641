"""The walk over the syntax tree.

The method for a construct is a generator: it yields a child to have it evaluated, and is sent the value. A loop
drives the generators, so that no program can overflow Python's stack.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

from tcalc.dtypes import DType
from tcalc.errors import DTypeError, LimitError, Script, Span, TcalcError, shorten
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import arguments, pitfalls
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.notes import Notes
from tcalc.interpreter.scope import Scope, as_variable, builtin
from tcalc.interpreter.values import (
    Builtin,
    Items,
    Module,
    UserFunction,
    Value,
    as_tensor,
    blaming,
    dense_or_sparse,
    describe,
    dtype_in,
    renumber,
)
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.logic import equal
from tcalc.ops.reduce.reductions import all_
from tcalc.ops.registry import FUNCTIONS, OPERATOR_FUNCTIONS, Context, Function
from tcalc.syntax import MAX_LENGTH, MAX_NESTING, Syntax

# Functions that call each other twice can double the work at every line.
_MAX_EVALUATIONS_IN_FUNCTIONS = MAX_LENGTH // 4
_MAX_JOINED_ITEMS = 1000
_PROPERTIES = ("shape", "ndim", "size", "dtype")
_ATTRIBUTES = {"T": "transpose", "real": "real", "imag": "imag"}


class Evaluated(NamedTuple):
    """An evaluated construct, and the parts that it was made from."""

    syntax: Syntax
    span: Span
    value: Value
    children: list[Evaluated]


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
        self._evaluations_in_functions = 0
        self.notes = Notes(context)

    def run(self, statement: Syntax, script: Script) -> Evaluated:
        """Evaluates one statement."""
        top = _Frame(script, {}, ())
        stack: list[tuple[Evaluation, Syntax, _Frame, list[Evaluated]]] = [
            (self._evaluate(statement, top), statement, top, [])
        ]
        value = None
        while True:
            evaluation, syntax, frame, children = stack[-1]
            try:
                child, inner = evaluation.send(value)
            except StopIteration as finished:
                value = finished.value
                evaluated = Evaluated(syntax, frame.span(syntax), value, children)
                stack.pop()
                if not stack:
                    return evaluated
                stack[-1][3].append(evaluated)
            except TcalcError as error:
                _locate(error, Evaluated(syntax, frame.span(syntax), None, children))
                if frame.calls:
                    _show_caller(error, next(top.span(call) for _, call, at, _ in reversed(stack) if at is top))
                raise
            else:
                stack.append((self._evaluate(child, inner), child, inner, []))
                value = None

    def _evaluate(self, syntax: Syntax, frame: _Frame) -> Evaluation:
        self._evaluations_in_functions += bool(frame.calls)
        if self._evaluations_in_functions > _MAX_EVALUATIONS_IN_FUNCTIONS:
            raise LimitError(
                f"calls of functions expand to more than {_MAX_EVALUATIONS_IN_FUNCTIONS:,} operations, the limit"
            )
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
                return self._look_up(syntax, frame)
            case "operator":
                result = self._operate(syntax.value, operands, frame.span(syntax))
                self.notes.watch_lists(syntax, operands, result, frame.span(syntax))
                return result
            case "chain":
                return self._compare_in_turn(syntax.value, operands, frame.span(syntax))
            case "attribute":
                return self._attribute(operands[0], syntax.value)
            case "subscript":
                owner, index = operands
                return subscript(owner, index if isinstance(index, tuple) else (index,), self.context)
            case "slice":
                return slice(*operands)
            case "tuple":
                return tuple(operands)
            case "list":
                for item in syntax.children:
                    self.notes.watch_item(item, frame.span(item))
                return Items(operands, map(frame.span, syntax.children))
            case "keyword":
                return operands[0]
        self.notes.watch_name(variable := self.scope.assign(syntax.value, operands[0]))
        return variable

    def _look_up(self, name: Syntax, frame: _Frame) -> Value:
        try:
            return frame.parameters[name.value] if name.value in frame.parameters else self.scope.lookup(name.value)
        except TcalcError as error:
            error.hint = pitfalls.hint_for_file(frame.span(name)) or error.hint
            raise

    def _compare_in_turn(self, symbols: Sequence[str], operands: list[Value], span: Span) -> Node:
        links = []
        for at, symbol in enumerate(symbols):
            try:
                links.append(self._operate(symbol, operands[at : at + 2], span))
            except TcalcError as error:
                renumber(error, {place: [at + place] for place in error.operands})
                raise
        with blaming():
            return functools.reduce(Node.__and__, links)

    def _operate(self, symbol: str, operands: list[Value], span: Span) -> Value:
        if symbol == "+" and all(isinstance(operand, tuple) for operand in operands):
            if len(operands[0]) + len(operands[1]) > _MAX_JOINED_ITEMS:
                raise LimitError(f"tuples can be joined up to {_MAX_JOINED_ITEMS:,} items, which is the limit")
            return operands[0] + operands[1]
        if symbol in ("==", "!=") and (same := _are_equal(*operands)) is not None:
            return same if symbol == "==" else ~same
        pitfalls.check_operator(symbol, operands)
        return self._apply(OPERATOR_FUNCTIONS[symbol], operands, {}, span)

    def _apply(self, function: Function, positional: list[Value], named: Mapping[str, Value], span: Span) -> Value:
        result = arguments.call(function, positional, named, self.context)
        self.notes.watch_call(function, positional, result, span)
        return result

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Module):
            pitfalls.check_member(owner.name, name)
            try:
                return Module(name) if name in ("linalg", "random") else builtin(name, numpy_style=True)
            except KeyError:
                hint = pitfalls.hint_for(name, FUNCTIONS, is_attribute=True)
                raise TcalcError(f"there is no function {shorten(name)}", hint=hint) from None
        if isinstance(owner, Builtin) and owner.numpy_style and owner.function.name == "fft":
            return self._attribute(Module(), name)
        if name in _ATTRIBUTES:
            return arguments.call(FUNCTIONS[_ATTRIBUTES[name]], [owner], {}, self.context)
        with blaming(0):
            tensor = dense_or_sparse(owner)
        match name:
            case "shape":
                return tuple(bare(extent) for extent in tensor.shape)
            case "ndim":
                return bare(len(tensor.shape))
            case "size":
                return bare(math.prod(tensor.shape))
            case "dtype":
                return tensor.dtype.concrete
        if name not in FUNCTIONS:
            hint = pitfalls.hint_for(name, [*FUNCTIONS, *_ATTRIBUTES, *_PROPERTIES], is_attribute=True)
            raise TcalcError(f"a tensor has no attribute {shorten(name)}", hint=hint)
        return Builtin(FUNCTIONS[name], numpy_style=True, owner=tensor)

    def _call(self, syntax: Syntax, frame: _Frame) -> Evaluation:
        target, *given = syntax.children
        if target.kind == "attribute":
            # The owner of a method is its first argument, and a child of the call like the others.
            owner = yield target.children[0], frame
            with originating(Origin(frame.span(target), target.kind)):
                callee = self._attribute(owner, target.value)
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
        if isinstance(callee, DType):
            callee = builtin(callee.name)
        if not isinstance(callee, Builtin):
            hint = _hint_for_calling(callee, target)
            raise DTypeError(f"this is {describe(callee)}, not a function", at=frame.span(target), hint=hint)
        for value in arguments.sequences(callee, positional, named):
            self.notes.expect_sequence(value)
        if not callee.numpy_style:
            pitfalls.check_call(callee.function, positional)
        if callee.owner is not None:
            positional = [callee.owner, *positional]
            pitfalls.check_method(callee.function, positional, self.context)
        with originating(Origin(frame.span(syntax), callee.function.name)):
            return self._apply(callee.function, positional, named, frame.span(syntax))


def _are_equal(a: Value, b: Value) -> Node | None:
    """Two dtypes, or two shapes, compare as wholes. None for anything else."""
    if (first := dtype_in(a)) and (second := dtype_in(b)):
        return bare(first is second)
    if isinstance(a, tuple) and isinstance(b, tuple) and all(isinstance(x, Node) and not x.shape for x in a + b):
        return all_(equal(as_tensor(a), as_tensor(b))) if len(a) == len(b) else bare(False)
    return None


def _hint_for_calling(value: Value, target: Syntax) -> str:
    if target.kind == "attribute":
        lengths = "; the length of an axis is x.shape[0]" if target.value in ("size", "shape") else ""
        return f"write x.{target.value} without brackets{lengths}"
    if target.kind == "name" and target.value in FUNCTIONS:
        return f"your {target.value} hides the function, which is still there as np.{target.value}"
    return "a product needs *, and an index square brackets" if isinstance(value, Node) else ""


def _locate(error: TcalcError, failed: Evaluated) -> None:
    """Turns the operands that an error names into places in the source."""
    syntax, whole, _, operands = failed
    member = syntax.children[0] if syntax.kind == "call" else syntax
    if member.kind == "attribute":
        # In a chain of methods, only the last is at fault.
        start = whole.script.text.rindex(member.value, member.children[0].end, member.end)
        is_known = member.value in FUNCTIONS and member is not syntax
        whole = Span(whole.script, start, whole.end if is_known else start + len(member.value))
    if syntax.kind == "call" and operands and not _is_first_argument(operands[0].value, member):
        operands = operands[1:]
    elif syntax.kind == "subscript" and len(operands) == 2:
        owner, index = operands
        written_out = index.syntax.kind == "tuple"
        operands = [owner, *(index.children if written_out else [index] * max(error.operands, default=0))]
    error.locate(whole, {place: operand.span for place, operand in enumerate(operands)})


def _is_first_argument(value: Value, callee: Syntax) -> bool:
    """Whether the first thing that a call evaluated is the owner of a method, or a method that carries its owner."""
    if isinstance(value, Builtin):
        return value.owner is not None
    return callee.kind == "attribute" and not isinstance(value, Module)


def _show_caller(error: TcalcError, call: Span) -> None:
    """An error in the body of a function also quotes the line that called it."""
    first = error.spans[0]
    if first.script != call.script or "\n" in call.script.text[first.start : call.start]:
        error.spans.append(call)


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
