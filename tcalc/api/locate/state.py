"""The tensors inside arguments, caches and modules, and copies of those that share nothing which a run could change."""

from __future__ import annotations

import contextlib
import copy
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tcalc.api.checking.runs import random_state_kept

Path = tuple[Any, ...]


class Attribute(str):
    """A step of a path that goes into an object, such as a cache, and not into a tuple, a list or a dict."""


def rebuilt(tree: Any, change: Callable[[Path, Any], Any], kinds: Any = torch.Tensor) -> Any:
    """A copy in which each tensor is what `change` makes of it. What occurs twice in the tree does so in the copy."""
    done: dict[int, Any] = {}

    def visit(path: Path, old: Any) -> Any:
        if id(old) in done:
            return done[id(old)]
        if isinstance(old, kinds):
            return change(path, old)
        if isinstance(old, tuple) and not isinstance(old, torch.Size):
            parts = [visit((*path, at), part) for at, part in enumerate(old)]
            return type(old)(*parts) if hasattr(old, "_fields") else type(old)(parts)
        if not isinstance(old, list | dict) and not _holds_state(old):
            return old
        done[id(old)] = new = copy.copy(old)
        if isinstance(old, list | dict):
            for key, part in old.items() if isinstance(old, dict) else enumerate(old):
                new[key] = visit((*path, key), part)
        else:
            vars(new).update({key: visit((*path, Attribute(key)), part) for key, part in vars(old).items()})
        return new

    return visit((), tree)


def _holds_state(given: Any) -> bool:
    """Modules and functions stay themselves, and so do the standard library's objects, such as loggers and locks."""
    is_standard = type(given).__module__.partition(".")[0] in sys.stdlib_module_names
    return isinstance(given, types.SimpleNamespace) or (
        hasattr(given, "__dict__") and not (callable(given) or is_standard or torch.is_tensor(given))
    )


def tensors_by_path(tree: Any) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    rebuilt(tree, found.setdefault)
    return found


def numbers_by_path(tree: Any) -> dict[Path, Any]:
    """Those inside an object are its settings, and are left out."""
    found: dict[Path, Any] = {}
    rebuilt(tree, found.setdefault, int | float | complex)
    return {path: number for path, number in found.items() if not is_in_cache(path)}


def is_in_cache(path: Path) -> bool:
    return any(isinstance(step, Attribute) for step in path)


@contextlib.contextmanager
def state_kept(*modules: Any) -> Iterator[None]:
    """Inside, modules work on copies of their buffers, hooks and other attributes. Only parameters are not copied."""
    before = {part: dict(vars(part)) for module in modules for part in module.modules()}
    clones: dict[int, Any] = {}

    def cloned(path: Path, x: Any) -> Any:
        if not isinstance(x, torch.nn.Parameter) and id(x) not in clones:
            clones[id(x)] = x.detach().clone()
        return clones.get(id(x), x)

    try:
        for part, attributes in zip(before, rebuilt(list(before.values()), cloned), strict=True):
            vars(part).update(attributes)
        with random_state_kept():
            yield
    finally:
        for part, attributes in before.items():
            vars(part).clear()
            vars(part).update(attributes)
