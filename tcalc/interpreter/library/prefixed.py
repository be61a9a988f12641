"""The functions that exist only under a library's prefix, such as `np.block` and `F.nll_loss`.

Each is a few lines over the language's own functions, and so has their gradients. Their modules are imported on use.
"""

from __future__ import annotations

from collections.abc import Callable

from tcalc.interpreter.values import Value
from tcalc.ops.registry import Callee

TABLE: dict[str, Callable[..., Value]] = {}
"""By dotted path."""
IN_PLACE: set[str] = set()
"""The paths of those that give the new value of their first argument."""


def under(*places: str, in_place: bool = False) -> Callable[[Callee], Callee]:
    """A place that ends in a dot is a module, in which the function keeps its name. Any other is its whole path."""

    def register(call: Callee) -> Callee:
        for place in places:
            path = place + call.__name__.strip("_") * place.endswith(".")
            TABLE[path] = call
            IN_PLACE.update([path] * in_place)
        return call

    return register


def names_under(module: str) -> list[str]:
    return [name for path in TABLE for within, _, name in [path.rpartition(".")] if within == module]
