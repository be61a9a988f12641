"""Linear algebra and Fourier transforms."""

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
    Row("fft(x)", lambda x: np.fft.fft(x), x=ANY, **EXACT),
    Row('fft(x, 3, 0, "ortho")', lambda x: np.fft.fft(x, 3, 0, "ortho"), x=ANY, empty=False),
    Row("ifft(x)", lambda x: np.fft.ifft(x), x=ANY, **EXACT),
    Row('ifft(x, n=2, norm="forward")', lambda x: np.fft.ifft(x, n=2, norm="forward"), x=ANY),
]
