"""Running a kernel on copies of PyTorch's tensors, forwards and backwards."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tcalc.api.checking.memory import written_around
from tcalc.api.checking.runs import UPSTREAM_SEED, Run, RunRequest, is_tensor
from tcalc.api.pytorch.partners import KernelState, parameter_partners
from tcalc.api.pytorch.tape import has_same_bits, is_inexact
from tcalc.api.pytorch.tracing import Traced, as_torch
from tcalc.errors import TcalcError


def run_torch(request: RunRequest, traced: Traced | None) -> Run:
    state = KernelState(request.kernel, traced, request.unread)
    try:
        return _run(request, traced, state)
    finally:
        state.restore()


def _run(request: RunRequest, traced: Traced | None, state: KernelState) -> Run:
    given = dict(zip(request.names, filter(is_tensor, tree_leaves(request.call)), strict=True))
    marked = {name for name, tensor in given.items() if getattr(tensor, "requires_grad", False)}

    def forward(wanted: Callable[[str], bool]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        # A deep copy keeps the strides and the offset, which are what many kernels get wrong, and shared storage.
        memo: dict[Any, Any] = {}
        copies = {name: copy.deepcopy(x.detach() if torch.is_tensor(x) else x, memo) for name, x in given.items()}
        leaves = {name: x.requires_grad_() for name, x in copies.items() if wanted(name) and is_inexact(x)}
        state.begin()
        with torch.set_grad_enabled(request.weighted is not None):
            inputs = copies | {name: changeable(leaf) for name, leaf in leaves.items()}
            pending = iter(inputs.values())
            args, kwargs = tree_map(lambda x: next(pending) if is_tensor(x) else copy.copy(x), request.call)
            output = request.kernel(*args, **kwargs)
            return request.results_of(output, inputs | state.results()), inputs, leaves

    try:
        results, inputs, leaves = forward(lambda name: request.weighted is not None)
    except RuntimeError:
        if not marked or request.weighted is None:
            raise
        results, inputs, leaves = forward(marked.__contains__)  # such as running statistics, which have no gradient

    def finished(results: dict[str, Any]) -> Run:
        changed, overrun = [*_changed(inputs, given), *state.spoiled()], written_around(inputs, list(given.values()))
        return Run(results, changed, overrun=overrun, unpaired=state.unpaired)

    if request.weighted is None:
        return finished(results)
    floats = {name: results[name] for name in request.weighted if is_inexact(results.get(name))}
    partners = parameter_partners(request.kernel, traced, floats.values(), leaves.values()) if traced else {}
    if not (leaves or partners or (traced and traced.trainable)) or not floats:
        raise TcalcError("backward=True needs a floating input and a floating result")
    if not (ends := {name: y for name, y in floats.items() if y.requires_grad}):
        raise AssertionError("the kernel has no backward pass: none of its results needs a gradient")
    # Later results are often statistics, which kernels detach. What the first owes to the gradients has to be missed.
    weighted = [name for name in floats if name in ends or name in request.first]
    upstream = {name: _upstream(request, at, name, floats[name]) for at, name in enumerate(weighted)}
    handed = {name: upstream[name].clone() for name in ends}
    # A backward pass may reuse the memory of a result.
    results = {name: as_torch(y).detach().clone() if is_tensor(y) else y for name, y in results.items()}
    targets = [*leaves.values(), *dict.fromkeys(x for each in partners.values() if each for x in each.parameters)]
    found = _gradients(list(ends.values()), targets, list(handed.values()))
    # One that the kernel forgot counts as zeros, unless the caller marked the inputs and left this one out.
    owed = [name for name, x in leaves.items() if x in found or not marked or name in marked]
    found |= {x: torch.zeros_like(x) for x in targets if x not in found or found[x]._is_zerotensor()}
    gradients = {name: found[leaves[name]] for name in owed}
    for name, partner in partners.items():
        assert traced
        gradients[name] = partner.gradient(found) if partner else torch.zeros_like(traced.tape.inputs[name])
    run = finished(results)
    spoiled = [("upstream", new, old) for _, new, old in _changed(handed, upstream)]
    unpaired = [*run.unpaired, *(f"grad_{name}" for name, partner in partners.items() if not partner)]
    return run._replace(changed=[*run.changed, *spoiled[:1]], gradients=gradients, upstream=upstream, unpaired=unpaired)


def changeable(leaf: Any) -> Any:
    """PyTorch lets no kernel change a leaf in place, so it gets the values under a history of their own."""
    return _Alias.apply(leaf) if leaf.requires_grad else leaf


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Any) -> Any:
        context.set_materialize_grads(False)
        return x.detach()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return gradients[0]


def _gradients(ends: list[Any], targets: list[Any], upstream: list[Any]) -> dict[Any, Any]:
    """For the targets that get one."""
    found = torch.autograd.grad(ends, targets, upstream, allow_unused=True) if targets else ()
    return {x: gradient for x, gradient in zip(targets, found, strict=True) if gradient is not None}


def _changed(after: Mapping[str, Any], before: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    return [
        (name, x, before[name]) for name, x in after.items() if not has_same_bits(as_torch(x), as_torch(before[name]))
    ]


def _upstream(request: RunRequest, at: int, name: str, y: Any) -> Any:
    if name in request.upstream:
        return torch.as_tensor(as_torch(request.upstream[name])).to(y).detach().expand(y.shape)
    generator = torch.Generator(y.device).manual_seed(UPSTREAM_SEED + at)
    weights = torch.randn(y.shape, generator=generator, device=y.device, dtype=y.dtype if y.is_complex() else None)
    if name in request.masks:
        weights = weights * torch.as_tensor(as_torch(request.masks[name]), device=y.device)
    return weights.to(y.dtype)
