"""The interpreter's state: the run of one program, and a frame for each call in it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Sequence
from typing import NamedTuple, Protocol

from tcalc.dtypes import Array
from tcalc.engine import Program
from tcalc.errors import Script, Span, TcalcError
from tcalc.graph.node import Node
from tcalc.interpreter.control.limits import Budget
from tcalc.interpreter.library.text import Printer, Printout
from tcalc.interpreter.notes import Notes
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import UserFunction, Value
from tcalc.ops.registry import Context
from tcalc.storage import Store
from tcalc.syntax import Syntax


class Host(Context, Protocol):
    """What the interpreter needs of a session. See `tcalc.session.Session`."""

    known: dict[Node, Store]
    printer: Printer
    keeps_history: bool
    long_forces: int

    def has_noted(self, note: str) -> bool: ...

    def reseed(self, seed: int) -> None: ...

    def is_small(self, nbytes: int) -> bool: ...

    def keep(self, nodes: Sequence[Node], *, whole: Collection[Node] = ()) -> None: ...

    def arrays(self, nodes: Sequence[Node]) -> list[Array]: ...

    def program(self, results: Sequence[Node]) -> Program: ...


class Evaluated(NamedTuple):
    """A construct with its value, and the parts that it was made from. Of a loop, those are the last pass's."""

    syntax: Syntax
    span: Span
    value: Value
    children: list[Evaluated]


class Frame:
    """Where a construct is evaluated: at the top, or in the body of the innermost of the `calls`."""

    def __init__(self, script: Script, scope: Scope, calls: tuple[UserFunction, ...] = ()) -> None:
        self.script = script
        self.scope = scope
        self.calls = calls
        self.leaving = ""
        """`break`, `continue` or `return`, while blocks are left for it."""
        self.returned: Value = None

    def span(self, syntax: Syntax) -> Span:
        return Span(self.script, syntax.start, syntax.end)


Evaluation = Generator[tuple[Syntax, Frame], Value, Value]
"""It yields a construct to have it evaluated, is sent the value, and returns its own."""


class Run:
    def __init__(self, scope: Scope, host: Host, drive: Callable[[Run, Syntax, Frame], Evaluated]) -> None:
        self.scope = scope
        """The outermost."""
        self.host = host
        self.drive = drive
        self.notes = Notes(host)
        self.budget = Budget()
        self.steps = 0
        """How many gradient steps were taken."""
        self.finished: Evaluated | None = None
        """The construct that was evaluated last."""
        self.last_statement: Evaluated | None = None
        """The last that ran outside of functions and had a value."""
        self.results: set[int] = set()
        """The ids of the statements whose value is used: as the program's, or through `ans`."""
        self.effect: Syntax | None = None
        """The last call that was made for its effect, so that its value may go nowhere."""
        self.printout: Printout | None = None
        """A print waits for the next statement, since if there is none it is the result."""

    def evaluate(self, syntax: Syntax, frame: Frame) -> Value:
        """For code that cannot yield. It takes Python's stack, so nothing that nests deeply may use it."""
        return self.drive(self, syntax, frame).value

    def flush(self) -> None:
        if printout := self.printout:
            self.printout = None
            try:
                self.host.printer.write(printout.text(self.host, self.host.printer))
            except TcalcError as error:
                error.locate(printout.span)
                raise
