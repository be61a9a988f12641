"""The layers of neural networks. The references follow the formulas in PyTorch's manual."""

import numpy as np
from scipy import special

from tests.ops.samples import ANY, OTHER, VECTOR, Extreme, Row

REAL = {"kinds": "f", "empty": False}
BATCH = np.stack([ANY.T, OTHER.T])
SHIFT = VECTOR[::-1] / 2
LABELS = np.array([[2, -100], [0, 1]])
MASK = np.array([[True, False, True], [False, False, False], [False, True, True]])


def standardised(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def attention(q, k, v, mask=True, scale=0.5**0.5):
    terms = np.exp(q @ k.mT * scale) * mask
    return terms / np.maximum(terms.sum(-1, keepdims=True), 1e-300) @ v


def smoothed_loss(x, w, labels):
    counted = labels != -100
    chosen = (labels[:, None] == np.arange(3)[:, None]) * w[:, None]
    weights = 0.75 * chosen + 0.25 / 3 * w[:, None] * counted[:, None]
    return -(weights * special.log_softmax(x, 1)).sum() / chosen.sum()


ROWS = [
    Row("linear(x, w, b)", lambda x, w, b: x @ w.T + b, x=BATCH, w=OTHER.T, b=VECTOR, kinds="ifc", empty=False),
    Row("layer_norm(x, 3, w, b)", lambda x, w, b: standardised(x, 1) * w + b, x=ANY, w=VECTOR, b=SHIFT, **REAL),
    Row("layer_norm(x, (3, 2), eps=0.5)", lambda x: standardised(x, (1, 2), 0.5), x=BATCH, kinds="if", floating=True),
    Row(
        "rms_norm(x, 3, w, 0.125)",
        lambda x, w: x / np.sqrt((x**2).mean(1, keepdims=True) + 0.125) * w,
        x=ANY,
        w=VECTOR,
        **REAL,
    ),
    Row(
        "group_norm(x, 2, w)",
        lambda x, w: standardised(x.reshape(1, 2, 6), 2).reshape(x.shape) * w[:, None],
        x=BATCH.reshape(1, 4, 3),
        w=ANY.ravel()[:4],
        **REAL,
    ),
    Row(
        "batch_norm(x, m, v, bias=m)",
        lambda x, m, v: (x - m[:, None]) / np.sqrt(v[:, None] + 1e-5) + m[:, None],
        x=BATCH,
        m=VECTOR,
        v=abs(SHIFT),
        **REAL,
    ),
    Row(
        "batch_norm(x, None, None, w, training=True)",
        lambda x, w: standardised(x, (0, 2)) * w[:, None],
        x=BATCH,
        w=VECTOR,
        **REAL,
    ),
    Row("scaled_dot_product_attention(q, k, v, mask)", attention, q=BATCH, k=OTHER.T / 2, v=ANY.T, mask=MASK, **REAL),
    Row(
        "scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.25, enable_gqa=True)",
        lambda q, k: attention(q, k.repeat(2, 0), k.repeat(2, 0), np.tri(2, 3), 0.25),
        q=np.concatenate([BATCH[:, 1:], BATCH[:, :2] / 2]),
        k=BATCH,
        orders=1,
        **REAL,
    ),
    Row(
        "cross_entropy(x, labels, w, label_smoothing=0.25)",
        smoothed_loss,
        x=BATCH,
        w=abs(VECTOR),
        labels=LABELS,
        **REAL,
    ),
    Row(
        'cross_entropy(x, p, reduction="none")',
        lambda x, p: -(p * special.log_softmax(x, 1)).sum(1),
        x=ANY,
        p=abs(OTHER) / 4,
        kinds="f",
    ),
    Row("one_hot(labels)", lambda labels: np.eye(4, dtype=int)[labels], labels=[[3, 0], [1, 1]]),
]

ROOT_TWO = 2**0.5
EXTREMES = [
    Extreme("layer_norm(x, 3)", [ROOT_TWO, -1 / ROOT_TWO, -1 / ROOT_TWO], x=[1.7e308, -1.7e308, -1.7e308]),
    Extreme("layer_norm(x, 3)", [ROOT_TWO, -1 / ROOT_TWO, -1 / ROOT_TWO], x=np.float32([3e38, -3e38, -3e38])),
    Extreme("layer_norm(x, 2, eps=0)", [-1, 1], x=np.float32([16777215, 16777216])),
    Extreme("group_norm(x, 1)", [[0, 0, 0]], x=[[1e300, 1e300, 1e300]]),
    Extreme("rms_norm(x, 2, eps=0)", [1, -1], x=[1e-200, -1e-200]),
    Extreme("grad(rms_norm(x, 2)[0], x)", lambda x: 1 / (2 * abs(x)), x=np.float32([1e30, -1e30])),
    Extreme("rms_norm(x, 2)", [1, -1], x=np.float16([60000, -60000]), dtype="float16"),
    Extreme("cross_entropy(x, [1, 1])", 1.5e308, x=[[1e308, -0.5e308], [1e308, -0.5e308]]),
    Extreme("cross_entropy(x, 0)", np.exp(-100), x=[100.0, 0, -np.inf]),
    Extreme("gelu(x, 'tanh')", [0, 0, 1e300, np.inf], x=[-np.inf, -1e300, 1e300, np.inf]),
    Extreme("grad(gelu(x, 'tanh'), x)", [0, 0, 1, 1], x=np.float32([-np.inf, -1e30, 1e30, np.inf])),
    Extreme("grad(elu(x), x)", [0, 1], x=[-np.inf, 1e300]),
]
