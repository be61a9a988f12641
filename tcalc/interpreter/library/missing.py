"""Honest errors for what NumPy, SciPy or PyTorch has and tcalc lacks: no guess at a typo."""

from __future__ import annotations

import os
from functools import cache

from tcalc.errors import Span, TcalcError

_LIBRARIES = {"numpy": "NumPy", "scipy": "SciPy", "torch": "PyTorch", "math": "Python"}
_REMEDIES = {
    "optim": "write the step under `with torch.no_grad():`, as in w -= 0.1 * w.grad, or use minimize(f, x0)",
    "toarray todense to_dense": "write dense(x)",
    "vectorize frompyfunc": "write the formula on whole tensors, or a comprehension",
    "poly1d": "keep the coefficients, and write polyval(p, x)",
    "as_strided": "write sliding_window_view(x, shape)",
    "save savez savetxt": "results are written with -o FILE, or in the REPL with :save",
    "loadtxt genfromtxt fromfile": 'write load("FILE")',
    "curve_fit least_squares": "write a loss, and use minimize(loss, x0)",
    "Linear Conv2d Module Sequential LayerNorm": "there are no layers: call F.linear(x, weight, bias) and its kin",
}
REMEDIES = {name: remedy for names, remedy in _REMEDIES.items() for name in names.split()}


class UnknownName(TcalcError):
    """A name, attribute or member that does not exist."""


@cache
def _names() -> dict[str, set[str]]:
    """By module. `scripts/library_names.py` writes the file."""
    with open(os.path.join(os.path.dirname(__file__), "library_names.txt"), encoding="utf-8") as file:
        sections = [section.split() for section in file.read().split("\n\n")]
    return {module.rstrip(":"): set(names) for module, *names in sections}


def written(module: str) -> str:
    return module.replace("numpy", "np").replace("torch.nn.functional", "F")


def lacking(module: str, name: str, at: Span | None = None) -> UnknownName:
    message = f"{_LIBRARIES[module.split('.')[0]]} has {written(module)}.{name}, and tcalc does not"
    return UnknownName(message, hint=REMEDIES.get(name, ""), at=at)


def names_in(module: str) -> set[str]:
    return _names().get(module, set())


def refuse_member(module: str, name: str) -> None:
    if name in names_in(module):
        raise lacking(module, name)


def modules_with(name: str) -> list[str]:
    """Those with a function of this name. One or two letters are more likely a function of the user's."""
    found = [module for module, names in _names().items() if name in names and len(name) > 2]
    return [module for module in found if module not in ("numpy.ndarray", "torch.Tensor")]
