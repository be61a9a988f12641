"""Eigenvalues and singular values, and their vectors.

Both come from a = U diag(s) V^H, where a Hermitian matrix has U = V. The gradient of a function of s is U diag(g) V^H.
That is an op of its own, because it stays smooth where values repeat, while U and V do not.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tcalc.errors import DTypeError
from tcalc.graph.kinds import MATRICES, Composite, Library, Walker
from tcalc.graph.node import Node, ancestry
from tcalc.ops.checks import noted
from tcalc.ops.linalg.bases import for_first_columns, phase_of
from tcalc.ops.linalg.divided_differences import ROUNDING, DividedDifferences
from tcalc.ops.linalg.matrices import (
    hermitian,
    in_double,
    iterating,
    largest_in,
    on_diagonal,
    require_matrices,
    rounded_to,
    symmetric_or_refused,
)
from tcalc.ops.linalg.products import MatrixCall, as_column, as_row, conjugate_transposed, family, transposed
from tcalc.ops.pointwise.arithmetic import abs_, quotient
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.reduce.reductions import any_, max_, sum_
from tcalc.ops.shape.views import BROADCAST, concatenate, take_slice

# The forms of the decomposition. Signs are arbitrary, so values and vectors that belong together name the same one.
_HERMITIAN, _THIN, _FULL = "hermitian", "thin", "full"
_SMALL_ORDER = 16


class Eigensystem(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


class SingularSystem(NamedTuple):
    U: Node
    S: Node
    Vh: Node


def _decompose(xp: Library, a: Any, form: str) -> Any:
    if form == _HERMITIAN:
        return tuple(iterating(xp, xp.linalg.eigh, a))
    u, s, vh = iterating(xp, lambda a: xp.linalg.svd(a, full_matrices=form == _FULL), a)
    return s, u, vh.conj().swapaxes(-1, -2)


def _find_values(xp: Library, a: Any, form: str) -> Any:
    return iterating(xp, xp.linalg.eigvalsh if form == _HERMITIAN else lambda a: xp.linalg.svd(a, compute_uv=False), a)


def _values_alone(xp: Library, a: Any, form: str) -> Any:
    """LAPACK's way without vectors rounds even the values of a diagonal matrix, and saves little on a small one."""
    return _decompose(xp, a, form)[0] if max(a.shape[-2:]) <= _SMALL_ORDER else _find_values(xp, a, form)


_DECOMPOSE = MatrixCall("decompose", compute=_decompose, alone={0: _values_alone})
_FIND_VALUES = MatrixCall("find_values", compute=_find_values)


def _results(a: Node, form: str) -> list[Node]:
    """The values, U and, unless it is U, V."""
    stack, count = a.shape[:-2], min(a.shape[-2:])
    sides = a.shape[-1:] if form == _HERMITIAN else a.shape[-2:]
    vectors = [((*stack, n, n if form == _FULL else count), a.dtype) for n in sides]
    return _DECOMPOSE.nodes([a], [((*stack, count), a.dtype.real), *vectors], form=form)


def _values(a: Node, form: str, *, alone: bool) -> Node:
    """Finding them `alone` is quicker, unless the vectors are found anyway."""
    return VALUES.node([a], (*a.shape[:-2], min(a.shape[-2:])), a.dtype.real, form=form, alone=alone)


def _expand_values(a: Node, form: str, alone: bool) -> Node:
    values = _results(a, form)[0]
    return _FIND_VALUES.node([a], values.shape, values.dtype, form=form) if alone else values


def _decomposed(a: Node, form: str, tie: float = ROUNDING) -> tuple[Node, Node, Node]:
    """U, s and V. Values that differ by less than `tie` times the largest count as repeated."""
    sides = [
        VECTORS.node([a], like.shape, a.dtype, form=form, side=at, tie=tie)
        for at, like in enumerate(_results(a, form)[1:])
    ]
    return sides[0], _values(a, form, alone=False), sides[-1]


def _thin(vectors: Node, s: Node) -> Node:
    return take_slice(vectors, -1, 0, s.shape[-1])


def _symmetric(m: Node) -> Node:
    return (m + conjugate_transposed(m)) / 2


def _outside(basis: Node, m: Node) -> Node:
    """The part of m that the columns of `basis` do not span."""
    return m - basis @ (conjugate_transposed(basis) @ m)


def _assembled(u: Node, v: Node, core: Node, for_u: Node, for_v: Node) -> Node:
    """The gradient for a, given that for U^H a V, and for how U and V would leave their own span."""
    total = u @ core @ conjugate_transposed(v)
    if u.shape[-2] > v.shape[-2]:
        total = total + _outside(u, for_u) @ conjugate_transposed(v)
    if u.shape[-2] < v.shape[-2]:
        total = total + u @ conjugate_transposed(_outside(v, for_v))
    return conj(total)


def _vectors_adjoint(g: Node, node: Node, position: int) -> Node | None:
    """That for V is that for U, with a^H in the place of a."""
    (a,), (form, side, tie) = node.args, (node.params[name] for name in ("form", "side", "tie"))
    if not a.size:
        return None
    u, s, v = _decomposed(a, form, tie)
    pull = for_first_columns(conj(g), node, s.shape[-1])
    u, v = (_thin(v, s), _thin(u, s)) if side else (_thin(u, s), _thin(v, s))
    sizes, gaps = max_(abs_(pull), (-2,)), as_row(s) - as_column(s)
    # A vector that nothing uses may belong to a repeated value. One that its value scales to 0 is still used.
    is_unused = equal(sizes, 0) & all(source.op is not VALUES for source in ancestry([g]))
    turn = conjugate_transposed(u) @ pull
    turn = turn - conjugate_transposed(turn)
    if form == _HERMITIAN:
        core = where(on_diagonal(turn), 0, turn / gaps / 2)
    else:
        core = turn / gaps * (as_row(s) / (as_row(s) + as_column(s)))
        is_phase = ~as_row(is_unused & equal(s, 0)) & (a.dtype.kind == "c")
        core = where(on_diagonal(turn), where(is_phase, turn / (4 * as_row(s)), 0), core)
    core = where(as_row(is_unused) & as_column(is_unused) & equal(gaps, 0), 0, core)
    # Between repeated values the quotient is rounding error over rounding error.
    matters = as_row(sizes) + as_column(sizes) > tie**0.5 * largest_in(pull)
    is_lost = ~on_diagonal(turn) & matters & (abs_(gaps) <= tie * largest_in(as_row(s)))
    note = "the vectors of a repeated eigenvalue or singular value have no gradient; the values alone have one"
    core = noted(where(is_lost, math.nan, core), any_(is_lost, (-2, -1), keepdims=True), note)
    total = u @ core
    if u.shape[-2] > u.shape[-1]:
        total = total + _outside(u, where(as_row(is_unused & equal(s, 0)), 0, pull / as_row(s)))
    total = total @ conjugate_transposed(v)
    return transposed(total) if side else conj(total)


def _recomposed_adjoint(g: Node, node: Node, position: int, gradients: Walker) -> Node:
    (a, weights), singular = node.args, node.params["form"] != _HERMITIAN
    (u, s, v), step = _decomposed(a, node.params["form"]), conj(g)
    u, s, v = _thin(u, s), _values(a, **node.params), _thin(v, s)
    if position == 1:
        return real(sum_(conj(u) * (step @ v), (-2,)))
    inner = conjugate_transposed(u) @ step @ v
    slopes = DividedDifferences(weights, s, VALUES, gradients, singular=singular)
    core = where(on_diagonal(inner), 0, slopes.between_values() * _symmetric(inner))
    if not singular:
        return _assembled(u, v, core, u, v)
    twist = slopes.across_zero() * (inner - _symmetric(inner))
    twist = twist if a.dtype.kind == "c" else where(on_diagonal(inner), 0, twist)
    ratio = slopes.from_zero()
    return _assembled(u, v, core + twist, step @ v * ratio, conjugate_transposed(step) @ u * ratio)


def _expand_recomposed(a: Node, weights: Node, form: str, alone: bool) -> Node:
    is_repeated = a.op is BROADCAST and a.args[0].shape[-2:] == a.shape[-2:]
    u, s, v = _decomposed(a.args[0] if is_repeated else a, form)
    return (_thin(u, s) * as_row(weights)) @ conjugate_transposed(_thin(v, s))


def _values_adjoint(g: Node, node: Node, position: int) -> Node | None:
    (a,) = node.args
    return conj(RECOMPOSED.node([a, g], a.shape, a.dtype, **node.params)) if a.size else None


def _vectors_formula(a: Node, form: str, side: int, tie: float) -> str:
    if form == _HERMITIAN:
        return "eigh({})[1]"
    call = f"svd({{}}, {form == _FULL})"
    return f"conj(matrix_transpose({call}[2]))" if side else f"{call}[0]"


VALUES = MatrixCall(
    "spectral_values",
    expand=_expand_values,
    adjoint=_values_adjoint,
    formula=lambda a, form, alone: "eigvalsh({})" if form == _HERMITIAN else "svdvals({})",
)
VECTORS = MatrixCall(
    "spectral_vectors",
    expand=lambda a, form, side, tie: _results(a, form)[1 + side],
    adjoint=_vectors_adjoint,
    formula=_vectors_formula,
)
RECOMPOSED = Composite(
    "recomposed",
    expand=_expand_recomposed,
    adjoint=_recomposed_adjoint,
    takes_walker=True,
    over=MATRICES,
    formula=_expand_recomposed,
)


def _one_triangle(function: str, a: Node, triangle: str | None, general: str) -> Node:
    require_matrices(function, a)
    if triangle is None:
        a = symmetric_or_refused(a, function, f'use {general}, or pass UPLO="L" if that is meant')
    elif triangle.upper() not in ("L", "U"):
        raise DTypeError('UPLO must be "L" or "U"', operands=[1])
    return hermitian(in_double(a), upper=triangle in ("U", "u"))


def _with_fixed_phases(a: Node, form: str, like: Node) -> tuple[Node, Node, Node]:
    """U, s and V, with the first row of a complex V real, so that their gradient is defined. LAPACK mostly does so."""
    u, s, v = _decomposed(a, form, max(ROUNDING, 4 * quotient(like.dtype).wide.epsilon))
    if a.dtype.kind != "c" or not a.size:
        return u, s, v
    phases = phase_of(take_slice(_thin(u if a.shape[-2] < a.shape[-1] else v, s), -2, 0, 1))
    u, v = (concatenate([_thin(x, s) / phases, take_slice(x, -1, s.shape[-1])], -1) for x in (u, v))
    return u, s, v


@family.function(
    'The eigenvalues of a symmetric or Hermitian matrix, ascending. Only its "L"ower or "U"pper triangle is read.',
    example="eigvalsh([[2, 1], [1, 2]])",
)
def eigvalsh(a: Node, UPLO: str | None = None) -> Node:
    return rounded_to(a.dtype, _values(_one_triangle("eigvalsh", a, UPLO, "eigvals"), _HERMITIAN, alone=True))


@family.function("eigvalsh(a), and the eigenvectors as columns.", example="eigh([[3, 0], [0, 1]])")
def eigh(a: Node, UPLO: str | None = None) -> Eigensystem:
    vectors, values, _ = _with_fixed_phases(_one_triangle("eigh", a, UPLO, "eig"), _HERMITIAN, a)
    return Eigensystem(rounded_to(a.dtype, values), rounded_to(a.dtype, vectors))


@family.function("The singular values, descending.", example="svdvals([[3, 0], [0, -4], [0, 0]])")
def svdvals(x: Node) -> Node:
    require_matrices("svdvals", x, square=False)
    return rounded_to(x.dtype, _values(in_double(x), _THIN, alone=True))


@family.function(
    "(U, S, Vh) with a == U*S @ Vh, where full_matrices adds the vectors that make U and Vh square.",
    example="svd([[0, 2], [3, 0]])[1]",
)
def svd(a: Node, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> SingularSystem | Node:
    require_matrices("svd", a, square=hermitian)
    whole = _one_triangle("svd", a, "L", "") if hermitian else in_double(a)
    if not compute_uv:
        return rounded_to(a.dtype, svdvals(whole))
    u, s, v = _with_fixed_phases(whole, _FULL if full_matrices and a.shape[-1] != a.shape[-2] else _THIN, a)
    return SingularSystem(*(rounded_to(a.dtype, part) for part in (u, s, conjugate_transposed(v))))
