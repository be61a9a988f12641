"""Eigenvalues and eigenvectors of any square matrix."""

from __future__ import annotations

import math
from typing import Any

from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.checks import noted
from tcalc.ops.linalg.bases import phase_of
from tcalc.ops.linalg.divided_differences import ROUNDING
from tcalc.ops.linalg.matrices import in_double, iterating, largest_in, on_diagonal, require_matrices, rounded_to
from tcalc.ops.linalg.products import MatrixCall, as_column, as_row, family, transposed
from tcalc.ops.linalg.solving import inverse_or_nan
from tcalc.ops.linalg.spectra import Eigensystem
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.complex_numbers import conj, imag, real
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.reduce.argmax import argmax
from tcalc.ops.reduce.reductions import any_, sum_
from tcalc.ops.registry import Context
from tcalc.ops.shape.creation import counting
from tcalc.ops.variables import detach


def _compute(xp: Library, a: Any) -> Any:
    return tuple(part.astype("complex128") for part in iterating(xp, xp.linalg.eig, a))


def _eigensystem(a: Node) -> list[Node]:
    """Values and vectors come from one routine, so that their order agrees."""
    return _EIG.nodes([a], [(a.shape[:-1], a.dtype.complex), (a.shape, a.dtype.complex)])


def _adjoint(g: Node, node: Node, position: int) -> Node:
    """A step d moves the values by the diagonal of t = V^-1 d V, and turns the vectors by the rest of t over the gaps.

    That leaves their lengths and phases free, which `_normalised` then fixes.
    """
    values, vectors = _eigensystem(node.args[0])
    left = transposed(inverse_or_nan(vectors))
    if not node.params["result"]:
        return (left * as_row(g)) @ transposed(vectors)
    gaps = as_row(values) - as_column(values)
    is_tied = ~on_diagonal(gaps) & (abs_(gaps) <= ROUNDING * largest_in(as_row(values)))
    core = where(is_tied, math.nan, where(on_diagonal(gaps), 0, transposed(vectors) @ g / gaps))
    note = "the eigenvectors of a matrix with a repeated eigenvalue have no gradient"
    return left @ noted(core, any_(is_tied, (-2, -1), keepdims=True), note) @ transposed(vectors)


_EIG = MatrixCall("eig", compute=_compute, adjoint=_adjoint, formula=lambda a, result: f"eig({{}})[{result}]")


def _normalised(vectors: Node) -> Node:
    """Of length 1, with the largest element real. LAPACK's are so already; this tells the gradient."""
    if not vectors.size:
        return vectors
    held = detach(vectors)
    is_largest = equal(as_column(counting(vectors.shape[-1])), argmax(abs_(real(held)) - abs_(imag(held)), -2, True))
    largest = sum_(where(is_largest, vectors, 0), (-2,), keepdims=True)
    return vectors / (phase_of(largest) * sqrt(sum_(real(vectors * conj(vectors)), (-2,), keepdims=True)))


@family.function(
    "The eigenvalues of any square matrix, in no order, and its eigenvectors as columns. They are real if all can be.",
    example="eig([[1, 0], [0, 2]])",
)
def eig(context: Context, a: Node) -> Eigensystem:
    require_matrices("eig", a)
    values, vectors = _eigensystem(in_double(a))
    parts = [values, _normalised(vectors)]
    if a.dtype.kind != "c" and not context.force(any_(abs_(imag(values)) > 0)):
        parts = [real(part) for part in parts]
    return Eigensystem(*(rounded_to(a.dtype, part) for part in parts))


@family.function("eig(a)[0].", example="eigvals([[0, -1], [1, 0]])")
def eigvals(context: Context, a: Node) -> Node:
    require_matrices("eigvals", a)
    return eig(context, a).eigenvalues
