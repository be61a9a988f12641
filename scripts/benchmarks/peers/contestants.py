"""Each contestant turns a workload and its inputs into a call that computes fresh results and waits for them."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import tcalc
from scripts.benchmarks.peers.workloads import Workload

Inputs = dict[str, np.ndarray]
Call = Callable[[], Any]
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_IN_EVERY_LIBRARY = """abs argmax argmin atan2 concatenate cos cumsum einsum exp isnan max mean median min roll sin sort
    sqrt std sum swapaxes tanh transpose var"""
_PYTORCH_LAYERS = ("silu", "cross_entropy", "scaled_dot_product_attention", "conv2d")


def source_of(workload: Workload) -> str:
    upstream = ", dy" if "dy" in workload.inputs else ""
    results = ["out", *(f"grad(out, {name}{upstream})" for name in workload.grad.split())]
    return f"out = {workload.source}; ({', '.join(results)})"


def with_tcalc(workload: Workload, inputs: Inputs, jit: str = "auto") -> Call:
    """As in a loop: from the second call on, the plan is kept, and the memory of dropped results up to a limit."""
    return lambda: tcalc.evaluate(source_of(workload), inputs, jit=jit)


def with_tcalc_once(workload: Workload, inputs: Inputs) -> Call:
    """Parses and plans in every call, and writes to pages that are new. The comment makes each a new program."""
    numbers = itertools.count()
    return lambda: tcalc.evaluate(f"{source_of(workload)} # {id(numbers)} {next(numbers)}", inputs)


def with_compiled_program(workload: Workload, inputs: Inputs) -> Call:
    """This one uses the memory of a dropped result again."""
    program = tcalc.compile(source_of(workload), {name: (array.shape, array.dtype) for name, array in inputs.items()})
    return lambda: program(inputs)


def library_of(xp: Any, special: Any, **own: Any) -> SimpleNamespace:
    """The functions of the formulas, under NumPy's and SciPy's names."""
    names = {name: getattr(xp, name) for name in _IN_EVERY_LIBRARY.split()}
    names |= {name: getattr(special, name) for name in ("erf", "logsumexp", "softmax")}
    return SimpleNamespace(**names | {"norm": xp.linalg.norm, "fft": xp.fft.fft} | own)


def with_numpy(workload: Workload, inputs: Inputs) -> Call | None:
    if not workload.by_hand:
        import scipy.special

        library = library_of(np, scipy.special)
        return None if workload.grad else lambda: np.asarray(workload.forward(library, **inputs), order="C")
    parsed = functools.cache(lambda formula: compile(formula, "<formula>", "eval"))
    return lambda: workload.by_hand(lambda formula, **arrays: eval(parsed(formula), vars(np), arrays), **inputs)


def with_numexpr(workload: Workload, inputs: Inputs) -> Call | None:
    import numexpr

    dtype = inputs["x"].dtype
    if dtype.itemsize == 2:
        return None
    numexpr.set_num_threads(THREADS)

    @functools.cache
    def typed(formula: str) -> tuple[str, dict[str, Any]]:
        """A literal such as 0.5 would make numexpr compute in float64."""
        numbers = {f"k{at}": text for at, text in enumerate(dict.fromkeys(re.findall(r"\d+\.\d+", formula)))}
        for name, text in numbers.items():
            formula = formula.replace(text, name)
        return formula, {name: dtype.type(text) for name, text in numbers.items()}

    def evaluate(formula: str, **arrays: Any) -> Any:
        text, numbers = typed(formula)
        return numexpr.evaluate(text, {**arrays, **numbers})

    return lambda: workload.by_hand(evaluate, **inputs)


def with_torch(workload: Workload, inputs: Inputs, *, compiled: bool = False, device: str = "cpu") -> Call:
    import torch
    from torch.nn import functional

    torch.set_num_threads(THREADS)
    library = library_of(
        torch,
        torch,
        transpose=torch.permute,
        max=lambda x, axis=(): torch.amax(x, axis),
        min=lambda x, axis=(): torch.amin(x, axis),
        sort=lambda x, axis: torch.sort(x, axis).values,
        std=lambda x, axis=None: torch.std(x, axis, correction=0),
        var=lambda x, axis=None, keepdims=False: torch.var(x, axis, correction=0, keepdim=keepdims),
        gelu=lambda x: functional.gelu(x, approximate="tanh"),
        softmax=lambda x, axis=-1: torch.softmax(x, axis),
        layer_norm=lambda x, *rest: functional.layer_norm(x, rest[-1].shape, *rest[-2:]),
        rsqrt=torch.rsqrt,
        **{name: getattr(functional, name) for name in _PYTORCH_LAYERS},
    )
    tensors = {
        name: torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype.kind == "V"
        else torch.from_numpy(array)
        for name, array in inputs.items()
    }
    tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
    dy = tensors.pop("dy", None)
    targets = [tensors[name].requires_grad_() for name in workload.grad.split()]
    forward = workload.forward
    if compiled:
        torch.compiler.reset()
        forward = torch.compile(forward)

    def call() -> Any:
        out = forward(library, **tensors)
        if not targets:
            return out.contiguous()
        upstream = torch.ones((), dtype=out.dtype, device=device).expand(out.shape) if dy is None else dy
        return out.detach(), *torch.autograd.grad(out, targets, upstream)

    return call


def with_jax(workload: Workload, inputs: Inputs, *, waits: bool = True) -> Call:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    library = library_of(
        jnp,
        jax.scipy.special,
        gelu=jax.nn.gelu,
        softmax=jax.nn.softmax,
        layer_norm=lambda x, *rest: (
            (x - x.mean(1, keepdims=True)) * jax.lax.rsqrt(x.var(1, keepdims=True) + 1e-5) * rest[-2] + rest[-1]
        ),
        rsqrt=jax.lax.rsqrt,
        silu=jax.nn.silu,
    )
    names = workload.grad.split()

    @jax.jit
    def compute(arrays: dict[str, Any]) -> Any:
        if not names:
            return workload.forward(library, **arrays)
        dy = arrays.pop("dy", None)
        out, backward = jax.vjp(
            lambda *targets: workload.forward(library, **{**arrays, **dict(zip(names, targets, strict=True))}),
            *(arrays[name] for name in names),
        )
        return out, *backward(jnp.ones_like(out) if dy is None else dy)

    arrays = {name: jax.device_put(array) for name, array in inputs.items()}
    return (lambda: jax.block_until_ready(compute(arrays))) if waits else lambda: compute(arrays)


PEERS = {
    "NumPy": with_numpy,
    "numexpr": with_numexpr,
    "PyTorch": with_torch,
    "JAX": with_jax,
    "torch.compile": functools.partial(with_torch, compiled=True),
}


def as_float64(result: Any) -> list[np.ndarray]:
    """A contestant's results, thinned to every 37th row, for the check that all agree."""
    arrays = []
    for item in result if isinstance(result, tuple) else (result,):
        item = item[::37] if item.ndim >= 2 else item
        arrays.append(np.asarray(item.double() if hasattr(item, "double") else item).astype(np.float64))
    return arrays
