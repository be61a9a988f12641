"""A tracing JIT for loops of gradient steps: one pass is interpreted on placeholders, and its program is run again.

Whatever the pass computed to decide a branch or a shape becomes a guard. Where a guard fails, the interpreter takes
over. It also repeats the last pass that was replayed, so that every name ends up as if there had been no replay.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tcalc.dtypes import BARE_INT, Array
from tcalc.errors import TcalcError
from tcalc.graph.node import Node, Origin, ancestry, next_serial, originating
from tcalc.interpreter import sequences
from tcalc.interpreter.control.whole_numbers import WholeNumbers, exactly
from tcalc.interpreter.library.host import Host, Printer
from tcalc.interpreter.scope import Hidden, Scope
from tcalc.interpreter.state import Frame, Run
from tcalc.interpreter.values import Items, Value, nodes_in
from tcalc.ops import history
from tcalc.ops.leaves import constant, is_past_float64, stored
from tcalc.ops.variables import DETACH, VARIABLE, variable
from tcalc.storage import ArrayStore, Store
from tcalc.syntax import Syntax

_TRUE = np.True_.tobytes()


def _untraceable(*arguments: Any) -> NoReturn:
    raise TcalcError("this pass cannot be traced")


class _Recorder:
    """The session as a dry run sees it. It records what is forced, and refuses whatever has an effect."""

    keeps_history = True
    open = next_draw = reseed = keep = program = staticmethod(_untraceable)

    def __init__(self, host: Host) -> None:
        self._host = host
        self.printer = Printer(_untraceable, _untraceable)
        self.forced: list[tuple[Node, Array]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def force(self, node: Node) -> Array:
        self.forced.append((node, value := self._host.arrays([node])[0]))
        return value

    def true_places(self, mask: Node) -> Node:
        return stored(ArrayStore(np.flatnonzero(self.force(mask))))

    def notify(self, note: str) -> None:
        if not self._host.has_noted(note):
            _untraceable()


class _Carried(NamedTuple):
    """A tensor that one pass hands to the next."""

    now: Node
    store: Store
    placeholder: Node


def replay(run: Run, loop: Syntax, frame: Frame, remaining: range, before: dict[str, Value], steps: int) -> int:
    """Runs as many of the remaining passes as go like the next, less one, and gives their number.

    `before` holds the names as they were before the last pass, which took so many `steps`.
    """
    if loop.value.kind != "name" or max(abs(remaining.start), abs(remaining.stop)) > 2**40:
        return 0
    with originating(Origin(frame.span(loop), "assignment")):
        try:
            trace = _Trace(run, loop, frame, remaining[0], before, steps)
        except TcalcError:
            return 0
        return trace.replay(remaining)


class _Trace:
    def __init__(self, run: Run, loop: Syntax, frame: Frame, first: int, before: dict[str, Value], steps: int) -> None:
        self._scope, self._host = frame.scope, run.host
        names, counter = frame.scope.names, loop.value.value
        self._start = next_serial()
        self._counter = ArrayStore(np.array(first, float))
        changed = {name: value for name, value in names.items() if value is not before.get(name) and name != counter}
        self._logs = [name for name, value in changed.items() if _has_grown(value, before.get(name))]
        self._state = {name: v for name, v in changed.items() if name not in self._logs and self._is_known(v)}
        self._bound = set(nodes_in(value for name, value in names.items() if name not in self._logs))
        self._carried = self._stand_ins({node: run.host.known[node] for node in self._nodes(self._state)})
        given: dict[str, Value] = {
            name: Items((), (), is_built=True, is_hidden=True) if name in self._logs else Hidden() for name in changed
        }
        given |= self._with_nodes({each.now: each.placeholder for each in self._carried})
        given[counter] = variable(stored(self._counter, BARE_INT), counter)
        recorder: Any = _Recorder(run.host)
        after, temporaries = self._dry_run(Run(run.scope, recorder, run.drive), loop, frame, given, steps)
        if any(after.get(name) is not value for name, value in names.items() if name not in given):
            _untraceable()
        if any(_form(after.get(name)) != _form(value) for name, value in self._state.items()):
            _untraceable()
        results = self._nodes({name: after.get(name) for name in self._state})
        self._logged = [(name, item) for name in self._logs for item in self._appended(after.get(name))]
        outputs = [*results, *(item for _, item in self._logged), *(node for node, _ in recorder.forced)]
        made = ancestry([*outputs, *temporaries], lambda node: node.serial > self._start)
        exact = [each.placeholder for each in self._carried if each.now.exact is not None]
        self._whole = whole = WholeNumbers(made, exact, given[counter])
        if not whole.is_traceable or any(map(is_past_float64, self._nodes(self._state))):
            _untraceable()
        for each, result in zip(self._carried, results, strict=True):
            if _type(result, whole.is_exact(result)) != _type(each.now, each.now.exact is not None):
                _untraceable()
        self._guards = [value.tobytes() for _, value in recorder.forced] + [_TRUE] * len(whole.conditions)
        self._read = [x for x in ancestry(outputs, lambda node: node.serial > self._start) if x in self._bound]
        self._program = run.host.program([*outputs, *whole.conditions])

    def _is_known(self, value: Value) -> bool:
        """Whether it is a small variable that has been computed, or a list, tuple or dict of such."""
        items = [*value.values()] if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        stores = [self._host.known.get(x) if isinstance(x, Node) and x.op is VARIABLE else None for x in items]
        return all(store and store.in_memory and self._host.is_small(store.nbytes) for store in stores)

    @staticmethod
    def _nodes(values: dict[str, Value]) -> list[Node]:
        groups = (
            [*v.values()] if isinstance(v, dict) else v if isinstance(v, list | tuple) else [v] for v in values.values()
        )
        return [item if isinstance(item, Node) else _untraceable() for group in groups for item in group]

    def _with_nodes(self, new: dict[Node, Node]) -> dict[str, Value]:
        return {name: _mapped(value, new.__getitem__) for name, value in self._state.items()}

    @staticmethod
    def _appended(log: Value) -> list[Node]:
        is_log = isinstance(log, Items) and log.is_hidden and all(isinstance(item, Node) for item in log)
        return log if is_log else _untraceable()

    def _stand_ins(self, values: dict[Node, Store], also: list[Node] | None = None) -> list[_Carried]:
        """Variables with these values and no history. A gradient that would have led into it is an error."""
        if len(values) != len(self._nodes(self._state)):
            _untraceable()  # two names hold one variable
        new: dict[Node, _Carried] = {}
        for node in sorted(values, key=lambda node: node.serial):
            past = ancestry(node.args, lambda part: part not in self._bound and part.op is not DETACH)
            sources = [new[x].placeholder if x in new else x for x in past if x in self._bound] + (also or [])
            store = ArrayStore(values[node].load())
            is_exact = also is not None and node.exact is not None
            leaf = constant(store.load(), node.dtype, exactly(store.load())) if is_exact else stored(store, node.dtype)
            new[node] = _Carried(node, store, history.without_past(node, leaf, sources))
        return [new[node] for node in values]

    def _dry_run(
        self, run: Run, loop: Syntax, frame: Frame, given: dict[str, Value], steps: int
    ) -> tuple[dict[str, Value], list[Node]]:
        """The names after one pass, and every tensor that it made on the way. No scope changes."""
        inner = Frame(frame.script, frame.scope, frame.calls)
        with _restored(frame.scope) as others:
            frame.scope.names.update(given)
            run.notes.is_muted = True
            parts = [run.drive(run, loop.children[1], inner)]
            if inner.leaving in ("break", "return") or run.printout or run.steps != steps or not others():
                _untraceable()
            for part in parts:
                parts += part.children
            return frame.scope.names, nodes_in(part.value for part in parts)

    def replay(self, remaining: range) -> int:
        carried, run_program, count = self._carried, self._program.run, len(self._carried)
        state = earlier = [each.store.load() for each in carried]
        logs: list[list[Any]] = []
        with contextlib.suppress(TcalcError):
            for number in remaining:
                feeds: dict[Store, Store] = {each.store: ArrayStore(x) for each, x in zip(carried, state, strict=True)}
                feeds[self._counter] = ArrayStore(np.array(number, float))
                arrays: list[Any] = run_program(feeds)
                if self._guards and self._guards != [x.tobytes() for x in arrays[-len(self._guards) :]]:
                    break
                earlier, state = state, arrays[:count]
                logs.append(arrays[count : count + len(self._logged)])
        if len(logs) < 2:
            return 0
        values: dict[Node, Store] = {each.now: ArrayStore(x) for each, x in zip(carried, earlier, strict=True)}
        final = self._stand_ins(values, self._read)
        self._scope.names.update(self._with_nodes({each.now: each.placeholder for each in final}))
        self._host.known.update({each.placeholder: each.store for each in final})
        for name in self._logs:
            items = [
                history.without_past(item, self._constant(item, array), self._read)
                for arrays in logs[:-1]
                for (log, item), array in zip(self._logged, arrays, strict=True)
                if log == name
            ]
            self._scope.names[name] = sequences.built([*self._scope.names[name], *items])
        return len(logs) - 1

    def _constant(self, item: Node, array: Array) -> Node:
        return constant(array, item.dtype, exactly(array) if self._whole.is_exact(item) else None)


def _has_grown(new: Value, old: Value) -> bool:
    return isinstance(new, list) and isinstance(old, list) and len(new) > len(old)


def _form(value: Value) -> object:
    """What decides which of its tensors is which."""
    if isinstance(value, dict):
        return list(value)
    return (isinstance(value, list), len(value)) if isinstance(value, list | tuple) else None


def _type(node: Node, is_exact: bool) -> object:
    return node.shape, node.dtype, is_exact, node.dtype.is_integer and node.provenance


def _mapped(value: Value, change: Callable[[Node], Node]) -> Value:
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, Node):
        return change(value)
    return sequences.built([*map(change, value)]) if isinstance(value, list) else tuple(map(change, value))


@contextlib.contextmanager
def _restored(scope: Scope) -> Iterator[Callable[[], bool]]:
    """Undoes all changes to live scopes. Gives a test of whether all but the innermost are unchanged."""
    saved = [(each, each.names, each.stale) for each in scope.live_scopes()]
    for each, names, stale in saved:
        each.names, each.stale = dict(names), dict(stale)
    try:
        yield lambda: all(each.names[name] is value for each, names, _ in saved[1:] for name, value in names.items())
    finally:
        for each, names, stale in saved:
            each.names, each.stale = names, stale
