"""The session as the dry run of a pass sees it."""

from __future__ import annotations

from typing import Any, NoReturn

from tcalc.dtypes import Array
from tcalc.errors import TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.indexing import plain_index
from tcalc.interpreter.library.host import Host, Printer
from tcalc.interpreter.values import Value, as_tensor, is_number, whole_number
from tcalc.libraries.state import Libraries
from tcalc.ops.leaves import bare
from tcalc.ops.search.picking import index_tensor
from tcalc.ops.shape.moving import Moving

_FAR = 2**53


def untraceable(*arguments: Any) -> NoReturn:
    raise TcalcError("this pass cannot be traced")


class Recorder:
    """It records what is forced, and refuses whatever has an effect."""

    keeps_history = True
    open = next_draw = reseed = keep = program = staticmethod(untraceable)

    def __init__(self, host: Host, libraries: Libraries, placeholders: list[Node]) -> None:
        self._host, self.libraries = host, libraries
        self._placeholders = set(placeholders)
        self.printer = Printer(untraceable, untraceable)
        self.forced: list[tuple[Node, Array]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def force(self, node: Node) -> Array:
        self.forced.append((node, value := self._host.arrays([node])[0]))
        return value

    def true_places(self, mask: Node) -> Node:
        return index_tensor(self.force(mask).reshape(-1).nonzero()[0])

    def notify(self, note: str) -> None:
        if not self._host.has_noted(note):
            untraceable()

    def moving(self, item: Value) -> Moving | None:
        """A position or a slice that differs from pass to pass needs no guard but its length."""
        bounds = (item.start, item.stop) if isinstance(item, slice) else (item, item)
        are_numbers = all(bound is None or is_number(bound) for bound in bounds)
        if not (self._host.settings.is_on_cpu and are_numbers and any(map(self._varies, bounds))):
            return None
        step = whole_number(item.step, self) if isinstance(item, slice) and item.step is not None else None
        guards = len(self.forced)
        now = plain_index(slice(*bounds) if isinstance(item, slice) else item, self)
        del self.forced[guards:]
        ends = (_FAR, -_FAR) if (step or 1) < 0 else (-_FAR, _FAR)
        start, stop = (bare(float(end)) if x is None else as_tensor(x) for x, end in zip(bounds, ends, strict=True))
        if start.dtype.is_half or stop.dtype.is_half:
            untraceable()
        return Moving(start, stop, slice(now.start, now.stop, step) if isinstance(now, slice) else now)

    def _varies(self, bound: Value) -> bool:
        oldest = min(node.serial for node in self._placeholders)
        past = [] if bound is None else ancestry([as_tensor(bound)], lambda node: node.serial > oldest)
        return not self._placeholders.isdisjoint(past)
