"""Derivatives, against their closed forms."""

import numpy as np

from tests.ops.samples import ANY, VECTOR, Row

ROWS = [
    Row("grad(sin(x), x)", lambda x: np.conj(np.cos(x)), x=ANY),
    Row("jacobian(sin(x), x)", lambda x: np.diag(np.conj(np.cos(x))), x=VECTOR),
    Row("hessian(sin(x), x)", lambda x: np.diag(-np.sin(x)), x=VECTOR, kinds="f"),
    Row("detach(x)", lambda x: x, x=ANY, kinds="biufc", orders=0),
    Row("gradcheck(sin(x), x)", lambda x: True, x=VECTOR),
    Row("minimize(sum, [1, 1], bounds=[(0.5, None), (-2, 3)])", lambda: [0.5, -2]),
]
