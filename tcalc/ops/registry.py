"""The table of functions. The interpreter, help, completion and the reference page all read it.

A function's Python signature is its signature in the language, and each annotation tells the interpreter what to make
of the argument: see `tcalc.interpreter.arguments`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, Protocol, TypeVar

from tcalc.dtypes import Array
from tcalc.graph.node import OPERATORS, Node, importing_module
from tcalc.ops import index

Callee = TypeVar("Callee", bound=Callable[..., Any])


class Context(Protocol):
    """What a function can ask of the run. A first parameter named `context` gets it, and is hidden from the user."""

    backward_pass: dict[Any, Any]
    """The steps of the last one, which a gradient of the same value for another name takes up."""

    def force(self, node: Node) -> Array:
        """The value of a node now, for what decides a shape."""

    def true_places(self, mask: Node) -> Node:
        """The flat positions at which a mask holds. Their count is a length, so it is computed now."""

    def notify(self, note: str) -> None: ...

    def open(self, path: str, key: str | None) -> Any:
        """A tensor or container from a file."""

    def next_draw(self) -> tuple[int, int]:
        """The seed, and a number that no earlier random tensor had."""


class Function:
    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        summary: str,
        example: str,
        family: str,
        aliases: tuple[str, ...],
        keeps_zero: bool,
        ignores: tuple[str, ...] = (),
    ) -> None:
        self.name = name
        self.call = call
        self.summary = summary
        self.example = example
        self.family = family
        self.aliases = aliases
        self.module = importing_module()
        self.keeps_zero = keeps_zero
        """It is unary and maps 0 to 0, so a sparse tensor stays sparse."""
        self.ignores = ignores
        """NumPy's keywords that only concern memory or speed. They are accepted, and change nothing."""

    @cached_property
    def signature(self) -> inspect.Signature:
        """As the user sees it."""
        signature = inspect.signature(self.call)
        return signature.replace(parameters=[p for p in signature.parameters.values() if p.name != "context"])

    @cached_property
    def takes_context(self) -> bool:
        return len(inspect.signature(self.call).parameters) > len(self.signature.parameters)

    def apply(self, arguments: Sequence[Any], context: Context) -> Any:
        """Calls it with a value for every parameter, in their order."""
        names = [name for name, p in self.signature.parameters.items() if p.kind is p.KEYWORD_ONLY]
        cut = len(arguments) - len(names)
        leading = [context] if self.takes_context else []
        return self.call(*leading, *arguments[:cut], **dict(zip(names, arguments[cut:], strict=True)))

    @property
    def usage(self) -> str:
        """Such as `sum(x, axis=None, keepdims=False)`."""
        parameters = [p.replace(annotation=p.empty) for p in self.signature.parameters.values()]
        return f"{self.name}({', '.join(map(str, parameters))})"


class FunctionTable(Mapping[str, Function]):
    """By name and by alias. It knows every name at once, and imports a function's module when that is looked up."""

    def __init__(self) -> None:
        self._loaded: dict[str, Function] = {}

    def add(self, spelling: str, function: Function) -> None:
        assert spelling not in self._loaded, spelling
        self._loaded[spelling] = function

    def load_all(self) -> None:
        for module in sorted(index.modules()):
            import_module(module)

    @cached_property
    def _modules(self) -> dict[str, str]:
        if (modules := index.read()) is None:
            self.load_all()
            modules = {name: f.module for name, f in self._loaded.items() if f.module.startswith(f"{__package__}.")}
            index.write(modules)
        return modules

    def __getitem__(self, name: str) -> Function:
        if name not in self._loaded:
            import_module(self._modules[name])
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or name in self._modules

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._modules, *self._loaded}))

    def __len__(self) -> int:
        return len({*self._modules, *self._loaded})


FUNCTIONS = FunctionTable()


class Family:
    """A group of functions in the reference."""

    def __init__(self, name: str) -> None:
        self.name = name

    def function(
        self,
        summary: str,
        *,
        example: str,
        name: str = "",
        aliases: str = "",
        operators: tuple[str, ...] = (),
        keeps_zero: bool = False,
        ignores: str = "",
    ) -> Callable[[Callee], Callee]:
        """Enters a Python function in the language, under its own name less a trailing underscore."""

        def register(call: Callee) -> Callee:
            own_name = name or call.__name__.rstrip("_")
            others, ignored = tuple(aliases.split()), tuple(ignores.split())
            entry = Function(own_name, call, summary, example, self.name, others, keeps_zero, ignored)
            for spelling in (own_name, *entry.aliases):
                FUNCTIONS.add(spelling, entry)
            for symbol in operators:
                OPERATORS[symbol] = call
                OPERATOR_FUNCTIONS[symbol] = entry
            return call

        return register


OPERATOR_FUNCTIONS: dict[str, Function] = {}
"""By symbol; a prefix operator is `unary -`."""
