"""Small programs that are prepared once and run on arrays of many shapes: see `tcalc.graph.lengths`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import INT64, Array, DType, Shape
from tcalc.engine.program import ArrayFunction, Program
from tcalc.errors import TcalcError
from tcalc.graph.lengths import Lengths, Numbers
from tcalc.ops.guards import NeedsCare
from tcalc.storage import Declared, Layout

LARGEST_RESIZED = 1 << 17
"""In elements. Beside more work than this, preparing a program again costs little."""
_MOST_STEPS = 16
_NEEDS_LENGTHS = "this program needs to know its lengths"


class Watched(Declared):
    was_read = False

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        self.was_read = True
        return super().read(part, scratch)


class Resizable:
    """Programs that run one after the other. Each reads the inputs, and the results of those before it.

    A mask's program is a step of its own, since the count of what it selects is a length to the next.
    """

    def __init__(self, *, inputs_vary: bool) -> None:
        self.lengths = Lengths()
        self.stores: list[Watched] = []
        self._inputs_vary = inputs_vary
        self._steps: list[tuple[Callable[[Numbers, list[int]], bool], ArrayFunction, bool]] = []

    @property
    def is_fixed(self) -> bool:
        """Whether one ordinary program would do."""
        return not (self._inputs_vary or self._steps)

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        """Code that needs a true integer fails on a symbolic length, in whatever way. Then the program is not kept."""
        try:
            yield
        except Exception as error:
            if not self.lengths.values:
                raise
            raise TcalcError(_NEEDS_LENGTHS) from error
        finally:
            self.lengths.is_open = False

    def input(self, shape: Shape, dtype: DType) -> Watched:
        return self.declared(tuple(map(self.lengths.new, shape)) if self._inputs_vary else shape, dtype)

    def declared(self, shape: Any, dtype: DType) -> Watched:
        """For each result of the last step, in turn."""
        self.stores.append(store := Watched(shape, dtype))
        return store

    def add(self, program: Program, *, is_mask: bool = False) -> None:
        if not program.can_resize() or len(self._steps) > _MOST_STEPS:
            raise TcalcError(_NEEDS_LENGTHS)
        run = program.on_arrays([self.lengths, *self.stores])
        self._steps.append((self.lengths.compile(), run, is_mask))

    def true_places(self, mask: Program, example: Sequence[Array]) -> Watched:
        self.add(mask, is_mask=True)
        if (found := self.run(example, [])) is None:
            raise TcalcError(_NEEDS_LENGTHS)
        return self.declared((self.lengths.new(len(found[0])),), INT64)

    def run(self, inputs: Sequence[Array], numbers: Numbers) -> list[Array] | None:
        """The results of the last step, or None if the lengths fail a guard. It fills in their `numbers`."""
        lengths = [length for array in inputs for length in array.shape] if self._inputs_vary else []
        values, results = [numbers, *inputs], []
        for extend, run, is_mask in self._steps:
            try:
                if not extend(numbers, lengths):
                    return None
                results = run(values)  # type: ignore[arg-type]
            except (ArithmeticError, NeedsCare):
                return None
            if is_mask:
                results = [np.flatnonzero(results[0]).astype(np.int64, copy=False)]
                lengths.append(len(results[0]))
            values += results
        return results
