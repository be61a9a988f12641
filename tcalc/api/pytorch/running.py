"""Running a kernel on copies of its inputs, forwards and backwards."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from tcalc.api.pytorch.tracing import Traced, as_torch, module_of, tensors_in
from tcalc.errors import TcalcError


def run_kernel(
    kernel: Callable[..., Any],
    inputs: Sequence[Any],
    names: Sequence[str],
    traced: Traced | None,
    *,
    backward: bool,
) -> tuple[Any, Any]:
    """What the kernel gave, and the upstream gradients. `names` has one for each tensor among the inputs."""
    marked = [tensor.requires_grad for tensor in tensors_in(inputs)]

    def run(wanted: Callable[[int], bool]) -> tuple[list[Any], dict[str, Any]]:
        # A deep copy keeps the strides and the offset, which are what many kernels get wrong.
        copies = tree_map(lambda x: copy.deepcopy(x.detach()) if isinstance(x, torch.Tensor) else copy.copy(x), inputs)
        leaves = {
            name: tensor.requires_grad_()
            for at, (name, tensor) in enumerate(zip(names, tensors_in(copies), strict=False))
            if wanted(at) and _is_inexact(tensor)
        }
        with torch.set_grad_enabled(backward):
            output = kernel(*tree_map(_writable, copies))
        return tensors_in(tree_map(as_torch, traced.in_order(output) if traced else output)), leaves

    if not backward:
        return run(lambda at: False)[0], None
    try:
        outputs, leaves = run(lambda at: True)
    except RuntimeError:
        if not any(marked):
            raise
        outputs, leaves = run(marked.__getitem__)  # such as running statistics, which cannot have a gradient
    unmarked = {name for name, is_marked in zip(names, marked, strict=False) if any(marked) and not is_marked}
    leaves |= _parameters(kernel, traced)
    upstream, gradients = _backward(outputs, leaves)
    got = {f"out_{at}" if len(outputs) > 1 else "out": output for at, output in enumerate(outputs)}
    for name, gradient in gradients.items():
        # A gradient that the kernel forgot counts as zeros, unless the caller marked the inputs and left this one out.
        if gradient is not None or name not in unmarked:
            got[f"grad_{name}"] = torch.zeros_like(leaves[name]) if gradient is None else gradient
    return got, upstream[0] if len(upstream) == 1 else tuple(upstream)


def _writable(given: Any) -> Any:
    """PyTorch lets no kernel change a leaf in place, so it gets the leaf's values under a history of their own."""
    return _Alias.apply(given) if torch.is_tensor(given) and given.requires_grad else given


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Any) -> Any:
        context.set_materialize_grads(False)
        return x.detach()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return gradients[0]


def _is_inexact(tensor: Any) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _parameters(kernel: Callable[..., Any], traced: Traced | None) -> dict[str, Any]:
    """The kernel's parameters that the reference has too: the very same, or under the same name."""
    if traced is None:
        return {}
    module = module_of(kernel)
    own = dict(module.named_parameters()) if module else {}
    found = {name: own[path] for name, path in traced.paths.items() if path in own}
    shared = {id(parameter) for parameter in own.values()}
    found |= {name: tensor for name, tensor in traced.inputs.items() if id(tensor) in shared}
    return {name: parameter for name, parameter in found.items() if parameter.requires_grad}


def _backward(outputs: Sequence[Any], leaves: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    if not leaves or not any(map(_is_inexact, outputs)):
        raise TcalcError("backward=True needs a floating input and a floating result")
    if not any(output.requires_grad for output in outputs):
        raise AssertionError("the kernel has no backward pass: none of its results needs a gradient")
    generator = torch.Generator().manual_seed(0)

    def weights_for(y: Any) -> Any:
        return torch.randn(y.shape, generator=generator, dtype=y.dtype if y.is_complex() else torch.float32).to(y)

    upstream = [weights_for(y) if y.requires_grad else None for y in outputs]
    ends = [(y, weights.clone()) for y, weights in zip(outputs, upstream, strict=True) if weights is not None]
    gradients = torch.autograd.grad(
        [y for y, _ in ends], list(leaves.values()), [g for _, g in ends], allow_unused=True
    )
    return upstream, dict(zip(leaves, gradients, strict=True))
