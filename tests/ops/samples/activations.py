import numpy as np
from scipy import special

from tests.ops.samples import ANY, Row, unary

REAL = {"kinds": "biuf", "floating": True}

ROWS = [
    unary("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    unary("log_sigmoid", special.log_expit, **REAL),
    unary("softplus", lambda x: np.logaddexp(x, 0), **REAL),
    unary("relu", lambda x: np.maximum(x, np.zeros_like(x)), kinds="biuf", floating=False),
    unary("gelu", lambda x: x * special.ndtr(x), **REAL),
    Row(
        'gelu(x, approximate="tanh")',
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        x=ANY,
        **REAL,
    ),
    Row("leaky_relu(x, 0.25)", lambda x: np.where(x > 0, x, x / 4), x=ANY, **REAL),
    unary("elu", lambda x: np.where(x > 0, x, np.expm1(x)), **REAL),
    unary("silu", lambda x: x * special.expit(x), **REAL),
    unary("softmax", lambda x: special.softmax(x, axis=-1), **REAL),
    unary("log_softmax", lambda x: special.log_softmax(x, axis=-1), **REAL),
    Row("softmax(x, axis=0)", lambda x: np.exp(x) / np.exp(x).sum(0), x=ANY, kinds="f"),
    Row("logsumexp(x)", lambda x: np.log(np.exp(x).sum()), x=ANY, kinds="f"),
    Row("logsumexp(x, axis=1, keepdims=True)", lambda x: np.log(np.exp(x).sum(1, keepdims=True)), x=ANY, **REAL),
]
