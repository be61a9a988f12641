"""A tracing JIT for loops of gradient steps: one pass is interpreted on placeholders, and its program is run again.

Whatever the pass computed to decide a branch or a shape becomes a guard. Where a guard fails, the interpreter takes
over. It also repeats the last pass that was replayed, so that every name ends up as if there had been no replay.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tcalc.dtypes import BARE_INT, Array
from tcalc.errors import TcalcError
from tcalc.graph.node import Node, Origin, ancestry, next_serial, originating
from tcalc.interpreter.control.snapshots import snapshot, snapshots
from tcalc.interpreter.control.whole_numbers import WholeNumbers, exactly
from tcalc.interpreter.copying import copied
from tcalc.interpreter.library.host import Host, Printer
from tcalc.interpreter.scope import Hidden, Scope
from tcalc.interpreter.sequences import limited
from tcalc.interpreter.state import Frame, Run
from tcalc.interpreter.values import UserFunction, Value, as_tensor, leaves_in, mapped, mutables_in, nodes_in
from tcalc.libraries.mutable import Mutable
from tcalc.libraries.state import Libraries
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

    def __init__(self, host: Host, libraries: Libraries) -> None:
        self._host, self.libraries = host, libraries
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

    `before` has snapshots of the names from before the last pass, which took so many `steps`.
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
        names, counter = snapshots(frame.scope.held), loop.value.value
        self._start = next_serial()
        self._counter = ArrayStore(np.array(first, float))
        changed = [name for name, value in names.items() if value != before.get(name) and name != counter]
        self._logs = [name for name in changed if _has_grown(names[name], before.get(name))]
        self._state = [name for name in changed if name not in self._logs and self._is_known(frame.scope.held[name])]
        self._bound = set(nodes_in(value for name, value in names.items() if name not in self._logs))
        held = snapshot([frame.scope.held[name] for name in self._state])
        self._carried = self._stand_ins({node: run.host.known[node] for node in nodes_in(held)})
        scope, made = copied(frame.scope)
        self._put(scope, {each.now: each.placeholder for each in self._carried})
        for name in changed:
            if name in self._logs:
                scope.held[name].clear()
                scope.held[name].is_hidden = True
            elif name not in self._state:
                scope.held[name] = Hidden()
        count = scope.held[counter] = variable(stored(self._counter, BARE_INT), counter)
        recorder: Any = _Recorder(run.host, scope.libraries)
        trial = Run([*scope.live_scopes()][-1], recorder, run.drive)
        logs = {name: scope.held[name] for name in self._logs}
        others = _Others(scope, made, [*changed, counter])
        temporaries = _dry_run(trial, loop, Frame(frame.script, scope, frame.calls), steps)
        after = [scope.held.get(name) for name in self._state]
        if (
            others.have_changed()
            or _form(snapshot(after)) != _form(held)
            or any(scope.held.get(n) is not logs[n] for n in logs)
        ):
            _untraceable()
        results = nodes_in(snapshot(after))
        self._logged = _appended(logs, mutables_in(after))
        outputs = [*results, *(as_tensor(item) for _, item in self._logged), *(node for node, _ in recorder.forced)]
        made = ancestry([*outputs, *temporaries], lambda node: node.serial > self._start)
        exact = [each.placeholder for each in self._carried if each.now.exact is not None]
        self._whole = whole = WholeNumbers(made, exact, count)
        if not whole.is_traceable or any(map(is_past_float64, nodes_in(held))):
            _untraceable()
        for each, result in zip(self._carried, results, strict=True):
            if _type(result, whole.is_exact(result)) != _type(each.now, each.now.exact is not None):
                _untraceable()
        self._guards = [value.tobytes() for _, value in recorder.forced] + [_TRUE] * len(whole.conditions)
        self._read = [x for x in ancestry(outputs, lambda node: node.serial > self._start) if x in self._bound]
        self._program = run.host.program([*outputs, *whole.conditions])

    def _is_known(self, value: Value) -> bool:
        """Whether it is a small variable that has been computed, or a list, tuple or dict of such."""
        tensors = [*leaves_in([value])]
        tensors += [x.grad for x in tensors if isinstance(x, Mutable) and x.grad]
        if not all(isinstance(x, Node) or (isinstance(x, Mutable) and not x.base) for x in tensors):
            return False
        stores = [self._host.known.get(node) if node.op is VARIABLE else None for node in nodes_in(tensors)]
        return all(store and store.in_memory and self._host.is_small(store.nbytes) for store in stores)

    def _put(self, scope: Scope, new: Mapping[Node, Node]) -> None:
        """Other variables into the state. What can change in place does, for the sake of whatever else holds it."""

        def put(value: Value) -> Value:
            if isinstance(value, Mutable):
                value.become(new.get(value.node, value.node))
                put(value.grad)
            elif isinstance(value, list | dict):
                for key in value if isinstance(value, dict) else range(len(value)):
                    value[key] = put(value[key])
            elif isinstance(value, tuple):
                return getattr(type(value), "_make", tuple)(map(put, value))
            return new.get(value, value) if isinstance(value, Node) else value

        scope.held.update({name: put(scope.held[name]) for name in self._state})

    def _stand_ins(self, values: dict[Node, Store], also: list[Node] | None = None) -> list[_Carried]:
        """Variables with these values and no history. A gradient that would have led into it is an error."""
        new: dict[Node, _Carried] = {}
        for node in sorted(values, key=lambda node: node.serial):
            past = ancestry(node.args, lambda part: part not in self._bound and part.op is not DETACH)
            sources = [new[x].placeholder if x in new else x for x in past if x in self._bound] + (also or [])
            store = ArrayStore(values[node].load())
            is_exact = also is not None and node.exact is not None
            leaf = constant(store.load(), node.dtype, exactly(store.load())) if is_exact else stored(store, node.dtype)
            new[node] = _Carried(node, store, history.without_past(node, leaf, sources))
        return [new[node] for node in values]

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
        self._put(self._scope, {each.now: each.placeholder for each in final})
        self._host.known.update({each.placeholder: each.store for each in final})
        for arrays in logs[:-1]:
            for (name, item), array in zip(self._logged, arrays, strict=True):
                node = as_tensor(item)
                value = constant(array, node.dtype, exactly(array) if self._whole.is_exact(node) else None)
                node = history.without_past(node, value, self._read)
                self._scope.held[name].append(item.twin(node) if isinstance(item, Mutable) else node)
        limited(max((self._scope.held[name] for name in self._logs), key=len, default=()))
        return len(logs) - 1


class _Others:
    """All that a pass could change but for its own names: other scopes, closures, defaults and their tensors."""

    def __init__(self, scope: Scope, made: Iterable[Any], names: list[str]) -> None:
        self._scope, self._names = scope, set(names)
        own = {
            x.memory for tensor in mutables_in(scope.held[name] for name in names) for x in (tensor, tensor.grad) if x
        }
        self._watched: list[Value] = [x for x in made if isinstance(x, Mutable) and x.memory not in own]
        self._watched += [x.held for x in made if isinstance(x, Scope) and x is not scope]
        self._watched += [x.defaults for x in made if isinstance(x, UserFunction)]
        self._before = self._now()

    def _now(self) -> Value:
        return snapshot([self._watched, {name: x for name, x in self._scope.held.items() if name not in self._names}])

    def have_changed(self) -> bool:
        return bool(self._now() != self._before)


def _dry_run(run: Run, loop: Syntax, frame: Frame, steps: int) -> list[Node]:
    """One pass, and every tensor that it made on the way."""
    run.notes.is_muted, steps = True, run.host.libraries.steps + steps
    parts = [run.drive(run, loop.children[1], frame)]
    if frame.leaving in ("break", "return") or run.printout or run.host.libraries.steps != steps:
        _untraceable()
    for part in parts:
        parts += part.children
    return nodes_in(part.value for part in parts)


def _appended(logs: Mapping[str, Value], state: list[Mutable]) -> list[tuple[str, Node | Mutable]]:
    """A logged tensor must be one that no later pass can change."""
    memories = {x.memory for tensor in state for x in (tensor, tensor.grad) if x}
    found = [
        (name, item) for name, log in {id(log): (name, log) for name, log in logs.items()}.values() for item in log
    ]
    for _, item in found:
        is_fixed = isinstance(item, Mutable) and not (item.base or item.requires_grad or item.memory in memories)
        if not (is_fixed or isinstance(item, Node)):
            _untraceable()
    return found


def _has_grown(new: Value, old: Value) -> bool:
    return isinstance(new, list) and isinstance(old, list) and len(new) > len(old)


def _form(state: Value) -> str:
    """What decides which of its tensors is which: the structure, and which places hold one variable."""
    numbers = {node: at for at, node in enumerate(nodes_in(state))}
    return repr(mapped(state, lambda leaf: numbers[leaf] if isinstance(leaf, Node) else leaf))


def _type(node: Node, is_exact: bool) -> object:
    return node.shape, node.dtype, is_exact, node.dtype.is_integer and node.provenance
