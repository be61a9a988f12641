"""Long programs beside PyTorch: a loop of gradient steps on a small fit, and the gradient of a long chain."""

from __future__ import annotations

import itertools
from argparse import Namespace

import numpy as np
import torch

import tcalc
from scripts.benchmarks.measure import TCALC, best_times, print_table, process_usage

_FIT = """
t = torch.linspace(0, 4, 200, dtype=torch.float64)
y = 2.5 * torch.exp(-0.7 * t)
p, m, s = torch.ones(2, dtype=t.dtype).requires_grad_(), 0, 0
for i in range({steps} // {batches}):
    for k in range({batches}):
        errors = p[0] * torch.exp(-p[1] * t[k::{batches}]) - y[k::{batches}]
        g, = torch.autograd.grad((errors ** 2).mean(), p)
        {step}
        p = p.detach().requires_grad_()
"""
_PLAIN = "p = p - 0.01 * g"
_ADAM = (
    "m = 0.9 * m + 0.1 * g; s = 0.999 * s + 0.001 * g * g; "
    "p = p - 0.001 * m / (1 - 0.9 ** (i + 1)) / ((s / (1 - 0.999 ** (i + 1))).sqrt() + 1e-8)"
)
_LOOPS = {"plain": (1, _PLAIN), "Adam": (1, _ADAM), "epochs of 10 minibatches": (10, _PLAIN)}
_BY_HAND = {
    "logistic regression": "p = 1 / (1 + np.exp(-X @ w)); w = w - 0.1 * X.T @ (p - y) / 2000",
    "minibatches of 50": "s = i % 40 * 50; x = X[s:s + 50]; w = w - 0.1 * x.T @ (x @ w - y[s:s + 50]) / 50",
    "a recurrence": "w = np.tanh(X[:10] @ w / 4 + X[i % 2000])",
}
_CHAINS = {
    "sin(y) + x": (100_000,),
    "y + 0.01 * tanh(y * x)": (100_000,),
    "y + 0.1 * (roll(y, 1) - y) * x": (100_000,),
    "y + tanh(y @ x) / 10": (256, 256),
}


def run(options: Namespace) -> None:
    steps, rounds = (30, 1) if options.quick else (3000, 3)
    if names := [name for name in _LOOPS if options.only in name]:
        print_table(
            f"{steps:,} gradient steps on a fit to 200 points (target: within 3 of PyTorch, in constant memory)",
            ["loop", "PyTorch, ms", "tcalc, ms", "ratio", "peak, MB", "with 5 times the steps"],
            ([name, *_figures(*_LOOPS[name], steps, rounds)] for name in names),
        )
    if names := [name for name in _BY_HAND if options.only in name]:
        print_table(
            f"{steps:,} passes of a loop in NumPy's words, on 2,000 points of 10 features",
            ["loop", "NumPy, ms", "tcalc, ms", "ratio"],
            ([name, *_pasted_figures(_BY_HAND[name], steps, rounds)] for name in names),
        )
    length = 10 if options.quick else 300
    if steps_taken := [step for step in _CHAINS if options.only in f"chain {step}"]:
        print_table(
            f"The gradient of a chain of {length} steps in float32 (target: within 4 of PyTorch)",
            ["y =", "shape", "PyTorch, ms", "tcalc, ms", "ratio", "already planned, ms", "ratio"],
            ([step, _CHAINS[step], *_chain_figures(step, length, rounds)] for step in steps_taken),
        )


def _pasted_figures(step: str, steps: int, rounds: int) -> list[str]:
    rng = np.random.default_rng(0)
    inputs = {"X": rng.standard_normal((2000, 10)), "y": rng.integers(0, 2, 2000) * 1.0}
    source, names = f"w = np.zeros(10)\nfor i in range({steps}):\n    {step}\nw", {"np": np} | inputs
    times = best_times({"NumPy": lambda: exec(source, names), "tcalc": lambda: tcalc.evaluate(source, inputs)}, rounds)
    np.testing.assert_allclose(tcalc.evaluate(source, inputs), names["w"], atol=1e-9)
    return [*(f"{seconds * 1e3:.0f}" for seconds in times.values()), f"{times['tcalc'] / times['NumPy']:.1f}"]


def _chain_figures(step: str, length: int, rounds: int) -> list[str]:
    inputs = {"x": np.random.default_rng(0).uniform(-0.01, 0, _CHAINS[step]).astype(np.float32)}
    forward = f"y = x\nfor _ in range({length}):\n    y = {step}\n"
    source, serials = f"{forward}grad(sum(y), x)", itertools.count()

    def theirs() -> torch.Tensor:
        names = vars(torch) | {"range": range, "x": torch.from_numpy(inputs["x"]).requires_grad_()}
        exec(forward, names)
        return torch.autograd.grad(names["y"].sum(), names["x"])[0]

    planned, want = tcalc.compile(source, {"x": (_CHAINS[step], "float32")}), theirs()
    np.testing.assert_allclose(planned(inputs), want, atol=1e-2 * float(want.abs().max()))
    calls = {
        "PyTorch": theirs,
        "tcalc": lambda: tcalc.evaluate(f"{source} # {next(serials)}", inputs),  # a text that was not planned before
        "planned": lambda: planned(inputs),
    }
    peer, *ours = best_times(calls, rounds).values()
    return [f"{peer * 1e3:.0f}", *(text for time in ours for text in (f"{time * 1e3:.0f}", f"{time / peer:.1f}"))]


def _figures(batches: int, step: str, steps: int, rounds: int) -> list[str]:
    def source(count: int) -> str:
        """A step drops its history unasked."""
        return _FIT.format(steps=count, batches=batches, step=step).replace("p = p.detach().requires_grad_()", "") + "p"

    def theirs() -> torch.Tensor:
        names = {"torch": torch}
        exec(_FIT.format(steps=steps, batches=batches, step=step), names)
        return names["p"].detach()

    np.testing.assert_allclose(tcalc.evaluate(source(steps)), theirs(), rtol=1e-9)
    times = best_times({"PyTorch": theirs, "tcalc": lambda: tcalc.evaluate(source(steps))}, rounds)
    return [
        *(f"{seconds * 1e3:.0f}" for seconds in times.values()),
        f"{times['tcalc'] / times['PyTorch']:.2f}",
        *(f"{process_usage([*TCALC, source(count)]).megabytes:.0f}" for count in (steps, 5 * steps)),
    ]
