"""From nodes to expressions. An op that is a function is written as one; any other by the rules that it states."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from tcalc.display.formula.algebra import Expr
from tcalc.display.formula.tensor_algebra import TensorAlgebra
from tcalc.display.tensors.plain import plain
from tcalc.dtypes import numeric
from tcalc.errors import TcalcError
from tcalc.graph.kinds import Leaf
from tcalc.graph.node import Node, originating
from tcalc.interpreter import Value
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.pointwise.logic import isnan
from tcalc.ops.reduce.reductions import kept_shape
from tcalc.ops.registry import FUNCTIONS, OPERATOR_FUNCTIONS
from tcalc.ops.variables import DETACH, VARIABLE
from tcalc.storage.generated import Counting, Random

_SYMBOLS = {function.name: symbol.replace("**", "^") for symbol, function in OPERATOR_FUNCTIONS.items()}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_LONGEST_LITERAL = 64


class Translator:
    def __init__(self, names: Mapping[str, Value]) -> None:
        self._names = {value: name for name, value in names.items() if isinstance(value, Node)}
        self._exprs: dict[Node, Expr] = {}
        self._algebra = TensorAlgebra()

    def formula(self, node: Node) -> Expr:
        """Of a name, the formula that it was given, unless it is plain data."""
        root = node
        if node.op is VARIABLE and (node not in self._names or (node.args[0].args and node.args[0].op is not DETACH)):
            node = node.args[0]
        try:
            return self._algebra.exactly(self._expr(node), node.shape)
        except _NoSource as missing:
            if root in self._names:
                return self._expr(root)
            raise missing.error from None

    def _expr(self, root: Node) -> Expr:
        exprs, forms = self._exprs, dict[Node, Node | str | None]()
        pending = [root]
        while pending:
            node = pending[-1]
            if node in self._names:
                exprs[pending.pop()] = self._algebra.expr(self._names[node], (), node.shape, head="name")
                continue
            if node not in forms:
                with originating(node.origin._replace(backward=True) if node.origin else None):
                    forms[node] = self._form(node)
            form = forms[node]
            if missing := [each for each in ([form] if isinstance(form, Node) else node.args) if each not in exprs]:
                pending += reversed(missing)
            elif isinstance(form, Node):
                exprs[pending.pop()] = exprs[form]
            elif pending.pop() not in exprs:
                parts = [exprs[arg] for arg in node.args]
                exprs[node] = self._filled(form, node, *parts) if form else self._written(node, *parts)
        return exprs[root]

    def _written(self, node: Node, *parts: Expr) -> Expr:
        if isinstance(node.op, Leaf):
            return self._constant(node) if node.op is CONSTANT else self._stored(node)
        return node.op.symbolic(self._algebra, node, *parts) if node.op.symbolic else self._function(node, *parts)

    def _form(self, node: Node) -> Node | str | None:
        """Other nodes to write instead, or a template. None if the algebra or the language has a word for the op."""
        op = node.op
        if form := op.formula(*node.args, **node.params) if callable(op.formula) else op.formula:
            return form
        if op.same_as is not None and not op.textbook:
            return node.args[op.same_as]
        if isinstance(op, Leaf) or op.symbolic or (op.name in FUNCTIONS and _options(node) is not None):
            return None
        if (rewrite := op.textbook or op.expand) and (other := rewrite(*node.args, **node.params)) is not None:
            return other
        what = f"{'the gradient of ' * node.origin.backward}{node.origin.function}" if node.origin else op.name
        raise _NoSource(node, f"{what} here takes an operation that the language has no word for")

    def _constant(self, node: Node) -> Expr:
        if node.size > _LONGEST_LITERAL:
            raise _NoSource(node, f"it uses {node.size:,} numbers that have no name", "give them one, and use that")
        value = node.params["value"] if node.op is CONSTANT else node.params["store"].load()
        if node.size == 1:
            return self._algebra.number(numeric(value if node.exact is None else node.exact).item())
        return self._algebra.expr("".join(plain(numeric(value))).replace("zeros", "$zeros"), (), node.shape)

    def _stored(self, node: Node) -> Expr:
        if isinstance(node.params["store"], Random):
            raise _NoSource(node, "it uses random numbers that have no name", "give them one, and use that")
        if isinstance(node.params["store"], Counting) and node.size != 1:
            return self._algebra.call("arange", [], node.shape, [str(node.size)])
        return self._constant(node)

    def _filled(self, template: str, node: Node, *parts: Expr) -> Expr:
        form = re.sub(r"(\w+\()", r"$\1", template)
        if isinstance(node.op, Elementwise):
            return self._algebra.expr(form, parts)
        whole = [self._algebra.exactly(part, arg.shape) for part, arg in zip(parts, node.args, strict=True)]
        return self._algebra.expr(form, whole, node.shape)

    def _function(self, node: Node, *parts: Expr) -> Expr:
        name, options = node.op.name, _options(node) or {}
        if isinstance(node.op, Elementwise):
            return self._elementwise(node, parts, options)
        axes: Any = node.params.get("axes", node.params.get("axis"))
        is_fold = "keepdims" in FUNCTIONS[name].signature.parameters and isinstance(axes, tuple)
        if is_fold and node.shape == kept_shape(node.args[0].shape, axes):
            others = [text for key, text in options.items() if key not in ("axis", "keepdims")]
            return self._algebra.fold(name, parts[0], node.args[0].shape, axes, others)
        whole = [self._algebra.exactly(part, arg.shape) for part, arg in zip(parts, node.args, strict=True)]
        return self._algebra.call(name, whole, node.shape, options.values())

    def _elementwise(self, node: Node, parts: tuple[Expr, ...], options: Mapping[str, str]) -> Expr:
        algebra, name = self._algebra, node.op.name
        symbol, kind = _SYMBOLS.get(name, ""), node.args[-1].dtype.kind
        is_guard = node.op is isnan or (symbol in ("==", "!=") and parts[1] is algebra.number(math.inf))
        if is_guard and node.origin and node.origin.backward:
            return algebra.number(symbol == "!=")  # A gradient's care for NaN and inf is no part of its formula.
        if name in ("real", "imag", "conj"):
            return algebra.part(name, *parts)
        if symbol in _COMPARISONS:
            return algebra.compare(symbol, *parts)
        if kind == "b" and symbol in ("&", "|", "unary ~"):
            return algebra.negate(*parts) if len(parts) == 1 else algebra.connect(symbol, *parts)
        if kind in "fc" and (rule := _ARITHMETIC.get(symbol)):
            return rule(algebra, *parts)
        if len(parts) == 1 and symbol:
            return algebra.prefix(symbol[-1], *parts)
        if symbol:
            return algebra.binary(symbol, *parts)
        return algebra.call(name, parts, None, options.values())


_ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "+": TensorAlgebra.add,
    "-": lambda algebra, a, b: algebra.add(a, algebra.scaled(b, -1)),
    "unary -": TensorAlgebra.minus,
    "*": TensorAlgebra.multiply,
    "/": TensorAlgebra.divide,
    "^": TensorAlgebra.power,
}


def _options(node: Node) -> dict[str, str] | None:
    """The node's params as arguments of its function, less the defaults. None if the function lacks one."""
    parameters = FUNCTIONS[node.op.name].signature.parameters
    options = {}
    for key, given in node.params.items():
        key = "axis" if key == "axes" else key
        if key not in parameters:
            return None
        value: Any = given[0] if key == "axis" and isinstance(given, tuple) and len(given) == 1 else given
        is_last = key == "axis" and parameters[key].default == -1 and value == node.args[0].ndim - 1
        is_default = value == parameters[key].default or (key, value) == ("ord", 2)
        if not (is_last or is_default):
            options[key] = f"{key}={value!r}".removesuffix(".0")
    return options


class _NoSource(Exception):
    def __init__(self, node: Node, problem: str, hint: str = "") -> None:
        self.error = TcalcError(f"this has no formula: {problem}", hint=hint, at=node.span)
