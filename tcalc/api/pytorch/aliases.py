"""Which name in the program each PyTorch tensor stands for, as in-place operators change them.

A tcalc value never changes. So a write gives the tensor a new name, goes on into whatever that tensor is a view of,
and leaves every other view to be taken again when it is next read.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from tcalc.api.pytorch.listing import Line, Names, Place, qualified, source_of
from tcalc.api.pytorch.operators import Operand, cast, dtype_name, straight_through, written_through
from tcalc.api.sessions import open_session
from tcalc.api.tensors import value_of
from tcalc.engine import Settings
from tcalc.errors import Script, TcalcError
from tcalc.interpreter.values import dense_or_sparse

_LONGEST_LITERAL = 16


@dataclass
class _Value:
    operand: Operand
    from_inputs: bool
    has_history: bool = True
    """False if it was made under `no_grad`."""
    base: _Value | None = None
    """What it is a view of."""
    view: Callable[[Operand], str] = str
    taken_from: str = ""
    """The name that the base had then."""
    external: Any = None
    """The caller's tensor, where this is one."""


class Values:
    def __init__(self) -> None:
        self.place: Place | None = None
        self.is_differentiated = True
        self.notes: list[str] = []
        self._of: Any = WeakIdKeyDictionary()
        self._declared: dict[int, str] = {}
        self._names = Names()
        self._lines: list[Line] = []
        self._inputs: dict[str, Any] = {}
        self._from_inputs: set[str] = set()
        self._changed: dict[int, tuple[Any, Any]] = {}
        """The caller's tensors that were written to, each with a copy from before."""
        self._hidden: set[str] = set()
        # Each line is interpreted at once, to hold its shape and dtype against PyTorch's.
        self._session = open_session(Settings(), notify=lambda note: None)

    def declare(self, tensor: Any, wish: str) -> str:
        """Reserves a name, for the case that the tensor is read."""
        self._declared[id(tensor)] = name = self._names.new(wish, may_shadow=True)
        return name

    def bind(self, tensor: Any, wish: str, *, is_argument: bool = True) -> str:
        name = self._declared.get(id(tensor)) or self._names.new(wish, may_shadow=True)
        self._inputs[name] = tensor
        with torch._C.DisableTorchFunction():
            self._session.bind(name, value_of(name, tensor))
        self._of[tensor] = _Value(_operand(name, tensor), is_argument, external=tensor)
        if is_argument:
            self._from_inputs.add(name)
        return name

    def literal(self, tensor: Any) -> Any:
        if tensor.numel() > _LONGEST_LITERAL or not tensor.numel():
            self.bind(tensor, "constant", is_argument=False)
        elif tensor not in self._of:
            self._of[tensor] = self._new(cast(str(tensor.tolist()), dtype_name(tensor.dtype)), "constant", tensor)
        return tensor

    def operand(self, tensor: Any) -> Operand:
        if tensor not in self._of:
            self.bind(tensor, "parameter" if isinstance(tensor, torch.nn.Parameter) else "constant", is_argument=False)
        value = self._current(self._of[tensor])
        if self.is_differentiated and not value.has_history and tensor.is_floating_point():
            return self._new(f"detach({value.operand})", "detach", value.operand).operand
        return value.operand

    def is_from_inputs(self, tensor: Any) -> bool:
        return tensor in self._of and self._current(self._of[tensor]).from_inputs

    def note_reading(self, tensors: Sequence[Any]) -> None:
        if any(map(self.is_from_inputs, tensors)):
            where = f" at {self.place}" if self.place else ""
            self.notes.append(f"the reference reads a tensor's value{where}, so the program holds for what it read")

    def define(self, func: Any, results: Any, expressions: Any, args: Any, again: Callable[[Operand], Any]) -> None:
        """`again` gives the expressions for another first operand."""
        name = func.overloadpacket.__name__.removeprefix("native_").strip("_")
        is_one = isinstance(expressions, str)
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        base = self._of[first] if first is not None else None
        for at, (tensor, text) in enumerate(
            zip(tree_leaves(results), [expressions] if is_one else expressions, strict=False)
        ):
            if tensor is None or tensor is first:
                continue
            if text is None:
                self._of[tensor] = _Value(_operand(self._hide(f"result {at} of {func.overloadpacket}"), tensor), True)
                continue
            self._of[tensor] = value = self._new(text, name, tensor)
            if base and torch._C._is_alias_of(tensor, first):
                value.base, value.taken_from = base, base.operand.name
                value.view = again if is_one else lambda x, at=at: again(x)[at]  # type: ignore[misc]

    def drawn(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Random numbers become an input."""
        self.notes.append(
            f"the reference draws random numbers ({func.overloadpacket}); the program has those of this run"
        )
        if func._schema.is_mutable:
            self.overwrite(args[0], func(args[0].clone(), *args[1:], **kwargs), "random")
            return args[0]
        results = func(*args, **kwargs)
        for tensor in tree_leaves(results):
            self.bind(tensor, "random", is_argument=False)
        return results

    def overwrite(self, target: Any, source: Any, operator: str) -> None:
        new = self._new(str(self.operand(source)), operator.strip("_"), target)
        self.before_change(target)
        with torch.no_grad():
            target.copy_(source)
        self._write(self._of[target], new)

    def before_change(self, tensor: Any) -> None:
        self.operand(tensor)
        root = self._of[tensor]
        while root.base:
            root = root.base
        if root.external is None or id(root.external) in self._changed:
            return
        names = [name for name, other in self._inputs.items() if _overlap(other, root.external)]
        if len(names) > 1:
            raise TcalcError(f"the reference writes to memory that {' and '.join(names)} share", hint="pass copies")
        self._changed[id(root.external)] = root.external, (old := root.external.detach().clone())
        self._inputs[names[0]] = old

    def has_changed(self, tensor: Any) -> bool:
        return id(tensor) in self._changed

    def update(self, tensor: Any, expression: str) -> None:
        """Follows a write that an operator has made on the side."""
        self._write(self._of[tensor], self._new(f"detach({expression})", "updated", tensor))

    def forget(self, tensor: Any) -> None:
        self._of[tensor] = _Value(_operand(self._hide("memory that was never written"), tensor), False)

    def stand_in(self, tensor: Any) -> Any:
        """Another object for the same tensor, which keeps its shape when that one's is changed."""
        self.operand(tensor)
        if self._of[tensor].external is not None:
            self._of[tensor].external = self._inputs[self._of[tensor].operand.name] = tensor.detach()
        self._of[twin := tensor.detach()] = self._of[tensor]
        return twin

    def become(self, tensor: Any, other: Any) -> Any:
        self._of[tensor] = self._of[other]
        return tensor

    def restore(self) -> None:
        """Undoes the writes to the caller's tensors."""
        for tensor, old in self._changed.values():
            tensor.detach().copy_(old)

    def program(self, results: Sequence[str], arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
        self._refuse_hidden(results)
        lines = [line._replace(expression=qualified(line.expression, self._inputs)) for line in self._lines]
        source, read = source_of(lines, results, self._names)
        return source, {name: tensor for name, tensor in self._inputs.items() if name in read or name in arguments}

    def _hide(self, what: str) -> str:
        """A name for a value that the program cannot have. That is an error only if something reads it."""
        self._hidden.add(name := f"<{what}>")
        return name

    def _refuse_hidden(self, texts: Sequence[str]) -> None:
        for text in texts:
            for name in self._hidden if "<" in text else ():
                if name in text:
                    raise TcalcError(f"the reference reads {name[1:-1]}, which tcalc has no counterpart of")

    def _new(self, expression: str, operator: str, like: Any) -> _Value:
        """A line for a value of the shape and dtype that PyTorch's has."""
        self._refuse_hidden([expression])
        operand = (
            _operand(f"_{len(self._lines)}", like)
            if torch.is_tensor(like)
            else like._replace(name=f"_{len(self._lines)}")
        )
        line = Line(operand.name, expression, operator, self.place)
        try:
            value = dense_or_sparse(self._session.value_of(Script(line.statements(self._inputs))))
        except TcalcError as error:
            raise TcalcError(f"tcalc cannot follow PyTorch's {operator} here: {error.message}") from None
        if value.shape != operand.shape:
            raise TcalcError(f"tcalc's {operator} has the shape {value.shape} here, and PyTorch's {operand.shape}")
        self._lines.append(line)
        reads = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
        if not self._from_inputs.isdisjoint(reads):
            self._from_inputs.add(operand.name)
        if getattr(value.dtype, "bare", False) or value.dtype.name != operand.held_as:
            return self._new(cast(operand.name, operand.dtype), operator, operand)
        return _Value(operand, operand.name in self._from_inputs, self.is_differentiated)

    def _current(self, value: _Value) -> _Value:
        if value.base and self._current(value.base).operand.name != value.taken_from:
            again = self._new(value.view(value.base.operand), "view", value.operand)
            value.operand, value.from_inputs, value.taken_from = (
                again.operand,
                again.from_inputs,
                value.base.operand.name,
            )
        return value

    def _write(self, value: _Value, new: _Value) -> None:
        while True:
            old = value.operand
            if not value.base and value.has_history and not new.has_history and old.is_inexact:
                # Autograd does not see a write under `no_grad`, and goes on to what was there before.
                new = replace(self._new(straight_through(new.operand, old), "written", old), has_history=True)
            value.operand, value.from_inputs, value.has_history = new.operand, new.from_inputs, new.has_history
            if (base := value.base) is None:
                return
            if old.dtype != base.operand.dtype:
                raise TcalcError("tcalc cannot follow a write through a view of another dtype")
            new = self._new(written_through(value.view, base.operand, new.operand), "assigned", base.operand)
            value.taken_from, value = new.operand.name, base


def _overlap(a: Any, b: Any) -> bool:
    """Slices of one buffer, such as packed queries and keys, may share no element."""
    if a is b or not torch._C._is_alias_of(a, b) or a.dtype != b.dtype:
        return torch._C._is_alias_of(a, b)
    with _disable_current_modes():
        taken = torch.zeros(a.untyped_storage().nbytes() // a.element_size(), dtype=torch.bool, device=a.device)
        taken.as_strided(a.shape, a.stride(), a.storage_offset()).fill_(True)
        return bool(taken.as_strided(b.shape, b.stride(), b.storage_offset()).any())


def _operand(name: str, tensor: Any) -> Operand:
    strides = () if tensor.layout != torch.strided else (tensor.storage_offset(), *tensor.stride())
    return Operand(name, tuple(tensor.shape), dtype_name(tensor.dtype), strides)
