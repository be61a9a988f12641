"""The one model of views and changes in place, for NumPy's arrays and PyTorch's tensors, in scripts and in traces.

Nodes never change. A write gives the tensor a new node and goes on into whatever it is a view of. Other views of that
memory are taken again when they are next read. What cannot be followed is spoiled: computing it is an error.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from tcalc.dtypes import BOOL, DType, Shape
from tcalc.errors import TcalcError
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, next_serial
from tcalc.ops.checks import checked
from tcalc.ops.leaves import STORED, bare
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.pointwise.logic import truth, where
from tcalc.ops.shape.gather import TAKE
from tcalc.ops.shape.moving import SLIDE
from tcalc.ops.shape.views import BROADCAST, broadcast_to, reshape
from tcalc.ops.variables import DETACH, VARIABLE, detach, straight_through
from tcalc.storage import Layout

NUMPY, PYTORCH = "numpy", "torch"
_leaves = itertools.count(1)


class Sharing(Enum):
    """What a function's result has to do with the memory of its operand."""

    COPY = auto()
    VIEW = auto()
    RESHAPE = auto()
    """A view where the strides allow one."""
    CONTIGUOUS = auto()
    """A view of a tensor that is contiguous."""
    UNLESS_COMPUTED = auto()
    """A view if no element has to be computed, as in a cast to the dtype that it has."""
    IN_PLACE = auto()
    """The result is the operand's new value."""
    REARRANGING = auto()
    """The operand itself becomes this view."""
    PYTHON = auto()
    """The result is a value of Python's, such as a shape."""
    ITERATOR = auto()
    """The result reads the operand later, so the function gets that itself."""


class _Step(NamedTuple):
    """A node of a view, less its first operand."""

    op: Any
    others: tuple[Node, ...]
    shape: Shape
    dtype: DType
    params: Mapping[str, Any]

    def on(self, x: Node) -> Node:
        return self.op.node([x, *self.others], self.shape, self.dtype, **self.params)


class Memory:
    """What a tensor and its views have in common."""

    writes = 0
    is_borrowed = False
    overwritten: dict[float, int] | None = None
    """Where it records the values that it loses, once it is exposed: see `Libraries`."""
    member: tuple[dict[str, None], str] | None = None
    """If a container handed it out, that one's record of changes, and its key."""

    def report_change(self) -> None:
        if self.member:
            written, key = self.member
            written[key] = None

    def lose(self, value: Node, moment: int) -> None:
        if self.overwritten is not None:
            while value.op in (VARIABLE, DETACH):
                value = value.args[0]
            self.overwritten[value.serial] = moment


class Mutable:
    """A tensor of NumPy's or PyTorch's. Names that hold the same one see each other's changes."""

    def __init__(self, library: str, node: Node, *, is_row_major: bool = True) -> None:
        self.library, self._node = library, node
        self.is_scalar = False
        """NumPy's scalars do not change in place."""
        self._naming: dict[str, Any] = {}
        """The params of its variable, once it has a name."""
        self.base: Mutable | None = None
        self.memory = Memory()
        self._steps: Sequence[_Step] | None = ()
        """From the base. None if it may share memory with that in a way that is not known."""
        self._writes_seen = 0
        self._moves = self._moves_of_base = 0
        """How often it was given other memory or another shape, which its views cannot follow."""
        self._layout = Layout.contiguous(node.shape) if is_row_major or _is_line(node.shape) else None
        """None if it is not known."""
        self.has_history = False
        """Whether a gradient may pass through it to an input or a leaf."""
        self.requires_grad = False
        self.leaf = 0
        """For a leaf that requires a gradient, a number that marks all the variables which it has held."""
        self._last_leaf = 0
        self._recorded: Node | None = None
        """Its value before the writes that autograd has not seen."""
        self.grad: Mutable | None = None

    @classmethod
    def of_input(cls, library: str, node: Node) -> Mutable:
        """Its variable stays the one that --grad and `check` take gradients for."""
        tensor, source = cls(library, node), node.args[0] if node.op is VARIABLE else node
        tensor._naming, tensor.has_history = dict(node.params) if node.op is VARIABLE else {}, True
        layout = getattr(source.params["store"], "layout", None) if source.op is STORED else tensor._layout
        tensor._layout = layout if layout and layout.shape == node.shape else None
        return tensor

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def node(self) -> Node:
        """Its value now."""
        stale, tensor = [], self
        while tensor._writes_seen != tensor.memory.writes:
            stale.append(tensor)
            if not tensor.base:
                break
            tensor = tensor.base
        for view in reversed(stale):
            view._take_again()
        return self._node

    @property
    def target(self) -> Node:
        """What a gradient is taken for: those of its later values go on to this one."""
        node = self.node
        return self._recorded or node

    @property
    def is_row_major(self) -> bool:
        """Whether what is computed from it is contiguous: both libraries keep an operand's order of axes."""
        layout = self._layout
        strides = [abs(s) for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1 and s] if layout else []
        return _is_line(self.shape) or (layout is not None and strides == sorted(strides, reverse=True))

    def name(self, name: str, *, parameter: bool) -> None:
        """Its first name makes it a variable. Further names are the same one, as in Python."""
        if not self._naming:
            value = self.node.args[0] if self.leaf else self.node
            self._naming = {"name": name, "parameter": parameter}
            self.hold(value)

    def hold(self, value: Node) -> None:
        """Takes another node for the same elements, so no view has to follow."""
        params = self._naming or ({"name": "a tensor", "parameter": True} if self.leaf else {})
        params = {**params, "leaf": self.leaf} if self.leaf else {k: v for k, v in params.items() if k != "leaf"}
        self._node = VARIABLE.node([value], value.shape, value.dtype, **params) if params else value

    def become(self, variable: Node) -> None:
        """Takes the value that the replayed passes of a loop have left it with."""
        self._node, self._recorded = variable, None

    def twin(self, node: Node, *, is_named: bool = True) -> Mutable:
        """One like it in memory of its own."""
        twin = copy.copy(self)
        twin._recorded, twin._last_leaf, twin._writes_seen = None, self.leaf, 0
        twin.memory, twin._node, twin._naming = Memory(), node, self._naming if is_named else {}
        return twin

    def require_grad(self, *, is_required: bool) -> None:
        value = self.node if is_required else detach(self.node)
        self._last_leaf, self._recorded = self._last_leaf or next(_leaves), None
        self.leaf = self._last_leaf if is_required else 0
        self.requires_grad = self.has_history = is_required
        self.hold(value)

    def share(self, operands: Sequence[Mutable], sharing: Sharing) -> Mutable:
        """Makes this new result a view of the operand that it came from, or gives that itself."""
        by_node, steps, node = {x.node: x for x in reversed(operands)}, [], self._node
        while node not in by_node and node.args and (len(node.args) == 1 or node.op in (TAKE, SLIDE)):
            if not (node.op is CAST and node.dtype is node.args[0].dtype):
                steps.append(_Step(node.op, node.args[1:], node.shape, node.dtype, node.params))
            node = node.args[0]
        steps.reverse()
        base = by_node.get(node)
        if not base:
            if sharing is Sharing.VIEW:
                self._link(operands[0], None, None)
            return self
        if [(step.op, step.dtype) for step in steps] == [(CAST, base.dtype.wide), (CAST, base.dtype)]:
            steps = []  # A half type was widened for nothing.
        moves = [step for step in steps if step.op is not DETACH]
        if sharing is not Sharing.VIEW and not all(isinstance(step.op, View) for step in moves):
            return self
        layout = _relaid(base._layout or _with_gaps(base.shape), moves)
        is_view = {
            Sharing.RESHAPE: bool(layout),
            Sharing.CONTIGUOUS: bool(base._layout and layout and layout.is_contiguous),
        }.get(sharing, True)
        if is_view and not moves and base.library == self.library and sharing not in (Sharing.VIEW, Sharing.RESHAPE):
            return base
        if is_view:
            self._link(base, steps, layout if base._layout else None)
        elif base._layout:
            self._layout = Layout.contiguous(self.shape)
        else:  # It is a view or a copy, by a layout that is not known.
            self._link(base, None, Layout.contiguous(self.shape) if sharing is Sharing.CONTIGUOUS else None)
        return self

    def write(self, value: Node, source: Mutable | None = None, *, is_recorded: bool = True) -> None:
        """`value` has this shape and dtype, and the history of `source`.

        Unless the write `is_recorded`, gradients go on to what was there before.
        """
        if self.memory.is_borrowed:
            hint = "take a copy, or import only one of NumPy and PyTorch, so that inputs are that library's"
            raise TcalcError("this is a view of a tensor of the calculator's, which never changes", hint=hint)
        chain = self._chain()
        olds, moment = [tensor.node for tensor in chain], next_serial()
        for memory in {tensor.memory for tensor in chain}:
            memory.writes += 1
            memory.report_change()
        for tensor, whole in itertools.zip_longest(chain, olds[1:]):
            if is_recorded and tensor.leaf:
                hint = "change it under `with torch.no_grad():`, or change a clone"
                raise TcalcError("a leaf that requires a gradient cannot be changed in place", hint=hint)
            tensor._store(value, source, is_recorded=is_recorded)
            if whole:
                is_recorded, steps = is_recorded and not tensor._is_detached, tensor._known_steps
                value = _spoiled(whole) if steps is None else _put_back(whole, steps, tensor._node)
        if not (is_recorded and chain[-1].requires_grad):
            chain[-1].memory.lose(olds[-1], moment)

    def replace_data(self, other: Mutable) -> None:
        """PyTorch's `x.data = other`, of its shape and dtype: the same history, in the other's memory."""
        if other.memory is self.memory:
            self.write(other.node, is_recorded=False)
            return
        value = other.node
        for view in other._chain():
            if view.base is self:  # Memory that it had before comes back, and must not lead in a circle.
                view.base = None
        self._moves += 1
        self.memory.report_change()
        self._store(value, is_recorded=False)
        self._link(other, [_Step(DETACH, (), self.shape, self.dtype, {})], other._layout)

    def rearrange(self, view: Node) -> None:
        """As `x.unsqueeze_(0)` does: it becomes this view of what it was."""
        before = copy.copy(self)
        self._moves += 1
        self.memory.report_change()
        self._node, self._recorded = view, None
        self.share([before], Sharing.VIEW)
        self.hold(view)

    def _chain(self) -> list[Mutable]:
        """Itself, its base, that one's base, and so on."""
        chain = [self]
        while base := chain[-1].base:
            chain.append(base)
        return chain

    def _link(self, base: Mutable, steps: Sequence[_Step] | None, layout: Layout | None) -> None:
        self.base, self._steps, self._layout, self._moves_of_base = base, steps, layout, base._moves
        self.memory, self._writes_seen = base.memory, base.memory.writes

    @property
    def _known_steps(self) -> Sequence[_Step] | None:
        return self._steps if self.base and self.base._moves == self._moves_of_base else None

    @property
    def _is_detached(self) -> bool:
        return any(step.op is DETACH for step in self._steps or ())

    def _store(self, value: Node, source: Mutable | None = None, *, is_recorded: bool) -> None:
        if is_recorded:
            self._recorded = None
            self.requires_grad |= bool(source and source.requires_grad)
            self.has_history |= bool(source and source.has_history)
        elif self.has_history and not self.leaf and value.dtype.is_inexact:
            value, self._recorded = straight_through(value, self._node), self._recorded or self._node
        else:
            value = detach(value)
        self._writes_seen = self.memory.writes
        self.hold(value)

    def _take_again(self) -> None:
        value = self.base._node if self.base and self._known_steps is not None else _spoiled(self._node)
        for step in self._known_steps or ():
            value = step.on(value)
        self._store(value, self.base, is_recorded=not (self._is_detached or self.leaf))


def _is_line(shape: Shape) -> bool:
    return sum(length > 1 for length in shape) < 2


def _with_gaps(shape: Shape) -> Layout:
    """The worst case for a reshape: no two axes can be merged, so a view that it allows exists for any layout."""
    return Layout(shape, Layout.contiguous(tuple(length + 1 for length in shape)).strides)


def _relaid(layout: Layout | None, steps: Sequence[_Step]) -> Layout | None:
    for step in steps:
        layout = step.op.relayout(layout, **step.params) if layout and isinstance(step.op, View) else None
    return layout


def _put_back(whole: Node, steps: Sequence[_Step], part: Node) -> Node:
    """The adjoint of an op that only moves elements takes each back to where it came from."""
    views = list(itertools.accumulate(steps, lambda x, step: step.on(x), initial=whole))
    part = cast(part, part.dtype.wide)
    for view in reversed(views[1:]):
        op, (operand, *_) = view.op, view.args
        if op is DETACH or (op is BROADCAST and view.size == operand.size):
            part = reshape(part, operand.shape)
        elif op.routes and view.params.get("distinct", True) and view.size <= operand.size:
            part = op.adjoint(part, view, 0)
        else:
            return _spoiled(whole)
        if op.drops:
            part = where(truth(op.adjoint(broadcast_to(cast(True, BOOL), view.shape), view, 0)), part, operand)
    return cast(part, whole.dtype)


def _spoiled(node: Node) -> Node:
    message = "this tensor may share memory with one that was changed in place, in a way that tcalc cannot follow"
    return checked(node, bare(True), message, "take a .copy() or .clone() before the change")
