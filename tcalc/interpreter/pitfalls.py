"""Where pasted NumPy or a habit would silently mean something else, and hints for what other libraries spell apart."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tcalc.errors import DTypeError, Span, suggest
from tcalc.graph.node import Node
from tcalc.interpreter.values import Value, whole_number
from tcalc.io import SUFFIXES
from tcalc.libraries.mutable import Mutable
from tcalc.ops.registry import Context, Function

_ADVICE = {
    "length": "write len(x)",
    "true false none": "write {capitalized}",
    "NaN NAN Inf Infinity PI": "write nan, inf and pi",
    "jnp jax tf cp cupy": "leave out '{name}.': functions go by their NumPy names",
    "plt": "draw a result with --plot, or in the REPL with :plot",
    "isinstance type": "leave the test out: every number and array is a tensor",
    "set": "write unique(x)",
    "pop remove": "take a slice, as in xs = xs[:-1]",
    "filter": "write a comprehension, as in [x for x in xs if x > 0]",
}
_HINTS = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
_FILE_NAME = re.compile(r"[\w./-]{1,200}(\.\w+)")
_OTHER_SUFFIXES = (".dat", ".pkl", ".parquet", ".xlsx", ".json")


def hint_for(name: str, known: Iterable[str], *, is_attribute: bool = False) -> str:
    """For a name that does not exist. One letter on its own is more likely a variable that was not given."""
    if name in _HINTS and (is_attribute or len(name) > 1):
        return _HINTS[name].format(name=name, capitalized=name.capitalize())
    return suggest(name, known)


def hint_for_file(name: Span) -> str:
    """For an unknown name that is the start of a file's."""
    found = _FILE_NAME.match(name.script.text, name.start)
    if found and found[1].lower() in SUFFIXES:
        return f'for a file, write load("{found[0]}"), or give it a name after the program: x={found[0]}'
    if found and found[1].lower() in _OTHER_SUFFIXES:
        return f"if {found[0]} is a file, save it as one of {', '.join(SUFFIXES)}"
    return ""


def check_operator(symbol: str, operands: list[Value], *, is_python: bool) -> None:
    if tuples := [position for position, operand in enumerate(operands) if isinstance(operand, tuple)]:
        message = f"{symbol.removeprefix('unary ')} does not work on a tuple"
        raise DTypeError(message, operands=tuples, hint="a tensor is written with square brackets")
    kinds = {x.dtype.counts_as if isinstance(x, Node | Mutable) else "?" for x in operands} if symbol == "^" else "?"
    if kinds == {"b"}:
        hint = "for exclusive or, write xor(a, b)"
        raise DTypeError("^ is a power, and these are booleans", operands=(0, 1), hint=hint)
    if is_python and set("biu").issuperset(kinds):
        message = "^ on integers is a power to tcalc, and exclusive or to the Python that this script imports from"
        raise DTypeError(message, operands=(0, 1), hint="write a ** b, or xor(a, b)")


def check_call(name: str, positional: list[Value]) -> None:
    """For a function called by its plain name."""
    if name in ("max", "min") and len(positional) > 1:
        raise DTypeError(
            f"the second argument of {name} could be a value or an axis",
            operands=[1],
            hint=f"write {name}imum(a, b) to compare elements, or {name}(x, axis=0) to reduce",
        )


def check_method(function: Function, arguments: list[Value], context: Context) -> None:
    """For `x.f(...)`, where PyTorch and pandas mean something else by it. `arguments` start with x."""
    x, *rest = arguments
    has_two_axes = function.name == "transpose" and len(getattr(x, "shape", ())) == len(rest) == 2
    if has_two_axes and [whole_number(axis, context) % 2 for axis in rest] == [0, 1]:
        hint = "to exchange two axes, write swapaxes"
        context.notify(f"transpose takes the new order of the axes, so here it changes nothing; {hint}")
