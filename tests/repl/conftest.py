import io

import pytest

from tcalc.display.console import make_console, print_note
from tcalc.engine import Settings
from tcalc.repl.loop import Repl
from tcalc.repl.state import Workspace
from tcalc.session import Session


class Typist:
    """Calling it enters text, and gives what that printed."""

    def __init__(self, **settings):
        self._screen = io.StringIO()
        console = make_console("never", file=self._screen, width=100)
        self.work = Workspace(Session(Settings(**settings), lambda note: print_note(console, note), seed=0))
        self.repl = Repl(self.work, console, console)

    def __call__(self, text):
        self._screen.seek(0)
        self._screen.truncate()
        self.repl.enter(text)
        return self._screen.getvalue()

    def number(self, source):
        return float(self(source).split()[-1])


@pytest.fixture
def repl():
    return Typist()


@pytest.fixture
def cramped():
    """Here a few megabytes are already too large for memory."""
    return Typist(memory=7_000_000, jit="never")
