"""Linear algebra."""

import numpy as np

from tests.ops.samples import ANY, OTHER, VECTOR, Row

SQUARE = np.array([[4.0, 1.25, -0.75], [0.375, 3.125, 0.875], [-1.125, 0.625, 5.25]])
STACK = np.stack([SQUARE, SQUARE.T + np.diag([3, 0.5, 1])])
CUBE = np.stack([ANY.T, OTHER.T])
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0.5, -1]])
EXACT, NUMBERS = {"kinds": "biufc"}, {"kinds": "iufc"}


def einsum(subscripts, **inputs):
    source = f'einsum("{subscripts}", {", ".join(inputs)})'
    return Row(source, lambda **given: np.einsum(subscripts, *given.values()), **EXACT, **inputs)


ROWS = [
    Row("matmul(a, b)", lambda a, b: a @ b, a=ANY, b=OTHER.T, **EXACT),
    Row("a @ b", lambda a, b: a @ b, a=STACK, b=VECTOR, **EXACT),
    Row("b @ a", lambda a, b: b @ a, a=CUBE, b=ANY, **EXACT),
    Row("dot(a, a)", lambda a: np.dot(a, a), a=VECTOR, **EXACT),
    Row("dot(a, b)", lambda a, b: np.dot(a, b), a=ANY, b=CUBE, **EXACT),
    Row("outer(a, b)", lambda a, b: np.outer(a, b), a=ANY, b=VECTOR, **EXACT),
    Row("trace(a)", lambda a: np.trace(a), a=ANY, **EXACT),
    Row("trace(a, -1, 1, 2)", lambda a: np.trace(a, -1, 1, 2), a=STACK, **EXACT),
    einsum("ij,kj", a=ANY, b=OTHER),
    einsum("...ii,i,...ij->j...", a=STACK, b=VECTOR, c=CUBE),
    Row("solve(a, b)", lambda a, b: np.linalg.solve(a, b), a=STACK, b=VECTOR, **NUMBERS),
    Row("solve(a, b)", lambda a, b: np.linalg.solve(a, b), a=SQUARE, b=CUBE),
    Row("inv(a)", lambda a: np.linalg.inv(a), a=STACK, **NUMBERS),
    Row("det(a)", lambda a: np.linalg.det(a), a=STACK, **NUMBERS),
    Row("det(singular)", lambda singular: np.linalg.det(singular), singular=SINGULAR, kinds="f"),
    Row("slogdet(-a)[0]", lambda a: np.linalg.slogdet(-a)[0], a=STACK),
    Row("slogdet(a)[1]", lambda a: np.linalg.slogdet(a)[1], a=STACK, **NUMBERS),
    Row("cholesky(a)", lambda a: np.linalg.cholesky(a), a=STACK, **NUMBERS),
    Row("cholesky(a, upper=True)", lambda a: np.linalg.cholesky(a, upper=True), a=SQUARE),
    Row("eigvalsh(a)", lambda a: np.linalg.eigvalsh(a), a=STACK, **EXACT),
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
    Row("cross(a, b, axis=0)", lambda a, b: np.cross(a, b, axis=0), a=ANY, b=SQUARE, empty=False),
    Row("matrix_transpose(a)", lambda a: np.matrix_transpose(a), a=CUBE, kinds="f"),
]
