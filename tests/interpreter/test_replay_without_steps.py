"""Any long loop is replayed: on arrays of NumPy and PyTorch, with moving slices, and with gradients through it."""

import os
import random

import numpy as np
import pytest

import tcalc
from tcalc import TcalcError
from tcalc.engine import Settings
from tcalc.interpreter.control import truncation
from tests.support import evaluate, run

RNG = np.random.default_rng(0)
DATA = {"X": RNG.standard_normal((40, 3)), "y": RNG.standard_normal(40)}
IMPORTS = {"calculator": "", "numpy": "import numpy as np", "torch": "import torch"}
PREFIXES = {"calculator": "", "numpy": "np.", "torch": "torch."}
BEFORE = """w = $ones(3, dtype=X.dtype); m = $zeros((3, 3), dtype=X.dtype); h = $zeros(40, dtype=X.dtype)
u = w * 2; k = 0; log = []; table = [3, 1, 4, 1, 5] ; small = int8([1, 2])
"""
STATEMENTS = [
    "s = i % 4 * 10; w = w - 0.01 * X[s:s + 10].T @ (X[s:s + 10] @ w - y[s:s + 10])",
    "s = i * 3 % 40; w = w + 0.01 * X[s:s + 7].sum(0)",
    "w = $tanh(w + X[i % 40])",
    "w = $tanh(w + X[i])",
    "w = w * 0.9 + X[-1 - i % 40, :]",
    "w = w * 0.9 + y[i % 10::10][:3]",
    "w = w * 0.9 + y[i % 20:][-3:]",
    "w = w * 0.5 + X[k % 40]; k += 7",
    "w = w + y[i / 2]",
    "w -= 0.1 * $sin(u)",
    "w, u = u, w * 0.5 + 1",
    "w, u = u, w",
    "w[i % 3] = u[(i + 1) % 3] * 0.5 + y[i % 40]",
    "h[i % 40] = h[(i - 1) % 40] * 0.5 + w[0]",
    "h[i % 38:i % 38 + 3] += w",
    "m[i % 3] += w",
    "m = (m * 0.9 + $outer(w, u)).T; u = u + m.sum(1) / 100",
    "v = h[i % 5:i % 5 + 3]; h[2] = w[1]; w = w * 0.5 + v",
    "unused = y[i + 10]",
    "k = table[i % 5] * 2^50 + k % 9",
    "k = k + table[i % 5]; unused = small + table[i % 5] * i",
    "log.append(w.sum())",
    "log.append(w * 1)",
    "if i % 17 == 0: u = -u",
    "if w[0] > 1.2: w = w / 2",
]
TRAINING = """import torch
W = torch.ones(3, 2, dtype=X.dtype, requires_grad=True); b = torch.zeros(2, dtype=X.dtype, requires_grad=True)
speed = 0; log = []
for i in range(60):
    s = i % 4 * 10
    loss = (torch.tanh(X[s:s + 10] @ W + b).sum(1) - y[s:s + 10]).pow(2).mean()
    loss.backward()
    with torch.no_grad():
        {}
        b -= 0.1 * b.grad
    {}
    log.append(loss.item())
(W, b, *log)"""


@pytest.fixture
def replayed(monkeypatch):
    """How many passes each replay took."""
    counts, replay = [], truncation.replay
    monkeypatch.setattr(truncation, "replay", lambda *state: counts.append(replay(*state)) or counts[-1])
    monkeypatch.setattr(truncation, "LONG_LOOP", 20)
    return counts


def outcome(source, settings=Settings(jit="never"), **inputs):  # noqa: B008
    try:
        return [(value.dtype, value.shape, value.tobytes()) for value in evaluate(source, settings, **DATA | inputs)]
    except TcalcError as error:
        return error.message


def assert_as_interpreted(source, *settings, **inputs):
    got = outcome(source, *settings, **inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(truncation, "replay", lambda *state: 0)
        assert got == outcome(source, *settings, **inputs), source
    return got


def program(chosen, library, results):
    body = "".join(f"  {statement}\n" for statement in chosen.sample(STATEMENTS, chosen.randint(1, 3)))
    loop = f"for i in range({chosen.choice([30, 45])}):\n{body}"
    return f"{IMPORTS[library]}\n{BEFORE}{loop}{results}".replace("$", PREFIXES[library])


@pytest.mark.parametrize("seed", range(int(os.environ.get("TCALC_FUZZ_ROUNDS", 2))))
@pytest.mark.parametrize("library", IMPORTS)
def test_random_loops(library, seed, replayed):
    chosen = random.Random(seed)
    for _ in range(15):
        assert_as_interpreted(program(chosen, library, "(w, u, m, h, k + 1 - k, *log)"))
    assert sum(map(bool, replayed)) >= 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("TCALC_FUZZ_ROUNDS", 2))))
def test_gradients_pass_through_random_loops(seed, replayed):
    chosen = random.Random(seed)
    results = "e = sum(w * u) + sum(m) + sum(h); (e, grad(e, X), grad(e, y), *[grad(e, item) for item in log[::7]])"
    for _ in range(12):
        assert_as_interpreted(program(chosen, "calculator", results))
    assert sum(map(bool, replayed)) >= 3


@pytest.mark.parametrize("library", IMPORTS)
def test_a_loop_over_rows(library, replayed):
    source = f"{IMPORTS[library]}\nh = X[0] * 0\nfor x in X: h = {PREFIXES[library]}tanh(h + x)\n(h, x)"
    assert_as_interpreted(source)
    assert sum(replayed) > 30


@pytest.mark.parametrize("step", ["W -= 0.1 * W.grad", "speed = 0.9 * speed + W.grad; W -= 0.1 * speed"])
@pytest.mark.parametrize("reset", ["W.grad.zero_(); b.grad.zero_()", "W.grad = None; b.grad = None"])
def test_training_with_backward(step, reset, replayed):
    assert len(assert_as_interpreted(TRAINING.format(step, reset))) == 62
    assert sum(replayed) > 40


@pytest.mark.parametrize("gradient", ["x.T @ (x @ w - 1) / 64", "grad(mean((x @ w - 1)^2), w)"])
def test_minibatches_of_data_that_takes_a_plan(gradient, replayed):
    source = f"w = zeros(300)\nfor i in range(30): s = i * 64; x = big[s:s + 64]; w = w - 0.01 * {gradient}\n(w,)"
    assert_as_interpreted(source, Settings(), big=np.random.default_rng(0).standard_normal((4000, 300)))
    assert sum(replayed) > 15


def test_the_gradient_of_a_logged_value(replayed):
    source = "a = 1.; x = a; seen = []\nfor i in range(200): x = x * 0.5; seen.append(x)\ngrad(seen[99], a)"
    assert evaluate(source) == 2.0**-100 and sum(replayed) > 190


def test_a_gradient_through_more_passes_than_fit_a_graph_is_refused(monkeypatch):
    monkeypatch.setattr("tcalc.interpreter.control.replay.MAX_NODES", 100)
    with pytest.raises(TcalcError, match="not kept"):
        evaluate("a = 0.5; x = a\nfor i in range(200): x = sin(x) + a\ngrad(x, a)")


def test_a_nan_is_traced_into_a_replayed_pass():
    report = tcalc.why("x = 1.\nfor i in range(200): x = sqrt(x + 150 - i)\nx")
    assert "sqrt made a NaN" in str(report)


def test_a_repeated_call_and_a_batch_replay_too(replayed):
    source = "w = x\nfor i in range(300): w = w - 0.01 * grad(sum(w^2), w)\nw"
    for _ in range(3):
        tcalc.evaluate(source, {"x": np.ones(2)})
    for number in range(2):
        np.save(f"{number}.npy", np.ones(2))
    run(source, "x={n}.npy", "--threads", "1")
    assert len(replayed) == 5 and min(replayed) > 280


def test_a_list_of_weights_keeps_to_the_limit_on_memory(replayed):
    source = "w = ones(5000); ws = []\nfor i in range(100): w -= grad(sum(w^2), w) / 100; ws.append(w)\nstack(ws)"
    got = evaluate(source + "[:, 0]", Settings(memory=8 << 20))
    np.testing.assert_allclose(got, 0.98 ** np.arange(1, 101))
