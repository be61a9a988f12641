"""What Python computes only as a loop asks for it: `zip` and its kin, the views of a dict, and generators."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tcalc.errors import LimitError, TcalcError
from tcalc.interpreter.values import Items, Value

_DEEPEST = 50


class Lazy(Sequence[Value]):
    """Items that are made when they are asked for, so that a loop over a million of them holds one.

    They follow the `sources`. `item` gets those after the position, so that a copy of a scope can exchange them.
    """

    numbers: range | None = None
    """Its items, if they are a range's. A loop over those can be replayed."""
    uses_left = math.inf

    def __init__(self, length: int | None, item: Callable[..., Value], *sources: Value) -> None:
        """Without a length, it is as long as the shortest source is at the moment."""
        self._length, self._item, self.sources = length, item, sources
        inner = [source for source in sources if isinstance(source, Lazy)]
        self.premises: list[Any] = [premise for source in inner for premise in source.premises]
        """A `Premise` for each generator that its items come from."""
        self._depth: int = 1 + max((source._depth for source in inner), default=0)
        if self._depth > _DEEPEST:
            raise LimitError(f"iterators nest more than {_DEEPEST} deep, which is the limit", hint="make one a list")

    def __len__(self) -> int:
        return min(map(len, self.sources), default=0) if self._length is None else self._length

    def __getitem__(self, position: Any) -> Value:
        return self._item(range(len(self))[position], *self.sources)

    def __iter__(self) -> Iterator[Value]:
        return (self._item(at, *self.sources) for at in range(len(self)))

    def opened(self) -> Lazy:
        """For one run over the items."""
        return self

    def once(self) -> Lazy:
        self.uses_left = 1
        return self

    def use(self) -> None:
        if self.uses_left < 1:
            raise TcalcError("Python would have used this iterator up", hint="to go over it twice, make it a list(...)")
        self.uses_left -= 1
        require_current(self, is_gradual=False)


def zipped(columns: Sequence[Sequence[Value]]) -> Lazy:
    return Lazy(None, lambda at, *columns: tuple(column[at] for column in columns), *columns).once()


def lazy_in(value: Value) -> Lazy | None:
    return value if isinstance(value, Lazy) else value.lazy if isinstance(value, Items) else None


def require_current(value: Value, *, is_gradual: bool = True) -> None:
    """Generators are computed at once, which must give what Python would. A gradual use may pause, or stop early."""
    if (lazy := lazy_in(value)) is not None:
        for premise in lazy.premises:
            premise.require(is_gradual=is_gradual)
