"""Whose meaning a call gets, where NumPy and PyTorch spell two different things alike.

PyTorch's is taken if the call can only be PyTorch's, as `x.std(dim=0)` and `x.flatten(1)` can, or if the program is
written for PyTorch alone. Its functions are in `pytorch`, which is imported on use.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Container
from types import ModuleType

from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.interpreter.library import missing
from tcalc.interpreter.values import Builtin, Value, dtype_in
from tcalc.ops.registry import FUNCTIONS, Context, Function
from tcalc.syntax import tokens

PLAIN_NAMES = {
    **dict.fromkeys(
        ["tensor", "cat", "clamp", "permute", "unsqueeze", "chunk", "gather", "masked_fill", "mm", "bmm"], False
    ),
    **dict.fromkeys(["normalize", "embedding", "mse_loss"], True),
}
"""PyTorch's own names that need no prefix, and whether that would be `F`."""
_KEYWORDS = {"dim", "dims", "keepdim", "unbiased", "start_dim", "end_dim", "dim0", "dim1"}
_IN_BOTH = {"std", "var", "max", "min", "sort", "repeat", "transpose", "take", "nonzero", "squeeze"}
_ONLY_IN_PYTORCH = {"split", "nanmedian", "histogram", "size", "select", "svd"}
# Methods that only PyTorch has, but that have always been NumPy's functions here. With them, when the two differ.
_ALWAYS_NUMPYS = {"median": "for an even count", "norm": "for a matrix", "equal": "in giving a single boolean"}
_CONSIDERED = {*_IN_BOTH, *_ONLY_IN_PYTORCH, *_ALWAYS_NUMPYS, "flatten", "view", "sum", "mean", "prod", "where"}
_IN_PYTHON = {"sum", "max", "min", "abs", "round", "any", "all", "pow", "divmod", "bool", "complex"}
_STATEMENT = re.compile(r"(?m)(^|;)[ \t]*(import \w|from \w|def \w|for \w.* in )")
_SUSPECT = re.compile(r"import|def|for|torch|F\.|np|numpy|dim|unsqueeze|permute|masked_fill|contiguous|\.float")
_SIGN_OF_PYTORCH = re.compile(
    r"\. (unsqueeze|permute|masked_fill|contiguous|float) \(|\. \w+ \( [^()]{0,200}\b(keep)?dim = "
)


def pytorch() -> ModuleType:
    from tcalc.interpreter.library import pytorch

    return pytorch


def libraries_in(text: str, start: int, end: int, bound: Container[str]) -> frozenset[str]:
    """Those that the text is plainly written for.

    `python` is among them if it could also run there, and `statements` if it has an import, a def or a loop.
    """
    if not _SUSPECT.search(text, start, end):
        return frozenset()
    words = [token.text for token in tokens(text, start, end) if token.kind not in ("COMMENT", "STRING")]

    def is_module(name: str) -> bool:
        places = [at for at, word in enumerate(words) if word == name and words[at - 1 : at] != ["."]]
        uses = [words[at + 1 : at + 2] == ["."] or words[at - 1] in ("import", "as", "from") for at in places]
        return name not in bound and bool(uses) and all(uses)

    is_pytorch = is_module("torch") or is_module("F") or bool(_SIGN_OF_PYTORCH.search(" ".join(words)))
    found = ["torch"] * is_pytorch + ["numpy"] * (is_module("np") or is_module("numpy"))
    called = {
        name
        for before, name, after in zip(["", *words], words, words[1:], strict=False)
        if after == "(" and before != "."
    }
    defined = {name for before, name in itertools.pairwise(words) if before in ("def", "import")}
    is_calculator = any(name in FUNCTIONS and name not in bound for name in called - defined - _IN_PYTHON)
    is_python = bool(found) and "\n" in words and not is_calculator
    return frozenset(found + ["python"] * is_python + ["statements"] * bool(_STATEMENT.search(text[start:end])))


def in_own_dtype(function: Function, operands: list[Value], result: Value, libraries: frozenset[str]) -> Value:
    """A script for PyTorch alone promotes as PyTorch does."""
    is_pytorch = "torch" in libraries and "python" in libraries and "numpy" not in libraries
    return pytorch().promoted(function, operands, result) if is_pytorch else result


def method_named(name: str) -> Function | None:
    return FUNCTIONS[name] if name in FUNCTIONS and name not in _ONLY_IN_PYTORCH else pytorch().method(name)


def resolved(
    callee: Builtin, positional: list[Value], named: dict[str, Value], libraries: frozenset[str], context: Context
) -> tuple[Function, dict[str, Value]]:
    """The function that is meant, and the keywords under its names. `positional` starts with a method's owner."""
    function, name = callee.function, callee.spelling
    is_method = callee.owner is not None
    if name and not name.startswith("torch") and name in FUNCTIONS and not (is_method and name in _ONLY_IN_PYTORCH):
        has_keyword = bool(named) and not _KEYWORDS.isdisjoint(named.keys() - function.signature.parameters.keys())
        if not (has_keyword or (is_method and _means_pytorch(name, positional, named, libraries, context))):
            return function, named
        if is_method and not has_keyword and not pytorch().method(name):
            missing.refuse_member("torch.Tensor", name)
        function = (pytorch().method(name) if is_method else pytorch().function(name)) or function
        if function is callee.function and not pytorch().function(name):
            return function, named
    return function, pytorch().keywords(function, named) if name else named


def _means_pytorch(
    name: str, positional: list[Value], named: dict[str, Value], libraries: frozenset[str], context: Context
) -> bool:
    if name not in _CONSIDERED:
        return "torch" in libraries and "numpy" not in libraries and name in missing.names_in("torch.Tensor")
    x, *rest = positional
    are_numbers = bool(rest) and all(isinstance(item, Node) and not item.shape for item in rest)
    match name:
        case "flatten":
            return are_numbers
        case "view":
            return bool(rest) and not dtype_in(rest[0])
        case "sum" | "mean" | "prod":
            return (len(rest) == 2 and isinstance(rest[1], Node)) or ("torch" in libraries and "numpy" not in libraries)
        case "where":
            return x.dtype.kind != "b" or "torch" in libraries
        case "transpose" if not (are_numbers and len(rest) == 2):
            return False
        case "transpose" if x.ndim != 2 or [context.force(axis) % 2 for axis in rest] == [1, 0]:
            return x.ndim != 2
        case "repeat" if are_numbers and len(rest) > 2:
            return True
        case "max" | "min" | "squeeze" if not rest and not named:
            return False
    if "torch" not in libraries:
        if name in _ALWAYS_NUMPYS and not named and (name != "norm" or (rest and x.ndim > 1)):
            context.notify(f"x.{name}() is np.{name}; torch.{name}(x) differs {_ALWAYS_NUMPYS[name]}")
        return False
    if "numpy" not in libraries or name in _ALWAYS_NUMPYS:
        return True
    if name == "squeeze" or not named.keys().isdisjoint({"axis", "ddof", "keepdims"}):
        return False
    message = f"this program uses both NumPy and PyTorch, whose {name} methods differ"
    raise TcalcError(message, hint=f"write np.{name}(x, ...) or torch.{name}(x, ...)")
