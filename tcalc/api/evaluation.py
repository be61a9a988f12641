"""`evaluate` and `compile`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tcalc.api.devices import device_store_of, gpu_in_use, placed
from tcalc.api.memo import CachedProgram, Memo, Signature, described, values_of, without_lengths
from tcalc.api.sessions import by_name, open_session, script_of, warn
from tcalc.api.tensors import NUMBERS, exported, is_usable, numpy_dtype, store_of
from tcalc.api.warm_calls import Listing, WarmCalls
from tcalc.dtypes import BFLOAT16, SPELLINGS, Array, DType, from_numpy, promote
from tcalc.engine import Program, Settings
from tcalc.engine.program import ArrayFunction
from tcalc.engine.resizable import LARGEST_RESIZED, Resizable, Watched
from tcalc.errors import DTypeError, Notify, ShapeError, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import bare, stored
from tcalc.ops.sparse.tensor import elements_of
from tcalc.session import Result, Session, named_results, run_program
from tcalc.storage import ArrayStore, Declared, Store
from tcalc.storage.generated import Random

if TYPE_CHECKING:
    from tcalc.engine.gpu.device import Gpu

Options = tuple[Any, ...]
"""The source, and the keywords of `evaluate`."""
Learn = Callable[[Listing], None]

_EXPECTED_RUNS = 100
_PLAIN = frozenset((str, int, type(None)))
_WARM_CALLS = WarmCalls(warn)
MEMO = Memo()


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
    options = source, engine, jit, threads, seed
    is_plain = _PLAIN.issuperset(map(type, options))
    if engine != "cupy":
        return _evaluate(options, inputs if type(inputs) is dict else by_name(inputs), is_plain)
    if is_plain and (results := _WARM_CALLS.replay(options, inputs)) is not None:
        return results
    with placed(engine, by_name(inputs)):
        given = {name: device_store_of(tensor) or tensor for name, tensor in by_name(inputs).items()}
        may_keep = is_plain and gpu_in_use() is not None
        return _evaluate(options, given, may_keep, partial(_WARM_CALLS.learn, options, inputs))


def _evaluate(options: Options, inputs: Mapping[str, Any], may_keep: bool, *learn: Learn) -> Any:
    signature, tensors = described(inputs) if may_keep else (None, [])
    if signature is not None:
        if (call := MEMO.recall((options, signature))) and (results := call(tensors, *learn)) is not None:
            return results
        for call in _other_calls(options, signature, tensors):
            if call and (results := call(tensors, *learn)) is not None:
                return results
    source, engine, jit, threads, seed = options
    session = open_session(Settings(engine, jit, threads), inputs if signature is None else None, seed)
    for name, value in values_of(signature or (), map(_store, tensors)):
        session.bind(name, value)
    return Compiled(session, source, {}, is_called_again=True)()


def _other_calls(options: Options, signature: Signature, tensors: list[Any]) -> Iterator[CachedProgram | None]:
    """Those to try where no program is kept for just these shapes."""
    by_name(dict.fromkeys(name for name, *_ in signature))
    is_small = options[1] == "numpy" and all(tensor.size <= LARGEST_RESIZED for tensor in tensors)
    general = without_lengths(signature) if is_small and tensors else None
    prepare = partial(_prepared, options, signature, tensors)
    yield MEMO.recall((options, general))
    yield MEMO.learn((options, signature), partial(prepare, False))
    yield MEMO.learn((options, general), partial(prepare, True)) if general else None


def _store(tensor: Array | Store) -> Store:
    return tensor if isinstance(tensor, Store) else ArrayStore(tensor)


class _DryRun(Session):
    """On inputs that are only declared. What a mask needs computed becomes a step of the program that is kept."""

    steps: Resizable
    example: list[Any]
    has_seen_chance = False

    def program(self, results: Sequence[Result]) -> Program:
        program = super().program(results)
        self.has_seen_chance |= not self.settings.is_called_again and bool(_random_sources(program))
        return program

    def expect_passes(self, count: int) -> None:
        raise TcalcError("a loop is replayed on the data, and not unrolled")

    def true_places(self, mask: Node) -> Node:
        if not any(isinstance(node.params.get("store"), Watched) for node in ancestry([mask])):
            return super().true_places(mask)
        self._keep_names_in(mask)
        return stored(self.steps.true_places(self.program([mask]), self.example))

    def stores(self, nodes: Sequence[Node], *, resident: bool = False) -> list[Store]:
        if nodes:
            self.steps.add(self.program(nodes))
        return [self.steps.declared(node.shape, node.dtype.concrete) for node in nodes]


def _random_sources(program: Program) -> list[Random]:
    return [store for store in program.sources if isinstance(store, Random)]


def _prepared(
    options: Options, signature: Signature, tensors: list[Any], inputs_vary: bool, notify: Notify
) -> tuple[CachedProgram, int] | None:
    source, engine, jit, threads, seed = options
    session: Any = open_session(Settings(engine, jit, threads), None, seed, notify, _DryRun)
    session.printer = session.printer._replace(write=notify)  # Like a note, a print is owed to every call.
    session.steps, session.example, first_seed = (steps := Resizable(inputs_vary=inputs_vary)), tensors, session.seed
    inputs = [steps.input(store.shape, store.dtype) for store in map(_store, tensors)]
    names = [name for name, kind, *_ in signature if kind is Store]
    with steps.preparing():
        for name, value in values_of(signature, inputs):
            session.bind(name, value)
        compiled = Compiled(session, source, dict(zip(names, inputs, strict=False)), is_called_again=True)
        if not steps.is_fixed:
            steps.add(compiled._program)
    session.example = []  # The program holds on to the session.
    drawn = [store for store in _random_sources(compiled._program) if seed is None and store.draw[0] == first_seed]
    if session.opened or session.has_seen_chance or any(store.was_read for store in steps.stores):
        return None
    if not steps.is_fixed:
        return None if drawn or not compiled._is_plain else (lambda arrays: compiled._packed(steps.run(arrays, [])), 0)
    if engine == "numpy" and not drawn and compiled._is_plain:
        run = compiled._program.on_arrays(inputs)
        return (lambda arrays: tuple(run(arrays))) if compiled._is_tuple else (
            lambda arrays: run(arrays)[0]
        ), compiled._nbytes
    if engine == "cupy" and (drawn or len(names) < len(inputs)):
        return None  # Its warm calls know only the addresses of dense inputs.

    def call(tensors: list[Any], learn: Learn | None = None) -> Any:
        fresh = int.from_bytes(os.urandom(8))
        feeds: dict[Store, Store] = {store: store.reseeded(fresh) for store in drawn}
        return compiled._run(feeds | dict(zip(inputs, map(_store, tensors), strict=True)), gpu_in_use(), learn)

    return call, 0 if engine == "cupy" else compiled._nbytes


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
    return Compiled(session, source, declared, is_called_again=True)


class Compiled:
    """Call it with the inputs. For a program that gives a tuple, `shape` and `dtype` are tuples too."""

    def __init__(
        self, session: Session, source: str, declared: Mapping[str, Declared], *, is_called_again: bool = False
    ) -> None:
        statement = session.last_statement(script_of(source))
        # Only now, since what the interpreter computes on its way is computed once.
        session.settings = session.settings._replace(is_called_again=is_called_again)
        self._is_tuple = isinstance(statement.value, tuple)
        self._results = list(named_results(statement).values())
        self._program = session.program(self._results)
        self._declared = declared
        self._is_for_gpu = session.settings.engine == "cupy"
        self._warm_calls = WarmCalls(session.notify)
        self._is_plain = all(isinstance(result, Node) and result.dtype is not BFLOAT16 for result in self._results)
        """Whether the engine's arrays are the results as they are."""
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
            arrays = [inputs[name] for name in self._declared]
            if arrays and self._is_plain and all(map(_fits, arrays, self._declared.values())):
                return self._packed(self._on_arrays(arrays))
            return self._run(self._feeds(inputs), None)
        with placed("cupy", inputs):
            return self._run(self._feeds(inputs), gpu_in_use(), partial(self._warm_calls.learn, None, inputs))

    @cached_property
    def _on_arrays(self) -> ArrayFunction:
        return self._program.on_arrays(list(self._declared.values()))

    def _feeds(self, inputs: Mapping[str, Any]) -> dict[Store, Store]:
        return {store: _feed(name, inputs[name], store) for name, store in self._declared.items()}

    def _run(self, feeds: dict[Store, Store], gpu: Gpu | None, learn: Learn | None = None) -> Any:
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

    def _packed(self, items: list[Any] | None) -> Any:
        return None if items is None else tuple(items) if self._is_tuple else items[0]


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


def _fits(given: Any, declared: Declared) -> bool:
    return is_usable(given) and given.shape == declared.shape and given.dtype == declared.dtype.storage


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
