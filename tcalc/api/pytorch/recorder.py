"""The modes of PyTorch that write each ATen operator on a tape, and watch for what a tape cannot hold."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from tcalc.api.pytorch.listing import Names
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
from tcalc.errors import TcalcError
from tcalc.interpreter.values import mapped

QUERIES = ("sym_", "is_", "_assert", "_has_", "_linalg_check", "_use_", "_fused_sdp_choice")
"""Operators that compute no tensor, and read no element that a result depends on."""
READERS = (aten._local_scalar_dense, aten.item, aten.equal, aten.allclose, aten.is_nonzero)
# PyTorch's tag for randomness is also on dropout and attention, whose results must be computed.
_SAMPLERS = re.compile(
    r"(rand\w*|bernoulli|normal|log_normal|uniform|exponential|cauchy|geometric|multinomial|poisson)_?"
)
_LONGEST_LITERAL = 16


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


class Recorder(Mode):
    def __init__(self, origins: Origins, *, has_autograd: bool) -> None:
        super().__init__()
        self.tape, self.origins = Tape(), origins
        self.notes: list[str] = []
        self.hidden_backward = ""
        self.read: list[Any] = []
        """For each time that values have left PyTorch: the tensor if it is one number, as for `item`, or else None."""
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
        if id(tensor) not in self._declared:
            self._declared[id(tensor)] = self._names.new(wish, may_shadow=True)
        return self._declared[id(tensor)]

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
        self.read += [x if x.numel() == 1 else None for x in tensors]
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


class Escapes(TorchFunctionMode):
    """Watches the ways in which values leave PyTorch. With a mode active, modules also keep off their fused paths."""

    def __init__(self, recorder: Recorder) -> None:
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
