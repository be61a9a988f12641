"""Keeping a long loop's cost per pass constant.

Values are lazy, so each pass would lengthen the graph. Once a loop takes gradient steps, computes a long history
to decide a condition, or is long and light, the variables that it carries from pass to pass are computed at the end of
each pass. Then it can be replayed. After gradient steps their history is dropped too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tcalc.errors import TcalcError
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.interpreter.control.replay import Passes, replay
from tcalc.interpreter.control.snapshots import appended, snapshots
from tcalc.interpreter.iterators import Lazy
from tcalc.interpreter.state import Frame, Run
from tcalc.interpreter.values import Value, nodes_in
from tcalc.libraries.mutable import Mutable
from tcalc.ops import history
from tcalc.ops.variables import VARIABLE
from tcalc.storage import ArrayStore
from tcalc.storage.spill import Archive
from tcalc.syntax import Syntax

LAZY_PASSES = 8
"""So many passes with steps keep their history, which spares a short loop any computing before its end."""
LONG_LOOP = 128
"""In passes. A shorter loop without steps stays one graph, which can be fused and kept."""
_LARGEST_LIGHT = 1 << 20
"""In elements. Passes over more gain by sharing their reads."""
_WORTH_A_TRACE = 8
_MOST_TRACED = 20_000
"""Evaluations in one pass."""


class Truncation:
    def __init__(self, run: Run, loop: Syntax, frame: Frame, items: Value, length: int) -> None:
        self._run, self._loop, self._frame, self._length = run, loop, frame, length
        self._rows = items if isinstance(items, Node | Mutable) else None
        numbers = items.numbers if isinstance(items, Lazy) else items
        self._numbers = numbers if isinstance(numbers, range) else range(length if self._rows else 0)
        self._first = next_serial()
        self._passes_with_steps = 0
        self._is_possible = not run.host.keeps_history
        self._is_light = False
        self._before: dict[str, Value] | None = None
        """Snapshots of the names, once the loop looks as if they will be needed."""
        self._growing: set[str] = set()
        """The names of the lists and dicts that gained items in the last pass."""
        self._rebindings: Counter[str] = Counter()
        self._archive = Archive(run.host.is_small)
        self._trace_at, self._patience = 0, 1
        self._begin_pass(is_watched=True)

    @property
    def has_stepped(self) -> bool:
        return self._passes_with_steps > 0

    def _begin_pass(self, *, is_watched: bool) -> None:
        run, host = self._run, self._run.host
        self._before = self._snapshots() if self._is_possible and is_watched else None
        self._counts = (host.libraries.steps, host.long_forces, run.budget.effort, len(host.known), next_serial())

    def after_pass(self, done: int) -> int:
        """Gives the number of further passes that it has run."""
        run, host, replayed, left = self._run, self._run.host, 0, self._length - done
        steps, long_forces, effort, known, first = self._counts
        steps, effort = host.libraries.steps - steps, run.budget.effort - effort
        # What an inner loop has computed would be forgotten below, and its steps computed again in every later pass.
        forces = host.long_forces > long_forces or (steps >= LAZY_PASSES and len(host.known) > known)
        self._passes_with_steps += steps > 0
        if (before := self._before) is not None:
            self._growing = {
                name for name, value in self._frame.scope.held.items() if appended(value, before.get(name))
            }
        is_stepping = self._passes_with_steps >= LAZY_PASSES
        if done == 2 and self._before is not None and len(self._numbers) >= LONG_LOOP:
            self._is_light = host.settings.is_on_cpu and self._carries_little(first)
        is_regular = is_stepping or (self._is_light and not self.has_stepped)
        if self._before is not None and left and (is_regular or forces):
            host.expect_passes(left)
            try:
                self._settle(cuts=is_stepping)
            except TcalcError:
                # There is no data yet, or an error that belongs to the results if they need this value.
                self._is_possible = False
            if self._is_possible and is_regular and self._trace_at <= done and effort < _MOST_TRACED:
                replayed = self._replay(done, steps, keeps_history=not is_stepping)
                run.budget.count_replayed(replayed, effort)
        elif len(host.known) > known:
            self._forget_replaced(cuts=False)
        self._begin_pass(is_watched=done < 2 or self.has_stepped or self._is_light or host.long_forces > 0)
        return replayed

    def _replay(self, done: int, steps: int, *, keeps_history: bool) -> int:
        if len(numbers := self._numbers[done:]) <= _WORTH_A_TRACE or self._before is None:
            return 0
        self._run.flush()
        changed = [name for name, now in self._snapshots().items() if now != self._before.get(name)]
        passes = Passes(numbers, self._rows, changed, self._growing, steps, keeps_history, self._archive)
        replayed = replay(self._run, self._loop, self._frame, passes)
        self._patience = 1 if replayed >= _WORTH_A_TRACE else 4 * self._patience
        self._trace_at = done + replayed + 1 + self._patience
        return replayed

    def _changes(self) -> list[tuple[list[Node], list[Node]]]:
        """The tensors that each name has lost and gained in the last pass."""
        before, held = self._before or {}, self._frame.scope.held
        return [_change(before.get(name), now, held[name]) for name, now in self._snapshots().items()]

    def _snapshots(self) -> dict[str, Value]:
        return snapshots(self._frame.scope.held, self._growing)

    def _carries_little(self, first: int) -> bool:
        """Whether the last pass, whose nodes are younger than `first`, carried something and made nothing large."""
        if self._run.budget.is_in_inner_loop and self._run.host.libraries.steps:
            return False  # It will be a part of the outer loop's trace, and must be computed as that is.
        changes = self._changes()
        made = ancestry([node for _, new in changes for node in new], lambda node: node.serial > first)
        computed = (node for node in made if node.serial > first and not (node.op.drops or node.op.same_as == 0))
        is_light = all(max(node.size, *(arg.size for arg in node.args), 0) <= _LARGEST_LIGHT for node in computed)
        return is_light and not set(made).isdisjoint(node for old, _ in changes for node in old)

    def _settle(self, *, cuts: bool) -> None:
        host, changes = self._run.host, self._changes()
        logged = [node for old, new in changes if not old for node in new if node.params.get("parameter")]
        past = set(ancestry([node for _, new in changes for node in new], lambda node: node not in host.known))
        # An inner loop has computed some of the bindings that lie between the old one and the new.
        settled = _names_of(node for node in past if node in host.known)
        carried = [x for old, new in changes if past.intersection(old) or settled & _names_of(old) for x in new]
        # What every pass reads is computed once.
        outer = nodes_in(
            value
            for scope in self._frame.scope.live_scopes()
            for name, value in scope.held.items()
            if not isinstance(value, list) and name not in self._growing
        )
        shared = [node for node in outer if node in past and node.serial < self._first and node.args]
        wanted = [node for node in dict.fromkeys(carried + shared + logged) if node not in host.known]
        host.keep(wanted, whole=set(carried + logged))
        for node in dict.fromkeys(logged):  # Two names may hold one list.
            if cuts and node.op is VARIABLE and isinstance(store := host.known[node], ArrayStore):
                history.forget(node, self._archive.put(store.load()), _Bound(set(carried), self._first))
                del host.known[node]
        self._forget_replaced(cuts=cuts)

    def _forget_replaced(self, *, cuts: bool) -> None:
        """Lets go of the values of the variables that this loop made and has replaced."""
        known = self._run.host.known
        young = [node for node in known if node.serial > self._first]
        live = _Bound(set(nodes_in(self._snapshots().values())), self._first)
        replaced = [node for node in young if node not in live]
        if cuts:
            history.release(replaced, known, live, self._rebindings)
        for node in replaced:
            del known[node]


def _names_of(nodes: Iterable[Node]) -> set[str]:
    return {node.params["name"] for node in nodes if node.op is VARIABLE}


def _change(old: Value, new: Value, held: Value) -> tuple[list[Node], list[Node]]:
    """From two snapshots of what is `held`."""
    if old == new:
        return [], []
    if items := appended(held, old):
        return [], nodes_in(items)
    return nodes_in([old]), nodes_in([new])


class _Bound:
    """The nodes that a later gradient could be taken for: those of live names, and all from before the loop."""

    def __init__(self, live: set[Node], first: int) -> None:
        self._live, self._first = live, first

    def __contains__(self, node: object) -> bool:
        return node in self._live or (isinstance(node, Node) and 0 <= node.serial < self._first)
