"""A tracing JIT for loops: one pass is interpreted on placeholders, and its program is run again.

Whatever the pass computed to decide a branch or a shape becomes a guard. Where a guard fails, the interpreter takes
over. It also repeats the last pass that was replayed, so that every name ends up as if there had been no replay.
"""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import BARE_INT, Array
from tcalc.errors import TcalcError
from tcalc.graph.node import Node, Origin, ancestry, next_serial, originating
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.control.limits import MAX_NODES
from tcalc.interpreter.control.recorder import Recorder, untraceable
from tcalc.interpreter.control.snapshots import snapshot
from tcalc.interpreter.control.whole_numbers import WholeNumbers, exactly
from tcalc.interpreter.copying import deep_copied
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.iterators import Lazy
from tcalc.interpreter.scope import Hidden, Scope, as_variable
from tcalc.interpreter.sequences import limited
from tcalc.interpreter.state import Frame, Run
from tcalc.interpreter.values import UserFunction, Value, as_tensor, leaves_in, mapped, mutables_in, nodes_in, rebuilt
from tcalc.libraries.mutable import Mutable
from tcalc.ops import history
from tcalc.ops.leaves import constant, is_past_float64, stored
from tcalc.ops.shape.moving import SLIDE, stays_in_range
from tcalc.ops.variables import DETACH, GRADIENT, VARIABLE, variable
from tcalc.storage import ArrayStore, Store
from tcalc.storage.spill import Archive
from tcalc.syntax import Syntax

_TRUE = np.True_.tobytes()


class Passes(NamedTuple):
    """Those that remain of a loop, and what the last one was like."""

    numbers: range
    rows: Node | Mutable | None
    """The tensor whose rows the numbers count, if the loop runs over one."""
    changed: list[str]
    growing: Container[str]
    """The names of lists and dicts that gain items."""
    steps: int
    keeps_history: bool
    """Whether a later gradient may pass through them."""
    archive: Archive


class _Carried(NamedTuple):
    """A tensor that one pass hands to the next."""

    now: Node
    store: Store
    placeholder: Node


def replay(run: Run, loop: Syntax, frame: Frame, passes: Passes) -> int:
    """Runs as many of the passes as go like the next, less one, and gives their number."""
    if loop.value.kind != "name" or max(abs(passes.numbers.start), abs(passes.numbers.stop)) > 2**40:
        return 0
    with originating(Origin(frame.span(loop), "assignment")):
        try:
            trace = _Trace(run, loop, frame, passes)
        except TcalcError:
            return 0
        return trace.replay()


class _Trace:
    def __init__(self, run: Run, loop: Syntax, frame: Frame, passes: Passes) -> None:
        self._scope, self._host, self._passes = frame.scope, run.host, passes
        held, target = frame.scope.held, loop.value.value
        changed = [name for name in passes.changed if name != target and not _follows_its_tensors(held[name])]
        self._start = next_serial()
        self._logs = [name for name in changed if isinstance(held[name], list) and name in passes.growing]
        self._state = [name for name in changed if name not in self._logs and self._is_known(held[name])]
        state = snapshot([held[name] for name in self._state])
        self._carried = self._stand_ins({node: run.host.known[node].load() for node in nodes_in(state)}, None)
        self._counter = stored(ArrayStore(np.array(passes.numbers[0], float)), BARE_INT)
        count, placeholders = variable(self._counter, target), [each.placeholder for each in self._carried]
        scope, made = deep_copied(frame.scope)
        self._put(scope, {each.now: each.placeholder for each in self._carried})
        for name in changed:
            if name in self._logs:
                scope.held[name].clear()
                scope.held[name].is_hidden = True
            elif name not in self._state:
                scope.held[name] = Hidden()
        recorder: Any = Recorder(run.host, scope.libraries, [count, *placeholders])
        scope.held[target] = count if passes.rows is None else as_variable(self._row(count, changed, recorder), target)
        logs = {name: scope.held[name] for name in self._logs}
        others = _Others(scope, made, [*changed, target])
        members = [x.tensors for x in made if isinstance(x, Checkpoint)]
        form = _form(snapshot([[scope.held[name] for name in self._state], members]))
        trial = Run([*scope.live_scopes()][-1], recorder, run.drive)
        temporaries = _dry_run(trial, loop, Frame(frame.script, scope, frame.calls), passes.steps)
        after = [scope.held.get(name) for name in self._state]
        is_replaced = any(scope.held.get(name) is not log for name, log in logs.items())
        if others.have_changed() or _form(snapshot([after, members])) != form or is_replaced:
            untraceable()
        self._logged = _appended(logs, [*mutables_in(after), *(x for x in mutables_in(made) if not x.is_scalar)])
        self._results = [*nodes_in(snapshot(after)), *(as_tensor(item) for _, item in self._logged)]
        self._compile(recorder.forced, temporaries, count)

    def _compile(self, forced: list[tuple[Node, Array]], temporaries: list[Node], count: Node) -> None:
        outputs, carried = [*self._results, *(node for node, _ in forced)], self._carried
        made = ancestry([*outputs, *temporaries], lambda node: node.serial > self._start)
        exact = [each.placeholder for each in carried if each.now.exact is not None]
        self._whole = whole = WholeNumbers(made, exact, count)
        if not whole.is_traceable or any(is_past_float64(each.now) for each in carried):
            untraceable()
        for each, result in zip(carried, self._results, strict=False):
            if _type(result, whole.is_exact(result)) != _type(each.now, each.now.exact is not None):
                untraceable()
        given = {self._counter, *(each.placeholder for each in carried)}
        used = ancestry(outputs, lambda node: node.serial > self._start and node not in given)
        self._read = [node for node in used if node.serial < self._start]
        self._body = [node for node in used if node.serial > self._start and node not in given]
        if self._passes.keeps_history:
            # A gradient within the pass would have needed the history of the placeholders.
            has_gradient = any(node.op is GRADIENT or (node.origin and node.origin.backward) for node in made)
            if has_gradient or not set(self._body).issuperset(self._results):
                untraceable()
        # An index that is out of range is an error even if nothing uses what it takes.
        whole.conditions += [stays_in_range(node) for node in made if node.op is SLIDE and node.serial > self._start]
        self._guards = [value.tobytes() for _, value in forced] + [_TRUE] * len(whole.conditions)
        program = self._host.program([*outputs, *whole.conditions])
        self._run = program.on_arrays([self._counter.params["store"], *(each.store for each in carried)])

    def _row(self, count: Node, changed: list[str], recorder: Any) -> Value:
        rows = self._passes.rows
        if isinstance(rows, Mutable):
            if rows.memory in _memories(
                mutables_in(self._scope.held[name] for name in changed if name not in self._logs)
            ):
                untraceable()
            (rows := rows.twin(rows.node)).memory.is_borrowed = True
            rows.base = None
        return subscript(rows, (count,), recorder)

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

    def _stand_ins(self, values: dict[Node, Array], read: list[Node] | None) -> list[_Carried]:
        """Variables with these values and no history. A gradient that would have led into it is an error.

        `read` is what the passes that were replayed have read, or None before any.
        """
        bound = set(nodes_in(value for name, value in self._scope.held.items() if name not in self._logs))
        new: dict[Node, _Carried] = {}
        for node in sorted(values, key=lambda node: node.serial):
            roots = () if self._passes.keeps_history else node.args
            past = ancestry(roots, lambda part: part not in bound and part.op is not DETACH)
            sources = [new[x].placeholder if x in new else x for x in past if x in bound] + (read or [])
            leaf = _leaf(node, store := ArrayStore(values[node]), is_exact=read is not None and node.exact is not None)
            new[node] = _Carried(node, store, history.without_past(node, leaf, sources))
        return [new[node] for node in values]

    def replay(self) -> int:
        run, guards, count, end = self._run, self._guards, len(self._carried), len(self._results)
        state = earlier = [each.store.load() for each in self._carried]
        logs: list[list[Store]] = []
        with contextlib.suppress(TcalcError):
            for number in self._passes.numbers:
                arrays = run([np.array(number, float), *state])
                if guards and guards != list(map(np.ndarray.tobytes, arrays[-len(guards) :])):
                    break
                earlier, state = state, arrays[:count]
                logs.append(list(map(self._passes.archive.put, arrays[count:end])))
        if len(logs) < 2:
            return 0
        self._hand_over(earlier, logs[:-1])
        return len(logs) - 1

    def _hand_over(self, state: list[Array], logs: list[list[Store]]) -> None:
        carried, results, past = self._carried, self._results, None
        if self._passes.keeps_history:
            first, numbers = {each.placeholder: each.now for each in carried}, self._passes.numbers[: len(logs)]
            past = history.Postponed(self._body, first, results, self._counter, numbers, self._read, MAX_NODES)

        def recalled(at: int, node: Node, store: Store) -> Node:
            leaf = _leaf(node, store, is_exact=self._whole.is_exact(node))
            return past.variable(at, node, leaf) if past else history.without_past(node, leaf, self._read)

        for at, stores in enumerate(logs):
            for (name, item), node, store in zip(self._logged, results[len(carried) :], stores, strict=True):
                value = recalled(at, node, store)
                self._scope.held[name].append(item.twin(value) if isinstance(item, Mutable) else value)
        limited(max((self._scope.held[name] for name in self._logs), key=len, default=()))
        if past:
            ends = zip(carried, results, map(ArrayStore, state), strict=False)
            final = [_Carried(each.now, store, recalled(len(logs) - 1, node, store)) for each, node, store in ends]
        else:
            final = self._stand_ins({each.now: x for each, x in zip(carried, state, strict=True)}, self._read)
        self._put(self._scope, {each.now: each.placeholder for each in final})
        self._host.known.update({each.placeholder: each.store for each in final})


def _follows_its_tensors(value: Value) -> bool:
    """A checkpoint need not be carried: their own names carry those that change. A view would be left behind."""
    return isinstance(value, Checkpoint) and not any(x.base for x in mutables_in([value.tensors]))


def _leaf(like: Node, store: Store, *, is_exact: bool) -> Node:
    return constant(store.load(), like.dtype, exactly(store.load())) if is_exact else stored(store, like.dtype)


def _memories(tensors: Iterable[Mutable]) -> set[Any]:
    return {x.memory for tensor in tensors for x in (tensor, tensor.grad) if x}


class _Others:
    """All that a pass could change but for its own names: other scopes, closures, defaults and their tensors."""

    def __init__(self, scope: Scope, made: Iterable[Any], names: list[str]) -> None:
        self._scope, self._names = scope, set(names)
        own = _memories(mutables_in(scope.held[name] for name in names))
        self._watched: list[Value] = [x for x in made if isinstance(x, Mutable) and x.memory not in own]
        self._watched += [x.held for x in made if isinstance(x, Scope) and x is not scope]
        self._watched += [x.defaults for x in made if isinstance(x, UserFunction)]
        self._iterators = [x for x in made if isinstance(x, Lazy)]
        self._before = self._now()

    def _now(self) -> Value:
        names = {name: x for name, x in self._scope.held.items() if name not in self._names}
        values = rebuilt([self._watched, names], lambda x: (id(x), x.version) if isinstance(x, Checkpoint) else x, {})
        return snapshot(values), [x.uses_left for x in self._iterators]

    def have_changed(self) -> bool:
        return bool(self._now() != self._before)


def _dry_run(run: Run, loop: Syntax, frame: Frame, steps: int) -> list[Node]:
    """One pass, and every tensor that it made on the way."""
    run.notes.is_muted, steps = True, run.host.libraries.steps + steps
    parts = [run.drive(run, loop.children[1], frame)]
    if frame.leaving in ("break", "return") or run.printout or run.host.libraries.steps != steps:
        untraceable()
    for part in parts:
        parts += part.children
    return nodes_in(part.value for part in parts)


def _appended(logs: Mapping[str, Value], others: list[Mutable]) -> list[tuple[str, Node | Mutable]]:
    """Replay logs a tensor of its own for each item, so none may share memory with the `others` or another item."""
    memories = _memories(others)
    found = [
        (name, item) for name, log in {id(log): (name, log) for name, log in logs.items()}.values() for item in log
    ]
    for _, item in found:
        is_fixed = isinstance(item, Mutable) and not (item.base or item.requires_grad or item.memory in memories)
        if not (is_fixed or isinstance(item, Node)):
            untraceable()
        if is_fixed and not item.is_scalar:
            memories.add(item.memory)
    return found


def _form(state: Value) -> str:
    """What decides which of its tensors is which: the structure, and which places hold one variable."""
    numbers = {node: at for at, node in enumerate(nodes_in(state))}
    return repr(mapped(state, lambda leaf: numbers[leaf] if isinstance(leaf, Node) else leaf))


def _type(node: Node, is_exact: bool) -> object:
    return node.shape, node.dtype, is_exact, node.dtype.is_integer and node.provenance
