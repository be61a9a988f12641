"""Where pasted NumPy or a habit would silently mean something else, and hints for what other libraries spell apart."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tcalc.errors import DTypeError, ShapeError, Span, TcalcError, suggest
from tcalc.graph.node import Node
from tcalc.interpreter.values import Value, as_tensor, whole_number
from tcalc.io import SUFFIXES
from tcalc.ops.registry import Context, Function

_ADVICE = {
    "len length": "write x.shape[0]",
    "shape size ndim dtype": "write x.{name}",
    "numel nelement": "write x.size",
    "dim": "write x.ndim",
    "range": "write arange",
    "print": "the value of the last statement is printed",
    "true false none": "write {capitalized}",
    "NaN NAN Inf Infinity PI": "write nan, inf and pi",
    "torch jnp jax tf cp cupy scipy math F": "leave out '{name}.': functions go by their NumPy names",
    "tensor Tensor": "a tensor is written with square brackets: [[1, 2], [3, 4]]",
    "view": "write reshape for another shape, or astype for another dtype",
    "permute moveaxis": "write transpose(x, axes)",
    "t": "write x.T",
    "mT": "write swapaxes(x, -1, -2)",
    "H mH": "write conj(swapaxes(x, -1, -2))",
    "unsqueeze": "write expand_dims(x, axis)",
    "expand": "write broadcast_to(x, shape)",
    "cat hstack vstack append": "write concatenate([a, b], axis)",
    "clamp": "write clip",
    "mm bmm": "write a @ b",
    "to type": "write astype(x, dtype)",
    "float half double long int": "write a cast, such as float32(x)",
    "item copy clone contiguous numpy cpu cuda tolist": "leave it out: tensors never change, and have no device",
    "backward requires_grad requires_grad_": "write grad(y, x); nothing needs marking first",
    "toarray todense to_dense": "write dense(x)",
    "take gather index_select": "index with a tensor: x[indices]",
    "percentile": "write quantile(x, q / 100)",
    "average": "write mean",
    "identity": "write eye",
}
_HINTS = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
_FILE_NAME = re.compile(r"[\w./-]{1,200}(\.\w+)")
_OTHER_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".dat", ".pkl", ".h5", ".mat", ".gguf", ".parquet", ".xlsx", ".json")
_KEYWORD_HINTS = {"dim": "write axis", "dims": "write axis", "out": "tensors never change: assign the result to a name"}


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


def hint_for_dtype(function: Function) -> str:
    """For a number in the place of a dtype."""
    if "shape" in function.signature.parameters:
        return "a shape goes in brackets of its own, as in zeros((2, 3))"
    return f"the arguments are {function.usage}; give the later ones by name"


def hint_for_keyword(name: str, known: Iterable[str]) -> str:
    return _KEYWORD_HINTS.get(name) or suggest(name, known)


def check_operator(symbol: str, operands: list[Value]) -> None:
    if tuples := [position for position, operand in enumerate(operands) if isinstance(operand, tuple)]:
        message = f"{symbol.removeprefix('unary ')} does not work on a tuple"
        raise DTypeError(message, operands=tuples, hint="a tensor is written with square brackets")
    if symbol == "^" and all(isinstance(x, Node | list) and as_tensor(x).dtype.kind == "b" for x in operands):
        raise DTypeError(
            "^ is a power, and these are booleans", operands=(0, 1), hint="for exclusive or, write xor(a, b)"
        )


def check_call(function: Function, positional: list[Value]) -> None:
    """For a function called by its plain name."""
    name = function.name
    if name in ("max", "min") and len(positional) > 1:
        raise DTypeError(
            f"the second argument of {name} could be a value or an axis",
            operands=[1],
            hint=f"write {name}imum(a, b) to compare elements, or {name}(x, axis=0) to reduce",
        )


def check_method(function: Function, arguments: list[Value], context: Context) -> None:
    """For `x.f(...)`, where PyTorch and pandas mean something else by it. `arguments` start with x."""
    x, *rest = arguments
    if function.name == "where" and x.dtype.kind != "b":
        raise DTypeError("this would take the tensor for the condition", hint="write where(condition, x, other)")
    if function.name == "transpose" and len(x.shape) >= 2 and len(rest) == 2:
        hint = "to exchange two axes, write swapaxes"
        if len(x.shape) > 2:
            raise ShapeError(f"transpose takes an order of all {len(x.shape)} axes", operands=(1, 2), hint=hint)
        if [whole_number(axis, context) % 2 for axis in rest] == [0, 1]:
            context.notify(f"transpose takes the new order of the axes, so here it changes nothing; {hint}")


def check_member(module: str, name: str) -> None:
    if module == "linalg" and name in ("trace", "diagonal"):
        message = f"linalg.{name} works on the last two axes, and {name} on the first two"
        raise TcalcError(message, hint=f"write {name}(x, axis1=-2, axis2=-1)")
