"""A tape: the ATen operators that a PyTorch function called, to be played again in PyTorch or translated."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tcalc.graph.node import Origin
from tcalc.interpreter.values import leaves_in, mapped

aten = torch.ops.aten
_ASSIGNMENTS = ("index_put", "index_put_impl", "index_copy", "scatter", "put")


class Slot:
    """Stands for a tensor on a tape."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype


class Entry(NamedTuple):
    func: Any
    arguments: dict[str, Any]
    """By the names in its schema, with a slot for each tensor."""
    results: list[Slot]
    records: bool
    """False under `no_grad`."""
    autocast: tuple[tuple[str, Any], ...]
    """For each kind of device that it is enabled on, the dtype."""
    origin: Origin

    @property
    def assigns_by_index(self) -> bool:
        if self.func.overloadpacket.__name__.strip("_") not in _ASSIGNMENTS:
            return False
        indices = leaves_in([self.arguments.get("index"), self.arguments.get("indices")])
        adds = self.arguments.get("accumulate") or self.arguments.get("reduce")
        return not adds and any(isinstance(x, Slot) and x.dtype is not torch.bool for x in indices)


Player = Callable[[Entry, dict[str, Any]], Any]
"""Runs an entry on real tensors."""


class Tape:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.inputs: dict[str, Any] = {}
        """All the tensors that it reads from outside: arguments, parameters, constants and random numbers."""
        self.slots: dict[str, Slot] = {}
        self.literals: set[str] = set()
        """The inputs that the function made from a few numbers of its own."""
        self.written: set[str] = set()
        self.results: list[Slot] = []

    @property
    def tolerance(self) -> float:
        """Between two of PyTorch's runs, which may fuse differently."""
        slots = (*self.slots.values(), *(slot for entry in self.entries for slot in entry.results))
        floats = [x for x in {slot.dtype for slot in slots} if (x.is_floating_point or x.is_complex) and x.itemsize > 1]
        epsilon = max((torch.finfo(dtype).eps for dtype in floats), default=0)
        return min(math.sqrt(epsilon), max(4 * epsilon, 2e-5))

    def spare(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """With copies of the inputs that playing would change."""
        return {name: x.clone() if name in self.written else x for name, x in inputs.items()}

    def play(self, inputs: Mapping[str, Any], player: Player) -> list[Any]:
        """It changes the inputs that are `written`."""
        tensors = {self.slots[name]: tensor for name, tensor in inputs.items()}
        last_uses = {slot: entry for entry in self.entries for slot in _slots_in(entry)}
        for slot in self.results:
            last_uses.pop(slot, None)
        for entry in self.entries:
            found = player(entry, mapped(entry.arguments, lambda x: tensors[x] if isinstance(x, Slot) else x))
            tensors.update(zip(entry.results, tensors_in(found), strict=True))
            for slot in _slots_in(entry):
                if last_uses.get(slot) is entry:
                    tensors.pop(slot, None)
        return [tensors[slot] for slot in self.results]


def _slots_in(entry: Entry) -> list[Slot]:
    return [*(leaf for leaf in leaves_in([entry.arguments]) if isinstance(leaf, Slot)), *entry.results]


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves_in([tree]) if isinstance(leaf, torch.Tensor)]


def is_inexact(tensor: Any) -> bool:
    return torch.is_tensor(tensor) and (tensor.is_floating_point() or tensor.is_complex())


def has_same_bits(a: Any, b: Any) -> bool:
    """So a NaN equals itself."""

    def bits(x: Any) -> Any:
        x = (x.int_repr() if x.is_quantized else x.detach().to_dense()).resolve_conj().resolve_neg().contiguous()
        return x.view(-1).as_strided((x.numel(),), (1,)).view(torch.uint8)

    return a.device == b.device and torch.equal(bits(a), bits(b))


def by_name(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {**{argument.name: given for argument, given in zip(func._schema.arguments, args, strict=False)}, **kwargs}


def run(func: Any, arguments: Mapping[str, Any], through: Callable[..., Any] | None = None) -> Any:
    """Calls an operator, or something else with its signature. Memory that is never written holds zeros."""
    args, kwargs = [], dict(arguments)
    for argument in func._schema.arguments:
        if argument.kwarg_only or argument.name not in kwargs:
            break
        args.append(kwargs.pop(argument.name))
    results = (through or func)(*args, **kwargs)
    return results.zero_() if "empty" in func.overloadpacket.__name__ and not through else results


@contextlib.contextmanager
def plainly() -> Any:
    """Without the modes that the caller may be in."""
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), torch.inference_mode(False):
        yield


@contextlib.contextmanager
def autocast_as_in(entry: Entry) -> Any:
    """The operators inside a composite one are cast too."""
    with contextlib.ExitStack() as modes:
        for device, dtype in entry.autocast:
            modes.enter_context(torch.autocast(device, dtype, cache_enabled=False))
        yield


def as_recorded(entry: Entry, arguments: dict[str, Any]) -> Any:
    with autocast_as_in(entry), torch.set_grad_enabled(entry.records):
        # Unlike detach, this lets a write go unseen by autograd, as it does in a translation.
        return arguments["self"].data if entry.func is aten.detach.default else run(entry.func, arguments)


def widened(value: Any) -> Any:
    """A floating tensor or dtype in double precision. An 8-bit format stays, since casting to one is meant to round."""
    if isinstance(value, torch.dtype) and (value.is_complex or (value.is_floating_point and value.itemsize > 1)):
        return torch.complex128 if value.is_complex else torch.float64
    return value.to(torch.complex128 if value.is_complex() else torch.float64) if is_inexact(value) else value


def in_double(entry: Entry, arguments: dict[str, Any]) -> Any:
    """For operands whose floats are `widened`."""
    func, floats = entry.func, [slot.dtype for slot in entry.results if widened(slot.dtype) is not slot.dtype]
    if func is aten.view.dtype:
        return widened(arguments["self"].to(entry.arguments["self"].dtype).view(arguments["dtype"]))
    arguments = {name: widened(x) if isinstance(x, torch.dtype) else x for name, x in arguments.items()}
    if floats and any(argument.name == "dtype" for argument in func._schema.arguments):
        has_float = any(map(is_inexact, tensors_in(arguments))) or arguments.get("dtype")
        arguments |= {} if has_float else {"dtype": widened(floats[0])}
    elif floats and torch.Tag.pointwise in func.tags and not any(map(is_inexact, tensors_in(arguments))):
        arguments = mapped(arguments, lambda x: x.double() if torch.is_tensor(x) and x.dtype != torch.bool else x)
    arguments |= {"half_to_float": False} if "half_to_float" in arguments else {}
    return mapped(as_recorded(entry._replace(autocast=()), arguments), widened)


def written_by(func: Any, arguments: Mapping[str, Any]) -> list[Any]:
    names = [each.name for each in func._schema.arguments if each.alias_info and each.alias_info.is_write]
    if arguments.get("training") or arguments.get("use_input_stats"):
        names += ["running_mean", "running_var"]  # No schema says so.
    return tensors_in([arguments.get(name) for name in names])
