"""Running a PyTorch function once, and recording each ATen operator that it calls.

The function runs on its real tensors, so it takes the branches that these inputs take. Autograd is bypassed, which
lets composite operators such as `linear` arrive whole.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from tcalc.api.checking.runs import is_tensor
from tcalc.api.devices import is_instance
from tcalc.api.parameters import parameter_names
from tcalc.api.pytorch.listing import Names
from tcalc.api.pytorch.moments import Moment
from tcalc.api.pytorch.origins import Origins, described
from tcalc.api.pytorch.tape import (
    Entry,
    Slot,
    Tape,
    aten,
    autocast_as_in,
    by_name,
    is_inexact,
    run,
    tensors_in,
    written_by,
)
from tcalc.api.sessions import warn
from tcalc.errors import DTypeError, TcalcError
from tcalc.interpreter.values import mapped

QUERIES = ("sym_", "is_", "_assert", "_has_", "_linalg_check", "_use_", "_fused_sdp_choice")
"""Operators that compute no tensor, and read no element that a result depends on."""
READERS = (aten._local_scalar_dense, aten.item, aten.equal, aten.allclose, aten.is_nonzero)
# PyTorch's tag for randomness is also on dropout and attention, whose results must be computed.
_SAMPLERS = re.compile(
    r"(rand\w*|bernoulli|normal|log_normal|uniform|exponential|cauchy|geometric|multinomial|poisson)_?"
)
_LONGEST_LITERAL = 16


class Traced(NamedTuple):
    tape: Tape
    arguments: list[str]
    """The name of each tensor among the arguments."""
    paths: dict[str, str]
    """For the name of a module's parameter, its dotted path."""
    keys: list[Any]
    """Those of a result that is a mapping."""
    returned: list[str]
    """A name for each tensor in the result."""
    changed: list[str]
    """The arguments that were changed in place. Their last values follow the result's, if they were asked for."""
    returns_inputs: list[str]
    """Where the result is nothing but some of those: which they are."""
    values: list[Any]
    """What the tape's results were."""
    again: Callable[[Mapping[str, Any]], list[Any]]
    """Runs the function itself on other arguments, by name, from the state that it was traced in."""
    hidden_backward: str
    """In words, what it was seen to use that has gradients of its own."""


def as_torch(given: Any) -> Any:
    """Another library's array as a copy."""
    if not is_tensor(given) or torch.is_tensor(given):
        return given
    array = np.array(given.get() if is_instance(given, "cupy", "ndarray") else given)
    if array.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def module_of(function: Any) -> Any:
    return next((m for m in (function, getattr(function, "__self__", None)) if isinstance(m, torch.nn.Module)), None)


def trace(
    function: Callable[..., Any], inputs: Sequence[Any], keywords: Mapping[str, Any], *, with_changes: bool = False
) -> Traced:
    if not callable(function):
        raise DTypeError(f"a reference is a program, a function or a module, not {type(function).__name__}")
    try:
        with torch._C._AutoDispatchBelowAutograd():
            return _trace(function, inputs, keywords, with_changes, has_autograd=False)
    except RuntimeError as error:
        if not re.search("does(n't| not) require grad", str(error)):
            raise
    return _trace(function, inputs, keywords, with_changes, has_autograd=True)  # it takes gradients itself


def _trace(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    with_changes: bool,
    *,
    has_autograd: bool,
) -> Traced:
    # Each argument becomes an object of its own, so that one tensor given twice is two variables.
    call = args, kwargs = tree_map_only(torch.Tensor, _twin, tree_map(as_torch, (tuple(inputs), dict(keywords))))
    module, arguments, paths = module_of(function), {}, {}
    recorder = _Recorder(Origins(_trace.__code__, module), has_autograd=has_autograd)
    for name, given in (*zip(parameter_names(function, len(args)), args, strict=True), *kwargs.items()):
        for at, tensor in enumerate(_tensors_of(given)):
            wish = name if tensor is given else f"{name}_{at}"
            arguments[recorder.bind(tensor, wish, is_argument=True)] = tensor
    for path, tensor in (*module.named_parameters(), *module.named_buffers()) if module is not None else ():
        paths[recorder.declare(tensor, path)] = path
    tape, start = recorder.tape, Moment(module)
    try:
        with _without_cached_casts(), torch.enable_grad(), _Escapes(recorder), recorder:
            output = function(*args, **kwargs)
        changed = {name: x for name, x in arguments.items() if with_changes and name in tape.written}
        if not (results := [*_tensors_of(output), *changed.values()]):
            raise DTypeError(f"the reference must give PyTorch tensors, and gave {type(output).__name__}")
        tape.results = [recorder.slot_of(tensor) for tensor in results]
        if (
            tape.entries
            and "empty" in str(tape.entries[-1].func)
            and results[0].numel()
            and tape.entries[-1].results == tape.results
        ):
            raise TcalcError("the reference gives memory that it has never written")
        values = [x.detach().clone() if tape.written else x.detach() for x in results]
    finally:
        recorder.restore()
    for note in dict.fromkeys(recorder.notes):
        warn(note)

    def again(given: Mapping[str, Any]) -> list[Any]:
        pending = (given[name] for name in arguments)
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(pending), call)
        try:
            with _without_cached_casts(), start.revisited():
                return [*_tensors_of(function(*args, **kwargs)), *(given[name] for name in changed)]
        finally:
            recorder.restore()

    same = [name for tensor in _tensors_of(output) for name, argument in changed.items() if tensor is argument]
    returned = _names_of(output)
    return Traced(
        tape,
        list(arguments),
        {name: path for name, path in paths.items() if name in tape.inputs},
        list(output) if isinstance(output, Mapping) else [],
        returned,
        list(changed),
        same if len(same) == len(returned) else [],
        values,
        again,
        recorder.hidden_backward,
    )


def _tensors_of(tree: Any) -> list[Any]:
    """Also those in the classes that libraries register as trees."""
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _names_of(output: Any) -> list[str]:
    if isinstance(output, Mapping):
        return [
            f"{key}" if x is part else f"{key}.{at}"
            for key, part in output.items()
            for at, x in enumerate(_tensors_of(part))
        ]
    count = len(_tensors_of(output))
    return ["out"] if count == 1 else [f"out_{at}" for at in range(count)]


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


class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports Dynamo, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # PyTorch turns these off in here, so that a composite operator would ignore its own lazy conjugates.
        guard, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
        with guard(keys.Conjugate, False), guard(keys.Negative, False), guard(keys.ZeroTensor, False):
            return self.handle(func, by_name(func, args, kwargs or {}))

    def handle(self, func: Any, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError


class _Recorder(Mode):
    def __init__(self, origins: Origins, *, has_autograd: bool) -> None:
        super().__init__()
        self.tape, self.origins = Tape(), origins
        self.notes: list[str] = []
        self.hidden_backward = ""
        self.caller = ""
        """The function of PyTorch's that the user's code has called last."""
        self.records = True
        """As the user's code has set it. In an `autograd.Function`, PyTorch has always turned it off."""
        self._has_autograd = has_autograd
        self.autocast: tuple[tuple[str, Any], ...] = ()
        """As it was outside, since in here it is always off."""
        self._names = Names()
        self._declared: dict[int, str] = {}
        self._slots: Any = WeakIdKeyDictionary()
        self._from_arguments: set[Slot] = set()
        self._before: dict[str, Any] = {}
        """Copies of the inputs that were written to."""

    def declare(self, tensor: Any, wish: str) -> str:
        """Reserves a name, for the case that the tensor is read."""
        self._declared[id(tensor)] = name = self._names.new(wish, may_shadow=True)
        return name

    def bind(self, tensor: Any, wish: str, *, is_argument: bool = False) -> str:
        name = self._declared.get(id(tensor)) or self._names.new(wish, may_shadow=True)
        self.tape.inputs[name] = tensor
        self.tape.slots[name] = self._slots[tensor] = slot = Slot(tensor.dtype)
        self._from_arguments.update([slot] if is_argument else ())
        return name

    def has_seen(self, tensor: Any) -> bool:
        return tensor in self._slots

    def slot_of(self, tensor: Any) -> Slot:
        if tensor not in self._slots:
            self.bind(tensor, "parameter" if isinstance(tensor, torch.nn.Parameter) else "constant")
        return self._slots[tensor]

    def is_from_arguments(self, tensor: Any) -> bool:
        return self._slots.get(tensor) in self._from_arguments

    def note_reading(self, tensors: Sequence[Any]) -> None:
        if any(map(self.is_from_arguments, tensors)):
            where = described(self.origins.origin("item", 0))
            self.notes.append(f"the reference reads a tensor's value{where}, so the program holds for what it read")

    def restore(self) -> None:
        """Undoes the writes to the caller's tensors."""
        for name, old in self._before.items():
            self.tape.inputs[name].data.copy_(old)

    def handle(self, func: Any, arguments: dict[str, Any]) -> Any:
        args, name = list(arguments.values()), func.overloadpacket.__name__
        if func.overloadpacket in READERS:
            self.note_reading(tensors_in(args))
        if func.overloadpacket in READERS or name.startswith(QUERIES) or func.namespace == "profiler":
            return run(func, arguments)
        if func.overloadpacket is aten.lift_fresh:
            if not self.has_seen(args[0]) and 0 < args[0].numel() <= _LONGEST_LITERAL:
                self.tape.literals.add(self.bind(args[0], "constant"))
            return run(func, arguments)
        if (
            func is aten.copy_.default
            and args[0].itemsize == 1
            and is_inexact(args[0])
            and args[1].dtype != args[0].dtype
        ):
            with self:
                arguments["src"] = args[1].to(args[0].dtype)  # 8-bit floats are held wide, so this rounding must show.
        if func is aten.detach.default and self._has_autograd and self.caller not in ("detach", "__get__"):
            func = aten.alias.default  # This is how autograd keeps a result for its backward pass, history and all.
        if _is_random(func, arguments):
            return self._drawn(func, arguments)
        return self._recorded(func, arguments)

    def _recorded(self, func: Any, arguments: dict[str, Any]) -> Any:
        slots = mapped(arguments, lambda x: self.slot_of(x) if isinstance(x, torch.Tensor) else x)
        written = written_by(func, arguments)
        for tensor in written:
            self._before_write(tensor)
        origin = self.origins.origin(func.overloadpacket.__name__, len(self.tape.entries) + 1)
        records = torch.is_grad_enabled()
        if self.records and _is_in_function():
            records, self.hidden_backward = True, "an autograd.Function"
        operands, entry = tensors_in(arguments), Entry(func, slots, [], records, self.autocast, origin)
        with autocast_as_in(entry):
            found = run(func, arguments)
        made = tensors_in(found)
        if made and not written and all(any(x is operand for operand in operands) for x in made):
            return found  # It had nothing to do, as `contiguous` often has not.
        is_from_arguments = any(map(self.is_from_arguments, operands))
        entry.results.extend(self._slots.setdefault(x, Slot(x.dtype)) for x in made)
        self._from_arguments.update(entry.results if is_from_arguments else ())
        self.tape.entries.append(entry)
        return found

    def _before_write(self, tensor: Any) -> None:
        inputs = self.tape.inputs
        for name in inputs.keys() - self._before.keys():
            if _overlap(inputs[name], tensor):
                if others := [other for other in inputs if other != name and _overlap(inputs[other], inputs[name])]:
                    raise TcalcError(
                        f"the reference writes to memory that {name} and {others[0]} share", hint="pass copies"
                    )
                self._before[name] = inputs[name].detach().clone()
                self.tape.written.add(name)

    def _drawn(self, func: Any, arguments: dict[str, Any]) -> Any:
        """Random numbers become an input. What is computed from them, as in dropout, is recorded."""
        if not _SAMPLERS.fullmatch(func.overloadpacket.__name__):
            # Its own kernel draws the numbers that a kernel with the same seed gets.
            own = partial(func._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
            if not (decompose := own if func._can_decompose() else decomposition_table.get(func)):
                raise TcalcError(
                    f"the reference draws random numbers inside {func.overloadpacket}, where they cannot be seen"
                )
            with self:
                return run(func, arguments, decompose)
        self.notes.append(
            f"the reference draws random numbers ({func.overloadpacket}); the program has those of this run"
        )
        targets = written_by(func, arguments)
        found = run(func, mapped(arguments, lambda x: x.detach().clone() if any(x is t for t in targets) else x))
        self.bind(found, "random")
        return self._recorded(aten.copy_.default, {"self": targets[0], "src": found}) if targets else found


def _is_in_function() -> bool:
    """The forward of an `autograd.Function` runs without recording, in forward mode too, and yet has a gradient."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _is_random(func: Any, arguments: Mapping[str, Any]) -> bool:
    name = func.overloadpacket.__name__
    if _SAMPLERS.fullmatch(name):
        return True
    given = {argument.name: argument.default_value for argument in func._schema.arguments} | dict(arguments)
    switches = [given[key] for key in ("train", "training", "p", "dropout_p", "dropout") if key in given]
    return torch.Tag.nondeterministic_seeded in func.tags and all(switch is None or switch for switch in switches)


def _overlap(a: Any, b: Any) -> bool:
    """Slices of one buffer, such as packed queries and keys, may share no element."""
    if a is b or not torch._C._is_alias_of(a, b) or a.dtype != b.dtype:
        return torch._C._is_alias_of(a, b)
    with _disable_current_modes():
        taken = torch.zeros(a.untyped_storage().nbytes() // a.element_size(), dtype=torch.bool, device=a.device)
        taken.as_strided(a.shape, a.stride(), a.storage_offset()).fill_(True)
        return bool(taken.as_strided(b.shape, b.stride(), b.storage_offset()).any())


class _Escapes(TorchFunctionMode):
    """Watches the ways in which values leave PyTorch. With a mode active, modules also keep off their fused paths."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, recorder, problem = getattr(func, "__name__", ""), self._recorder, ""
        kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        recorder.autocast = tuple((kind, torch.get_autocast_dtype(kind)) for kind in kinds)
        recorder.caller = name
        if name == "register_hook":
            recorder.hidden_backward = "a hook"
        elif name == "_set_grad_enabled" and not _is_in_function():
            recorder.records = args[0]
        elif (
            name in ("numpy", "__array__", "__dlpack__") and is_inexact(args[0]) and recorder.is_from_arguments(args[0])
        ):
            problem = "hands a tensor to another library"
        elif name == "__set__" and func.__self__.__name__ == "data" and recorder.has_seen(args[0]):
            problem = "assigns to a tensor's data"
        elif name in ("numpy", "__array__", "__dlpack__", "tolist", "data_ptr"):
            recorder.note_reading(args[:1])
        if problem:
            hint = "keep to PyTorch's operators, or give the reference as a tcalc program"
            raise TcalcError(
                f"the reference {problem}{described(recorder.origins.origin(name, 0))}, which cannot be traced",
                hint=hint,
            )
        return func(*args, **(kwargs or {}))
