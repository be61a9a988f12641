"""The interpreter's state: the run of one program, and a frame for each call in it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import NamedTuple

from tcalc.errors import Script, Span, TcalcError
from tcalc.interpreter.control.limits import Budget
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.library.text import Printout
from tcalc.interpreter.notes import Notes
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import UserFunction, Value
from tcalc.syntax import Syntax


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
                self.host.printer.write(printout.text(self.host))
            except TcalcError as error:
                error.locate(printout.span)
                raise
