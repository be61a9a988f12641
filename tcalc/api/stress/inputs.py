"""What the example says about each tensor, and the Python that draws another of its kind."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tcalc.api.devices import is_instance
from tcalc.api.stress.cases import Unfit
from tcalc.api.tensors import store_of
from tcalc.dtypes import Array, Shape, numeric

_ENOUGH = 4
"""Elements, for a pattern in them to be more than chance."""


class Library(NamedTuple):
    """How a library spells what differs. All but PyTorch draw their numbers with NumPy."""

    xp: str
    random: str
    seeding: str
    cast: str
    placing: str = ""
    """Copies {x} into new memory, where the library has strides that a kernel can get wrong."""


_NUMPY = Library("np", "np.random", "np.random.seed({seed})", '{x} = np.asarray({x}, "{dtype}")')
TORCH = Library(
    "torch",
    "torch",
    "torch.manual_seed({seed})",
    "{x} = {x}.to({device}torch.{dtype})",
    "{x} = {x}.new_full(({size},), {filling}).as_strided({shape}, {strides}, {offset}).copy_({x})",
)
_LIBRARIES = {
    ("torch", "Tensor"): TORCH,
    ("numpy", "ndarray"): _NUMPY._replace(
        placing="_memory, _values = np.full({size}, {filling}, {x}.dtype)[{offset}:], {x}\n"
        "{x} = np.ndarray({shape}, {x}.dtype, _memory, strides=np.multiply({strides}, {x}.itemsize))\n"
        "{x}[...] = _values"
    ),
    ("jax", "Array"): _NUMPY._replace(cast='{x} = jax.numpy.asarray({x}, "{dtype}")'),
    ("cupy", "ndarray"): _NUMPY._replace(cast='{x} = cupy.asarray({x}, "{dtype}")'),
}


def library_of(tensor: Any) -> Library | None:
    """None for a sparse or quantised tensor, which is never varied."""
    if is_instance(tensor, "torch", "Tensor") and (tensor.is_quantized or str(tensor.layout) != "torch.strided"):
        return None
    return next(library for kind, library in _LIBRARIES.items() if is_instance(tensor, *kind))


class Input:
    def __init__(self, name: str, tensor: Any, *, is_fixed: bool) -> None:
        self.name, self.tensor, self.shape = name, tensor, tuple(tensor.shape)
        self.dtype, self.is_fixed = str(tensor.dtype).removeprefix("torch."), is_fixed
        self._values = values = numeric(store_of(name, tensor).load()) if library_of(tensor) else np.zeros(0)
        known = values[~np.isnan(values)].real
        self.low: Any = known.min().item() if known.size else 0
        self.high: Any = known.max().item() if known.size else 0
        self.kind = self._kind()
        """`float`, `mask`, `index`, `integer` or `other`."""
        self.is_sorted = values.ndim == 1 and values.size >= _ENOUGH and self.low < self.high and _rises(values)
        rows = [values.reshape(-1), values] if self.kind == "index" and values.size > 1 else []
        self.distinct_over = next((each.ndim for each in rows if each.shape[-1] > 1 and _are_distinct(each)), 0)
        """1 if no two indices are equal, more if none in a row are, and else 0."""

    def _kind(self) -> str:
        values = self._values
        if values.size < 2 or values.dtype.kind == "c":
            return "other"
        if values.dtype.kind in "iu":
            is_wide = values.itemsize >= 4 and self.high > 0
            return "index" if is_wide and len(np.unique(values[values < 0])) <= 1 else "integer"
        has_two_values = (
            values.size >= _ENOUGH and self.low < self.high and np.isin(values, (self.low, self.high)).all()
        )
        return "mask" if values.dtype.kind == "b" or has_two_values else "float"

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes, from the one with the largest stride."""
        strides = self.tensor.stride() if hasattr(self.tensor, "stride") else getattr(self.tensor, "strides", ())
        axes = range(len(self.shape))
        is_telling = strides and all(strides) and 1 not in self.shape
        return tuple(sorted(axes, key=lambda axis: -abs(strides[axis])) if is_telling else axes)

    def is_offsets_into(self, length: int) -> bool:
        """As `cu_seqlens` is."""
        values = self._values
        return self.kind == "index" and values.ndim == 1 and (self.low, self.high) == (0, length) and _rises(values)

    def drawn(self, library: Library, shape: Shape, high: int, *, must_differ: bool) -> list[str]:
        """Lines that give the name new values. `high` is the largest index that is valid."""
        x, xp, values, sizes = self.name, library.xp, self._values, ", ".join(map(str, shape))
        uniform, normal = (f"{library.random}.{function}({sizes})" for function in ("rand", "randn"))
        if values.size == 1 or not shape:
            return [f"{x} = {xp}.full({shape}, {literal(values.flat[0].item(), xp)})"]
        if values.dtype.kind == "c":
            return [f"{x} = {normal} + 1j * {normal}"]
        if self.kind == "mask":
            mask = f"{uniform} < {np.mean(values == self.high) if self.low < self.high else 0.5:.2g}"
            high_and_low = ", ".join(literal(end, xp) for end in (self.high, self.low))
            return [f"{x} = {mask}" if values.dtype.kind == "b" else f"{x} = {xp}.where({mask}, {high_and_low})"]
        if self.kind == "index":
            padded = [f"{x}[{uniform} < {np.mean(values < 0):.2g}] = {self.low}"] if self.low < 0 else []
            return [f"{x} = {self._indices(library, shape, high + 1, must_differ)}", *padded]
        if values.dtype.kind in "biu":
            return [f"{x} = {library.random}.randint({int(self.low)}, {int(self.high) + 1}, {shape})"]
        return [f"{x} = {_like(values, uniform, normal)}"]

    def _indices(self, library: Library, shape: Shape, places: int, must_differ: bool) -> str:
        if not self.distinct_over:
            return f"{library.random}.randint(0, {max(places, 1)}, {shape})"
        *rows, count = (math.prod(shape),) if self.distinct_over == 1 else shape
        if count > places and must_differ:
            raise Unfit
        shuffled = f"{library.random}.rand({', '.join(map(str, (*rows, max(places, count))))}).argsort(-1)"
        return f"{shuffled}[..., :{count}].reshape({shape})" + (f" % {max(places, 1)}" if count > places else "")


def literal(number: Any, xp: str) -> str:
    return repr(number) if np.isfinite(number) else repr(number).replace("inf", f"{xp}.inf").replace("nan", f"{xp}.nan")


def _like(values: Array, uniform: str, normal: str) -> str:
    """Values of one sign keep their range, since they may be variances or probabilities."""
    values = values[abs(values) < 1e30].astype(np.float64)
    if not values.any():
        return normal
    low, high, mean, spread = values.min(), values.max(), values.mean(), values.std()
    if low == high:
        return f"{low:.2g} * (0.5 + {uniform})"
    if low >= 0 or high <= 0:
        near, sign = (low, "+") if low >= 0 else (high, "-")
        return f"{near:.3g} {sign} {0.99 * (high - low):.3g} * {uniform}"
    scaled = normal if 0.7 < spread < 1.4 else f"{spread:.2g} * {normal}"
    return scaled if abs(mean) < spread / 2 else f"{mean:.2g} + {scaled}"


def _rises(values: Array) -> bool:
    return bool((values[1:].real >= values[:-1].real).all())


def _are_distinct(rows: Array) -> bool:
    """Padding aside."""
    ordered = np.sort(rows)
    return bool(((ordered[..., 1:] != ordered[..., :-1]) | (ordered[..., 1:] < 0)).all())
