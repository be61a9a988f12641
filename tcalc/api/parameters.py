"""The names that a Python function gives its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """For so many positional arguments. Those that have no name of their own are x, y, z, x3 and so on."""
    # `Function.apply` takes what that class's `forward` does, after its context.
    owner = getattr(function, "__self__", None)
    is_apply = isinstance(owner, type) and function.__name__ == "apply" and hasattr(owner, "forward")
    try:
        parameters = inspect.signature(getattr(owner if is_apply else function, "forward", function)).parameters
    except (TypeError, ValueError):
        parameters = inspect.Signature().parameters
    names = [name for name, parameter in parameters.items() if parameter.kind in _BY_POSITION]
    names = names[is_apply and "setup_context" not in vars(owner) :][:count]
    spare = (name for name in ("x", "y", "z", *(f"x{number}" for number in range(3, count + 3))) if name not in names)
    return names + [next(spare) for _ in range(count - len(names))]
