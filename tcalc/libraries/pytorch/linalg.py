"""Products, factorisations and Fourier transforms."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from tcalc.dtypes import DTYPES, Shape
from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch.registry import Several, converted, shared, torch_function, torch_functions
from tcalc.libraries.table import Value
from tcalc.ops.leaves import scalar_value
from tcalc.ops.linalg.contractions import cross, tensordot
from tcalc.ops.linalg.determinants import slogdet
from tcalc.ops.linalg.einsum import einsum
from tcalc.ops.linalg.least_squares import lstsq, matrix_rank
from tcalc.ops.linalg.nonsymmetric import eig, eigvals
from tcalc.ops.linalg.products import conjugate_transposed, transposed
from tcalc.ops.linalg.solving import cholesky, inv, solve
from tcalc.ops.linalg.spectra import svd
from tcalc.ops.pointwise.casts import Format
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import where
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.shape.creation import eye, zeros
from tcalc.ops.shape.triangles import tril, triu
from tcalc.ops.shape.views import concatenate, expand_dims, squeeze, take_item, take_range
from tcalc.ops.variables import straight_through

shared("", "matmul mm=matmul bmm=matmul mv=matmul dot vdot inner kron det slogdet inverse=inv matrix_power trace")
shared("", "tensordot")
shared("x.", "qr")
shared("linalg.", "cond det inv matmul matrix_norm matrix_power norm qr slogdet svdvals vecdot")
shared("fft.", "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift")


def _plus_product(input: Node, product: Node, beta: Node | None, alpha: Node | None) -> Node:
    """Where beta is 0 the input is not read, so it may be uninitialised."""
    product = product * alpha if alpha else product
    return product if beta and scalar_value(beta) == 0 else product + (input * beta if beta else input)


@torch_function("addmm baddbmm addmv")
def _addmm(input: Node, mat1: Node, mat2: Node, *, beta: Node | None = None, alpha: Node | None = None) -> Node:
    return _plus_product(input, mat1 @ mat2, beta, alpha)


@torch_function()
def _addbmm(input: Node, batch1: Node, batch2: Node, *, beta: Node | None = None, alpha: Node | None = None) -> Node:
    return _plus_product(input, tensordot(batch1, batch2, [(0, 2), (0, 1)]), beta, alpha)


@torch_function("_int_mm")
def _integer_product(input: Node, mat2: Node) -> Node:
    return converted(input, DTYPES["int32"]) @ converted(mat2, DTYPES["int32"])


@torch_function("_scaled_mm")
def _scaled_product(
    input: Node, mat2: Node, scale_a: Node, scale_b: Node, bias: Node | None = None, *, out_dtype: Format,
    use_fast_accum: bool = False,
) -> Node:  # fmt: skip
    """How a kernel adds is for `check` to judge."""
    if scale_a.shape[1:] not in ((), (1,)) or scale_b.shape[:-1] not in ((), (1,)):
        raise ShapeError("a scale is for the whole tensor, or for each row of the input or column of mat2")
    product = input @ mat2 * scale_a * scale_b
    return converted(product + bias if bias else product, out_dtype)


@torch_function("_grouped_mm")
def _grouped_product(input: Node, mat2: Node, offs: Shape | None = None) -> Node:
    """Each run of rows meets its own matrix, as tokens meet their experts."""
    if offs is None:
        return input @ mat2
    if (input.ndim, mat2.ndim) != (2, 3):
        raise ShapeError("with offs, this takes a matrix and a stack of them")
    runs = itertools.pairwise([0, *offs[:-1], input.shape[0]])
    return concatenate([take_range(input, 0, range(*run)) @ take_item(mat2, at) for at, run in enumerate(runs)])


@torch_function(sharing=Sharing.UNLESS_COMPUTED)
def _einsum(context: Context, equation: str, operands: Several) -> Node:
    """Unlike NumPy's, it sums over an ellipsis that the output leaves out."""
    terms, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow or "..." in output or "..." not in terms:
        return einsum(context, equation, *operands)
    whole = einsum(context, f"{terms}->...{output}", *operands)
    return sum_(whole, tuple(range(whole.ndim - len(output))))


@torch_function("linalg.cross")
def _cross(input: Node, other: Node, *, dim: int = -1) -> Node:
    return cross(input, other, axis=dim)


@torch_function("cross")
def _cross_along(input: Node, other: Node, dim: int) -> Node:
    return cross(input, other, axis=dim)


@torch_function()
def _logdet(input: Node) -> Node:
    sign, magnitude = slogdet(input)
    return where(sign < 0, math.nan, magnitude)


def _hermitian(a: Node) -> Node:
    """One triangle is read, and PyTorch shares its gradient with the other."""
    return straight_through(a, (a + conjugate_transposed(a)) / 2) if a.ndim > 1 and a.shape[-1] == a.shape[-2] else a


@torch_function("linalg.cholesky cholesky")
def _cholesky(A: Node, upper: bool = False) -> Node:
    return cholesky(_hermitian(A), upper=upper)


@torch_functions("eigh eigvalsh", "linalg.{}")
def _eigh(ours: str, A: Node, UPLO: str = "L") -> Value:
    return FUNCTIONS[ours].call(_hermitian(A), UPLO)


@torch_function("linalg.cholesky_ex")
def _cholesky_ex(A: Node, *, upper: bool = False, check_errors: bool = False) -> tuple[Node, Node]:
    return _cholesky(A, upper), zeros(A.shape[:-2], DTYPES["int32"])


@torch_function("linalg.inv_ex")
def _inv_ex(A: Node, *, check_errors: bool = False) -> tuple[Node, Node]:
    return inv(A), zeros(A.shape[:-2], DTYPES["int32"])


@torch_function("linalg.eig")
def _eig(context: Context, A: Node) -> Value:
    values, vectors = found = eig(context, A)
    return type(found)(cast(values, A.dtype.complex), cast(vectors, A.dtype.complex))


@torch_function("linalg.eigvals")
def _eigvals(context: Context, A: Node) -> Node:
    return cast(eigvals(context, A), A.dtype.complex)


@torch_function("linalg.svd")
def _svd(A: Node, full_matrices: bool = True) -> Value:
    return svd(A, full_matrices)


class Solution(NamedTuple):
    solution: Node


@torch_function("linalg.lstsq")
def _lstsq(A: Node, B: Node) -> Solution:
    return Solution(lstsq(A, B)[0])


@torch_function("linalg.solve")
def _solve(A: Node, B: Node, *, left: bool = True) -> Node:
    """A B that could be a matrix or a stack of vectors is the latter."""
    return squeeze(solve(A, expand_dims(B, (-1,))), (-1,)) if B.shape == A.shape[:-1] else _solved(A, B, left=left)


def _solved(a: Node, b: Node, *, left: bool = True) -> Node:
    return solve(a, b) if left else transposed(solve(transposed(a), transposed(b)))


@torch_function("linalg.solve_triangular")
def _solve_triangular(A: Node, B: Node, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Node:
    half = triu(A, int(unitriangular)) if upper else tril(A, -int(unitriangular))
    return _solved(half + eye(A.shape[-1], dtype=A.dtype.concrete) if unitriangular else half, B, left=left)


@torch_function()
def _cholesky_solve(input: Node, input2: Node, upper: bool = False) -> Node:
    factor = conjugate_transposed(input2) if upper else input2
    lower = straight_through(tril(factor), factor)
    return solve(conjugate_transposed(lower), solve(lower, input))


@torch_function("linalg.matrix_rank")
def _matrix_rank(A: Node) -> Node:
    return matrix_rank(A)
