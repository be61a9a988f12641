"""A register machine for straight-line code. On small arrays a wrapper costs as much as the call, and this has none."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tcalc.errors import Span, TcalcError


class Step(NamedTuple):
    """Anything hashable can name a value."""

    function: Callable[..., Any]
    operands: Sequence[Hashable]
    result: Hashable
    span: Span | None = None


class Registers:
    """Threads may share it. A value is dropped when its register is used again."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Hashable], outputs: Sequence[Hashable]) -> None:
        register = {value: at for at, value in enumerate(inputs)}
        last_use: dict[Hashable, Step | None] = {operand: step for step in steps for operand in step.operands}
        last_use |= dict.fromkeys(outputs)
        free: list[int] = []
        self._blank: list[Any] = []
        self._calls = []
        for step in steps:
            places = [register[operand] for operand in step.operands]
            free += {register[operand] for operand in step.operands if last_use[operand] is step}
            if not free:
                free.append(len(inputs) + len(self._blank))
                self._blank.append(None)
            register[step.result] = free.pop()
            self._calls.append((step.function, _getter(places), register[step.result], step.span))
            free += [] if step.result in last_use else [register[step.result]]
        self._outputs = _getter([register[value] for value in outputs])

    @np.errstate(all="ignore")
    def run(self, inputs: list[Any]) -> Any:
        values = inputs + self._blank
        for function, operands, result, span in self._calls:
            try:
                values[result] = function(*operands(values))
            except TcalcError as error:
                error.locate(span)
                raise
        return self._outputs(values)


def _getter(places: list[int]) -> Callable[[list[Any]], Any]:
    """It gives a sequence even of one item."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
