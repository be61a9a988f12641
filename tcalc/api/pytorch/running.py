"""Running a kernel on copies of PyTorch's tensors, forwards and backwards."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tcalc.api.checking.runs import UPSTREAM_SEED, Order, Run, is_tensor
from tcalc.api.pytorch.tape import is_inexact
from tcalc.api.pytorch.tracing import Traced, as_torch, module_of
from tcalc.api.sessions import warn
from tcalc.errors import TcalcError
from tcalc.io.container import listing


def run_torch(order: Order, traced: Traced | None) -> Run:
    given = dict(zip(order.names, filter(is_tensor, tree_leaves(order.call)), strict=True))
    marked = {name for name, tensor in given.items() if getattr(tensor, "requires_grad", False)}

    def run(wanted: Callable[[str], bool]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        # A deep copy keeps the strides and the offset, which are what many kernels get wrong, and shared storage.
        memo: dict[Any, Any] = {}
        copies = {name: copy.deepcopy(x.detach() if torch.is_tensor(x) else x, memo) for name, x in given.items()}
        leaves = {name: x.requires_grad_() for name, x in copies.items() if wanted(name) and is_inexact(x)}
        with torch.set_grad_enabled(order.weighted is not None):
            # PyTorch lets no kernel change a leaf in place, so it gets the values under a history of their own.
            inputs = copies | {name: _Alias.apply(leaf) for name, leaf in leaves.items()}
            pending = iter(inputs.values())
            args, kwargs = tree_map(lambda x: next(pending) if is_tensor(x) else copy.copy(x), order.call)
            return order.results_of(order.kernel(*args, **kwargs), inputs), inputs, leaves

    try:
        results, inputs, leaves = run(lambda name: order.weighted is not None)
    except RuntimeError:
        if not marked or order.weighted is None:
            raise
        results, inputs, leaves = run(marked.__contains__)  # such as running statistics, which have no gradient
    if order.weighted is None:
        return Run(results, _changed(inputs, given))
    leaves |= _parameters(order.kernel, traced) if traced else {}
    # A function may read the reference's own parameters.
    others = {name: x for name, x in _trainable(traced).items() if name not in leaves} if traced else {}
    leaves |= others
    upstream = _upstream(order, results, leaves)
    handed = {name: weights.clone() for name, weights in upstream.items()}
    # A backward pass may reuse the memory of a result.
    ends, results = [results[name] for name in upstream], tree_map(lambda y: as_torch(y).detach().clone(), results)
    found = torch.autograd.grad(ends, list(leaves.values()), list(handed.values()), allow_unused=True)
    gradients = {
        # One that the kernel forgot counts as zeros, unless the caller marked the inputs and left this one out.
        name: torch.zeros_like(leaf) if gradient is None or gradient._is_zerotensor() else gradient
        for (name, leaf), gradient in zip(leaves.items(), found, strict=True)
        if gradient is not None or (name not in others and (not marked or name in marked or name not in given))
    }
    if unpaired := [name for name in others if name not in gradients]:
        warn(f"the kernel has no parameter like the reference's {listing(unpaired)}, so no gradient is checked there")
    spoiled = [("upstream", new, old) for _, new, old in _changed(handed, upstream)]
    return Run(results, [*_changed(inputs, given), *spoiled[:1]], gradients, upstream)


@contextlib.contextmanager
def buffers_kept(function: Callable[..., Any]) -> Iterator[None]:
    """For a run that must leave a module's running statistics as they were."""
    module = module_of(function)
    before = [(buffer, buffer.clone()) for buffer in module.buffers()] if module else []
    try:
        yield
    finally:
        for buffer, old in before:
            buffer.detach().copy_(old)


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Any) -> Any:
        context.set_materialize_grads(False)
        return x.detach()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return gradients[0]


def _changed(after: Mapping[str, Any], before: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    def bits(x: Any) -> Any:
        x = as_torch(x).detach()
        x = (x.int_repr() if x.is_quantized else x.to_dense()).resolve_conj().resolve_neg().contiguous()
        return x.view(-1).as_strided((x.numel(),), (1,)).view(torch.uint8)

    return [(name, new, before[name]) for name, new in after.items() if not torch.equal(bits(new), bits(before[name]))]


def _parameters(kernel: Callable[..., Any], traced: Traced) -> dict[str, Any]:
    """The module's parameters that the reference has too: the very same, or with the same name or values."""
    module = module_of(kernel)
    own = dict(module.named_parameters()) if module else {}
    found = {name: own[path] for name, path in traced.paths.items() if path in own}
    shared = {id(parameter) for parameter in own.values()}
    found |= {name: tensor for name, tensor in traced.tape.inputs.items() if id(tensor) in shared}
    left = [x for x in own.values() if not any(x is paired for paired in found.values())]
    theirs = {name: x for name, x in _trainable(traced).items() if name not in found}
    pairs = [
        (name, x)
        for name, y in theirs.items()
        for x in left
        if x.device == y.device and x.dtype == y.dtype and torch.equal(x, y)
    ]
    found |= {name: x for name, x in pairs if sum(name == other or x is y for other, y in pairs) == 1}
    return {name: parameter for name, parameter in found.items() if parameter.requires_grad}


def _trainable(traced: Traced) -> dict[str, Any]:
    return {name: x for name, x in traced.tape.inputs.items() if isinstance(x, torch.nn.Parameter) and x.requires_grad}


def _upstream(order: Order, results: Mapping[str, Any], leaves: Mapping[str, Any]) -> dict[str, Any]:
    floats = {name: results[name] for name in order.weighted or () if is_inexact(results.get(name))}
    if not leaves or not floats:
        raise TcalcError("backward=True needs a floating input and a floating result")
    if not (ends := {name: y for name, y in floats.items() if y.requires_grad}):
        raise AssertionError("the kernel has no backward pass: none of its results needs a gradient")

    def weights_for(at: int, name: str, y: Any) -> Any:
        if name in order.upstream:
            return torch.as_tensor(as_torch(order.upstream[name])).to(y).detach().expand(y.shape)
        generator, dtype = torch.Generator(y.device).manual_seed(UPSTREAM_SEED + at), y.dtype
        weights = torch.randn(y.shape, generator=generator, device=y.device, dtype=dtype if y.is_complex() else None)
        if name in order.masks:
            weights = weights * torch.as_tensor(as_torch(order.masks[name]), device=y.device)
        return weights.to(dtype)

    return {name: weights_for(at, name, y) for at, (name, y) in enumerate(ends.items())}
