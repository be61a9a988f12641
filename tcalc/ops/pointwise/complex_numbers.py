"""Making complex numbers and taking them apart."""

from __future__ import annotations

from typing import Any

from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.pointwise.elementwise import Elementwise, ElementwiseFamily, cast, same
from tcalc.ops.shape.views import broadcast_to

family = ElementwiseFamily("complex")


def _join(xp: Library, re: Any, im: Any) -> Any:
    """`re + 1j*im` would turn an infinite part into NaN."""
    re, im = xp.broadcast_arrays(re, im)
    out = xp.empty(re.shape, f"complex{16 * re.dtype.itemsize}")
    out.real, out.imag = re, im
    return out


complex_ = family.elementwise(
    "complex",
    "The complex number with these parts.",
    example="complex([1, 0], 2)",
    result=lambda dtype: dtype.complex,
    accepts="f",
    compute=_join,
    c="$C($a, $b)",
    slope=(lambda re, im, out: 1, lambda re, im, out: 1j),
)


def _part(name: str, member: str, slope: complex) -> Elementwise:
    return Elementwise(
        name,
        dtype=same,
        result=lambda dtype: dtype.real,
        compute=lambda xp, x: getattr(x, name),
        c={"c": f"$a.{member}"},
        slope=lambda x, out: slope,
    )


_REAL, _IMAG = _part("real", "x", 1), _part("imag", "y", -1j)


_CONJ: Elementwise = Elementwise(
    "conj", dtype=same, ufunc="conjugate", c={"c": "$C($a.x, -$a.y)"}, adjoint=lambda g, node, _: conj(g)
)


@family.function("The real part.", example="real(3 + 4j)", keeps_zero=True)
def real(x: Node) -> Node:
    return _REAL(x) if x.dtype.kind == "c" else x


@family.function("The imaginary part.", example="imag(3 + 4j)", keeps_zero=True)
def imag(x: Node) -> Node:
    return _IMAG(x) if x.dtype.kind == "c" else broadcast_to(cast(0, x.dtype), x.shape)


@family.function("The complex conjugate.", example="conj(3 + 4j)", aliases="conjugate", keeps_zero=True)
def conj(x: Node) -> Node:
    return _CONJ(x) if x.dtype.kind == "c" else x
