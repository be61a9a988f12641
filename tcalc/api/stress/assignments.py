"""Whether a PyTorch function assigns to elements by a tensor of indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tcalc.api.checking.runs import Call, mapped, snapshot, tensors_of
from tcalc.api.pytorch.running import buffers_kept
from tcalc.api.pytorch.tracing import as_torch

_ASSIGNMENTS = ("setitem", "index_put", "index_copy", "scatter", "put")


def assigns_by_index(function: Callable[..., Any], call: Call) -> bool:
    found = []

    class Watch(TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if getattr(func, "__name__", "").strip("_") in _ASSIGNMENTS:
                adds = kwargs.get("accumulate") or kwargs.get("reduce") or args[-1] is True
                found.append(not adds and any("int" in str(x.dtype) for x in tensors_of([args[1:], kwargs])))
            return func(*args, **kwargs)

    args, kwargs = mapped(call, lambda x: snapshot(as_torch(x)))
    with buffers_kept(function), torch.no_grad(), Watch():
        function(*args, **kwargs)
    return any(found)
