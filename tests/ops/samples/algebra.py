"""Linear algebra."""

import numpy as np

from tests.ops.samples import ANY, OTHER, VECTOR, Extreme, Row

SQUARE = np.array([[4.0, 1.25, -0.75], [0.375, 3.125, 0.875], [-1.125, 0.625, 5.25]])
STACK = np.stack([SQUARE, SQUARE.T + np.diag([3, 0.5, 1])])
CUBE = np.stack([ANY.T, OTHER.T])
TURN = np.array([[0.5, -2, 0.25], [1.25, 1, -0.75], [0.375, 0.625, 3]])
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0.5, -1]])
HUGE = np.array([[1.5e308, 1.5e308], [-1.5e308, 1.5e308]])
EXACT, NUMBERS = {"kinds": "biufc"}, {"kinds": "iufc"}


def einsum(subscripts, **inputs):
    source = f'einsum("{subscripts}", {", ".join(inputs)})'
    return Row(source, lambda **given: np.einsum(subscripts, *given.values()), **EXACT, **inputs)


def upright(vectors):
    """Columns that start with a positive element. A GPU's signs are not LAPACK's."""
    return vectors * np.sign(vectors[..., :1, :])


def eigenvalues(a):
    """Real where they all are. From 2.5 on, NumPy's are always complex."""
    values = np.linalg.eigvals(a)
    return values if np.iscomplexobj(a) or values.imag.any() else values.real


ROWS = [
    Row("matmul(a, b)", lambda a, b: a @ b, a=ANY, b=OTHER.T, **EXACT),
    Row("a @ b", lambda a, b: a @ b, a=STACK, b=VECTOR, **EXACT),
    Row("b @ a", lambda a, b: b @ a, a=CUBE, b=ANY, **EXACT),
    Row("dot(a, a)", lambda a: np.dot(a, a), a=VECTOR, **EXACT),
    Row("dot(a, b)", lambda a, b: np.dot(a, b), a=ANY, b=CUBE, **EXACT),
    Row("outer(a, b)", lambda a, b: np.outer(a, b), a=ANY, b=VECTOR, **EXACT),
    Row("trace(a)", lambda a: np.trace(a), a=ANY, **EXACT),
    Row("trace(a, -1, 1, 2)", lambda a: np.trace(a, -1, 1, 2), a=STACK, **EXACT),
    Row("einsum(a, [0, 1], b, [30, 1], [30, 0])", lambda a, b: b @ a.T, a=ANY, b=SQUARE, kinds="f", orders=1),
    einsum("ij,kj", a=ANY, b=OTHER),
    einsum("...ii,i,...ij->j...", a=STACK, b=VECTOR, c=CUBE),
    Row("solve(a, b)", lambda a, b: np.linalg.solve(a, b), a=STACK, b=VECTOR, **NUMBERS),
    Row("solve(a, b)", lambda a, b: np.linalg.solve(a, b), a=SQUARE, b=CUBE),
    Row("inv(a)", lambda a: np.linalg.inv(a), a=STACK, **NUMBERS),
    Row("det(a)", lambda a: np.linalg.det(a), a=STACK, **NUMBERS),
    Row("det(singular)", lambda singular: np.linalg.det(singular), singular=SINGULAR, kinds="f"),
    Row("slogdet(-a)[0]", lambda a: np.linalg.slogdet(-a)[0], a=STACK),
    Row("slogdet(a)[1]", lambda a: np.linalg.slogdet(a)[1], a=STACK, **NUMBERS),
    Row("cholesky(a, upper=False)", lambda a: np.linalg.cholesky(a), a=STACK, **NUMBERS),
    Row("cholesky(a, upper=True)", lambda a: np.linalg.cholesky(a, upper=True), a=SQUARE),
    Row('eigvalsh(a, "L")', lambda a: np.linalg.eigvalsh(a), a=STACK, **EXACT),
    Row('eigvalsh(a, "U")', lambda a: np.linalg.eigvalsh(a, "U"), a=SQUARE),
    Row("svdvals(a)", lambda a: np.linalg.svdvals(a), a=CUBE, **EXACT),
    Row("svdvals(a.T)", lambda a: np.linalg.svdvals(a.T), a=ANY.T),
    Row(
        "solve(a, b)",
        lambda a, b: np.linalg.solve(a, b),
        a=np.kron(SQUARE, np.eye(6)) + 1 / 8,
        b=np.arange(18) / 8,
        orders=0,
    ),
    Row('eigh(a, "L")[0]', lambda a: np.linalg.eigh(a)[0], a=STACK, **NUMBERS),
    Row('eigh(a, "L")[1] * sign(eigh(a, "L")[1][:1])', lambda a: upright(np.linalg.eigh(a)[1]), a=SQUARE, slack=10),
    Row("svd(a)[1]", lambda a: np.linalg.svd(a)[1], a=CUBE, **NUMBERS),
    Row("svd(a)[2] * sign(svd(a)[2][:, :1])", lambda a: upright(np.linalg.svd(a)[2].T).T, a=SQUARE, slack=10),
    Row(
        "svd(a, False)[0] * sign(svd(a, False)[0][..., :1, :])",
        lambda a: upright(np.linalg.svd(a, False)[0]),
        a=CUBE,
        slack=10,
    ),
    Row("abs(svd(a)[2])", lambda a: abs(np.linalg.svd(a)[2]), a=ANY, slack=10, orders=1),
    Row("eig(a)[1]", lambda a: np.linalg.eig(a)[1], a=TURN, slack=10, empty=False),
    Row("eigvals(a)", eigenvalues, a=np.triu(STACK) + 1 / 8, **NUMBERS),
    Row("qr(a)[0]", lambda a: np.linalg.qr(a)[0], a=CUBE, **NUMBERS),
    Row('qr(a, "complete")[0]', lambda a: np.linalg.qr(a, "complete")[0], a=ANY.T, kinds="f"),
    Row('qr(a, "r")', lambda a: np.linalg.qr(a, "r"), a=ANY),
    Row("pinv(a)", lambda a: np.linalg.pinv(a), a=CUBE, **NUMBERS),
    Row("pinv(a)", lambda a: np.linalg.pinv(a), a=ANY),
    Row("pinv(a, 0.6)", lambda a: np.linalg.pinv(a, 0.6), a=SQUARE, kinds="f", orders=1),
    Row("lstsq(a, b)[0]", lambda a, b: np.linalg.lstsq(a, b)[0], a=ANY.T, b=VECTOR, **NUMBERS),
    Row("lstsq(a, b)[1]", lambda a, b: np.linalg.lstsq(a, b)[1], a=ANY.T, b=SQUARE, orders=1, slack=2),
    Row("matrix_rank(a)", lambda a: np.linalg.matrix_rank(a), a=np.stack([SINGULAR, SQUARE]), kinds="if"),
    Row("cond(a)", lambda a: np.linalg.cond(a), a=CUBE, kinds="if"),
    Row("cond(a, 1)", lambda a: np.linalg.cond(a, 1), a=STACK, kinds="f"),
    Row("vector_norm(a, ord=3)", lambda a: np.linalg.vector_norm(a, ord=3), a=CUBE, kinds="f"),
    Row("matrix_norm(a, ord=1)", lambda a: np.linalg.matrix_norm(a, ord=1), a=STACK, kinds="f"),
    Row("matrix_power(a / 4, 5)", lambda a: np.linalg.matrix_power(a / 4, 5), a=STACK, slack=3),
    Row("matrix_power(a, 0)", lambda a: np.linalg.matrix_power(a, 0), a=STACK, **EXACT),
    Row("matrix_power(a, -2)", lambda a: np.linalg.matrix_power(a, -2), a=SQUARE, **NUMBERS),
    Row("tensordot(a, b)", lambda a, b: np.tensordot(a, b), a=CUBE, b=ANY.T, **EXACT),
    Row("tensordot(a, b, ([2, 1], [0, 1]))", lambda a, b: np.tensordot(a, b, ([2, 1], [0, 1])), a=CUBE, b=ANY),
    Row("inner(a, b)", lambda a, b: np.inner(a, b), a=ANY, b=STACK),
    Row("vecdot(a, b, axis=0)", lambda a, b: np.vecdot(a, b, axis=0), a=ANY.T, b=VECTOR, **EXACT),
    Row("vdot(a, b)", lambda a, b: np.vdot(a, b), a=ANY, b=OTHER.T),
    Row("kron(a, b)", lambda a, b: np.kron(a, b), a=VECTOR, b=ANY, **EXACT),
    Row("cross(a, b)", lambda a, b: np.cross(a, b), a=ANY, b=VECTOR, empty=False, **NUMBERS),
    Row(
        "cross(a, b, axis=0)",
        lambda a, b: np.cross(np.pad(a, ((0, 1), (0, 0))), b, axis=0),
        a=ANY,
        b=SQUARE,
        empty=False,
    ),
    Row("matrix_transpose(a)", lambda a: np.matrix_transpose(a), a=CUBE, kinds="f"),
]

EXTREMES = [
    Extreme("solve(a, a[:, 0])", [1, 0], a=HUGE),
    Extreme("det(a)", lambda a: a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0], a=[[6e-310, 1e300], [3e-310, 4e300]]),
    Extreme("diag(pinv(a))", lambda a: [1 / (2 * a[0, 0])] * 2, a=HUGE),
    Extreme("matrix_rank(a)", 2, a=HUGE),
    Extreme("cond(a)", 1, a=HUGE),
    Extreme("cond(a, 1)", 2, a=HUGE * 1e-320),
    Extreme("lstsq(a, b)[0]", [0.5], a=[[1.5e308], [1.5e308]], b=[0.5e308, 1e308]),
    Extreme("eigvalsh(a)", [-1.5e308, 1.5e308], a=[[0, 1.5e308], [1.5e308, 0]]),
    Extreme("svd(a)[1]", [5e-310], a=[[3e-310, 4e-310]]),
    Extreme('qr(a, "r")', [[-5e300]], a=[[3e300], [4e300]]),
    Extreme("eigvals(a)", [1e300j, -1e300j], a=[[0, -1e300], [1e300, 0]]),
    Extreme("matrix_power(a, 90)[0, 1]", 2880067194370816120, a=[[1, 1], [1, 0]]),
    Extreme("vecdot(a, a)", lambda a: a @ a, a=[3037000499, 7]),
]
