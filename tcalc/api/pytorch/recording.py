"""The output of every layer of a model, by forward hooks."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from tcalc.errors import DTypeError


@contextlib.contextmanager
def recording(model: Any) -> Iterator[dict[str, Any]]:
    """The model's own output is `out`. A later call is `name#2`, and the parts of a tuple are `name[0]` and so on."""
    if not isinstance(model, torch.nn.Module):
        raise DTypeError(f"record takes a torch.nn.Module, not {type(model).__name__}")
    seen: dict[str, Any] = {}
    calls: Counter[str] = Counter()

    def keep(name: str, module: Any, inputs: Any, output: Any) -> None:
        calls[name] += 1
        for key, tensor in _tensors(name if calls[name] == 1 else f"{name}#{calls[name]}", output):
            seen[key] = tensor.detach().clone()  # a later in-place relu would change it

    modules = dict(model.named_modules())
    own_name = next(name for name in ("out", *("out" + "_" * n for n in range(1, len(modules)))) if name not in modules)
    with contextlib.ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(keep, name or own_name)))
        yield seen


def _tensors(key: str, output: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(output, torch.Tensor):
        yield key, output
    elif isinstance(output, tuple | list | Mapping):
        for part, item in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _tensors(f"{key}[{part}]", item)
