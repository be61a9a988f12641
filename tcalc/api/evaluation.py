"""The Python API: `evaluate` and `compile`."""

from __future__ import annotations

import operator
import sys
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tcalc.dtypes import BFLOAT16, SPELLINGS, DType, from_numpy, numeric, promote
from tcalc.engine import Settings
from tcalc.errors import DTypeError, Script, ShapeError, TcalcError
from tcalc.interpreter import Value
from tcalc.interpreter.values import from_stored
from tcalc.ops.leaves import bare, stored
from tcalc.session import Session, named_results, run_program
from tcalc.storage import ArrayStore, Declared, SparseArray, Store, Tensor

__all__ = ["TcalcError", "compile", "evaluate"]

_EXPECTED_RUNS = 100


def evaluate(
    source: str,
    inputs: Mapping[str, Any] | None = None,
    *,
    engine: str = "numpy",
    jit: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
) -> Any:
    """The result of a program: a NumPy array, a SciPy sparse array, or a tuple of these.

    Inputs are NumPy arrays, SciPy sparse arrays or Python numbers, and are never modified.
    """
    session = _session(Settings(engine, jit, threads), seed)
    for name, given in _by_name(inputs).items():
        session.bind(name, value_of(name, given))
    return Compiled(session, source, {})()


def compile(
    source: str,
    inputs: Mapping[str, tuple[Any, Any]] | None = None,
    *,
    engine: str = "numpy",
    jit: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
) -> Compiled:
    """A program for inputs that are declared as `(shape, dtype)`. Its errors are raised now, before any data."""
    session = _session(Settings(engine, jit, threads, runs=_EXPECTED_RUNS), seed)
    declared = {name: _declared(name, declaration) for name, declaration in _by_name(inputs).items()}
    for name, store in declared.items():
        session.bind(name, stored(store))
    return Compiled(session, source, declared)


class Compiled:
    """Call it with the inputs. For a program that gives a tuple, `shape` and `dtype` are tuples too."""

    def __init__(self, session: Session, source: str, declared: dict[str, Declared]) -> None:
        if not isinstance(source, str):
            raise DTypeError(f"a program is a string, not {type(source).__name__}")
        statement = session.last_statement(Script(source))
        self._is_tuple = isinstance(statement.value, tuple)
        self._results = list(named_results(statement).values())
        self._program = session.program(self._results)
        self._declared = declared

    @property
    def shape(self) -> Any:
        return self._packed([result.shape for result in self._results])

    @property
    def dtype(self) -> Any:
        return self._packed([_numpy_dtype(result.dtype) for result in self._results])

    def __call__(self, inputs: Mapping[str, Any] | None = None) -> Any:
        inputs = _by_name(inputs)
        if inputs.keys() != self._declared.keys():
            expected, got = (", ".join(map(str, names)) or "none" for names in (self._declared, inputs))
            raise TcalcError(f"the declared inputs are {expected}, and those given are {got}")
        feeds: dict[Store, Store] = {store: _feed(name, inputs[name], store) for name, store in self._declared.items()}
        return self._packed([_exported(tensor) for tensor in run_program(self._program, self._results, feeds)])

    def _packed(self, items: list[Any]) -> Any:
        return tuple(items) if self._is_tuple else items[0]


def _by_name(inputs: object) -> Mapping[str, Any]:
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
        raise DTypeError("the inputs must be a mapping from names to values", hint='as in {"x": x}')
    return inputs


def _session(settings: Settings, seed: int | None) -> Session:
    seed, threads = (int(n) if isinstance(n, np.integer) else n for n in (seed, settings.threads))
    settings = settings._replace(threads=threads)
    if seed is not None and not (isinstance(seed, int) and seed >= 0):
        raise TcalcError(f"seed must be a whole number from 0 up, not {seed!r}")
    return Session(settings, _warn, seed)


def _warn(note: str) -> None:
    """A note is a warning at the line that called tcalc."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = next(
        (at for at, frame in enumerate(frames) if not frame.f_globals.get("__name__", "").startswith("tcalc.")), 0
    )
    warnings.warn(f"tcalc: {note}", RuntimeWarning, stacklevel=depth + 1)


def value_of(name: str, given: Any) -> Value:
    if type(given) in (bool, int, float, complex):
        return bare(given)
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(given):
        entries = given.tocoo(copy=True)
        entries.sum_duplicates()
        indices = np.stack(entries.coords, axis=1).astype(np.int64)
        order = np.lexsort(indices.T[::-1])
        return from_stored(SparseArray(indices[order], _array(name, entries.data[order]), entries.shape))
    return stored(ArrayStore(_array(name, given)))


def _array(name: str, given: Any) -> Any:
    """In storage form."""
    if not isinstance(given, np.ndarray | np.generic) or hasattr(given, "mask"):
        message = f"{name} must be a NumPy array, a SciPy sparse array or a number, not {type(given).__name__}"
        raise DTypeError(message, hint="numpy.asarray makes an array of a list, and .filled of a masked array")
    array = np.asarray(given)
    dtype = from_numpy(array.dtype)
    if dtype is None:
        raise DTypeError(f"{name} has the dtype {array.dtype}, which tcalc does not compute on")
    return array.view(dtype.storage) if dtype is BFLOAT16 else array.astype(dtype.storage, copy=False)


def _declared(name: str, declaration: Any) -> Declared:
    try:
        extents, spelled = declaration
        shape = tuple(map(operator.index, extents if np.iterable(extents) else [extents]))
        dtype = None if spelled is None else SPELLINGS.get(spelled) or from_numpy(np.dtype(spelled))
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or min(shape, default=0) < 0:
        raise DTypeError(f'{name} must be declared like ((3, 4), "float32"), not {declaration!r}')
    return Declared(shape, dtype)


def _feed(name: str, given: Any, declared: Declared) -> Store:
    if type(given) in (bool, int, float, complex):
        given = (
            evaluate(f"astype(x, dtype='{declared.dtype}')", {"x": given})
            if _adapts(given, declared.dtype)
            else np.array(given)
        )
    store = ArrayStore(_array(name, given))
    if store.shape != declared.shape:
        raise ShapeError(f"{name} was declared with shape {declared.shape}, and has {store.shape}")
    if store.dtype is not declared.dtype:
        raise DTypeError(f"{name} was declared as {declared.dtype}, and is {store.dtype}")
    return store


def _adapts(number: Any, dtype: DType) -> bool:
    """Whether a Python number takes this dtype when it stands beside it."""
    return promote(bare(number).dtype, dtype) is dtype


def _numpy_dtype(dtype: DType) -> Any:
    if dtype is not BFLOAT16:
        return dtype.storage
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def _exported(tensor: Tensor | None) -> Any:
    assert tensor is not None
    if isinstance(tensor, SparseArray):
        import scipy.sparse

        values = numeric(tensor.values)
        values = values.astype(np.float32) if values.dtype == np.float16 else values
        if not tensor.shape:
            raise ShapeError("SciPy has no sparse scalars", hint="use dense(x)")
        return scipy.sparse.coo_array((values, tuple(tensor.indices.T)), shape=tensor.shape)
    return tensor.view(_numpy_dtype(BFLOAT16)) if tensor.dtype.kind == "V" else tensor
