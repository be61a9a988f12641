"""One name has one value, whichever kernels its uses get. Here large regions compile, and small ones do not."""

import numpy as np
import pytest

from tcalc.engine import Settings
from tcalc.engine.kernels import compiler
from tcalc.errors import Script
from tcalc.ops.leaves import stored
from tcalc.session import Session
from tcalc.storage import ArrayStore
from tests.engine.plans import as_if_large, plan_of
from tests.support import CUPY, evaluate, run

SHAPE = (61, 203)
TERMS = ["exp(x)", "tan(x)", "x^x[::-1]", "asinh(x) * sin(w)", "softmax(x)", "x / sum(x^1.3, axis=1, keepdims=True)"]
# Ways to the elements of y, in tcalc's words and in NumPy's alike.
ROUTES = [
    "sort(y)",
    "sort(y, axis=0)",
    "y[[3, 5, 3]]",
    "y[::-1, ::-1]",
    "y[:2]",
    "y.T.reshape(-1)",
    "concatenate([y[:1], y[9:]])",
    "roll(y, 7, 1)",
    "y[y > y[1, 1]]",
    "max(y, axis=0)",
    "min(y, axis=1)",
    "y >= sort(y)[:, -5:-4]",
    "y == max(y, axis=0)",
]


class Mixed(Settings):
    """Compiles what is as much work as a pass over x."""

    def compiles(self, work, size):
        return self.jit == "auto" and work >= 4 * np.prod(SHAPE)

    def _replace(self, **changes):
        return Mixed(**{**self._asdict(), **changes})


MODES = {"mixed": Mixed(tile=3000), "numpy": Settings(jit="never", tile=3000), "cupy": CUPY}


def inputs(seed):
    rng = np.random.default_rng(seed)
    dtype = ("float32", "float64")[seed % 2]
    return {"x": rng.uniform(0.1, 1.4, SHAPE).astype(dtype), "w": rng.uniform(0.1, 1, SHAPE[1]).astype(dtype)}


@pytest.mark.parametrize("mode, seed", [(mode, seed) for mode in MODES for seed in range(2 if mode == "cupy" else 6)])
def test_a_term_equals_itself(mode, seed, request):
    if mode == "cupy":
        request.getfixturevalue("cupy")
    order = np.random.default_rng(seed).permutation(ROUTES)
    for routes in [order, *order[:, None]] if mode == "numpy" else [order[:7]]:
        y, *found = evaluate(f"y = {TERMS[seed]}; (y, {', '.join(routes)})", MODES[mode], **inputs(seed))
        for route, got in zip(routes, found, strict=True):
            assert (got == eval(route, {**vars(np), "y": y})).all(), route


STAGED_TERMS = [
    "exp(x @ x[:40, :40].T.repeat(6, axis=0)[:203] / 99)",
    "softmax(concatenate([exp(x), tan(x)], axis=1))",
    "exp(pad(x, 1)) * roll(sin(pad(x, 1)), 2, 0)",
    "tanh(cumsum(exp(x), axis=0) / 99)[::-1]",
    "abs(fft(exp(x), axis=0))",
    "exp(x)[argsort(x[:, 0]) // 2] / sum(x, axis=1, keepdims=True)",
]


@pytest.mark.parametrize("mode, seed", [*(("numpy", seed) for seed in range(6)), ("mixed", 0), ("mixed", 2)])
def test_a_term_equals_itself_in_blocks_and_pieces(mode, seed):
    """Tiles this small make loops, in whose shorter last block less is compiled."""
    for routes in np.random.default_rng(seed).permutation(ROUTES)[: 12 if mode == "numpy" else 4].reshape(-1, 4):
        with as_if_large():
            source = f"y = {STAGED_TERMS[seed]}; (y, {', '.join(routes)})"
            y, *found = evaluate(source, MODES[mode]._replace(tile=400), **inputs(seed))
        for route, got in zip(routes, found, strict=True):
            assert (got == eval(route, {**vars(np), "y": y})).all(), route


def test_the_gradient_of_a_median_finds_its_element():
    found = evaluate("any(grad(median(exp(x), axis=1), x) != 0, axis=1)", MODES["mixed"], **inputs(0))
    assert found.all()


def test_a_row_sum_is_computed_once():
    plan = plan_of("s = sum(x, axis=1, keepdims=True); y = x / s; y - max(y, axis=0)", x=SHAPE)
    assert str(plan).count("sum") == 1


def test_a_name_keeps_the_value_that_decided_a_shape():
    session = Session(MODES["mixed"], print)
    session.bind("x", stored(ArrayStore(inputs(0)["x"])))
    session.run(Script("y = exp(x[0]); top = y[y > 0]"))
    (decided,) = session.compute([session.value_of(Script("y"))])
    among_large_work, _ = session.compute(session.value_of(Script("(top, tanh(x))")))
    assert decided.tobytes() == among_large_work.tobytes()


def test_a_lazy_variable_keeps_its_sums():
    """The sum is cut into other tiles when it shares a pass with the maximum over an axis."""
    np.save("x.npy", np.random.default_rng(0).standard_normal((300, 9000)) * 1e3 + 0.1)
    lines = "y = x - sum(x)\nlow = min(y)\nall(min(y, axis=0) + 0*max(x, axis=0) >= low) & any(y == low)\n:vars\n"
    shown = run("-i", "x=x.npy", "--memory", "40MB", "--jit", "never", stdin=lines).stdout
    assert "lazy" in shown and "True" in shown


def test_if_one_kernel_fails_to_build_none_is_used(monkeypatch):
    loads, load = [], compiler.load

    def failing(source):
        if len(loads) == 1:
            raise compiler.BuildError("no room")
        loads.append(source)
        return load(source)

    monkeypatch.setattr(compiler, "load", failing)
    source, given = "y = exp(x); y - sum(y, axis=0)", inputs(0)
    assert evaluate(source, MODES["mixed"], **given).tobytes() == evaluate(source, MODES["numpy"], **given).tobytes()
