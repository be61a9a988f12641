"""The programs in examples/, each against an independent implementation."""

from pathlib import Path

import numpy as np
import scipy.optimize
import scipy.signal
import scipy.special
from safetensors.numpy import save_file

from tests.support import run

EXAMPLES = Path(__file__).parent.parent / "examples"


def results(name, *bindings, **arrays):
    for key, array in arrays.items():
        np.save(f"{key}.npy", array)
    done = run("-f", EXAMPLES / f"{name}.tc", *bindings, *(f"{key}={key}.npy" for key in arrays), "--format", "json")
    assert not done.stderr
    return [np.array(result["data"]) for result in done.json.values()]


def gpt2_in_numpy(model, tokens, layers):
    def norm(x, name):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * model[f"{name}.weight"] + model[f"{name}.bias"]

    def affine(x, name):
        return x @ model[f"{name}.weight"] + model[f"{name}.bias"]

    def head(q, k, v):
        return scipy.special.softmax(q @ k.T / 8 + np.triu(np.full((len(q), len(q)), -np.inf), 1), axis=1) @ v

    x = model["wte.weight"][tokens] + model["wpe.weight"][: len(tokens)]
    for h in (f"h.{i}" for i in range(layers)):
        q, k, v = np.hsplit(affine(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn"), 3)
        mixed = [head(*(part[:, at : at + 64] for part in (q, k, v))) for at in range(0, x.shape[1], 64)]
        x = x + affine(np.hstack(mixed), f"{h}.attn.c_proj")
        a = affine(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        x = x + affine(a / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (a + 0.044715 * a**3))), f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ model["wte.weight"].T


def test_gpt2():
    rng, width, tokens = np.random.default_rng(0), 128, [7, 3, 49, 3, 0]
    parts = {"ln_1": (width,), "ln_2": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    parts |= {"mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    shapes = {f"h.{i}.{part}": shape for i in range(2) for part, shape in parts.items()} | {"ln_f": (width,)}
    model = {"wte.weight": rng.normal(size=(50, width)), "wpe.weight": rng.normal(size=(16, width))}
    for name, shape in shapes.items():
        model[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.1, shape)
        model[f"{name}.bias"] = rng.normal(0, 0.1, shape[-1])
    save_file(model, "model.safetensors")
    (logits,) = results("gpt2", "model=model.safetensors", f"tokens={tokens}")
    np.testing.assert_allclose(logits, gpt2_in_numpy(model, tokens, 2), atol=1e-10)


def test_curve_fit():
    def curve(t, amplitude, decay, frequency, phase):
        return amplitude * np.exp(-decay * t) * np.cos(2 * np.pi * frequency * t + phase)

    table = EXAMPLES / "oscillation.csv"
    want, covariance = scipy.optimize.curve_fit(curve, *np.loadtxt(table, delimiter=",", skiprows=1).T, [1, 1, 1, 0])
    best, error = results("curve_fit", f"data={table}")
    np.testing.assert_allclose(best, want, rtol=1e-5)
    np.testing.assert_allclose(error, np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_pca():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 4)) @ rng.normal(size=(4, 4)) + 5
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(np.cov(x.T)))
    scores, shares = results("pca", x=x)
    want = (x - x.mean(0)) @ axes[:, :2]
    np.testing.assert_allclose(scores * np.sign(scores[0] * want[0]), want, atol=1e-10)
    np.testing.assert_allclose(shares, variances[:2] / variances.sum())


def test_spectrum():
    signal = np.sin(0.7 * np.arange(2000)) + np.random.default_rng(0).normal(1, 1, 2000)
    np.testing.assert_allclose(results("spectrum", "rate=8000", signal=signal), scipy.signal.welch(signal, 8000))
