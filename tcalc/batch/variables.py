"""The names of a pattern as variables of the program: `{lr}` in `run-0.1.npy` is the number 0.1."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tcalc.dtypes import Array, dtype_of
from tcalc.errors import DTypeError, TcalcError, shorten
from tcalc.interpreter import Value
from tcalc.interpreter.library.modules import NUMBERS
from tcalc.job import Request
from tcalc.job.free_names import free_names
from tcalc.ops.leaves import bare, stored, tensor_dtype
from tcalc.storage import Layout, Store

_WHOLE = re.compile(r"[-+]?[0-9]{1,300}")
_FRACTION = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def used_names(request: Request, names: Iterable[str], inputs: Collection[str]) -> list[str]:
    """Those that the program reads, and that neither it nor an input has given a meaning."""
    free = free_names(request.scripts)
    used = [name for name in names if name in free and name not in inputs]
    if constants := [name for name in used if name in NUMBERS]:
        message = f"{constants[0]} could be the constant or the pattern's {{{constants[0]}}}"
        raise TcalcError(message, hint="use another name in the braces")
    return used


def number_in(text: str) -> float | None:
    return int(text) if _WHOLE.fullmatch(text) else float(text) if _FRACTION.fullmatch(text) else None


def value_of(text: str) -> Value:
    """A number is bare, as if it had been typed. Anything else is a string."""
    return text if (number := number_in(text)) is None else bare(number)


def vector_of(name: str, texts: Sequence[str], lengths: Sequence[int] | None = None) -> Value:
    """With an element for each member of a stack, or where they have `lengths`, for each of their rows."""
    if None in (numbers := list(map(number_in, texts))):
        hint = f"for a result for each value, put {{{name}}} in the path of -o"
        raise DTypeError(f"{name} cannot be a vector: {shorten(texts[numbers.index(None)])!r} is no number", hint=hint)
    vector = bare(numbers)
    if lengths is None:
        return vector
    dtype = tensor_dtype(vector)
    store = _Repeated(np.array(numbers, dtype.storage), lengths)
    return stored(store, vector.dtype if dtype is vector.dtype.concrete else dtype)


class _Repeated(Store):
    is_generated = True

    def __init__(self, values: Array, lengths: Sequence[int]) -> None:
        super().__init__(dtype_of(values), Layout.contiguous((sum(lengths),)))
        self._values, self._ends = values, np.cumsum(lengths)

    def read_run(self, start: int, out: Array) -> None:
        out[:] = self._values[np.searchsorted(self._ends, np.arange(start, start + len(out)), "right")]
