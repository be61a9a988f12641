"""The real program in a pseudo-terminal."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support import COMMAND

pexpect, pyte = pytest.importorskip("pexpect"), pytest.importorskip("pyte")


class Terminal:
    def __init__(self, *words, **environment):
        self.screen = pyte.Screen(100, 60)
        self.stream = pyte.ByteStream(self.screen)
        env = {**os.environ, "TERM": "xterm-256color", "PYTHONPATH": str(Path(__file__).parents[2]), "NO_COLOR": ""}
        self.child = pexpect.spawn(COMMAND[0], [*COMMAND[1:], *words], dimensions=(60, 100), env=env | environment)
        self.child.delaybeforesend = None
        self.screen.write_process_input = self.child.send
        self.wait_for_prompt()

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def wait(self, holds):
        deadline = time.monotonic() + 60
        while not holds():
            assert time.monotonic() < deadline, self.text
            try:
                self.stream.feed(self.child.read_nonblocking(65536, 0.05))
            except pexpect.TIMEOUT:
                continue

    def wait_for_prompt(self):
        self.wait(lambda: self.screen.display[self.screen.cursor.y].strip() == ">>>" and "Tab completes" in self.text)

    def type(self, keys, expected):
        self.child.send(keys)
        self.wait(lambda: expected in self.text)

    def enter(self, keys, expected):
        self.type(keys + "\r", expected)
        self.wait_for_prompt()

    def colors(self):
        return {cell.fg for line in self.screen.buffer.values() for cell in line.values()} - {"default"}

    def leave(self):
        self.child.sendeof()
        self.child.expect(pexpect.EOF, timeout=60)
        self.child.close()
        assert self.child.exitstatus == 0


def test_editing_and_history():
    np.save("x.npy", np.ones((4, 3), np.float32))
    terminal = Terminal("-i", "activations=x.npy")
    terminal.type("sum(activ\t", "sum(activations")
    terminal.type(", ", "sum(x, axis=None")
    terminal.type("axis=0)", "float32 (3,)")
    terminal.enter("", "[ 4  4  4 ]")
    terminal.type("max([10,\r", "\n...")
    terminal.enter("32]) + 10", "float64 ()  42")
    terminal.enter("\x1b[200~>>> a = 100;\r>>> a + ans\rfloat64 ()  1\r\x1b[201~", "float64 ()  200")
    terminal.enter("for i in range(3):\r  a += 1\r\r  a *= 2\r", "a  float64 ()  814")
    assert {"green", "blue", "magenta", "cyan"} <= terminal.colors()
    terminal.leave()

    terminal = Terminal()
    terminal.type("sum(a", "sum(activations, axis=0)")
    terminal.child.send("\x03")
    terminal.wait_for_prompt()
    terminal.type("\x1232]", "max([10,")
    terminal.enter("\r", "float64 ()  42")
    terminal.leave()


def test_an_interrupt_keeps_the_variables_with_no_colour_and_no_state_folder():
    Path("blocked").touch()
    terminal = Terminal(NO_COLOR="1", XDG_STATE_HOME=os.path.abspath("blocked/state"))
    terminal.enter("w = 111", "w  float64")
    terminal.type("w = sum(sin(arange(1e6)[:, None] * arange(1e6)))\r", "left")
    terminal.child.sendintr()
    terminal.wait_for_prompt()
    terminal.enter("w * 7", "777")
    assert "interrupted" in terminal.text and not terminal.colors()
    terminal.leave()


def test_an_interrupt_that_arrives_with_enter_stops_the_line():
    terminal = Terminal()
    terminal.enter("w = 111", "w  float64")
    terminal.type("w = 5\r\x03", "interrupted")
    terminal.wait_for_prompt()
    terminal.enter("w * 7", "777")
    terminal.leave()


def test_the_grid_the_pager_and_notes_that_break_between_words():
    np.save("x.npy", np.arange(3e6).reshape(3, 1000, 1000))
    terminal = Terminal("-i", "x=x.npy", PAGER="sed s/^/paged:/", MANPAGER="")
    terminal.type(":view x\r", "[0, 0, 0] = 0")
    terminal.type("G\x1b[C+", "[1, 999, 1] = 1999001")
    terminal.type(":5, 2000\r", "index 2000 is out of range")
    terminal.type(":2,3,4\r", "[2, 3, 4] = 2003004")
    terminal.child.send("q")
    terminal.wait_for_prompt()
    terminal.enter("\x1b[200~In [1]: y = 20\rOut[1]: 20\r\rIn [2]: y + 22\x1b[201~", "float64 ()  42")
    terminal.enter(":help", "paged:")
    terminal.enter(f"assert False, '{'longish ' * 30}'", "longish")
    said = terminal.text.rpartition("error:")[2].partition("assert False")[0]
    assert set(said.split()[-20:]) == {"longish"}
    terminal.leave()
