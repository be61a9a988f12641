"""The convolutions and the pooling of a ResNet, with their gradients, beside PyTorch."""

from __future__ import annotations

import tracemalloc
from argparse import Namespace
from typing import NamedTuple

import numpy as np
import torch

import tcalc
from scripts.benchmarks.measure import best_times, print_table


class Layer(NamedTuple):
    call: str
    channels: int
    side: int
    weight: tuple[int, ...] = ()


_LAYERS = {
    "3x3, 64 channels of 56x56": Layer("conv2d(x, w, padding=1)", 64, 56, (64, 64, 3, 3)),
    "3x3, stride 2, 64 to 128 channels": Layer("conv2d(x, w, stride=2, padding=1)", 64, 56, (128, 64, 3, 3)),
    "3x3, 256 channels of 14x14": Layer("conv2d(x, w, padding=1)", 256, 14, (256, 256, 3, 3)),
    "3x3, 512 channels of 7x7": Layer("conv2d(x, w, padding=1)", 512, 7, (512, 512, 3, 3)),
    "1x1, 256 to 64 channels of 56x56": Layer("conv2d(x, w)", 256, 56, (64, 256, 1, 1)),
    "7x7, stride 2, 3 channels of 224x224": Layer("conv2d(x, w, stride=2, padding=3)", 3, 224, (64, 3, 7, 7)),
    "depthwise 3x3, 96 channels of 56x56": Layer("conv2d(x, w, padding=1, groups=96)", 96, 56, (96, 1, 3, 3)),
    "max_pool2d, 64 channels of 112x112": Layer("max_pool2d(x, 3, 2, 1)", 64, 112),
}


def run(options: Namespace) -> None:
    batch, rounds = (1, 1) if options.quick else (16, 5)
    if names := [name for name in _LAYERS if options.only in name]:
        print_table(
            f"float32 layers with their gradients, a batch of {batch} (target: conv2d within 2 of PyTorch)",
            ["layer", "PyTorch, ms", "tcalc, ms", "ratio", "operands and results, MB", "tcalc's peak, MB"],
            ([name, *_figures(_LAYERS[name], batch, rounds)] for name in names),
        )


def _figures(layer: Layer, batch: int, rounds: int) -> list[str]:
    rng = np.random.default_rng(0)
    shapes = {"x": (batch, layer.channels, layer.side, layer.side)} | ({"w": layer.weight} if layer.weight else {})
    inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tensors = {name: torch.from_numpy(array).requires_grad_() for name, array in inputs.items()}
    call = compile(layer.call, "<layer>", "eval")
    names = vars(torch.nn.functional) | tensors
    inputs["dy"] = rng.standard_normal(eval(call, names).shape, np.float32)

    def theirs() -> list[torch.Tensor]:
        y = eval(call, names)
        return [y.detach(), *torch.autograd.grad(y, list(tensors.values()), torch.from_numpy(inputs["dy"]))]

    source = f"y = {layer.call}; (y, {', '.join(f'grad(y, {name}, dy)' for name in shapes)})"
    program = tcalc.compile(source, {name: (array.shape, array.dtype) for name, array in inputs.items()})
    results = program(inputs)
    for got, want in zip(results, theirs(), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4 * float(want.abs().max()))
    times = best_times({"PyTorch": theirs, "tcalc": lambda: program(inputs)}, rounds, rest=0.05)

    given = sum(array.nbytes for array in inputs.values())
    tracemalloc.start()
    tcalc.evaluate(source, inputs)
    peak = given + tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [
        *(f"{seconds * 1e3:.0f}" for seconds in times.values()),
        f"{times['tcalc'] / times['PyTorch']:.2f}",
        *(f"{size / 1e6:.0f}" for size in (given + sum(result.nbytes for result in results), peak)),
    ]
