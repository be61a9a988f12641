"""`evaluate` and `compile`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tcalc.api.devices import device_store_of, gpu_in_use, placed
from tcalc.api.memo import Memo
from tcalc.api.sessions import by_name, open_session, script_of, warn
from tcalc.api.tensors import NUMBERS, exported, numpy_dtype, store_of
from tcalc.api.warm_calls import Listing, WarmCalls
from tcalc.dtypes import SPELLINGS, DType, from_numpy, promote
from tcalc.engine import Settings
from tcalc.errors import DTypeError, Notify, ShapeError, TcalcError
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare, stored
from tcalc.ops.sparse.tensor import elements_of
from tcalc.session import Session, named_results, run_program
from tcalc.storage import Declared, Store

if TYPE_CHECKING:
    from tcalc.engine.gpu.device import Gpu

_EXPECTED_RUNS = 100
_PLAIN = frozenset((str, int, type(None)))
_WARM_CALLS = WarmCalls(warn)
MEMO: Memo[Compiled] = Memo()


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

    Inputs are tensors of NumPy, SciPy, PyTorch, JAX or CuPy, mappings of them or numbers, and are never modified.
    With `engine="cupy"` and an input on a GPU, the dense results are CuPy arrays.
    """
    options = source, jit, threads, seed
    may_be_warm = engine == "cupy" and _PLAIN.issuperset(map(type, options))
    if may_be_warm and (results := _WARM_CALLS.replay(options, inputs)) is not None:
        return results
    settings, given = Settings(engine, jit, threads), by_name(inputs)

    def prepare(declared: dict[str, Declared], notify: Notify) -> tuple[Session, Compiled, int]:
        session = open_session(settings, {name: given[name] for name in given if name not in declared}, seed, notify)
        session.printer = session.printer._replace(write=notify)  # Like a note, a print is owed to every call.
        for name, store in declared.items():
            session.bind(name, stored(store))
        program = Compiled(session, source, declared)
        return session, program, 0 if gpu_in_use() else program._nbytes

    def run(may_keep: bool) -> Any:
        if may_keep and (program := MEMO.find((source, engine, jit, threads, seed), given, prepare)):
            arrays = {name: array for name, array in given.items() if type(array) not in NUMBERS}
            return program._run(arrays, gpu_in_use(), partial(_WARM_CALLS.learn, options, inputs))
        return Compiled(open_session(settings, given, seed), source, {})()

    if engine != "cupy":
        return run(True)
    with placed(engine, given):
        given = {name: device_store_of(tensor) or tensor for name, tensor in given.items()}
        return run(gpu_in_use() is not None)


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
    session = open_session(Settings(engine, jit, threads, runs=_EXPECTED_RUNS), seed=seed)
    declared = {name: _declared(name, declaration) for name, declaration in by_name(inputs).items()}
    for name, store in declared.items():
        session.bind(name, stored(store))
    return Compiled(session, source, declared)


class Compiled:
    """Call it with the inputs. For a program that gives a tuple, `shape` and `dtype` are tuples too."""

    def __init__(self, session: Session, source: str, declared: dict[str, Declared]) -> None:
        statement = session.last_statement(script_of(source))
        self._is_tuple = isinstance(statement.value, tuple)
        self._results = list(named_results(statement).values())
        self._program = session.program(self._results)
        self._declared = declared
        self._is_for_gpu = session.settings.engine == "cupy"
        self._warm_calls = WarmCalls(session.notify)
        self._nbytes = sum(elements_of(result).nbytes for result in self._results)

    @property
    def shape(self) -> Any:
        return self._packed([result.shape for result in self._results])

    @property
    def dtype(self) -> Any:
        return self._packed([numpy_dtype(result.dtype) for result in self._results])

    def __call__(self, inputs: Mapping[str, Any] | None = None) -> Any:
        if self._is_for_gpu and (results := self._warm_calls.replay(None, inputs)) is not None:
            return results
        inputs = by_name(inputs)
        if inputs.keys() != self._declared.keys():
            expected, got = (", ".join(map(str, names)) or "none" for names in (self._declared, inputs))
            raise TcalcError(f"the declared inputs are {expected}, and those given are {got}")
        if not self._is_for_gpu:
            return self._run(inputs, None)
        with placed("cupy", inputs):
            return self._run(inputs, gpu_in_use(), partial(self._warm_calls.learn, None, inputs))

    def _run(self, inputs: Mapping[str, Any], gpu: Gpu | None, learn: Callable[[Listing], None] | None = None) -> Any:
        feeds: dict[Store, Store] = {store: _feed(name, inputs[name], store) for name, store in self._declared.items()}
        if not gpu:
            return self._packed(
                [exported(t) for t in run_program(self._program, self._results, feeds) if t is not None]
            )
        from tcalc.engine.gpu.runner import GpuRunner
        from tcalc.engine.gpu.store import DeviceStore

        sinks = [
            DeviceStore.empty(gpu, r.shape, r.dtype.concrete) if isinstance(r, Node) else None for r in self._results
        ]
        results: list[Any] = run_program(self._program, self._results, feeds, sinks)
        if learn and len(dense := list(filter(None, sinks))) == len(sinks):
            runner, stores = self._program.runner(feeds, sinks)
            if isinstance(runner, GpuRunner) and (listed := runner.listed(stores)):
                named = {name: feeds[store] for name, store in self._declared.items()}
                learn(Listing(*listed, named, dense, self._is_tuple))
        for at, sink in enumerate(sinks):
            results[at] = sink.view(sink.layout).view(numpy_dtype(sink.dtype)) if sink else exported(results[at])
        return self._packed(results)

    def _packed(self, items: list[Any]) -> Any:
        return tuple(items) if self._is_tuple else items[0]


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
    if type(given) in NUMBERS:
        given = (
            evaluate(f"astype(x, dtype='{declared.dtype}')", {"x": given})
            if _adapts(given, declared.dtype)
            else np.array(given)
        )
    store = store_of(name, given)
    if store.shape != declared.shape:
        raise ShapeError(f"{name} was declared with shape {declared.shape}, and has {store.shape}")
    if store.dtype is not declared.dtype:
        raise DTypeError(f"{name} was declared as {declared.dtype}, and is {store.dtype}")
    return store


def _adapts(number: Any, dtype: DType) -> bool:
    """Whether a Python number takes this dtype when it stands beside it."""
    return promote(bare(number).dtype, dtype) is dtype
