"""The functions that exist under a library's prefix, such as `np.block` and `F.nll_loss`, by their dotted path.

Each is a few lines over tcalc's own functions, and so has their gradients. Their modules are imported on use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from types import MethodType
from typing import Any, NamedTuple

from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.ops.registry import Callee, Function

Value = Any
"""As an annotation: the argument as the program gave it, with a node for each tensor."""


class Entry(NamedTuple):
    function: Function
    sharing: Sharing = Sharing.COPY


class Updating(NamedTuple):
    """A result, and new values for some of the operands, such as running statistics."""

    result: Value
    updates: dict[Node, Node]


TABLE: dict[str, Entry] = {}


def unlisted(call: Callable[..., Any], name: str = "") -> Function:
    """A function that is not among the calculator's own."""
    return Function(name or call.__name__.strip("_"), call, (call.__doc__ or "").split("\n")[0], "", "", (), False, ())


@cache
def name_pairs(words: str) -> dict[str, str]:
    """Of `a b=c`, a for a and c for b."""
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in words.split()}


def under(*places: str, sharing: Sharing = Sharing.COPY, table: dict[str, Entry] = TABLE) -> Callable[[Callee], Callee]:
    """A place that ends in a dot is a module, in which the function keeps its name. Any other is its whole path."""

    def register(call: Callee) -> Callee:
        for place in places:
            path = place + call.__name__.strip("_") if place.endswith(".") else place
            table[path] = Entry(unlisted(call, path.rpartition(".")[2]), sharing)
        return call

    return register


def each_under(places: str, names: str, sharing: Sharing = Sharing.COPY) -> Callable[[Callee], Callee]:
    """A family of functions: each name fills the `{}` of the places, and is the first argument. See `name_pairs`."""

    def register(call: Callee) -> Callee:
        for name, ours in name_pairs(names).items():
            under(*places.replace("{}", name).split(), sharing=sharing)(MethodType(call, ours))
        return call

    return register


def names_under(module: str, paths: Iterable[str]) -> list[str]:
    return [name for path in paths for within, _, name in [path.rpartition(".")] if within == module]
