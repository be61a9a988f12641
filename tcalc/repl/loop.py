"""The read-eval-print loop. The prompt, scripts with commands and transcripts all run through this."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from rich.console import Console
from rich.text import Text

from tcalc.display.console import has_color_scale, make_console, print_error, print_note
from tcalc.display.progress import Bar
from tcalc.display.tensors.grid import Grid
from tcalc.display.tensors.plain import plain_text
from tcalc.engine import Settings
from tcalc.errors import FileError, LimitError, Script, Span, TcalcError
from tcalc.interpreter.library.host import Printer
from tcalc.repl.commands.dispatch import run_command
from tcalc.repl.interrupts import run_interruptibly
from tcalc.repl.lines import CONTINUATION, PROMPT, Line, is_unfinished, lines_of
from tcalc.repl.pasting import as_typed
from tcalc.repl.state import Workspace
from tcalc.repl.transaction import Data, Note, Output, Prose, Screen, Transaction
from tcalc.session import Session
from tcalc.syntax import read_script

_LINES_OF_A_GRID = 23
# With colours, and the page stays on the screen afterwards.
_LESS = "-RX -PsSpace for more, / to search, q to leave$"
_QUESTION = re.compile(r"\s*(?:\?+\s*([\w.]+)|([\w.]+)\?+)")


class Repl:
    """With `print_data`, results go to it and are not pretty. A `quiet` repl shows no notes and no progress."""

    def __init__(
        self,
        work: Workspace,
        console: Console,
        messages: Console,
        print_data: Callable[[Data, int | None], None] | None = None,
        *,
        quiet: bool = False,
        prints_to_stdout: bool = True,
    ) -> None:
        self.work = work
        self.has_quit = False
        self._console, self._messages = console, messages
        self._print_data = print_data
        self._quiet = quiet
        self._prints_to_stdout = prints_to_stdout

    def enter(self, text: str) -> None:
        """What was typed or pasted. An error or Ctrl-C is reported, and drops the lines after it."""
        lines = list(lines_of(as_typed(Script(text))))
        done = 0
        try:
            while done < len(lines) and not self.has_quit:
                self._run(lines[done])
                done += 1
            return
        except TcalcError as error:
            print_error(self._messages, error)
        except KeyboardInterrupt:
            # The terminal has echoed ^C.
            self._messages.file.write("\r" if self._messages.is_terminal else "")
            self._messages.print(Text("interrupted", "warning"))
        if (left := len(lines) - done - 1) > 0:
            print_note(self._messages, f"the {f'{left} lines' if left > 1 else 'line'} after this one did not run")

    def run_script(self, script: Script) -> None:
        """Raises at the first line that fails."""
        for line in lines_of(as_typed(script)):
            if not self.has_quit:
                self._run(line)

    def _run(self, line: Line) -> None:
        screen = Screen(self._console.width, has_color_scale(self._console), self._print_data is None)
        transaction = Transaction(self.work.draft(), _run_file, screen)
        transaction.session.printer = Printer(partial(plain_text, precision=self.work.precision), self._write)
        with Bar(wanted=not self._quiet and self._messages.is_terminal) as bar:
            transaction.session.settings = transaction.session.settings._replace(
                progress=bar.update if bar.is_live else None
            )
            try:
                run_interruptibly(lambda: _execute(transaction, line))
            except MemoryError:
                raise LimitError("the machine ran out of memory", hint="work on a slice, or :del a variable") from None
        self.work.adopt(transaction.work)
        self.has_quit = transaction.quits
        with self._pager() if transaction.is_paged and self._has_terminal else contextlib.nullcontext():
            for output in transaction.output:
                self._print(output)

    @property
    def _has_terminal(self) -> bool:
        return self._console.file.isatty() and sys.stdin.isatty() and not self._console.is_dumb_terminal

    @contextlib.contextmanager
    def _pager(self) -> Iterator[None]:
        with self._console.capture() as capture:
            yield
        if (text := capture.get()).count("\n") < self._console.height - 1:
            self._console.file.write(text)
            return
        import pydoc

        if _LESS not in (options := os.environ.get("LESS", "")):
            os.environ["LESS"] = _LESS + options
        pydoc.pager(text)

    def _view(self, grid: Grid) -> None:
        if self._has_terminal:
            from tcalc.repl.editor.viewer import Viewer

            Viewer(grid, colored=self._console.color_system is not None).run()
            return
        for pieces in grid.lines(self._console.width, _LINES_OF_A_GRID)[:-1]:
            self._console.print("".join(text for _, text in pieces).rstrip(), soft_wrap=True)

    def _write(self, text: str) -> None:
        """What `print` writes shows at once, so that a long loop can report."""
        stream = (self._console if self._prints_to_stdout else self._messages).file
        with Bar.out_of_the_way():
            stream.write(text)
            stream.flush()

    def _print(self, output: Output) -> None:
        if isinstance(output, Note):
            if not self._quiet:
                self._console.file.flush()
                print_note(self._messages, output.text)
        elif isinstance(output, Data):
            assert self._print_data
            self._print_data(output, self.work.precision)
        elif isinstance(output, Prose):
            print_note(self._console, output.text, label="")
        elif isinstance(output, Grid):
            self._view(output)
        else:
            # The terminal wraps a line of source, so that it can be copied whole.
            self._console.print(output, soft_wrap=isinstance(output, Text))


def _execute(transaction: Transaction, line: Line) -> None:
    if line.command:
        run_command(transaction, line.command, line.source._replace(end=line.source.end - line.is_silent))
        transaction.work.settle()
    elif question := _QUESTION.fullmatch(line.source.script.text, line.source.start, line.source.end):
        asked = Span(line.source.script, *question.span(question.lastindex or 0))
        run_command(transaction, Span(Script(":help"), 0, 5), asked)
    elif (statement := transaction.run(line.source)) and not line.is_silent:
        transaction.show_statement(statement)
    transaction.session.flush()


def _run_file(transaction: Transaction, path: str) -> None:
    """A script as part of one line, so all of it or none. Its results are not shown."""
    if path in transaction.open_files:
        raise FileError(path, "this script loads itself")
    transaction.open_files.append(path)
    for line in lines_of(as_typed(read_script(path))):
        if not transaction.quits:
            _execute(transaction, line if line.command else line._replace(is_silent=True))
    transaction.open_files.pop()
    transaction.quits = False


def transcript(lines: Iterable[str], width: int = 100, *, seed: int = 0, color: str = "never") -> str:
    """What a terminal of this width shows when the lines are typed, prompts included."""
    from tcalc.display.highlight import highlighted

    screen = io.StringIO()
    console = make_console(color, file=screen, width=width)
    session = Session(Settings(), lambda note: print_note(console, note), seed)
    repl = Repl(Workspace(session), console, console)
    typed = ""
    for line in lines:
        console.print(Text.assemble((CONTINUATION if typed else PROMPT, "prompt"), highlighted(line)), soft_wrap=True)
        typed += line
        if is_unfinished(typed):
            typed += "\n"
        else:
            repl.enter(typed)
            typed = ""
    repl.enter(typed)
    return screen.getvalue()
