"""From a tape to nodes, by the calls that a script would make.

An operator that is not in the table is taken apart by PyTorch, and one that has no parts is computed by PyTorch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils.weak import WeakIdKeyDictionary

from tcalc.api.pytorch.calls import ASSIGNMENT, SUBSCRIPT, Call, call_for, method
from tcalc.api.pytorch.listing import Line, Name
from tcalc.api.pytorch.origins import described
from tcalc.api.pytorch.recorder import QUERIES, READERS, Mode
from tcalc.api.pytorch.routines import Routine, computed
from tcalc.api.pytorch.tape import (
    Entry,
    Slot,
    Tape,
    aten,
    autocast_as_in,
    in_double,
    is_inexact,
    plainly,
    run,
    tensors_in,
    written_by,
)
from tcalc.api.tensors import value_of
from tcalc.dtypes import DTYPES, FLOAT32, DType
from tcalc.errors import TcalcError
from tcalc.graph.node import Node, originating
from tcalc.interpreter.control.places import assigned_into
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.library import dispatch
from tcalc.interpreter.ownership import Operation
from tcalc.interpreter.values import Value, leaves_in, mapped, mutables_in
from tcalc.libraries.mutable import PYTORCH, Mutable, Sharing
from tcalc.ops.guards import machine_arithmetic
from tcalc.ops.leaves import bare
from tcalc.ops.sparse.tensor import dense
from tcalc.session import Session

# PyTorch's own recurrent layers work in place, or in one opaque operator.
_RECURRENT = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
_READING_MEMORY = (aten.as_strided, aten.as_strided_scatter, aten.set_, aten.resize_, aten.resize_as_)
"""They depend on more than their operands' elements, so PyTorch cannot compute them on copies."""


class Translation(Mode):
    """The `distrusted` entries, by their step, are left to PyTorch."""

    def __init__(self, tape: Tape, session: Session, distrusted: Collection[int] = ()) -> None:
        super().__init__()
        self.tape, self.session = tape, session
        self.variables: dict[str, Node] = {}
        self.lines: list[Line] = []
        self._distrusted = distrusted
        self._has_writes = any(entry.func._schema.is_mutable for entry in tape.entries) or bool(tape.written)
        self._names: Any = WeakIdKeyDictionary()
        self._callers: list[Any] = []
        """The operators that are being taken apart, outermost first."""
        self._entry: Entry | None = None
        with plainly(), torch.no_grad(), machine_arithmetic():
            inputs = tape.spare({name: x.detach() for name, x in tape.inputs.items()})
            for name, tensor in inputs.items():
                self._bind(name, tensor)
            self.names: list[Name] = [self._names[tensor] for tensor in tape.play(inputs, self._play)]
            session.libraries.records = True
            self.results = [name.tensor.node for name in self.names]

    def _bind(self, name: str, tensor: Any) -> None:
        if name in self.tape.literals:
            self._literal(tensor)
        else:
            self.variables[name] = self.session.bind(name, value_of(name, self.tape.inputs[name]))
            self._names[tensor] = Name(Mutable.of_input(PYTORCH, dense(self.variables[name])), name)
            if name in self.tape.written:
                self._names[tensor] = self._make(method("clone", tensor))[0]  # Its name stays that of the input.

    def _literal(self, tensor: Any) -> None:
        self._names[tensor] = self._make(Call("torch.tensor", (tensor.tolist(),), {"dtype": tensor.dtype}))[0]

    def _play(self, entry: Entry, arguments: dict[str, Any]) -> Any:
        self._entry, self.session.libraries.records = entry, entry.records
        # Autocast may narrow the operands of a composite operator's parts, which then have to be seen.
        widths = [x.itemsize for x in tensors_in(arguments) if is_inexact(x)] if entry.autocast else []
        is_cast_inside = widths and entry.results and entry.results[0].dtype.itemsize < max(widths)
        if (
            is_cast_inside
            and entry.func._can_decompose()
            and (found := self._decomposed(entry.func, arguments)) is not NotImplemented
        ):
            return found
        return self._translated(entry.func, arguments)

    def handle(self, func: Any, arguments: dict[str, Any]) -> Any:
        if func.overloadpacket in READERS or func.overloadpacket.__name__.startswith(QUERIES):
            return run(func, arguments)
        for tensor in tensors_in(arguments):
            if tensor not in self._names:
                self._literal(tensor)  # a constant of the decomposition's
        return arguments["self"] if func.overloadpacket is aten.lift_fresh else self._translated(func, arguments)

    def _translated(self, func: Any, arguments: dict[str, Any]) -> Any:
        assert self._entry
        is_trusted, found = self._entry.origin.step not in self._distrusted, NotImplemented
        self._callers.append(func)
        try:
            if torch.Tag.inplace_view in func.tags and func.overloadpacket not in _READING_MEMORY:
                return self._rearranged(func, arguments)
            if is_trusted and (call := call_for(func, arguments)):
                found = self._by_rule(call, func, arguments)
            if found is NotImplemented and func._schema.is_mutable:
                found = self._in_place(func, arguments)
            if found is NotImplemented and is_trusted:
                found = self._decomposed(func, arguments)
            return self._by_pytorch(func, arguments) if found is NotImplemented else found
        finally:
            self._callers.pop()

    def _make(self, call: Call) -> list[Name | None]:
        """Makes the call as the interpreter does, and writes it down."""
        args, kwargs = mapped((call.args, dict(call.kwargs)), lambda x: self._names[x] if torch.is_tensor(x) else x)
        positional, named = mapped((args, kwargs), _as_value)
        origin, host = self._entry and self._entry.origin, self.session
        callee = call.callee
        with originating(origin and origin._replace(function=callee.function.name if callee else "subscript")):
            if callee:
                found = dispatch.call(callee, list(positional), named, host)
            elif call.path == SUBSCRIPT:
                found = subscript(positional[0], positional[1], host)
            else:
                found = assigned_into(positional[0], positional[1], positional[2], host)
        is_write = call.path == ASSIGNMENT or bool(callee and callee.sharing is Sharing.IN_PLACE)
        is_write |= bool(kwargs.get("training") or call.path.endswith("instance_norm"))
        names = [Name(x) if isinstance(x, Mutable) else None for x in leaves_in([found])]
        line = Line(
            Call(call.path, args, kwargs),
            names,
            isinstance(found, tuple | list),
            is_write,
            origin,
            host.libraries.records,
        )
        self.lines.append(line)
        return names

    def _by_rule(self, call: Call, func: Any, arguments: dict[str, Any]) -> Any:
        callee = call.callee
        if self._has_writes and callee and callee.sharing in (Sharing.RESHAPE, Sharing.CONTIGUOUS):
            return NotImplemented  # PyTorch knows whether this is a view or a copy.
        try:
            names = self._make(call)
        except TcalcError:
            return NotImplemented
        found = run(func, arguments)
        tensors, operands = tensors_in(found), tensors_in(arguments)
        names = [*names, *[None] * (len(tensors) - len(names))]  # PyTorch supplies the rest, should they be read.
        if len(names) != len(tensors) or any(
            n and n.tensor.shape != x.shape for n, x in zip(names, tensors, strict=True)
        ):
            return NotImplemented
        if None in names:
            self._by_pytorch(func, arguments, found)
        for tensor, name in zip(tensors, names, strict=True):
            if name and not any(tensor is operand for operand in operands):
                self._names[tensor] = self._like(tensor, name, operands)
        return found

    def _like(self, tensor: Any, name: Name, operands: Sequence[Any]) -> Name | None:
        """In the dtype of PyTorch's result, and in memory of its own if that is."""
        if name.tensor.dtype is not _held_as(tensor.dtype):
            return self._make(method("to", name, tensor.dtype))[0]
        shares = any(self._names[x].tensor.memory is name.tensor.memory for x in operands)
        if self._has_writes and shares and not any(torch._C._is_alias_of(tensor, x) for x in operands):
            return self._make(method("clone", name))[0]
        return name

    def _decomposed(self, func: Any, arguments: dict[str, Any]) -> Any:
        assert self._entry
        if func.overloadpacket not in _RECURRENT and func._can_decompose():
            with self, autocast_as_in(self._entry) if not self._callers else contextlib.nullcontext():
                return run(func, arguments, func.decompose)
        decompose = decomposition_table.get(func) or getattr(func, "impl_aten", None)
        if not decompose or self._callers.count(func) > 1:
            return NotImplemented
        try:
            with self, _without_mkldnn():
                found = run(func, arguments, decompose)
                return _as_lstm_gives(found, arguments) if func.overloadpacket is aten.lstm else found
        except (TcalcError, RuntimeError, AssertionError):
            if written_by(func, arguments):
                raise
            return NotImplemented

    def _in_place(self, func: Any, arguments: dict[str, Any]) -> Any:
        """As the functional operator of the same name, and a copy."""
        name = func.overloadpacket.__name__
        outs = [argument.name for argument in func._schema.arguments if argument.is_out]
        targets = [arguments[out] for out in outs] or [next(iter(arguments.values()))]
        functional = getattr(aten, name if outs else name.removesuffix("_"), None)
        if (
            func.overloadpacket in _READING_MEMORY
            or functional is None
            or not (outs or name.endswith("_"))
            or func.namespace != "aten"
        ):
            return NotImplemented
        with self:
            results = run(func, {key: x for key, x in arguments.items() if key not in outs}, functional)
        for target, result in zip(tensors_in(targets), tensors_in(results), strict=True):
            if outs and target.shape != result.shape:
                self._names[target.resize_(result.shape)] = self._make(method("new_zeros", target, result.shape))[0]
            self._make(method("copy_", target, result))
            target.copy_(result)
        return None if not func._schema.returns else targets[0] if len(targets) == 1 else tuple(targets)

    def _rearranged(self, func: Any, arguments: dict[str, Any]) -> Any:
        """The tensor goes on as a view of what it was."""
        with self:
            view = run(func, arguments, getattr(aten, func.overloadpacket.__name__.removesuffix("_")))
        tensor = arguments["self"] if func is aten.detach_.default else run(func, arguments)
        self._names[tensor] = self._names[view]
        return tensor

    def _by_pytorch(self, func: Any, arguments: dict[str, Any], found: Any = None) -> Any:
        assert self._entry
        origin, operands = self._entry.origin, tensors_in(arguments)
        needed = "" if self._callers[0] is func else f", which {self._callers[0].overloadpacket} needs"
        what = f"PyTorch's operator {func.overloadpacket}{needed}{described(origin)}"
        if found is None and (written_by(func, arguments) or func.overloadpacket in _READING_MEMORY):
            raise TcalcError(f"tcalc cannot follow {what}")
        found = run(func, arguments) if found is None else found
        tensors = tensors_in(found)
        if any(x.layout != torch.strided or x.is_quantized for x in (*operands, *tensors)):
            raise TcalcError(f"tcalc cannot follow {what}, which works on sparse or quantised tensors")
        slots = mapped(arguments, lambda x: Slot(x.dtype) if torch.is_tensor(x) else x)
        entry = Entry(func, slots, [Slot(x.dtype) for x in tensors], True, (), origin)

        def function(*given: Any) -> list[Any]:
            pending = iter(given)
            return tensors_in(in_double(entry, mapped(slots, lambda x: next(pending) if isinstance(x, Slot) else x)))

        routine = Routine(str(func.overloadpacket), function, [x.device for x in operands] or ["cpu"])
        sources = mutables_in([_as_value(self._names[x]) for x in operands])
        with originating(origin):
            operation = Operation(self.session.libraries, sources, PYTORCH)
            nodes = computed(routine, [x.node for x in sources], [(tuple(x.shape), _held_as(x.dtype)) for x in tensors])
            for tensor, node in zip(tensors, nodes, strict=True):
                is_view = any(torch._C._is_alias_of(tensor, x) for x in operands)
                self._names[tensor] = Name(operation.result(node, Sharing.VIEW if is_view else Sharing.COPY))
        call = Call("", tuple(self._names[x] for x in operands))
        self.lines.append(Line(call, [self._names[x] for x in tensors], True, False, origin, True, what))
        return found


def _as_value(given: Any) -> Value:
    if isinstance(given, Name):
        return given.tensor
    if isinstance(given, torch.dtype):
        name = str(given).removeprefix("torch.")
        return DTYPES.get(name, name)
    return bare(given) if isinstance(given, bool | int | float | complex) else given


def _held_as(dtype: Any) -> DType:
    """tcalc has no 8-bit floats to compute in."""
    if (name := str(dtype).removeprefix("torch.")) not in DTYPES and not name.startswith("float8"):
        raise TcalcError(f"the reference has a tensor of {name}, which tcalc lacks")
    return DTYPES.get(name, FLOAT32)


def _as_lstm_gives(results: Any, arguments: dict[str, Any]) -> Any:
    """In some versions, PyTorch's decomposition leaves one axis too many on the last states."""
    pairs = zip(results[1:], arguments["hx"], strict=True)
    return results[0], *(x if x.shape == like.shape else x.reshape(like.shape) for x, like in pairs)


@contextlib.contextmanager
def _without_mkldnn() -> Iterator[None]:
    """With it, the decomposition of an LSTM is one opaque operator."""
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before)
