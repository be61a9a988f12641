"""PyTorch's meaning, for scripts and for traced references alike. A function that is not here is never NumPy's."""

from __future__ import annotations

import functools

from tcalc.libraries import matrices  # noqa: F401
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch import (  # noqa: F401 (they fill the table)
    activations,
    creation,
    layers,
    linalg,
    losses,
    pointwise,
    reductions,
    resampling,
    selection,
    shapes,
)
from tcalc.libraries.pytorch.registry import SHARED
from tcalc.libraries.table import TABLE, Entry, names_under
from tcalc.ops.registry import FUNCTIONS

FUNCTIONAL, TENSOR = "torch.nn.functional", "torch.Tensor"
_RENAMED = {
    **dict.fromkeys(("dim", "dims"), ("axis", "axes")),
    "keepdim": ("keepdims",),
    "diagonal": ("k",),
    "shifts": ("shift",),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "axis": ("dim",),
    "keepdims": ("keepdim",),
    "size": ("shape",),
}
_PLACES = {"input": 0, "A": 0, "other": 1, "exponent": 1}
WITHOUT_EFFECT = {"device", "grad_fn", "layout", "pin_memory", "non_blocking", "memory_format"}
"""Keywords that only say where a tensor lies."""


@functools.cache
def entry_at(path: str) -> Entry | None:
    if path in SHARED:
        return Entry(FUNCTIONS[SHARED[path][0]], SHARED[path][1])
    return TABLE.get(path)


def function(name: str) -> Entry | None:
    modules = ("torch", FUNCTIONAL, "torch.linalg", "torch.fft")
    return next(filter(None, (entry_at(f"{module}.{name}") for module in modules)), None)


def method(name: str) -> Entry | None:
    """One such as `mul_` computes what `mul` does. Unless that is a view, it writes the result back."""
    found = entry_at(f"{TENSOR}.{name}") or entry_at(f"torch.{name}")
    if found or not name.endswith("_") or name.endswith("__"):
        return found
    pure = method(name[:-1])
    return pure and pure._replace(sharing=Sharing.IN_PLACE if pure.sharing is Sharing.COPY else Sharing.REARRANGING)


def members_of(module: str) -> list[str]:
    return names_under(module, [*TABLE, *SHARED])


def parameter_for(keyword: str, parameters: list[str]) -> str | None:
    """The name that a function shared with NumPy has for one of PyTorch's keywords."""
    by_place = parameters[_PLACES[keyword] :][:1] if keyword in _PLACES else ()
    return next((name for name in (keyword, *_RENAMED.get(keyword, ()), *by_place) if name in parameters), None)
