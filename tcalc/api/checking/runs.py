"""Running a kernel on copies of its inputs, in the library that they belong to."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.api.checking.memory import written_around
from tcalc.api.devices import is_instance
from tcalc.errors import TcalcError

UPSTREAM_SEED = 0x5BD1_E995
"""Nobody's own seed. With that of the inputs, the upstream gradient would be one of them."""
_TENSORS = (("numpy", "ndarray"), ("torch", "Tensor"), ("jax", "Array"), ("cupy", "ndarray"))


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class RunRequest(NamedTuple):
    """What a run of a kernel is to do."""

    kernel: Callable[..., Any]
    call: Arguments
    names: Sequence[str]
    """For each tensor in the call."""
    results_of: Callable[[Any, Mapping[str, Any]], dict[str, Any]]
    """Names the results, given the kernel's output and what became of its inputs."""
    weighted: Sequence[str] | None = None
    """For a backward pass: the results that get an upstream gradient, if they are floating."""
    masks: Mapping[str, Any] = {}
    """By result: where its upstream gradient is not 0."""
    upstream: Mapping[str, Any] = {}
    """By result, in place of random numbers."""
    first: Collection[str] = ()
    """The names of the first of the `weighted`. The kernel may detach the others."""
    unread: Collection[str] = ()
    """The buffers that the reference changes, and that its other results do not depend on."""


class Run(NamedTuple):
    results: dict[str, Any]
    changed: list[tuple[str, Any, Any]]
    """The name of each input that is no longer as it was, what it is, and what it was."""
    gradients: Mapping[str, Any] = {}
    upstream: Mapping[str, Any] = {}
    overrun: Sequence[tuple[str, Any, int]] = ()
    """The name of each input around which memory has changed, the input, and by how many elements."""
    unpaired: Sequence[str] = ()
    """Buffers and gradients that find no partner among the kernel's spare ones. They are given unchanged, and as 0."""

    @property
    def tensors(self) -> dict[str, Any]:
        return self.results | {f"grad_{name}": gradient for name, gradient in self.gradients.items()}


def require_torch(what: str) -> None:
    if "torch" not in sys.modules:
        raise TcalcError(f"{what} needs PyTorch, which has not been imported", hint="a reference can also be a string")


def is_tensor(given: Any) -> bool:
    return any(is_instance(given, *kind) for kind in _TENSORS)


def leaves_of(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping | tuple | list) and not is_instance(tree, "tcalc.api.tensors", "Tensors"):
        for part in tree.values() if isinstance(tree, Mapping) else tree:
            yield from leaves_of(part)
    elif tree is not None:
        yield tree


def tensors_of(tree: Any) -> list[Any]:
    return list(filter(is_tensor, leaves_of(tree)))


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """With each leaf changed, in the order of `leaves_of`."""
    if isinstance(tree, dict):
        return {key: mapped(part, change) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        parts = [mapped(part, change) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else parts if isinstance(tree, list) else tuple(parts)
    return None if tree is None else change(tree)


def snapshot(given: Any) -> Any:
    """A copy of a tensor, through which gradients pass."""
    return given.clone() if is_instance(given, "torch", "Tensor") else given.copy() if is_tensor(given) else given


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            stack.enter_context(torch.random.fork_rng(devices))
        yield


def run_plainly(request: RunRequest) -> Run:
    """For NumPy and CuPy, which have no gradients."""
    if request.weighted is not None:
        raise TcalcError("backward=True needs tensors of PyTorch or JAX", hint="give check the kernel's gradients")
    before = tensors_of(request.call)
    args, kwargs = copied = copy.deepcopy(request.call, _copies_of_views(before))
    after = dict(zip(request.names, tensors_of(copied), strict=True))
    results = request.results_of(request.kernel(*args, **kwargs), after)
    pairs = zip(after, after.values(), before, strict=True)
    changed = [(name, new, old) for name, new, old in pairs if _differs(new, old)]
    return Run(results, changed, overrun=written_around(after, before))


def _differs(new: Any, old: Any) -> bool:
    return bool(((new != old) & ((new == new) | (old == old))).any())


def _copies_of_views(tensors: Sequence[Any]) -> dict[int, Any]:
    """By `id`: for each of NumPy's views, the same view of a copy of its base."""
    copies: dict[int, Any] = {}
    for view in tensors:
        base = view if getattr(view, "base", None) is None else view.base
        if type(view) is type(base) is np.ndarray and base.flags.forc and view.size:
            new = copies[id(base)] = copies[id(base)] if id(base) in copies else base.copy(order="K")
            offset = view.ctypes.data - base.ctypes.data
            copies.setdefault(id(view), np.ndarray(view.shape, view.dtype, new.ravel("K"), offset, view.strides))
    return copies
