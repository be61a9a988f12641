"""Every kind of stage that the planner makes for large work, on tensors that lie on the device."""

import numpy as np
import pytest

from tcalc.api.devices import placed
from tests.engine.plans import as_if_large
from tests.support import CUPY, assert_matches, evaluate

PROGRAMS = {
    "scatter": "(index_add(a, 0, i, b), grad(a[i], a, b), grad(a[:, i[:12] % 12], a, b), bincount(i))",
    "assignment": "y = a; y[i[:5]] += b[:5]; y[::3, 2:] = 0; (y, grad(y, a, b))",
    "overlap-add": "w = sliding_window_view(a, 5, axis=0); (max(w, axis=-1), grad(w, a, w))",
    "convolution": "x = a.reshape(2, 2, 6, 12); o = conv2d(x, b[:6, :6].reshape(2, 2, 3, 3), stride=2); grad(o, x, o)",
    "tiny products": "(a.reshape(-1, 2, 3) @ b.reshape(-1, 3, 2)[::-1], a.reshape(-1, 2, 2) @ b[:2, :2])",
    "thin products": "((a @ b[0]) @ a, a[:, :1] @ b[:1], a.T @ b[:, :2], a[0] @ b[1])",
    "selection": "(median(a, axis=0), quantile(a, 0.3), grad(median(a, axis=1), a), topk(a, 3)[1])",
    "joins": "y = concatenate([a[:, 3:], -b[:, :3]], 1); (pad(y, 1), roll(y, 2, 0))",
    "scans": "s = cumsum(a, 0); (s, grad(s, a, b), cumprod(a, 1))",
    "one pass": "(argmax(a), argmin(a, axis=0), var(a, axis=0), logsumexp(a))",
    "several results": "q, r = qr(a.reshape(-1, 3, 2)); (q @ r, slogdet(a[:12])[1])",
}


@pytest.mark.parametrize("tile", [None, 100])
@pytest.mark.parametrize("name", PROGRAMS)
def test_stage(cupy, name, tile):
    rng = np.random.default_rng(0)
    inputs = {
        "a": rng.random((12, 24), "float32").T,
        "b": rng.random((24, 12), "float32"),
        "i": np.arange(24) ** 2 % 24,
    }
    there = {name: cupy.asarray(array) for name, array in inputs.items()}
    with as_if_large(), placed("cupy", there):
        found = evaluate(PROGRAMS[name], CUPY._replace(tile=tile), **there)
    wanted = evaluate(PROGRAMS[name], **inputs)
    for got, want in zip(*(each if isinstance(each, tuple) else [each] for each in (found, wanted)), strict=True):
        assert_matches(got.get(), want, 1e-5, 1e-6)
