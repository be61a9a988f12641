"""Running a PyTorch function once, and recording each ATen operator that it calls.

The function runs on its real tensors, so it takes the branches that these inputs take. Autograd is bypassed, which
lets composite operators such as `linear` arrive whole.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tcalc.api.checking.runs import is_tensor
from tcalc.api.devices import is_instance
from tcalc.api.parameters import parameter_names
from tcalc.api.pytorch.origins import Origins
from tcalc.api.pytorch.recorder import Escapes, Recorder
from tcalc.api.pytorch.state import Held, Moment, held_by, module_of
from tcalc.api.pytorch.tape import Tape
from tcalc.api.sessions import warn
from tcalc.errors import DTypeError, TcalcError

_CONSTANT_TOLERANCE = 1e-6
"""For a number that owes nothing to a tensor's values. A kernel may hold it in float32."""


class Number(NamedTuple):
    """A Python number among the results."""

    value: Any
    tolerance: float
    """Relative. A trace does not see Python's arithmetic, so its rounding cannot be simulated."""


class Traced(NamedTuple):
    """The tape's results are those `returned`, then the `numbers`, and then the last values of those `changed`."""

    tape: Tape
    arguments: list[str]
    """The name of each tensor among the arguments."""
    held: dict[str, Held]
    """By name, its parameters and buffers, and the other tensors outside its arguments that it changes."""
    keys: list[Any]
    """Those of a result that is a mapping."""
    results: list[str]
    """A name for each tensor and number in the result."""
    numbers: dict[str, Number]
    changed: list[str]
    """The arguments and held tensors that were changed in place."""
    returns_inputs: list[str]
    """Where the result is nothing but some of those: which they are."""
    values: list[Any]
    """What the tape's results were."""
    again: Callable[[Mapping[str, Any]], list[Any]]
    """Runs the function itself on other arguments, by name, from the state that it was traced in."""
    restore: Callable[[], None]
    """Undoes what that wrote. A backward pass may still need it, so this is a step of its own."""
    hidden_backward: str
    """In words, what it was seen to use that has gradients of its own."""

    @property
    def returned(self) -> list[str]:
        """The results that are tensors."""
        return [name for name in self.results if name not in self.numbers]

    @property
    def trainable(self) -> dict[str, Any]:
        """The parameters that it reads, unless they are frozen."""
        return {
            name: x for name, x in self.tape.inputs.items() if isinstance(x, torch.nn.Parameter) and x.requires_grad
        }

    @property
    def state(self) -> list[str]:
        """The held tensors that it changes, such as running statistics."""
        return [name for name in self.changed if name in self.held]


def as_torch(given: Any) -> Any:
    """Another library's array as a copy."""
    if not is_tensor(given) or torch.is_tensor(given):
        return given
    array = np.array(given.get() if is_instance(given, "cupy", "ndarray") else given)
    if array.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def trace(
    function: Callable[..., Any], inputs: Sequence[Any], keywords: Mapping[str, Any], *, is_reference: bool = False
) -> Traced:
    """The results of a reference also include its numbers, and what it changes in place."""
    if not callable(function):
        raise DTypeError(f"a reference is a program, a function or a module, not {type(function).__name__}")
    try:
        with torch._C._AutoDispatchBelowAutograd():
            return _trace(function, inputs, keywords, is_reference, has_autograd=False)
    except RuntimeError as error:
        if not re.search("does(n't| not) require grad", str(error)):
            raise
    return _trace(function, inputs, keywords, is_reference, has_autograd=True)  # it takes gradients itself


def _trace(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    is_reference: bool,
    *,
    has_autograd: bool,
) -> Traced:
    # Each argument becomes an object of its own, so that one tensor given twice is two variables.
    call = args, kwargs = tree_map_only(torch.Tensor, _twin, tree_map(as_torch, (tuple(inputs), dict(keywords))))
    module, arguments = module_of(function), {}
    recorder = Recorder(Origins(_trace.__code__, module), has_autograd=has_autograd)
    for name, given in (*zip(parameter_names(function, len(args)), args, strict=True), *kwargs.items()):
        for at, tensor in enumerate(_tensors_of(given)):
            wish = name if tensor is given else f"{name}_{at}"
            arguments[recorder.bind(tensor, wish, is_argument=True)] = tensor
    for path, tensor in (*module.named_parameters(), *module.named_buffers()) if module is not None else ():
        recorder.declare(tensor, path)
    held = {recorder.declare(x.tensor, x.path): x for x in held_by(function)} if is_reference else {}
    tape, start = recorder.tape, Moment(module)

    def restore() -> None:
        recorder.restore()
        for each in held.values():
            each.put_back()

    try:
        with _without_cached_casts(), torch.enable_grad(), Escapes(recorder), recorder:
            output = function(*args, **kwargs)
        named, written = _named_results(output), sorted(tape.written - tape.literals) if is_reference else []
        changed = {name: x for name, x in arguments.items() if name in written}
        held |= {name: Held(None, "", tape.inputs[name]) for name in written if name not in (*arguments, *held)}
        state = {name: x for name, x in held.items() if name in written or x.now is not x.tensor}
        if not (_tensors_of(output) or changed or state):
            raise DTypeError(f"the reference must give PyTorch tensors, and gave {type(output).__name__}")
        _require_written(recorder, [*_tensors_of(output), *changed.values()])
        numbers = {name: _number(x, recorder) for name, x in named.items() if is_reference and not torch.is_tensor(x)}
        with Escapes(recorder), recorder:  # no gradient is taken of these
            scalars = [tensor.detach().reshape(()) for _, tensor in numbers.values()]
            kept = [x.now.detach() for x in state.values()]
        results = [*_tensors_of(output), *scalars, *changed.values(), *kept]
        tape.results = [recorder.slot_of(tensor) for tensor in results]
        values = [x.detach().clone() if tape.written else x.detach() for x in results]
    finally:
        restore()
    for note in dict.fromkeys(recorder.notes):
        warn(note)

    def again(given: Mapping[str, Any]) -> list[Any]:
        pending = (given[name] for name in arguments)
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(pending), call)
        with _without_cached_casts(), start.revisited():
            found = _tensors_of(function(*args, **kwargs))
            after = [x.now.detach().clone() for x in state.values()]
        return [*found, *values[len(found) :][: len(numbers)], *(given[name] for name in changed), *after]

    same = [name for tensor in _tensors_of(output) for name, argument in changed.items() if tensor is argument]
    return Traced(
        tape,
        list(arguments),
        held,
        [key for key, part in output.items() if results_in(part)] if isinstance(output, Mapping) else [],
        list(named),
        {name: number for name, (number, _) in numbers.items()},
        [*changed, *state],
        same if len(same) == len(named) else [],
        values,
        again,
        restore,
        recorder.hidden_backward,
    )


def _require_written(recorder: Recorder, results: Sequence[Any]) -> None:
    for last in recorder.tape.entries[-1:]:
        if "empty" in str(last.func) and last.results == [*map(recorder.slot_of, results)] and results[0].numel():
            raise TcalcError("the reference gives memory that it has never written")


def _number(value: Any, recorder: Recorder) -> tuple[Number, Any]:
    """Also as a tensor: the one that it was read from, which has steps to simulate, or else a constant."""
    sources = (x for x in reversed(recorder.read) if x is not None and x.is_floating_point() and x.item() == value)
    if isinstance(value, float) and (source := next(sources, None)) is not None:
        return Number(value, 0.0), source
    array = np.array(float(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value)
    return Number(value, recorder.tape.tolerance if recorder.read else _CONSTANT_TOLERANCE), as_torch(array)


def _tensors_of(tree: Any) -> list[Any]:
    """Also those in the classes that libraries register as trees."""
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def results_in(tree: Any, is_kept: Callable[[Any], bool] = torch.is_tensor) -> list[Any]:
    """Its tensors and numbers."""
    leaves = (x for leaf in tree_leaves(tree) for x in (leaf if isinstance(leaf, torch.Size) else [leaf]))
    return [x for x in leaves if is_kept(x) or isinstance(x, int | float | complex | np.number | np.bool_)]


def _named_results(output: Any) -> dict[str, Any]:
    """Numbers are counted apart from tensors."""
    is_mapping, named = isinstance(output, Mapping), {}
    for key, part in output.items() if is_mapping else [("", output)]:
        leaves = results_in(part)
        kinds = ["out" if torch.is_tensor(x) else "number" for x in leaves]
        totals, counts = Counter(kinds), Counter[str]()
        for kind, x in zip(kinds, leaves, strict=True):
            name = kind if totals[kind] == 1 else f"{kind}_{counts[kind]}"
            if is_mapping:
                name = str(key) if x is part else f"{key}.{counts[kind] if kind == 'out' else name}"
            named[name] = x
            counts[kind] += 1
    return named


def _twin(tensor: Any) -> Any:
    return tensor.detach().requires_grad_(tensor.requires_grad)


@contextlib.contextmanager
def _without_cached_casts() -> Iterator[None]:
    """A weight from autocast's cache would pass for a constant, and one that a trace left there has no history."""
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()
