"""What goes on around a call of the kernel: other calls, old memory, streams, and the upstream gradient's layout."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tcalc.api.checking.runs import Arguments, mapped, snapshot, tensors_of
from tcalc.api.devices import is_instance
from tcalc.api.stress import variations
from tcalc.api.stress.cases import Case
from tcalc.api.stress.variations import Placement

Kernel = Callable[..., Any]
_DELAY = 20_000_000
"""Cycles of a GPU, about 10 ms: longer than the host takes to launch a kernel's work."""


def staged(kernel: Kernel, case: Case, other: Callable[[], Arguments], on_return: Callable[[], None]) -> Kernel:
    """The kernel as the case calls it. `other` gives inputs of the same shapes, with other values."""
    layouts = [variation.arrange for variation in case.applied_to(variations.UPSTREAM) if variation.arrange]
    decoy = other() if case.has(variations.EARLIER_CALL) or case.has(variations.LATER_CALL) else None

    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = tensors_of([args, kwargs])
        if case.has(variations.POISON):
            _poison(tensors)
        if decoy and case.has(variations.EARLIER_CALL):
            with _holding(tensors, tensors_of(decoy)) as is_held:
                kernel(*args, **kwargs) if is_held else _call_on_copies(kernel, decoy)
        with _on_a_busy_stream(tensors) if case.has(variations.OTHER_STREAM) else contextlib.nullcontext():
            output = kernel(*args, **kwargs)
            output = mapped(output, snapshot) if case.has(variations.OTHER_STREAM) else output
        if decoy and case.has(variations.LATER_CALL):
            _call_on_copies(kernel, decoy)
        on_return()
        return mapped(output, lambda y: _with_upstream(y, layouts[0])) if layouts else output

    # A module's parameters are found through the function that is called.
    owner = kernel if getattr(kernel, "__self__", None) is None else kernel.__self__  # type: ignore[attr-defined]
    return types.MethodType(lambda _, /, *args, **kwargs: call(*args, **kwargs), owner)


@contextlib.contextmanager
def surroundings(kernel: Kernel, case: Case, call: Arguments) -> Iterator[None]:
    """For a run, forwards and backwards. An error on the GPU is raised here, and not in the next one."""
    with contextlib.ExitStack() as stack:
        if sys.modules.get("torch"):
            from tcalc.api.pytorch.state import buffers_kept, deterministic

            stack.enter_context(buffers_kept(kernel))
            if case.has(variations.POISON):
                stack.enter_context(deterministic())
        yield
        synchronize(call)


def gpus_of(call: Any) -> set[Any]:
    return {x.device for x in tensors_of(call) if is_instance(x, "torch", "Tensor") and x.is_cuda}


def synchronize(call: Arguments) -> None:
    """Raises if the CUDA context is lost."""
    for device in gpus_of(call):
        sys.modules["torch"].cuda.synchronize(device)
    for x in tensors_of(call):
        if is_instance(x, "cupy", "ndarray"):
            x.device.synchronize()


def _call_on_copies(kernel: Kernel, call: Arguments) -> None:
    args, kwargs = mapped(call, lambda x: snapshot(_data(x)))
    kernel(*args, **kwargs)


def _data(x: Any) -> Any:
    return x.detach() if is_instance(x, "torch", "Tensor") else x


@contextlib.contextmanager
def _holding(tensors: list[Any], values: list[Any]) -> Iterator[bool]:
    """The very same objects with other values, which a cache that goes by address cannot tell apart.

    Gives whether that could be done: JAX's arrays never change, and a function from sizes may give other shapes.
    """
    pairs = [(_data(x), _data(new)) for x, new in zip(tensors, values, strict=False)]
    is_possible = all(x.shape == new.shape and not is_instance(x, "jax", "Array") for x, new in pairs)
    before = [(x, snapshot(x)) for x, _ in pairs if is_possible]
    for x, new in pairs if is_possible else ():
        x[...] = new
    yield is_possible
    for x, old in before:
        x[...] = old


def _poison(tensors: list[Any]) -> None:
    """An allocator hands out first what was freed last."""
    for x in tensors:
        library = sys.modules.get(type(x).__module__.partition(".")[0], np)
        if "float" in str(x.dtype) and hasattr(library, "full_like"):
            blocks = [library.full_like(x, np.nan) for _ in range(4)]
            blocks.clear()


@contextlib.contextmanager
def _on_a_busy_stream(tensors: list[Any]) -> Iterator[None]:
    """The inputs arrive late, so work on any other stream reads them too early or ends after the results are taken."""
    torch = sys.modules["torch"]
    floats = [(x.detach(), x.detach().clone()) for x in tensors if gpus_of(x) and x.is_floating_point()]
    for x, _ in floats:
        x.fill_(np.nan)
    stream = torch.cuda.Stream(device := next(iter(gpus_of(tensors))))
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(_DELAY)
        for x, values in floats:
            x.copy_(values)
        yield
    torch.cuda.synchronize(device)


def _with_upstream(y: Any, arrange: Callable[[Placement], Placement]) -> Any:
    """A result whose gradient reaches the kernel in another layout."""
    if not getattr(y, "requires_grad", False) or not y.ndim:
        return y
    placement = arrange(Placement(tuple(range(y.ndim))))

    def laid_out(gradient: Any) -> Any:
        if placement.is_broadcast:  # as after `out.sum().backward()`
            return gradient.new_ones(()).expand(gradient.shape)
        strides, span = placement.strides(gradient.shape)
        memory = gradient.new_zeros(placement.offset + span)
        return memory.as_strided(gradient.shape, strides, placement.offset).copy_(gradient)

    (y := y.clone()).register_hook(laid_out)
    return y
