"""Pairing a kernel's parameters and buffers with the reference's: the very same, or those with its name or values."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tcalc.api.pytorch.state import Held, held_by, module_of
from tcalc.api.pytorch.tape import has_same_bits, is_inexact
from tcalc.api.pytorch.tracing import Traced


class Partner(NamedTuple):
    """What a kernel has for one parameter of the reference, which it may transpose, split, or fuse with others."""

    parameters: Sequence[Any]
    shape: tuple[int, ...] | None = None
    """The reference's, unless the one parameter stands for it as it is."""
    start: int = 0
    is_transposed: bool = False

    def gradient(self, gradients: Mapping[Any, Any]) -> Any:
        """From those of the kernel's parameters."""
        parts = [gradients[x] for x in self.parameters]
        if self.shape is None:
            return parts[0]
        elements = torch.cat([(x.to_dense().T if self.is_transposed else x.to_dense()).flatten() for x in parts])
        return elements[self.start :][: math.prod(self.shape)].view(self.shape)


def parameter_partners(
    kernel: Callable[..., Any], traced: Traced, results: Iterable[Any], inputs: Iterable[Any]
) -> dict[str, Partner | None]:
    """Leaves out those that the kernel does not train. None stands for one that it may train in an unknown form.

    `inputs` are leaves, but no parameters.
    """
    module = module_of(kernel)
    own = dict(module.named_parameters()) if module is not None else {}
    shared = set(map(id, own.values()))
    read, trainable = traced.tape.inputs, traced.trainable
    found = {name: own[x.path] for name, x in traced.held.items() if x.path in own and x.is_persistent and name in read}
    found |= {name: x for name, x in read.items() if id(x) in shared}
    # A function has no table of its parameters, but its backward pass leads to them.
    used = _leaves_behind(results) if trainable.keys() - found.keys() else {}
    found |= {name: x for name, x in trainable.items() if name not in found and x in used}
    paired = set(map(id, (*found.values(), *inputs)))
    paths = {x.path for x in traced.held.values()}
    renamed = (x for path, x in own.items() if path not in paths and is_inexact(x))
    left = [x for x in dict.fromkeys((*used, *renamed)) if id(x) not in paired and x.layout is torch.strided]
    by_values = _by_values({name: x for name, x in trainable.items() if name not in found}, left)
    partners = {name: Partner([x]) for name, x in found.items()} | by_values
    return {name: each for name, each in partners.items() if not each or all(x.requires_grad for x in each.parameters)}


def _is_parameter(x: Any) -> bool:
    return isinstance(x, torch.nn.Parameter)


def _leaves_behind(results: Iterable[Any]) -> dict[Any, None]:
    """In the order of their first use."""
    pending = [y.grad_fn for y in results if y.grad_fn]
    seen, uses = set(pending), []
    while pending:
        node = pending.pop()
        for position, (source, _) in enumerate(node.next_functions):
            if isinstance(source, torch._C._functions.AccumulateGrad):
                uses.append(((node._sequence_nr(), position), source.variable))
            elif source is not None and source not in seen:
                seen.add(source)
                pending.append(source)
    return dict.fromkeys(leaf for _, leaf in sorted(uses, key=lambda use: use[0]))


def _by_values(theirs: Mapping[str, Any], mine: list[Any]) -> dict[str, Partner | None]:
    """Both are in the order of their use, which pairs those that are equal, as fresh norms' weights are."""
    taken: defaultdict[Any, list[range]] = defaultdict(list)

    def inside_one(wanted: Any) -> Partner | None:
        for x in (x for x in mine if x.numel() - sum(map(len, taken[x])) >= wanted.numel() > 0):
            for is_transposed in (False, True) if x.ndim == 2 else (False,):
                for run in _runs_of(wanted, x.detach().T if is_transposed else x.detach()):
                    if all(run.stop <= other.start or other.stop <= run.start for other in taken[x]):
                        taken[x].append(run)
                        return Partner([x], wanted.shape, run.start, is_transposed)
        return None

    def of_several(wanted: Any) -> Partner | None:
        parts, rest = dict[Any, list[range]](), wanted.flatten()
        while len(rest):
            free = (x for x in mine if x.numel() and not taken[x] and x not in parts)
            if (x := next((x for x in free if torch.equal(x.flatten(), rest[: x.numel()].to(x))), None)) is None:
                return None
            parts[x], rest = [range(x.numel())], rest[x.numel() :]
        taken.update(parts)
        return Partner(list(parts), wanted.shape) if parts else None

    values = {name: y.detach().to_dense() for name, y in theirs.items()}
    found = {name: inside_one(y) or of_several(y) for name, y in values.items()}
    has_spare = any(_is_parameter(x) and x.requires_grad and sum(map(len, taken[x])) < x.numel() for x in mine)
    return {name: partner for name, partner in found.items() if partner or has_spare}


def _runs_of(part: Any, whole: Any) -> Iterator[range]:
    """Where the elements of one tensor follow each other in another, which may be of a narrower dtype."""
    part, whole = part.flatten().to(whole), whole.flatten()
    step = math.gcd(len(part), len(whole))
    for at in (whole[: len(whole) - len(part) + 1 : step] == part[0]).nonzero().flatten().tolist():
        if torch.equal(whole[at * step :][: len(part)], part):
            yield range(at * step, at * step + len(part))


class KernelState:
    """The kernel's side of the buffers and other tensors that the reference holds. Like inputs, they are put back."""

    def __init__(self, kernel: Callable[..., Any], traced: Traced | None, unread: Collection[str]) -> None:
        """No other result depends on the `unread` ones, so there the kernel starts from the reference's values.

        Running statistics differ once one side has been called more often, and that is no fault.
        """
        self._is_module = module_of(kernel) is not None
        self._partners, self._has_spare = _held_partners(kernel, traced) if traced else ({}, False)
        self._theirs = {name: traced.held[name] for name in traced.state} if traced else {}
        self._expected = dict(zip(reversed(self._theirs), reversed(traced.values), strict=False)) if traced else {}
        self._written = [x for name, theirs in self._theirs.items() for x in (theirs, *self._partners[name])]
        watched = (*self._written, *itertools.chain(*self._partners.values()))
        self._before = {x: x.detach().clone() for x in {held.tensor for held in watched}}
        self._start = self._before | {
            x.tensor: self._before[self._theirs[name].tensor].to(x.tensor)
            for name in unread
            for x in self._partners[name]
        }
        self.unpaired: list[str] = []
        """Those that a module ought to change, and may keep in an unknown form."""

    def begin(self) -> None:
        self._assign(self._start)

    def restore(self) -> None:
        self._assign(self._before)

    def _assign(self, values: Mapping[Any, Any]) -> None:
        for held in self._written:
            held.put_back()
            held.tensor.data.copy_(values[held.tensor])

    def _has_changed(self, held: Held) -> bool:
        return not has_same_bits(held.now, self._start[held.tensor])

    def results(self) -> dict[str, Any]:
        """What has become of those that the reference changes. Only a module has to change them, and caches never."""
        found: dict[str, Held] = {}
        for name, theirs in self._theirs.items():
            partners = [x for x in self._partners[name] if not any(x.now is other.now for other in found.values())]
            if changed := [x for x in (*partners, theirs) if self._has_changed(x)]:
                found[name] = _nearest(changed, self._expected[name])
            elif self._is_module and theirs.is_owed and (partners or self._has_spare):
                found[name] = (*partners, theirs)[0]
                self.unpaired += [] if partners else [name]
        return {name: self._without_past(name, held) for name, held in found.items()}

    def _without_past(self, name: str, held: Held) -> Any:
        """What earlier calls have left in a cache may differ, and is no result of this one."""
        now, start, theirs = held.now.detach(), self._start[held.tensor], self._before[self._theirs[name].tensor]
        if has_same_bits(start, theirs.to(start)):
            return now
        expected = self._expected[name]
        return torch.where((now == start) & (expected == theirs).to(now.device), expected.to(now), now)

    def spoiled(self) -> list[tuple[str, Any, Any]]:
        """Those that the kernel has changed, and the reference only reads: what each is, and what it was."""
        read = ((name, x) for name, partners in self._partners.items() for x in partners if name not in self._theirs)
        return [
            (name, x.now.detach().clone(), self._before[x.tensor])
            for name, x in read
            if x.now.dtype == x.tensor.dtype and x.now.device == x.tensor.device and self._has_changed(x)
        ]


def _held_partners(kernel: Callable[..., Any], traced: Traced) -> tuple[dict[str, list[Held]], bool]:
    """For what the reference changes, and for the buffers that it reads. Several may have the same values.

    Also whether the kernel has buffers to spare.
    """
    state, read = set(traced.state), traced.tape.inputs
    theirs = {
        name: x
        for name, x in traced.held.items()
        if name in state or (name in read and x.is_persistent and not _is_parameter(x.tensor))
    }
    mine = {x.tensor: x for x in (held_by(kernel) if theirs else ()) if not torch.nn.parameter.is_lazy(x.tensor)}
    shared, paths = {x.tensor for x in traced.held.values()}, {x.path for x in traced.held.values()}
    by_path = {x.path: x for x in mine.values()}
    renamed = [x for x in mine.values() if x.is_persistent and x.path not in paths and x.tensor not in shared]

    def partners(name: str, held: Held) -> list[Held]:
        if partner := mine.get(held.tensor) or by_path.get(held.path):
            return [partner] if partner.tensor.shape == held.tensor.shape else []
        alike = [x for x in renamed if name in state and held.is_persistent and x.tensor.shape == held.tensor.shape]
        alike = [x for x in alike if _is_parameter(x.tensor) == _is_parameter(held.tensor)]
        # Either side may wrap its module, as `torch.compile` does.
        wrapped = [x for x in alike if x.path.endswith(f".{held.path}") or held.path.endswith(f".{x.path}")]
        return [x for x in alike if has_same_bits(x.tensor, held.tensor.to(x.tensor))] or wrapped

    found = {name: partners(name, held) for name, held in theirs.items()}
    spare = mine.keys() - {x.tensor for each in found.values() for x in each}
    return found, any(mine[x].is_owed and not _is_parameter(x) for x in spare)


def _nearest(candidates: Sequence[Held], expected: Any) -> Held:
    """Fresh statistics are all alike, so only what has become of them tells them apart."""
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda x: float((x.now.detach().to(expected) * 1.0 - expected * 1.0).abs().sum()))
