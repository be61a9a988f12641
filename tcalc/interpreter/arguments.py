"""Calling a function of the table: its annotations say what to make of each argument."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tcalc.dtypes import DType, numeric
from tcalc.errors import DTypeError, TcalcError, suggest
from tcalc.graph import Node
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.values import Builtin, Value, as_tensor, describe, spelled_dtype, whole_number, whole_numbers
from tcalc.ops.leaves import bare
from tcalc.ops.registry import Context, Function

# NumPy's names for parameters that are named more plainly here.
_NUMPY_KEYWORDS = {
    "a": "x",
    "x1": "x",
    "x2": "y",
    "b": "y",
    "a_min": "min",
    "a_max": "max",
    "size": "shape",
    "newshape": "shape",
}


def _integers(value: Value, context: Context) -> tuple[int, ...]:
    if isinstance(value, tuple | list):
        return tuple(whole_number(item, context) for item in value)
    if isinstance(value, Node) and value.ndim < 2:
        return tuple(int(number) for number in whole_numbers(value, context).flat)
    raise DTypeError(f"expected a whole number or a tuple of them, not {describe(value)}")


def _number(value: Value, context: Context) -> Any:
    if not isinstance(value, Node) or value.ndim or value.dtype.kind == "c":
        raise DTypeError(f"expected one real number, not {describe(value)}")
    return numeric(context.force(value)).item()


def _flag(value: Value, context: Context) -> bool:
    if not isinstance(value, Node) or value.ndim or (number := _number(value, context)) not in (0, 1):
        raise DTypeError(f"expected True or False, not {describe(value)}")
    return bool(number)


def _dtype(value: Value, context: Context) -> DType:
    name = value.function.name if isinstance(value, Builtin) else value.name if isinstance(value, DType) else value
    if isinstance(name, str) and (dtype := spelled_dtype(name)):
        return dtype
    raise DTypeError(f"expected a dtype such as float32, not {describe(value)}")


def _string(value: Value, context: Context) -> str:
    if not isinstance(value, str):
        raise DTypeError(f"expected a string, not {describe(value)}")
    return value


def _tensors(value: Value, context: Context) -> list[Node]:
    if isinstance(value, Node) and value.ndim > 0 and value.shape[0] <= 1 << 16:
        return [subscript(value, bare(index), context) for index in range(value.shape[0])]
    if not isinstance(value, tuple | list):
        raise DTypeError(f"expected a list of tensors, not {describe(value)}")
    return [as_tensor(item) for item in value]


CONVERTERS: dict[str, Callable[[Value, Context], Any]] = {
    "Node": lambda value, context: as_tensor(value),
    "Operand": lambda value, context: as_tensor(value),
    "list[Node]": _tensors,
    "int": whole_number,
    "float": _number,
    "float | str": lambda value, context: value if isinstance(value, str) else _number(value, context),
    "Array": whole_numbers,
    "bool": _flag,
    "str": _string,
    "Shape": _integers,
    "Axes": lambda value, context: None if value is None else _integers(value, context),
    "DType": _dtype,
    "Value": lambda value, context: value,
}
"""By the text of a parameter's annotation, which may add `| None`."""


def call(function: Function, positional: Sequence[Value], named: Mapping[str, Value], context: Context) -> Value:
    """An error names its operands by their position in the call: the positional arguments, then the named ones."""
    parameters = list(function.signature.parameters.values())
    variadic = parameters[-1] if parameters and parameters[-1].kind is parameters[-1].VAR_POSITIONAL else None
    if len(positional) > len(parameters) and parameters and parameters[-1].annotation in ("Shape", "Axes"):
        # x.reshape(2, 3) and rand(2, 3)
        positional = [*positional[: len(parameters) - 1], tuple(positional[len(parameters) - 1 :])]
    if len(positional) > len(parameters) and not variadic:
        message = f"{function.name} takes at most {len(parameters)} argument{'s' * (len(parameters) != 1)}"
        raise DTypeError(message, operands=range(len(parameters), len(positional)), hint=f"write {function.usage}")

    def converted(parameter: Any, value: Value, position: int) -> Any:
        annotation = parameter.annotation.removesuffix(" | None")
        if value is None and annotation != parameter.annotation:
            return None
        try:
            return CONVERTERS[annotation](value, context)
        except TcalcError as error:
            error.operands = (position,)
            if len(positional) + len(named) > 1 and error.message.startswith("expected") and annotation != "Node":
                error.message += f" (the {parameter.name} of {function.name})"
            raise

    given = [converted(parameters[min(at, len(parameters) - 1)], value, at) for at, value in enumerate(positional)]
    remaining = {parameter.name: parameter for parameter in parameters[len(positional) :] if parameter is not variadic}
    keywords = {}
    for position, (name, value) in enumerate(named.items(), len(positional)):
        own_name = name if name in function.signature.parameters else _NUMPY_KEYWORDS.get(name, name)
        if own_name not in remaining:
            known = own_name in function.signature.parameters
            message = f"{name} is given twice" if known else f"{function.name} has no argument called {name}"
            hint = f"write {function.usage}" if known else suggest(name, remaining) or f"write {function.usage}"
            raise DTypeError(message, operands=[position], hint=hint)
        keywords[own_name] = converted(remaining.pop(own_name), value, position)
    if missing := [name for name, parameter in remaining.items() if parameter.default is parameter.empty]:
        raise DTypeError(f"{function.name} needs {' and '.join(missing)}", hint=f"write {function.usage}")
    return function.call(*([context] if function.takes_context else []), *given, **keywords)
