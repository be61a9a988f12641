"""What a generator read. It is computed at once, so it is good only as long as that stays the same."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.iterators import Lazy, lazy_in
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.sequences import listed
from tcalc.interpreter.values import Builtin, Items, UserFunction, Value
from tcalc.libraries.mutable import Mutable
from tcalc.libraries.state import Libraries
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import VARIABLE
from tcalc.syntax import Syntax
from tcalc.syntax.names import free_names

_HINT = "to compute the items where they are written, put them in square brackets or in list(...)"


class Premise:
    """The `sources` that the items come from, and what the free names of `code` hold in `scope`."""

    def __init__(self, scope: Scope, sources: Sequence[Value], code: Sequence[Syntax] = ()) -> None:
        self.scope, self.sources, self._names = scope, sources, free_names(code, with_functions=True)
        self._state, self._has_effects = self._now(), False

    def iterator(self, items: Sequence[Value]) -> Items:
        """Of the items, which have been computed since this premise was made."""
        before, self._state = self._state, self._now()
        self._has_effects = before != self._state
        inner = [lazy for lazy in map(lazy_in, self.sources) if lazy is not None]
        lazy = Lazy(len(items), lambda at, items, *inner: items[at], items, *inner).once()
        lazy.premises.append(self)
        return listed(lazy)

    def require(self, *, is_gradual: bool) -> None:
        if self._now() != self._state:
            raise TcalcError("Python computes these items as they are used, and what they read has changed", hint=_HINT)
        if is_gradual and self._has_effects:
            raise TcalcError("Python computes these items as they are used, and that changes other values", hint=_HINT)

    def _now(self) -> list[object]:
        """Equal to an earlier one, also in a copy of the scope, unless something has changed."""
        state: list[object] = []
        seen: dict[int, Value] = {}
        pending = [*self.sources, *_values(self.scope, self._names)]
        while pending:
            if isinstance(value := pending.pop(), Node | Mutable):
                node = value.node if isinstance(value, Mutable) else value
                # Getting a name is no change.
                while node.op is VARIABLE:
                    node = node.args[0]
                state.append(node)
                pending += [value.grad] if isinstance(value, Mutable) and value.grad else []
            elif id(value) not in seen or isinstance(value, str | None):
                seen[id(value)] = value
                own, parts = self._taken_apart(value)
                state.append(own)
                pending += parts
        return state

    def _taken_apart(self, value: Value) -> tuple[object, Iterable[Value]]:
        match value:
            case Items(lazy=Lazy()):
                return None, [value.lazy]
            case list() | tuple() | dict():
                return len(value), [*value, *value.values()] if isinstance(value, dict) else value
            case UserFunction(body=body):
                parameters = [parameter.name for parameter in value.parameters]
                names = free_names([body], parameters, with_functions=True)
                scope = value.enclosing or [*self.scope.live_scopes()][-1]
                return body.start, [value.defaults, *_values(scope, names)]
            case Builtin():
                return value.function, [value.owner]
            case Checkpoint():
                return value.settled(), []
            case Sparse():
                return value.shape, [value.indices, value.values]
            case Lazy():
                return None, [source for source in value.sources if not isinstance(source, Libraries)]
        return value, []


def _values(scope: Scope, names: Iterable[str]) -> list[Value]:
    return [holder.lookup(name) if name in (holder := scope.holder(name)).held else None for name in names]
