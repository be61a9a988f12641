"""Products, factorisations, distances and Fourier transforms."""

from __future__ import annotations

from functools import partial
from typing import Any

from tcalc.api.pytorch.operators.registry import Operand, call, rule, straight_through, templates

templates(
    mm="{0} @ {1}",
    bmm="{0} @ {1}",
    mv="{0} @ {1}",
    dot="{0} @ {1}",
    matmul="{0} @ {1}",
    vdot="conj({0}) @ {1}",
    _int_mm="int32({0}) @ int32({1})",
    trace="trace({0})",
    linalg_inv="inv({0})",
    linalg_det="det({0})",
    linalg_svdvals="svdvals({0})",
    linalg_matrix_power="matrix_power({0}, {1})",
    linalg_cross="cross({0}, {1}, axis={2})",
)
rule("linear")(partial(call, "linear"))


def _parts(text: str, count: int) -> list[str]:
    return [f"{text}[{at}]" for at in range(count)]


rule("linalg_slogdet")(lambda a: _parts(f"slogdet({a})", 2))
rule("linalg_eigh")(lambda a, triangle: _parts(f"eigh({_hermitian(a)}, {triangle!r})", 2))
rule("linalg_eigvalsh")(lambda a, triangle: f"eigvalsh({_hermitian(a)}, {triangle!r})")
rule("linalg_svd")(lambda a, full, driver: _parts(f"svd({a}, full_matrices={full})", 3))
rule("linalg_qr")(lambda a, mode: _parts(f"qr({a}, {mode!r})", 2) if mode != "r" else NotImplemented)


def _hermitian(a: Operand) -> str:
    """One triangle is read, and PyTorch shares its gradient with the other."""
    return straight_through(a, f"(({a} + conj(matrix_transpose({a}))) / 2)")


@rule("cholesky linalg_cholesky")
def _cholesky(a: Operand, upper: bool) -> str:
    return call("cholesky", _hermitian(a), upper=(upper, False))


def _no_errors(a: Operand) -> str:
    return f"zeros({a.shape[:-2]}, dtype=int32)"


rule("linalg_cholesky_ex")(lambda a, upper, checks: (_cholesky(a, upper), _no_errors(a)))
rule("linalg_inv_ex")(lambda a, checks: (f"inv({a})", _no_errors(a)))


@rule("einsum")
def _einsum(equation: str, operands: tuple[Operand, ...], path: Any) -> str:
    """PyTorch sums over an ellipsis that the output leaves out, which NumPy refuses."""
    terms, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow or "..." in output or "..." not in terms:
        return call("einsum", repr(equation), *operands)
    count = max(x.ndim - len(term) + 3 for term, x in zip(terms.split(","), operands, strict=True) if "..." in term)
    return f"sum({call('einsum', repr(f'{terms}->...{output}'), *operands)}, axis={tuple(range(count))})"


def _triangle(a: Operand, upper: bool, unit: bool = False) -> str:
    half = "triu" if upper else "tril"
    return f"({half}({a}, {1 if upper else -1}) + eye({a.shape[-1]}, dtype={a.dtype}))" if unit else f"{half}({a})"


def _solved(a: Any, b: Operand, left: bool) -> str:
    return f"solve({a}, {b})" if left else f"matrix_transpose(solve(matrix_transpose({a}), matrix_transpose({b})))"


rule("linalg_solve_triangular")(lambda a, b, upper, left, unit: _solved(_triangle(a, upper, unit), b, left))


@rule("triangular_solve")
def _triangular_solve(b: Operand, a: Operand, upper: bool, transposed: bool, unit: bool) -> tuple[str, None]:
    triangle = _triangle(a, upper, unit)
    return _solved(f"matrix_transpose({triangle})" if transposed else triangle, b, True), None


@rule("linalg_pinv.atol_rtol_tensor")
def _pinv(a: Operand, atol: Operand | None, rtol: Operand | None, hermitian: bool) -> Any:
    default = f"{max(a.shape[-2:])} * finfo({a.dtype}).eps"
    return NotImplemented if atol or hermitian else f"pinv({a}, rtol={rtol or default})"


@rule("cholesky_solve")
def _cholesky_solve(b: Operand, factor: Operand, upper: bool) -> str:
    half = _triangle(factor, upper)
    first, second = (half, f"conj(matrix_transpose({half}))")[:: -1 if upper else 1]
    return f"solve({second}, solve({first}, {b}))"


@rule("linalg_solve")
def _solve(a: Operand, b: Operand, left: bool) -> str:
    if b.ndim > 1 and b.shape == a.shape[:-1]:
        return f"solve({a}, {b}[..., None])[..., 0]"
    return _solved(a, b, left)


def _add_product(product: str, x: Operand, a: Operand, b: Operand, beta: Any, alpha: Any) -> str:
    beta, alpha = (beta, alpha) if a.is_inexact else (int(beta), int(alpha))
    product = product.format(a, b) if alpha == 1 else f"({alpha}) * ({product.format(a, b)})"
    return product if beta == 0 else f"{product} + {x}" if beta == 1 else f"{product} + ({beta}) * {x}"


rule("addmm.default baddbmm.default addmv")(partial(_add_product, "{} @ {}"))
rule("addbmm")(partial(_add_product, "einsum('bij,bjk->ik', {}, {})"))


@rule("_grouped_mm")
def _grouped_product(a: Operand, b: Operand, ends: Operand | None, bias: Operand | None, dtype: str | None) -> Any:
    """Each run of rows meets its own matrix, as tokens meet their experts."""
    if bias or (ends and (a.ndim, b.ndim) != (2, 3)):
        return NotImplemented
    if not ends:
        return f"{a} @ {b}"
    rows = f"({ends}[_i - 1] if _i else 0):({ends}[_i] if _i < {ends.size - 1} else {a.shape[0]})"
    return f"concatenate([{a}[{rows}] @ {b}[_i] for _i in range({ends.size})])"


@rule("cdist _cdist_forward")
def _cdist(a: Operand, b: Operand, p: float, mode: Any = None) -> str:
    return f"np.linalg.vector_norm({a}[..., None, :] - {b}[..., None, :, :], axis=-1, ord={p})"


@rule("_pdist_forward")
def _pdist(x: Operand, p: float) -> str:
    return f"{_cdist(x, x, p)}[triu(ones({(x.shape[0],) * 2}, dtype=bool), 1)]"


def _norm(scaling: int, is_forward: bool) -> tuple[str, str]:
    """PyTorch's 0, 1 and 2 divide by 1, by the root of the length and by the length."""
    return ("backward", "ortho", "forward")[scaling if is_forward else 2 - scaling], "backward"


@rule("_fft_c2c")
def _fft(x: Operand, dims: tuple[int, ...], scaling: int, is_forward: bool) -> str:
    return call("fftn" if is_forward else "ifftn", x, axes=(dims, None), norm=_norm(scaling, is_forward))


@rule("_fft_r2c")
def _real_fft(x: Operand, dims: tuple[int, ...], scaling: int, one_sided: bool) -> str:
    return call("rfftn" if one_sided else "fftn", x, axes=(dims, None), norm=_norm(scaling, True))


@rule("_fft_c2r")
def _inverse_real_fft(x: Operand, dims: tuple[int, ...], scaling: int, length: int) -> str:
    lengths = (*(x.shape[dim] for dim in dims[:-1]), length)
    return call("irfftn", x, lengths, dims, norm=_norm(scaling, False))
