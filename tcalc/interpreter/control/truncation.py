"""Keeping a long loop's cost per pass constant.

Values are lazy, so each pass would lengthen the graph. Once a loop takes gradient steps, or computes a long history
to decide a condition, the variables that it carries from pass to pass are computed at the end of each pass. After
gradient steps their history is dropped too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tcalc.errors import TcalcError
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.interpreter.control.replay import replay
from tcalc.interpreter.control.snapshots import snapshots
from tcalc.interpreter.state import Frame, Run
from tcalc.interpreter.values import Value, nodes_in
from tcalc.ops import history
from tcalc.ops.variables import VARIABLE
from tcalc.storage import ArrayStore
from tcalc.syntax import Syntax

LAZY_PASSES = 8
"""So many passes with steps keep their history, which spares a short loop any computing before its end."""
_WORTH_A_TRACE = 8
_MOST_TRACED = 20_000


class Truncation:
    def __init__(self, run: Run, loop: Syntax, frame: Frame, counted: range | None) -> None:
        self._run, self._loop, self._frame, self._counted = run, loop, frame, counted
        self._first = next_serial()
        self._passes_with_steps = 0
        self._is_possible = not run.host.keeps_history
        self._rebindings: Counter[str] = Counter()
        self._trace_at, self._patience = 0, 1
        self._begin_pass()

    @property
    def has_stepped(self) -> bool:
        return self._passes_with_steps > 0

    def _begin_pass(self) -> None:
        run = self._run
        self._before = snapshots(self._frame.scope.held) if self._is_possible else {}
        self._counts = (run.host.libraries.steps, run.host.long_forces, run.budget.evaluations, len(run.host.known))

    def after_pass(self, done: int, length: int) -> int:
        """Gives the number of further passes that it has run."""
        run, host, replayed = self._run, self._run.host, 0
        steps, long_forces, evaluations, known = self._counts
        self._passes_with_steps += host.libraries.steps > steps
        is_stepping = self._passes_with_steps >= LAZY_PASSES
        if self._is_possible and done < length and (is_stepping or host.long_forces > long_forces):
            try:
                self._settle(cuts=is_stepping)
            except TcalcError:
                # There is no data yet, or an error that belongs to the results if they need this value.
                self._is_possible = False
        elif len(host.known) > known:
            self._forget_replaced(cuts=False)
        is_due = self._is_possible and is_stepping and self._trace_at <= done < length - _WORTH_A_TRACE
        if is_due and self._counted is not None and run.budget.evaluations - evaluations < _MOST_TRACED:
            run.flush()
            taken = host.libraries.steps - steps
            replayed = replay(run, self._loop, self._frame, self._counted[done:], self._before, taken)
            run.budget.count_passes(replayed)
            self._patience = 1 if replayed >= _WORTH_A_TRACE else 4 * self._patience
            self._trace_at = done + replayed + 1 + self._patience
        self._begin_pass()
        return replayed

    def _settle(self, *, cuts: bool) -> None:
        host, names = self._run.host, snapshots(self._frame.scope.held)
        changes = [_change(self._before.get(name), value) for name, value in names.items()]
        logged = [node for old, new in changes if not old for node in new if node.params.get("parameter")]
        past = set(ancestry([node for _, new in changes for node in new], lambda node: node not in host.known))
        # An inner loop has computed some of the bindings that lie between the old one and the new.
        settled = _names_of(node for node in past if node in host.known)
        carried = [x for old, new in changes if past.intersection(old) or settled & _names_of(old) for x in new]
        # What every pass reads is computed once.
        outer = nodes_in(
            value
            for scope in self._frame.scope.live_scopes()
            for value in scope.held.values()
            if not isinstance(value, list)
        )
        shared = [node for node in outer if node in past and node.serial < self._first and node.args]
        wanted = [node for node in dict.fromkeys(carried + shared + logged) if node not in host.known]
        host.keep(wanted, whole=set(carried + logged))
        if cuts:
            for node in dict.fromkeys(logged):  # Two names may hold one list.
                if node.op is VARIABLE and isinstance(store := host.known[node], ArrayStore):
                    history.forget(node, store, _Bound(set(carried), self._first))
                    del host.known[node]
        self._forget_replaced(cuts=cuts)

    def _forget_replaced(self, *, cuts: bool) -> None:
        """Lets go of the values of the variables that this loop made and has replaced."""
        known = self._run.host.known
        young = [node for node in known if node.serial > self._first]
        names = snapshots(self._frame.scope.held).values()
        live = _Bound(set(nodes_in(value for value in names if not _is_log(value))), self._first)
        replaced = [node for node in young if node not in live]
        if cuts:
            history.release(replaced, known, live, self._rebindings)
        for node in replaced:
            del known[node]


def _names_of(nodes: Iterable[Node]) -> set[str]:
    return {node.params["name"] for node in nodes if node.op is VARIABLE}


def _is_log(value: Value) -> bool:
    """A list that is too long to walk at each pass. Its items hold their own values."""
    return isinstance(value, list) and len(value) > 1000


def _change(old: Value, new: Value) -> tuple[list[Node], list[Node]]:
    """The tensors that a name lost and gained."""
    if old == new:
        return [], []
    if (
        isinstance(old, list)
        and isinstance(new, list)
        and len(new) > len(old) > 0
        and nodes_in(new[len(old) - 1 : len(old)]) == nodes_in(old[-1:])
    ):
        return [], nodes_in(new[len(old) :])
    return nodes_in([old]), nodes_in([new])


class _Bound:
    """The nodes that a later gradient could be taken for: those of live names, and all from before the loop."""

    def __init__(self, live: set[Node], first: int) -> None:
        self._live, self._first = live, first

    def __contains__(self, node: object) -> bool:
        return node in self._live or (isinstance(node, Node) and 0 <= node.serial < self._first)
