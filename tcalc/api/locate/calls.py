"""One run of a model, as the tree of the calls of its submodules."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from tcalc.api.checking.runs import Arguments
from tcalc.api.locate.state import Path, rebuilt, state_kept, tensors_by_path
from tcalc.api.pytorch.running import changeable
from tcalc.api.pytorch.tape import has_same_bits


@dataclass(eq=False)
class ModuleCall:
    name: str
    call: Arguments
    """As it was before the module ran."""
    output: Any = None
    children: list[ModuleCall] = field(default_factory=list)


def calls_of(model: Any, names: Collection[str], call: Arguments, *, backward: bool) -> list[ModuleCall]:
    """Those of the named submodules, in the order in which they finish."""
    finished: list[ModuleCall] = []
    running: list[ModuleCall] = []
    copies: dict[int, tuple[Any, Any]] = {}

    def copied(path: Path, x: Any) -> Any:
        """A cache goes to every layer, so a tensor is copied again only if it has changed."""
        if isinstance(x, torch.nn.Parameter):
            return x
        if id(x) not in copies or not is_same(x, copies[id(x)][1]):
            copies[id(x)] = x, copy_of(x).requires_grad_(backward and x.requires_grad)
        return copies[id(x)][1]

    def enter(name: str, module: Any, args: Any, kwargs: Any) -> None:
        running.append(ModuleCall(name, rebuilt(Arguments(args, kwargs), copied)))

    def leave(module: Any, args: Any, output: Any) -> None:
        finished.append(done := running.pop())
        done.output = rebuilt(output, copied)
        for parent in running[-1:]:
            parent.children.append(done)

    given = tensors_by_path(call).values()

    def own(path: Path, x: Any) -> Any:
        is_wanted = x.requires_grad if any(each.requires_grad for each in given) else x.is_floating_point()
        return changeable(copy_of(x).requires_grad_(backward and is_wanted))

    with state_kept(model), contextlib.ExitStack() as hooks, torch.set_grad_enabled(backward):
        for name in names:
            module = model.get_submodule(name)
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, name), with_kwargs=True, prepend=True))
            hooks.enter_context(module.register_forward_hook(leave))
        args, kwargs = rebuilt(call, own)
        model(*args, **kwargs)
    return finished


def copy_of(x: Any) -> Any:
    """With its strides, which a module may get wrong."""
    return copy.deepcopy(x.detach())


def is_same(a: Any, b: Any, *, equal_nan: bool = True) -> bool:
    if not (torch.is_tensor(a) and torch.is_tensor(b)):
        return type(a) is type(b) and a == b
    if (a.shape, a.dtype, a.device, a.layout) != (b.shape, b.dtype, b.device, torch.strided):
        return False
    return torch.equal(a, b) or (equal_nan and has_same_bits(a, b))
