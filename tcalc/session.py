"""A session: names, files and settings. The command line, the REPL and the Python API all work through one."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from tcalc import io
from tcalc.dtypes import Array, numeric
from tcalc.engine import Program, Settings
from tcalc.engine.guarded import GuardedProgram
from tcalc.engine.lazy import LazyStore, kernel_dependent, parts_to_keep
from tcalc.engine.plan.lower import lower
from tcalc.engine.residence import device_stores, fit_on_device
from tcalc.errors import DTypeError, LimitError, Notify, Script, ShapeError, TcalcError, suggest
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import Evaluated, Scope, Value, run_statements
from tcalc.interpreter.copying import deep_copied
from tcalc.interpreter.library.host import Printer
from tcalc.interpreter.library.sparse import gradients
from tcalc.interpreter.library.text import Printout
from tcalc.interpreter.scope import ANSWER_NAMES, as_variable
from tcalc.interpreter.values import UserFunction, as_tensor, dense_or_sparse, describe, from_stored, frozen
from tcalc.libraries.mutable import Mutable
from tcalc.libraries.state import Libraries
from tcalc.ops.leaves import CONSTANT, stored
from tcalc.ops.shape.views import concatenate, flatten
from tcalc.ops.sparse.tensor import Sparse, elements_of
from tcalc.ops.variables import VARIABLE
from tcalc.storage import ArrayStore, SparseArray, Store, Tensor
from tcalc.syntax import KEYWORDS, parse

Result = Node | Sparse
Converted = TypeVar("Converted")
_SMALL = 1 << 26
_LONG_HISTORY = 64


class AnsweringScope(Scope):
    """`ans` and `_` are the last result, unless the user has taken those names."""

    last_result: Value = None

    def answer(self) -> Value:
        """The last result, which like any name can be the target of a gradient."""
        held = elements_of(self.last_result)
        if not (isinstance(held, Node) and held.op is VARIABLE):
            self.last_result = as_variable(self.last_result, "ans")
        return frozen(self.last_result)

    def can_look_up(self, name: str) -> bool:
        return name in ANSWER_NAMES or super().can_look_up(name)

    def lookup(self, name: str) -> Value:
        if name not in ANSWER_NAMES or name in self.held:
            return super().lookup(name)
        if self.last_result is None:
            raise TcalcError(f"{name} is the last result, and there is none yet")
        self.answer()
        return self.last_result


class Session:
    def __init__(self, settings: Settings, notify: Notify, seed: int | None = None) -> None:
        self.settings = settings.checked()
        self.scope = AnsweringScope(Libraries())
        self.known: dict[Node, Store] = {}
        """Values that need not be computed again."""
        self.opened: list[io.Location] = []
        """The path and key of every file that was read."""
        self.scripts: Sequence[str] = ()
        """The paths that the program came from, which no result may replace."""
        self.seed = int.from_bytes(os.urandom(8)) if seed is None else seed
        self.draws = 0
        self.backward_pass: dict[Any, Any] = {}
        self.printer = Printer(lambda array: str(numeric(array)), _write_to_stderr)
        self.printout: Printout | None = None
        """The print that ended the last run, and whose arguments were therefore its result."""
        self.keeps_history = False
        """Whether loops must leave the graph whole, whatever that costs."""
        self.long_forces = 0
        """How often `force` had to go through a long history."""
        self.assertions = 0
        """How many were tested. A program that has one needs no result."""
        self._notify = notify
        self._noted: set[str] = set()
        self._recent: io.Recent | None = None
        """Only during a run, since files may change between two."""

    # What functions can ask for: see tcalc.ops.registry.Context.

    def force(self, node: Node) -> Array:
        if node.op is CONSTANT:
            return node.params["value"]
        self._keep_names_in(node)
        return self.arrays([node])[0]

    def true_places(self, mask: Node) -> Node:
        return stored(ArrayStore(np.flatnonzero(self.force(mask)).astype(np.int64, copy=False)))

    def _keep_names_in(self, node: Node) -> None:
        # A name that is used again must keep the value that it has now, whichever kernels the next program gets.
        nearest = ancestry([node], lambda part: part.op is not VARIABLE)
        used = set(ancestry([node], lambda part: part not in self.known))
        self.long_forces += len(used) > _LONG_HISTORY
        named = [x.node if isinstance(x, Mutable) else elements_of(x) for x in self.scope.held.values()]
        names = dict.fromkeys(n for n in nearest + named if isinstance(n, Node) and n.op is VARIABLE and n in used)
        self.keep(kernel_dependent([name for name in names if name not in self.known], self.known))

    def notify(self, note: str) -> None:
        """Passes each note on once."""
        if note not in self._noted:
            self._noted.add(note)
            self._notify(note)

    def open(self, path: str, key: str | None) -> io.Opened:
        self.opened.append((path, key))
        return io.open_tensor(path, key, self.notify, self._recent)

    def next_draw(self) -> tuple[int, int]:
        self.draws += 1
        return self.seed, self.draws

    # What the interpreter asks for beyond that: see tcalc.interpreter.library.host.Host.

    @property
    def libraries(self) -> Libraries:
        return self.scope.libraries

    def has_noted(self, note: str) -> bool:
        return note in self._noted

    def moving(self, item: Value) -> None:
        return None

    def expect_passes(self, count: int) -> None:
        pass

    def reseed(self, seed: int) -> None:
        self.seed, self.draws = seed, 0

    def flush(self) -> None:
        """Prints what a last print was given, where that is no result after all."""
        if printout := self.printout:
            self.printout = None
            self.printer.write(printout.text(self))

    def run(self, script: Script, start: int = 0, end: int | None = None) -> list[Evaluated]:
        """Interprets each statement. Nothing is computed but what decides a shape or a branch, or is printed."""
        self.flush()
        statements, self._recent = [], io.Recent()
        try:
            for statement in run_statements(parse(script, start, end), script, self.scope, self):
                if isinstance(statement.value, Printout):
                    self.printout, statement = statement.value, statement._replace(value=statement.value.result)
                statements.append(statement._replace(value=frozen(statement.value)))
                if not (statement.value is None or isinstance(statement.value, UserFunction)):
                    self.scope.last_result = statement.value
        finally:
            self._recent = None
        self.backward_pass = {}
        return statements

    def value_of(self, script: Script) -> Value:
        """The value of the last statement."""
        return self.last_statement(script).value

    def last_statement(self, script: Script) -> Evaluated:
        statements = self.run(script)
        if not statements:
            raise TcalcError("the program is empty")
        return statements[-1]

    def read_value(self, text: str) -> Value:
        """What the VALUE of `NAME=VALUE` stands for: a file, or else an expression."""
        if io.is_path(text):
            return from_stored(self.open(*io.split_key(text)))
        value = self.value_of(Script(text))
        self.scope.last_result = None
        return value

    def bind(self, name: str, value: Value) -> Value:
        if not name.isidentifier():
            raise TcalcError(f"{name!r} cannot be a name: use letters, digits and _")
        if name in KEYWORDS:
            raise TcalcError(f"{name} is a keyword, and no name", hint=f"write {name}_")
        held = self.scope.assign(name, value)
        self.scope.inputs |= {name}
        return frozen(held)

    def fork(self, *, quiet: bool = False) -> Self:
        """A copy to try something in: nothing done there shows here. It gives notes again that were given before."""
        fork = copy.copy(self)
        fork.scope, fork.known, fork.opened = deep_copied(self.scope)[0], dict(self.known), list(self.opened)
        fork.printout, fork.backward_pass = None, {}
        fork.printer = self.printer._replace(write=lambda text: None) if quiet else self.printer
        fork._noted, fork._notify = set(), (lambda note: None) if quiet else self._notify
        return fork

    def gradients(
        self, out: Value, names: Sequence[str], upstream: Value = None, bindings: Mapping[str, Value] | None = None
    ) -> dict[str, Result]:
        """`grad_<name>` for each name, which means its entry in `bindings` where it has one."""
        variables = {**self.scope.names, **(bindings or {})}
        for name in names:
            if name not in variables:
                raise TcalcError(f"there is no variable {name} to take a gradient for", hint=suggest(name, variables))
        if isinstance(out, tuple) and isinstance(upstream, tuple):
            out, upstream = _weighted_parts(out, upstream)
        if isinstance(out, tuple):
            raise DTypeError("gradients need one result, and the program gives a tuple")
        targets = [dense_or_sparse(variables[name]) for name in names]
        found = gradients(self, dense_or_sparse(out), targets, None if upstream is None else dense_or_sparse(upstream))
        return {f"grad_{name}": gradient for name, gradient in zip(names, found, strict=True)}

    def program(self, results: Sequence[Result]) -> Program:
        """A sparse result is two outputs: its indices and its values."""
        nodes = [node for result in results for node in _nodes_of(result)]
        return GuardedProgram(nodes, self.settings, self.notify, self.known)

    def arrays(self, nodes: Sequence[Node]) -> list[Array]:
        """The values from one run, in memory."""
        return [array for array in self.program(nodes).run() if array is not None] if nodes else []

    def stores(self, nodes: Sequence[Node], *, resident: bool = False) -> list[Store]:
        """The values from one run: in memory if they are small, or `resident` and fit, and else in temporary files.

        The GPU engine leaves them on the device if they fit there.
        """
        if on_device := device_stores(nodes, self.settings):
            arrays = self.program(nodes).run(sinks=on_device)
            return [store or ArrayStore(np.asarray(array)) for store, array in zip(on_device, arrays, strict=True)]
        is_small = self.is_small(sum(node.nbytes for node in nodes))
        try:
            if is_small or resident:
                return [ArrayStore(array) for array in self.arrays(nodes)]
        except LimitError:
            if is_small:
                raise
        from tcalc.storage.spill import spill_store

        stores: list[Store] = [spill_store(node.shape, node.dtype.concrete) for node in nodes]
        self.program(nodes).run(sinks=stores)
        return stores

    def keep(self, nodes: Sequence[Node], *, whole: Collection[Node] = ()) -> None:
        """Makes the nodes `known`, from one run. A large one stays lazy if any piece is cheap, unless it is `whole`."""
        roots = dict(zip(nodes, lower(nodes, self.known, on_cpu=self.settings.takes_shortcuts), strict=True))
        lazy: dict[Node, list[Node]] = {}
        whole = roots if fit_on_device(dict.fromkeys(roots.values()), self.settings) else whole
        for node, root in roots.items():
            if node not in whole and (parts := parts_to_keep(root, self.is_small, self.settings)) is not None:
                lazy[node] = parts
        wanted = list(dict.fromkeys(part for node, root in roots.items() for part in lazy.get(node, [root])))
        values = dict(zip(wanted, self.stores(wanted, resident=True), strict=True))
        for node, root in roots.items():
            self.known[node] = LazyStore(root, values, self.settings, self.notify) if node in lazy else values[root]

    def is_small(self, nbytes: int) -> bool:
        """Whether this much may stay in memory without asking."""
        return nbytes <= min(_SMALL, (self.settings.memory or 8 * _SMALL) // 8)

    def compute(self, results: Sequence[Result]) -> list[Tensor]:
        """The values, in memory."""
        return [tensor for tensor in run_program(self.program(results), results) if tensor is not None]


def _write_to_stderr(text: str) -> None:
    sys.stderr.write(text)


def run_program(
    program: Program,
    results: Sequence[Result],
    feeds: Mapping[Store, Store] | None = None,
    sinks: Sequence[Store | None] | None = None,
) -> list[Tensor | None]:
    """Runs what `Session.program` made of `results`. A dense result may have a sink, and then is None."""
    if sinks:
        sinks = [sink for result, sink in zip(results, sinks, strict=True) for _ in _nodes_of(result)]
    arrays = iter(program.run(feeds, sinks))
    tensors: list[Tensor | None] = []
    for result in results:
        first = next(arrays)
        if isinstance(result, Sparse):
            values = next(arrays)
            assert first is not None and values is not None
            tensors.append(SparseArray(first, values, result.shape))
        else:
            tensors.append(first)
    return tensors


def _weighted_parts(out: tuple[Value, ...], upstream: tuple[Value, ...]) -> tuple[Node, Node]:
    """Several results and their upstream gradients as one of each. A result whose upstream is None is left out."""
    pairs = [(as_tensor(y), as_tensor(dy)) for y, dy in zip(out, upstream, strict=False) if dy is not None]
    if len(out) != len(upstream) or not pairs or any(y.shape != dy.shape for y, dy in pairs):
        raise ShapeError("a tuple needs an upstream gradient for each of its items, in that item's shape")
    return concatenate([flatten(y) for y, _ in pairs]), concatenate([flatten(dy) for _, dy in pairs])


def _nodes_of(result: Result) -> tuple[Node, ...]:
    return (result.indices, result.values) if isinstance(result, Sparse) else (result,)


def as_result(value: Value) -> Result:
    if isinstance(value, Node | Sparse):
        return value
    if isinstance(value, list | tuple | range | io.Container):
        return as_tensor(value)
    hint = "a def gives a value only by return" if value is None else ""
    raise DTypeError(f"the result is {describe(value)}, not a tensor", hint=hint)


def named_values(statement: Evaluated, convert: Callable[[Value], Converted]) -> dict[str, Converted]:
    """`out`, or for a tuple `out_0`, `out_1` and so on."""
    try:
        if isinstance(statement.value, tuple):
            return {f"out_{position}": convert(item) for position, item in enumerate(statement.value)}
        return {"out": convert(statement.value)}
    except TcalcError as error:
        error.locate(statement.span)
        raise


def named_results(statement: Evaluated) -> dict[str, Result]:
    return named_values(statement, as_result)
