"""What the interpreter and its library ask of the session that they run in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

from tcalc.dtypes import Array
from tcalc.engine import Program, Settings
from tcalc.graph.node import Node
from tcalc.libraries.state import Libraries
from tcalc.ops.registry import Context
from tcalc.ops.shape.moving import Moving
from tcalc.storage import Store


class Printer(NamedTuple):
    """How a session writes a tensor, and where its prints go."""

    text_of: Callable[[Array], str]
    write: Callable[[str], object]


class Host(Context, Protocol):
    """A `Context` with what printing, loops and `minimize` need. `tcalc.session.Session` is one."""

    settings: Settings
    known: dict[Node, Store]
    printer: Printer
    keeps_history: bool
    long_forces: int
    assertions: int

    @property
    def libraries(self) -> Libraries: ...

    def has_noted(self, note: str) -> bool: ...

    def moving(self, item: Any) -> Moving | None:
        """In a traced pass, an item of an index that differs from one pass to the next."""

    def expect_passes(self, count: int) -> None:
        """So many passes of a loop are about to be computed. A session without data may give up here."""

    def reseed(self, seed: int) -> None: ...

    def is_small(self, nbytes: int) -> bool: ...

    def keep(self, nodes: Sequence[Node], *, whole: Collection[Node] = ()) -> None: ...

    def arrays(self, nodes: Sequence[Node]) -> list[Array]: ...

    def program(self, results: Sequence[Node]) -> Program: ...
