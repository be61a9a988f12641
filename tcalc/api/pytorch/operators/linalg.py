"""Products, factorisations, distances and Fourier transforms."""

from __future__ import annotations

from functools import partial
from typing import Any

from tcalc.api.pytorch.operators.table import Operand, call, rule, templates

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
    linalg_eigvalsh="eigvalsh({0}, {1!r})",
    linalg_cholesky="cholesky({0}, upper={1})",
    linalg_matrix_power="matrix_power({0}, {1})",
    linalg_cross="cross({0}, {1}, axis={2})",
)
rule("linalg_slogdet")(lambda a: (f"slogdet({a})[0]", f"slogdet({a})[1]"))
rule("linear")(partial(call, "linear"))
rule("einsum")(lambda equation, operands, path: call("einsum", repr(equation), *operands))


@rule("linalg_solve")
def _solve(a: Operand, b: Operand, left: bool) -> str:
    if b.ndim > 1 and b.shape == a.shape[:-1]:
        return f"solve({a}, {b}[..., None])[..., 0]"
    return f"solve({a}, {b})" if left else f"matrix_transpose(solve(matrix_transpose({a}), matrix_transpose({b})))"


@rule("addmm.default baddbmm.default addmv")
def _add_product(x: Operand, a: Operand, b: Operand, beta: Any, alpha: Any) -> str:
    product = f"{a} @ {b}" if alpha == 1 else f"({alpha}) * ({a} @ {b})"
    return product if beta == 0 else f"{product} + {x}" if beta == 1 else f"{product} + ({beta}) * {x}"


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
