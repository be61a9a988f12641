"""The limits that make every program end, in bounded time and memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from tcalc.errors import LimitError
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.interpreter.values import nodes_in
from tcalc.ops.leaves import STORED

MAX_PASSES = 1_000_000
"""Through the bodies of all loops and comprehensions of a program."""
MAX_NODES = 1_000_000
"""In the graph that the names hold. Each takes about `_NODE_BYTES`."""
MAX_EVALUATIONS = 20_000_000
MAX_EVALUATIONS_IN_CALLS = 1 << 18
"""Between two passes of a loop. Functions that call each other twice can double the work at every line."""
_NODE_BYTES = 512
_LEAST_BETWEEN_CENSUSES = 500
_FIRST_FORECAST = 50_000
"""Fewer nodes say too little about what a whole loop will make."""
_ITEMS_PER_EVALUATION = 16
_REMEDY = "work on whole tensors, as in sum(x * y), or use cumsum"


class Budget:
    def __init__(self) -> None:
        self.evaluations = 0
        self._in_calls = 0
        self._passes = self._spared = 0
        self._lengths: list[int] = []
        """Of the loops that are running."""
        self._held: list[Any] = []
        self._first = next_serial()
        self._census_at = self._first + _LEAST_BETWEEN_CENSUSES

    @property
    def is_in_loop(self) -> bool:
        return bool(self._lengths)

    @property
    def is_in_inner_loop(self) -> bool:
        return len(self._lengths) > 1

    def count_evaluation(self, *, in_function: bool) -> None:
        self.evaluations += 1
        self._in_calls += in_function
        if self._in_calls > MAX_EVALUATIONS_IN_CALLS:
            raise LimitError(
                f"calls of functions expand to more than {MAX_EVALUATIONS_IN_CALLS:,} operations, the limit"
            )
        if self.evaluations > MAX_EVALUATIONS:
            raise LimitError(
                f"the loops take more than {MAX_EVALUATIONS:,} operations, which is the limit", hint=_REMEDY
            )

    def count_items(self, value: Any) -> None:
        """Naming a list or a dict is a pass over its items."""
        if isinstance(value, list | dict):
            self.evaluations += len(value) // _ITEMS_PER_EVALUATION

    @contextlib.contextmanager
    def looping(self, length: int) -> Iterator[None]:
        """Refuses at once a loop that, with those around it, is too long."""
        if (passes := math.prod(self._lengths, start=length)) > MAX_PASSES:
            around = " with the loops around it" if self._lengths else ""
            message = f"this loop would run {passes:,} times{around}, and the limit is {MAX_PASSES:,}"
            raise LimitError(message, hint=_REMEDY)
        self._lengths.append(length)
        try:
            yield
        finally:
            self._lengths.pop()

    @contextlib.contextmanager
    def holding(self, holder: Any) -> Iterator[None]:
        """The tensors of a scope or a list count as alive."""
        self._held.append(holder)
        try:
            yield
        finally:
            self._held.pop()

    @property
    def effort(self) -> int:
        """The evaluations so far, with those that replay has spared."""
        return self.evaluations + self._spared

    def count_replayed(self, passes: int, effort_of_each: int) -> None:
        self._spared += passes * effort_of_each
        self.count_passes(passes)

    def count_passes(self, count: int = 1) -> None:
        self._passes += count
        self._in_calls = 0
        # A loop's own passes are not counted again for those inside it.
        if self._passes > 2 * MAX_PASSES:
            raise LimitError(f"the loops run more than {2 * MAX_PASSES:,} times in all, the limit", hint=_REMEDY)

    def check_memory(self, names: dict[str, Any], growth: float) -> None:
        """Now and then counts the live graph. It is sure to grow by the factor `growth` before the loop ends."""
        if (now := next_serial()) < self._census_at:
            return
        values = [*names.values()]
        for holder in self._held:
            values += holder if isinstance(holder, list) else holder.held.values()
        live = ancestry(nodes_in(values), lambda node: node.serial > self._first)
        size = sum(_weight(node) for node in live if node.serial > self._first)
        if size > MAX_NODES or (now - self._first > _FIRST_FORECAST and size * growth > 2 * MAX_NODES):
            message = f"the loop would make a graph of more than {MAX_NODES:,} operations, which is the limit"
            raise LimitError(message, hint=f"{_REMEDY}; only a gradient step drops its history")
        room = (MAX_NODES - size) * len(live) // max(size, 1)
        self._census_at = now + max(_LEAST_BETWEEN_CENSUSES, min(len(live), room))


def _weight(node: Node) -> int:
    """A node counts for more where it holds an array: exact integers, or the positions that a mask chose."""
    is_held = node.exact is not None and node.exact.base is None and node.op.same_as is None
    is_held |= node.op is STORED and node.params["store"].in_memory and node.params["store"].dtype.is_integer
    return 1 + node.nbytes // _NODE_BYTES * is_held
