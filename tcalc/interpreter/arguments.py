"""Calling a function of the table: its annotations say what to make of each argument."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from tcalc.dtypes import DType, numeric
from tcalc.errors import DTypeError, TcalcError, plural, suggest
from tcalc.float_formats import ROUNDING_FUNCTIONS
from tcalc.graph.broadcasting import AxisError
from tcalc.graph.node import Node, next_serial
from tcalc.interpreter.exactness import kept_exact
from tcalc.interpreter.indexing import plain_index
from tcalc.interpreter.library import sparse
from tcalc.interpreter.values import (
    Builtin,
    Items,
    Value,
    as_tensor,
    dense_or_sparse,
    describe,
    dtype_in,
    is_number,
    renumber,
    whole_number,
    whole_numbers,
)
from tcalc.libraries.table import name_pairs
from tcalc.ops.registry import Context, Function
from tcalc.ops.shape.views import take_item
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import depending_on

# NumPy's names for parameters that are named more plainly here.
_NUMPY_KEYWORDS = name_pairs("""a=x A=x m=x v=x x1=x array=x arr=x ary=x b=y x2=y arrays=tensors tup=tensors a_min=min
    a_max=max size=shape newshape=shape correction=ddof axis=dim interpolation=method""")


def _integers(value: Value, context: Context) -> tuple[int, ...]:
    value = as_tensor(value) if isinstance(value, range) else value
    if isinstance(value, tuple | list):
        return tuple(whole_number(item, context) for item in value)
    if isinstance(value, Node) and value.ndim < 2:
        return tuple(int(number) for number in whole_numbers(value, context).flat)
    raise DTypeError(f"expected a whole number or a tuple of them, not {describe(value)}")


def _number(value: Value, context: Context) -> Any:
    if not is_number(value) or value.dtype.kind == "c":
        raise DTypeError(f"expected one real number, not {describe(value)}")
    return numeric(context.force(as_tensor(value))).item()


def _flag(value: Value, context: Context) -> bool:
    if not is_number(value) or (number := _number(value, context)) not in (0, 1):
        raise DTypeError(f"expected True or False, not {describe(value)}")
    return bool(number)


def _dtype(value: Value, context: Context) -> DType:
    if dtype := dtype_in(value):
        return dtype
    raise DTypeError(f"expected a dtype such as float32, not {describe(value)}")


def _format(value: Value, context: Context) -> DType | str:
    name = value.function.name if isinstance(value, Builtin) else value
    if isinstance(name, str) and name in ROUNDING_FUNCTIONS:
        return name
    return _dtype(value, context)


def _string(value: Value, context: Context) -> str:
    if not isinstance(value, str):
        raise DTypeError(f"expected a string, not {describe(value)}")
    return value


def _callback(value: Value, context: Context) -> Value:
    """The call has wrapped a function of the language in one of Python's."""
    if not callable(value):
        raise DTypeError(f"expected a function, not {describe(value)}", hint="define one, as in f(p) = sum(p^2)")
    return value


def _tensors(value: Value, context: Context) -> list[Node]:
    if isinstance(value, Node) and value.ndim > 0 and value.shape[0] <= 1 << 16:
        return [take_item(value, index) for index in range(value.shape[0])]
    if not isinstance(value, tuple | list):
        raise DTypeError(f"expected a list of tensors, not {describe(value)}")
    tensors: list[Node] = []
    try:
        for item in value:
            tensors.append(as_tensor(item))
    except TcalcError as error:
        if isinstance(value, Items):
            error.locate(value.spans.get(len(tensors)))
        raise
    return tensors


def _tensor(value: Value, context: Context) -> Node | Sparse:
    return dense_or_sparse(value)


def _tensor_or_slice(value: Value, context: Context) -> Node | slice:
    if not isinstance(value, slice):
        return as_tensor(value)
    if (index := plain_index(value, context)) and isinstance(index, slice) and index.step != 0:
        return index
    raise DTypeError("the step of a slice cannot be 0")


def _is_boolean(value: Value) -> bool:
    return isinstance(value, Node) and value.dtype.kind == "b"


def _is_whole(value: Value) -> bool:
    return is_number(value) and value.dtype.is_bare_int


def _target(value: Value, context: Context) -> Node | DType | str | None:
    if isinstance(value, str) and value.startswith(("cpu", "cuda", "mps")):
        return None
    return value if isinstance(value, Node) else _format(value, context)


CONVERTERS: dict[str, Callable[[Value, Context], Any]] = {
    "Node": _tensor,
    "Operand": _tensor,
    "Node | Sparse": _tensor,
    **dict.fromkeys(
        ("Node | str", "Operand | str"), lambda value, context: value if isinstance(value, str) else as_tensor(value)
    ),
    "Operand | list[Node]": lambda value, context: value if isinstance(value, Node) else _tensors(value, context),
    "Node | slice": _tensor_or_slice,
    "list[Node]": _tensors,
    "Several": lambda value, context: _tensors(value if isinstance(value, tuple | list) else [value], context),
    "int": whole_number,
    "float": _number,
    "float | str": lambda value, context: value if isinstance(value, str) else _number(value, context),
    "Array": whole_numbers,
    "bool": _flag,
    "str": _string,
    "Shape": _integers,
    "Shape | int": _integers,
    "Shape | int | str": lambda value, context: value if isinstance(value, str) else _integers(value, context),
    "int | list[Shape]": lambda value, context: (
        [_integers(item, context) for item in value]
        if isinstance(value, tuple | list)
        else whole_number(value, context)
    ),
    "Axes": lambda value, context: None if value is None else _integers(value, context),
    "Axes | bool": lambda value, context: (_flag if _is_boolean(value) else CONVERTERS["Axes"])(value, context),
    "int | Node": lambda value, context: (whole_number if _is_whole(value) else _tensor)(value, context),
    "Sizes": lambda value, context: (
        [item and whole_number(item, context) for item in value]
        if isinstance(value, tuple | list)
        else _integers(value, context)
    ),
    "Shape | DType": lambda value, context: dtype_in(value) or _integers(value, context),
    "Target": _target,
    "DType": _dtype,
    "DType | Node": lambda value, context: dtype_in(value) or as_tensor(value),
    "Format": _format,
    "list[str]": lambda value, context: [
        str(dtype_in(item) or _string(item, context)) for item in (value if isinstance(value, tuple) else [value])
    ],
    "Callback": _callback,
    "Value": lambda value, context: value,
}
"""By the text of a parameter's annotation, which may add `| None`."""


def call(
    function: Function,
    positional: Sequence[Value],
    named: Mapping[str, Value],
    context: Context,
    prepared: Callable[[Function, list[Any]], list[Any]] | None = None,
) -> Value:
    """An error names its operands by their position in the call: the positional arguments, then the named ones."""
    bound = _bind(function, positional, named)
    converted = [_converted(function, argument, context, among_others=len(bound) > 1) for argument in bound]
    since = next_serial()
    try:
        if any(_is_unexpected_sparse(argument) for argument in bound):
            return kept_exact(function.name, converted, sparse.apply(function, converted, context), since)
        converted = prepared(function, converted) if prepared else converted
        result = kept_exact(function.name, converted, function.apply(converted, context), since)
    except TcalcError as error:
        _blame_arguments(error, bound)
        raise
    for parameter, value, _ in bound:
        if parameter.annotation.startswith("float") and isinstance(value, Node) and isinstance(result, Node):
            result = depending_on(result, value, f"the {parameter.name} of {function.name}")
    return result


class _Argument(NamedTuple):
    """The value for a parameter, and the places in the call that gave it; none for a default."""

    parameter: Parameter
    value: Value
    places: Sequence[int]


def _bind(function: Function, positional: Sequence[Value], named: Mapping[str, Value]) -> list[_Argument]:
    """An argument for every parameter, in their order."""
    parameters = list(function.signature.parameters.values())
    keyword_only = [parameter for parameter in parameters if parameter.kind is Parameter.KEYWORD_ONLY]
    del parameters[len(parameters) - len(keyword_only) :]
    if parameters and parameters[-1].kind is Parameter.VAR_POSITIONAL:
        variadic = parameters.pop()
        parameters += [variadic] * (len(positional) - len(parameters))
    bound = [_Argument(p, value, [at]) for at, (p, value) in enumerate(zip(parameters, positional, strict=False))]
    if len(positional) > len(parameters):
        last = len(parameters) - 1
        if not parameters or parameters[last].annotation not in ("Shape", "Axes", "Shape | DType", "Several"):
            message = f"{function.name} takes at most {len(parameters)} {plural('argument', len(parameters))}"
            raise DTypeError(message, operands=range(last + 1, len(positional)), hint=f"write {function.usage}")
        # x.reshape(2, 3) and rand(2, 3)
        bound[last] = _Argument(parameters[last], tuple(positional[last:]), range(last, len(positional)))
    remaining = {parameter.name: parameter for parameter in parameters[len(bound) :] + keyword_only}
    by_name: dict[str, _Argument] = {}
    for place, (name, value) in enumerate(named.items(), len(positional)):
        if name in function.ignores:
            continue
        own_name = name if name in function.signature.parameters else _NUMPY_KEYWORDS.get(name, name)
        if own_name not in remaining or own_name in by_name:
            known = own_name in function.signature.parameters
            message = f"{name} is given twice" if known else f"{function.name} has no argument called {name}"
            hint = "" if known else "write axis" if name in ("dim", "dims") else suggest(name, remaining)
            raise DTypeError(message, operands=[place], hint=hint or f"write {function.usage}")
        by_name[own_name] = _Argument(remaining[own_name], value, [place])
    if missing := [name for name, p in remaining.items() if name not in by_name and p.default is p.empty]:
        raise DTypeError(f"{function.name} needs {' and '.join(missing)}", hint=f"write {function.usage}")
    return bound + [by_name.get(name) or _Argument(p, p.default, ()) for name, p in remaining.items()]


def _converted(function: Function, argument: _Argument, context: Context, *, among_others: bool) -> Any:
    parameter, value, places = argument
    annotation = parameter.annotation.removesuffix(" | None")
    if not places or (value is None and annotation != parameter.annotation):
        return value
    try:
        return CONVERTERS[annotation](value, context)
    except TcalcError as error:
        error.operands = tuple(places)
        if among_others and error.message.startswith("expected") and CONVERTERS[annotation] is not _tensor:
            error.message += f" (the {parameter.name} of {function.name})"
        if annotation in ("DType", "Format") and isinstance(value, Node):
            error.hint = f"the arguments are {function.usage}; give the later ones by name"
            if "shape" in function.signature.parameters:
                error.hint = "a shape goes in brackets of its own, as in zeros((2, 3))"
        raise


def _is_unexpected_sparse(argument: _Argument) -> bool:
    return isinstance(argument.value, Sparse) and argument.parameter.annotation not in ("Node | Sparse", "Value")


def _blame_arguments(error: TcalcError, bound: list[_Argument]) -> None:
    """A function names its operands by parameter, or by item where it takes a list of them."""
    if not bound:
        return
    first = bound[0]
    if isinstance(error, AxisError):
        error.operands = tuple(place for a in bound if a.parameter.name.startswith("ax") for place in a.places)
    elif first.parameter.annotation == "list[Node]":
        if isinstance(first.value, Items) and error.operands:
            first.value.locate(error)
        error.operands = tuple(first.places)
    else:
        renumber(error, {at: argument.places for at, argument in enumerate(bound)})
