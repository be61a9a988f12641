"""A loop of gradient steps on a small fit, where the cost is all overhead, beside the same loop in PyTorch."""

from __future__ import annotations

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


def run(options: Namespace) -> None:
    steps, rounds = (30, 1) if options.quick else (3000, 3)
    if names := [name for name in _LOOPS if options.only in name]:
        print_table(
            f"{steps:,} gradient steps on a fit to 200 points (target: within 3 of PyTorch, in constant memory)",
            ["loop", "PyTorch, ms", "tcalc, ms", "ratio", "peak, MB", "with 5 times the steps"],
            ([name, *_figures(*_LOOPS[name], steps, rounds)] for name in names),
        )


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
