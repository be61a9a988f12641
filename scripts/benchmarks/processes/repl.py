"""The prompt, in a pseudo-terminal: how soon it appears, and how soon it answers."""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time

import pexpect
import psutil

from scripts.benchmarks.measure import ROOT, TCALC, best_times, print_table, scratch_folder

# The editor turns bracketed paste on when it starts to read a line.
_READY = b"\x1b[?2004h"
_FIT = "x = linspace(0, 1, 100); y = 3*x + 1; w = [0.5, 0]; v = 0; loss(w) = mean((w[0]*x + w[1] - y)^2)"
_STEP = "v = 0.9*v + grad(loss(w), w); w = w - 0.01*v"
_LINES = ("1 + 2", "sin([[1, 2, 3], [4, 5, 6]])", "grad(loss(w), w)")


class _Terminal:
    def __init__(self, *words: str) -> None:
        env = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm-256color", "XDG_STATE_HOME": os.getcwd()}
        env["PROMPT_TOOLKIT_NO_CPR"] = "1"
        self.child = pexpect.spawn(TCALC[0], [*TCALC[1:], *words], env=env, dimensions=(50, 100))
        self.child.delaybeforesend = self.child.delayafterread = None
        self.child.expect_exact(b">>>")

    def answer(self, line: str) -> tuple[float, float]:
        """The seconds from Enter to the result, and to the next prompt."""
        self.child.send(line)
        time.sleep(0.03)
        started = time.perf_counter()
        self.child.send("\r")
        self.child.expect(rb"\x1b\[\?2004l.*?(float64|loss)")
        answered = time.perf_counter()
        self.child.expect_exact(_READY)
        self.child.expect_exact(b">>>")
        return answered - started, time.perf_counter() - started

    def medians(self, line: str, count: int) -> list[str]:
        times = [self.answer(line) for _ in range(count)]
        return [f"{1000 * statistics.median(column):.1f}" for column in zip(*times, strict=True)]

    def redraw(self, keys: str) -> float:
        """The milliseconds from the keys to the last byte that they bring, before the terminal falls silent."""
        started = time.perf_counter()
        self.child.send(keys)
        self.child.read_nonblocking(1 << 16, 10)
        with contextlib.suppress(pexpect.TIMEOUT):
            while True:
                last = time.perf_counter()
                self.child.read_nonblocking(1 << 16, 0.3)
        return 1000 * (last - started)

    def megabytes(self) -> str:
        return f"{psutil.Process(self.child.pid).memory_info().rss / 1e6:.1f}"


def _import_numpy() -> pexpect.spawn:
    child = pexpect.spawn(sys.executable, ["-c", "import numpy"])
    child.expect(pexpect.EOF)
    return child


def run(options: argparse.Namespace) -> None:
    rounds, steps = (1, 2) if options.quick else (15, 1000)
    with scratch_folder():
        best = best_times({"numpy": _import_numpy, "prompt": _Terminal}, rounds + 1)
        row = [f"{1000 * best['numpy']:.0f}", f"{1000 * best['prompt']:.0f}", f"{best['prompt'] / best['numpy']:.2f}"]
        print_table("Until the prompt appears, best ms", ['python -c "import numpy"', "tcalc", "ratio"], [row])

        terminal = _Terminal()
        terminal.answer(_FIT)
        rows = [[f"`{line}`", *terminal.medians(line, 2 * rounds), terminal.megabytes()] for line in _LINES]
        rows.append(["a step with momentum, at first", *terminal.medians(_STEP, 2 * rounds), terminal.megabytes()])
        terminal.medians(_STEP, steps)
        rows.append([f"after {steps:,} steps", *terminal.medians(_STEP, 2 * rounds), terminal.megabytes()])
        print_table("From Enter, median ms", ["line", "to the result", "to the next prompt", "MB resident"], rows)
        terminal.child.close(force=True)
        _view(2 if options.quick else 16000, rounds)


def _view(rows: int, rounds: int) -> None:
    program = [*TCALC, f"float32(randn(8, {rows}, 8000))", "-o", "x.npy"]
    subprocess.run(program, env={**os.environ, "PYTHONPATH": str(ROOT)}, check=True)
    terminal = _Terminal("-i", "x=x.npy")
    terminal.redraw(":view x")
    row = [f"{os.path.getsize('x.npy') / 1e9:.1f}", f"{terminal.redraw(chr(13)):.0f}"]
    row += [f"{statistics.median(terminal.redraw(key) for _ in range(rounds)):.0f}" for key in "Lt"]
    print_table(":view, ms", ["GB", "to open", "a screen to the right", "transposed"], [row])
    terminal.child.close(force=True)
